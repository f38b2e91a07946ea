"""Stands in for vLLM's quantisation configs, to meet each NVFP4 layer as it is built."""

from typing import Any

from torch import nn
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe import (
    compressed_tensors_moe_w4a4_nvfp4 as compressed_experts,
)
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import CompressedTensorsW4A4Fp4
from vllm.model_executor.layers.quantization.modelopt import (
    KNvfp4Static,
    ModelOptLinearMethod,
    ModelOptMixedPrecisionConfig,
    ModelOptNvFp4Config,
    ModelOptNvFp4FusedMoE,
)
from vllm.model_executor.layers.quantization.online.requantization import is_requantization_source
from vllm.platforms import current_platform

from . import COMPUTE_VARIABLE, VARIABLE, _gated, _ledger, _norms, compute, mode
from ._methods import Dense, Experts, Method

_DENSE_METHODS = (ModelOptLinearMethod, compressed_tensors.CompressedTensorsLinearMethod)
_EXPERT_METHODS = (ModelOptNvFp4FusedMoE, compressed_experts.CompressedTensorsW4A4Nvfp4MoEMethod)


def _kind(layer: nn.Module, method: object) -> type[Method] | None:
    """None unless the layer is NVFP4."""
    if isinstance(method, _EXPERT_METHODS):
        return Experts
    is_modelopt = isinstance(getattr(method, "wkey", None), KNvfp4Static)
    return Dense if is_modelopt or isinstance(getattr(layer, "scheme", None), CompressedTensorsW4A4Fp4) else None


def _chosen_backend(kind: type[Method]) -> str | None:
    kernels = get_current_vllm_config().kernel_config
    chosen = [kernels.moe_backend]
    if kind is Dense:
        by_format = kernels.linear_backend_per_quant or {}
        chosen = [kernels.linear_backend, *(backend for name, backend in by_format.items() if "nvfp4" in name)]
    return next((backend for backend in chosen if backend != "auto"), None)


def _objection(kind: type[Method], layer: nn.Module, method: object) -> str | None:
    config = get_current_vllm_config()
    if not current_platform.is_cuda():
        return "the device is not an NVIDIA GPU"
    if envs.VLLM_BATCH_INVARIANT:
        return "batch-invariant mode is on, and the last bits of nvfp4's sums depend on the count of tokens"
    if backend := _chosen_backend(kind):
        return f"the backend {backend} was asked for"
    if current_platform.has_device_capability(100) and mode() != "on":
        return f"vLLM has native FP4 kernels for this GPU. {VARIABLE}=on takes the layers anyway"
    if config.load_config.load_format in ("ipc_cache", "model_share") or config.model_share_config is not None:
        return "the weights are shared with another process, in the layout of vLLM's kernels"
    if type(method) not in (*_DENSE_METHODS, *_EXPERT_METHODS):
        return f"{type(method).__name__} does more than a plain product"
    return kind.objection_to_config(layer)


class _Adopting:
    def get_quant_method(self, layer: nn.Module, prefix: str) -> Any:
        method = super().get_quant_method(layer, prefix)  # type: ignore[misc]
        kind = _kind(layer, method)
        if kind is None or is_requantization_source():
            return method
        if reason := _objection(kind, layer, method):
            _ledger.leave(layer, prefix, reason)
            return method
        if get_current_vllm_config().lora_config is None:  # which adds to gate and up before their activation
            _gated.watch(layer)
        _norms.install(get_current_vllm_config())
        _ledger.expect(layer)
        kind.adopt(method, prefix)
        return method


# At module level, because configs are pickled to the workers.
class ModelOptConfig(_Adopting, ModelOptNvFp4Config):
    pass


class ModelOptMixedConfig(_Adopting, ModelOptMixedPrecisionConfig):
    pass


class CompressedTensorsConfig(_Adopting, compressed_tensors.CompressedTensorsConfig):
    pass


def register() -> None:
    register_quantization_config("modelopt_fp4")(ModelOptConfig)
    register_quantization_config("modelopt_mixed")(ModelOptMixedConfig)
    register_quantization_config("compressed-tensors")(CompressedTensorsConfig)
    # vLLM hashes this table into its compile cache's key, and sends the variables that it names to remote workers.
    envs.environment_variables[VARIABLE] = _ledger.compile_factor
    envs.environment_variables[COMPUTE_VARIABLE] = compute
