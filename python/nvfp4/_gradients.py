"""The products with gradients for their input, biases and route weights. NVFP4 weights and scales have none.

The forward pass is the kernel's. The backward pass is plain PyTorch, and dequantises one matrix at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _functions
from ._activations import activate
from ._format import dequantize

_Decode = Callable[[], Tensor]


class _Product(torch.autograd.Function):
    """x @ weight.T + bias, which keeps nothing for its backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, decode: _Decode, kernel: Callable[[], Tensor] | None) -> Any:
        ctx.decode = decode
        if kernel is not None:
            return kernel()
        product = x @ decode().to(x.dtype).mT
        return product if bias is None else product + bias

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        for_x = grad @ ctx.decode().to(grad.dtype) if ctx.needs_input_grad[0] else None
        return for_x, grad if ctx.needs_input_grad[1] else None, None, None  # autograd sums over the tokens


class _Recomputed(torch.autograd.Function):
    """A fused kernel, differentiated through a plain function of the same tensors."""

    @staticmethod
    def forward(ctx: Any, kernel: Callable[[], Tensor], plain: Callable[..., Tensor], *tensors: Tensor | None) -> Any:
        ctx.plain = plain
        ctx.save_for_backward(*tensors)
        return kernel()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        needs = ctx.needs_input_grad[2:]
        tensors = [
            one.detach().requires_grad_() if need else one for one, need in zip(ctx.saved_tensors, needs, strict=True)
        ]
        with torch.enable_grad():
            output = ctx.plain(*tensors)
        wanted = [one for one, need in zip(tensors, needs, strict=True) if need]
        if not output.requires_grad:  # no token reached an expert
            return (None,) * len(ctx.needs_input_grad)
        grads = iter(torch.autograd.grad(output, wanted, grad.to(output.dtype), allow_unused=True))
        return None, None, *(next(grads) if need else None for need in needs)


_product: Callable[..., Tensor] = _Product.apply
_recomputed: Callable[..., Tensor] = _Recomputed.apply


def _require_differentiable(options: dict[str, Any]) -> None:
    if options.get("x_scale") is not None or options.get("out") is not None:
        raise RuntimeError("a product with an NVFP4 x or with out= has no gradient; call it under torch.no_grad()")
    for name, value in options.items():
        if "scale" in name and isinstance(value, Tensor) and value.requires_grad:
            raise RuntimeError(f"{name} requires a gradient, but scales have none; detach it")


def _global_scale(name: str, options: dict[str, Any]) -> tuple[str, Any]:
    """Its keyword for `dequantize`, and its value."""
    kind = "global_scale" if options.get(f"{name}_scale_2") is None else "scale_2"
    return f"weight_{kind}", options[f"{name}_{kind}"]


def _part(scale: Any, index: int) -> Any:
    if isinstance(scale, Tensor):
        return scale.flatten()[index] if scale.numel() > 1 else scale
    return scale[index] if isinstance(scale, Sequence) else scale


def _decoder(name: str, values: Tensor, scales: Tensor, options: dict[str, Any], expert: int | None = None) -> _Decode:
    keyword, scale = _global_scale(name, options)
    if expert is not None:
        values, scales, scale = values[expert], scales[expert], _part(scale, expert)

    def decode() -> Tensor:
        if segments := options.get("segments"):
            weight = dequantize(values, scales, weight_scale_2=1.0)
            for index, rows in enumerate(weight.split(list(segments), -2)):
                (rows.mul_ if keyword == "weight_scale_2" else rows.div_)(_part(scale, index))
            return weight
        weight = dequantize(values, scales, **{keyword: scale})
        return weight[..., int(name == "up") :: 2, :] if options.get("interleaved") and name != "down" else weight

    return decode


def _times(x: Tensor, decode: _Decode) -> Tensor:
    """In fp32, as the kernels' sums are."""
    return _product(x, None, decode, None).float()


def _plus(sums: Tensor, bias: Tensor | None) -> Tensor:
    return sums if bias is None else sums + bias


def _activate(gate: Tensor, up: Tensor | None, options: dict[str, Any]) -> Tensor:
    numbers = {key: options[key] for key in ("clamp_limit", "alpha") if options.get(key) is not None}
    return activate(gate, up, options.get("activation", "silu"), **numbers)


def _gated(
    x: Tensor,
    weights: Sequence[Any],
    biases: Sequence[Tensor | None],
    options: dict[str, Any],
    expert: int | None = None,
    factor: Tensor | float = 1.0,
) -> Tensor:
    """`weights` are gate, gate_scale, up and up_scale. `factor` multiplies the sums."""
    gate, up, (gate_bias, up_bias) = weights[:2], weights[2:], biases
    if options.get("interleaved"):
        gate = up
        if up_bias is not None:
            gate_bias, up_bias = up_bias[..., 0::2], up_bias[..., 1::2]
    ups = _plus(_times(x, _decoder("up", up[0], up[1], options, expert)) * factor, up_bias)
    if gate[0] is None:
        return _activate(ups, None, options)
    gates = _plus(_times(x, _decoder("gate", gate[0], gate[1], options, expert)) * factor, gate_bias)
    return _activate(gates, ups, options)


def linear(x: Tensor, weight: Tensor, weight_scale: Tensor, **options: Any) -> Tensor:
    _require_differentiable(options)
    decode = _decoder("weight", weight, weight_scale, options)
    return _product(x, options.get("bias"), decode, lambda: _functions.linear(x, weight, weight_scale, **options))


def gemm(x: Tensor, weight: Tensor, weight_scale: Tensor, **options: Any) -> Tensor:
    _require_differentiable(options)

    def plain(x: Tensor, bias: Tensor | None) -> Tensor:
        sums = _plus(_times(x, _decoder("weight", weight, weight_scale, options)), bias)
        return _activate(sums, None, {"activation": "none"} | options)

    return _recomputed(lambda: _functions.gemm(x, weight, weight_scale, **options), plain, x, options.get("bias"))


def dual(x: Tensor, *weights: Any, **options: Any) -> Tensor:
    _require_differentiable(options)
    return _recomputed(
        lambda: _functions.dual(x, *weights, **options),
        lambda x, *biases: _gated(x, weights, biases, options),
        x,
        options.get("gate_bias"),
        options.get("up_bias"),
    )


def moe(x: Tensor, ids: Tensor, route_weights: Tensor, *weights: Any, **options: Any) -> Tensor:
    _require_differentiable(options)
    *first_half, down, down_scale = weights
    on_input, expert_map = options.get("route_on_input"), options.get("expert_map")
    experts = ids.reshape(-1, ids.shape[-1]).long().clone()

    def plain(x: Tensor, route_weights: Tensor, *biases: Tensor | None) -> Tensor:
        local = experts
        if expert_map is not None:
            known = (experts >= 0) & (experts < len(expert_map))
            local = torch.where(known, expert_map[experts * known], -1)
        rows = x.reshape(-1, x.shape[-1])
        output = torch.zeros_like(rows, dtype=torch.float32)
        for expert in local[(local >= 0) & (local < len(down))].unique().tolist():
            tokens, slots = torch.where(local == expert)
            share = route_weights.reshape(local.shape)[tokens, slots, None]
            *own, down_bias = (None if bias is None else bias[expert] for bias in biases)
            inner = _gated(rows[tokens], first_half, own, options, expert, share if on_input else 1.0)
            result = _plus(_times(inner.to(x.dtype), _decoder("down", down, down_scale, options, expert)), down_bias)
            output.index_add_(0, tokens, result if on_input else result * share)
        return output.view(x.shape)

    return _recomputed(
        lambda: _functions.moe(x, ids, route_weights, *weights, **options),
        plain,
        x,
        route_weights,
        *(options.get(f"{name}_bias") for name in ("gate", "up", "down")),
    )
