"""Sends a call that wants a gradient to _gradients.py.

Under torch.compile, and for a call that has no gradient, it goes through two opaque operators. So the forward pass
always runs, and a missing gradient is an error only once a backward pass needs it.
"""

from typing import Any

import torch
from torch import Tensor

from . import _call, _ops
from ._call import Call

_WITH_GRADIENTS = ("linear", "gemm", "dual", "moe")


def is_wanted(call: Call) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(one, Tensor) and one.requires_grad for one in call.operands.values()
    )


def _with_gradient(call: Call) -> Any:
    from . import _functions, _gradients  # which import this module

    names, options = _functions.PARAMETERS[call.operation], call.options
    keywords: dict[str, Any] = options._asdict() | {"segments": options.sizes} | call.operands
    keywords |= {name: [keywords[part] for part in parts] for name in names if (parts := call.parts(name))}
    residual = keywords.pop("residual", None)
    if "norm_weight" in keywords:
        weight = keywords.pop("norm_weight").float() + keywords.pop("norm_plus_one")
        keywords["x"] = torch.rms_norm(call.x.float(), call.x.shape[-1:], weight, keywords.pop("norm_eps")).to(
            call.x.dtype
        )
    first_keyword = next(index for index, name in enumerate(names) if name in _call.GLOBAL_SCALES)
    product = getattr(_gradients, call.operation)(
        *(keywords.get(name) for name in names[:first_keyword]),
        **{name: keywords[name] for name in names[first_keyword:] if name in keywords},
    )
    if residual is None:
        return product
    _call.require_fitting_output("residual", residual.contiguous(), tuple(product.shape), product.dtype)
    return product + residual


def _obstacle(call: Call) -> str | None:
    if call.operation not in _WITH_GRADIENTS or "x_scale" in call.operands:
        return f"nvfp4.{call.operation}{' of an NVFP4 x' * ('x_scale' in call.operands)} has no gradient"
    for name, value in call.operands.items():
        if "scale" in name and isinstance(value, Tensor) and value.requires_grad:
            return f"{name} requires a gradient, but scales have none; detach it"
    return None


def _fake_gradients(_operation: str, _grads: list[Tensor], needs: list[bool], tensors: list[Tensor], *_: Any) -> Any:
    return [tensor.new_empty(tensor.shape) for tensor, need in zip(tensors, needs, strict=True) if need]


@_ops.operator(f"gradients(str operation, Tensor[] grads, bool[] needs, {_ops.CALL}) -> Tensor[]", _fake_gradients)
def _gradients_of(operation: str, grads: list[Tensor], needs: list[bool], tensors: list[Tensor], *rest: Any) -> Any:
    # An operator's body runs with autograd shut out.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        leaves = [tensor.detach().requires_grad_(need) for tensor, need in zip(tensors, needs, strict=True)]
        call = _ops.as_call(operation, leaves, *rest)
        if obstacle := _obstacle(call):
            raise RuntimeError(obstacle)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        found = torch.autograd.grad(_with_gradient(call), wanted, grads, materialize_grads=True)
    return [grad.detach().clone(memory_format=torch.contiguous_format) for grad in found]


def _forward(operation: str, *arguments: Any) -> list[Tensor]:
    result = getattr(torch.ops.nvfp4, operation).default(*arguments)
    return result if isinstance(result, list) else [result]


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.operation, tensors, *ctx.rest = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    needs = list(ctx.needs_input_grad[1])
    found = iter(torch.ops.nvfp4.gradients.default(ctx.operation, grads, needs, list(ctx.saved_tensors), *ctx.rest))
    # PyTorch takes an empty list for one of tensors.
    return None, [next(found) if need else None for need in needs], *([] if one == [] else None for one in ctx.rest)


_ops.operator(f"differentiable(str operation, {_ops.CALL}) -> Tensor[]", _forward)(_forward)
torch.library.register_autograd("nvfp4::differentiable", _backward, setup_context=_save, lib=_ops.library)


def run(call: Call) -> Any:
    if "out" in call.operands:
        raise RuntimeError("a product with out= has no gradient; call it under torch.no_grad()")
    if not torch.compiler.is_compiling() and not _obstacle(call):
        return _with_gradient(call)
    results = torch.ops.nvfp4.differentiable.default(call.operation, *_ops.as_arguments(call))
    return results if call.operation == "grouped" else results[0]
