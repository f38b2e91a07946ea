"""vLLM's activations, as the keywords of `nvfp4.dual` and `nvfp4.moe`. None stands for one that has no kernel."""

from typing import Any

from torch import nn
from vllm.model_executor.layers import activation

from .._functions import ALPHA

Epilogue = dict[str, Any]

_DEFAULT_LIMIT = 7.0
_PLAIN = ("silu", "gelu", "gelu_tanh", "silu_no_mul", "gelu_no_mul", "gelu_tanh_no_mul", "relu2_no_mul")


def _clamped(limit: float | None, alpha: float, beta: float) -> Epilogue | None:
    """gate * sigmoid(alpha * gate) * (up + beta), after clamping both."""
    if limit is None:
        return None
    if (alpha, beta) == (1, 0):
        return {"activation": "silu_clamp", "clamp_limit": float(limit)}
    return {"activation": "swiglu_oai", "clamp_limit": float(limit), "alpha": float(alpha)} if beta == 1 else None


def of_module(module: nn.Module) -> Epilogue | None:
    """For a module that is given gate and up side by side. A subclass may mean anything."""
    act: Any = module
    if type(module) is activation.SiluAndMul:
        return {"activation": "silu"}
    if type(module) is activation.GeluAndMul:
        return {"activation": "gelu_tanh" if act.approximate == "tanh" else "gelu"}
    if type(module) is activation.SiluAndMulWithClamp:
        return _clamped(act.swiglu_limit, act.alpha, act.beta)
    if type(module) is activation.SwigluStepAndMul:
        return {"activation": "swiglustep", "clamp_limit": float(act.limit)}
    return None


def of_experts(layer: Any) -> Epilogue | None:
    name, limit, alpha, beta = layer.activation.value, layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
    if name == "swigluoai":
        epilogue = _clamped(limit or _DEFAULT_LIMIT, alpha or ALPHA, 1 if beta is None else beta)
        return epilogue and epilogue | {"interleaved": True}
    if name == "swigluoai_uninterleave":
        return _clamped(limit, alpha or 1, beta or 0)
    if (alpha or 1, beta or 0) != (1, 0):
        return None
    if name == "swiglustep":
        return {"activation": "swiglustep", "clamp_limit": float(limit or _DEFAULT_LIMIT)}
    if limit is not None:
        return _clamped(limit, 1, 0) if name == "silu" else None
    return {"activation": name.removesuffix("_no_mul")} if name in _PLAIN else None
