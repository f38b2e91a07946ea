"""The products. torch.compile traces this layer, so it only sorts arguments for the operators."""

from collections.abc import Sequence
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from . import _ops  # noqa: F401  (registers the operators)
from ._abi import MAX_SEGMENTS
from ._operands import HALF_TYPES, ONE, Factor, require_dtype

Scale = float | Tensor
Activation = Literal["none", "silu", "gelu_tanh", "relu2", "silu_clamp"]
OUTPUT_TYPES = (*HALF_TYPES, torch.float32)


def _require_one(name: str, scale_2: object, global_scale: object) -> None:
    if (scale_2 is None) == (global_scale is None):
        raise TypeError(
            f"give exactly one of {name}_scale_2, which multiplies (ModelOpt),"
            f" and {name}_global_scale, which divides (compressed-tensors)"
        )


def one_factor(name: str, scale_2: Scale | None, global_scale: Scale | None) -> Factor:
    _require_one(name, scale_2, global_scale)
    scale = global_scale if scale_2 is None else scale_2
    if isinstance(scale, Tensor):
        return Factor(scale, 1.0, scale_2 is None)
    if not isinstance(scale, (float, int, Real)):
        raise TypeError(f"the global scale of {name} is a {type(scale).__name__}; it must be a number or a tensor")
    return Factor(None, float(scale), scale_2 is None)


def _factors(
    name: str, scale_2: Scale | Sequence[Scale] | None, global_scale: Scale | Sequence[Scale] | None, count: int
) -> list[Factor]:
    """One for each of `count` parts, from one for all, a sequence, or a tensor with a value for each."""
    _require_one(name, scale_2, global_scale)
    given = global_scale if scale_2 is None else scale_2
    scales: Sequence[Scale | None]
    if isinstance(given, Tensor) and given.numel() != 1:
        scales = given.flatten().unbind()
    else:
        scales = given if isinstance(given, Sequence) else [given] * count
    if len(scales) != count:
        raise ValueError(f"{name} has {len(scales)} global scales; it must have {count}")
    return [one_factor(name, None, one) if scale_2 is None else one_factor(name, one, None) for one in scales]


def _input_factors(
    x_scale: object, scale_2: Scale | Sequence[Scale] | None, global_scale: Scale | Sequence[Scale] | None, count: int
) -> list[Factor]:
    if x_scale is not None:
        return _factors("x", scale_2, global_scale, count)
    if scale_2 is not None or global_scale is not None:
        raise TypeError("x has a global scale but no x_scale; 16-bit activations take neither")
    return [ONE] * count


def _fields(factors: list[Factor]) -> tuple[list[Tensor | None], list[float], list[bool]]:
    return [one.tensor for one in factors], [one.number for one in factors], [one.divides for one in factors]


def _output_type(x: Tensor, out_dtype: torch.dtype | None) -> torch.dtype:
    if out_dtype is None:
        return x.dtype if x.dtype in HALF_TYPES else torch.float16
    require_dtype("out_dtype", out_dtype, OUTPUT_TYPES)
    return out_dtype


def linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    *,
    weight_scale_2: Scale | None = None,
    weight_global_scale: Scale | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """x @ weight.T + bias, for x [..., K] in fp16 or bf16, and a checkpoint's weight [N, K/2] and scales [N, K/16].

    Give exactly one global scale: ModelOpt's `weight_scale_2` or compressed-tensors' `weight_global_scale`.
    """
    factor = one_factor("weight", weight_scale_2, weight_global_scale)
    output: Tensor = torch.ops.nvfp4.linear.default(x, weight, weight_scale, bias, *factor)
    return output


def gemv(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    *,
    weight_scale_2: Scale | None = None,
    weight_global_scale: Scale | None = None,
    x_scale: Tensor | None = None,
    x_scale_2: Scale | None = None,
    x_global_scale: Scale | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """weight @ x, for x [K] or [L, K] and weight [M, K/2] or [L, M, K/2]. An operand without L serves all batches."""
    factors = [one_factor("weight", weight_scale_2, weight_global_scale)]
    factors += _input_factors(x_scale, x_scale_2, x_global_scale, 1)
    dtype = _output_type(x, out_dtype)
    output: Tensor = torch.ops.nvfp4.gemv.default(x, weight, dtype, x_scale, weight_scale, *_fields(factors))
    return output


def gemm(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    *,
    weight_scale_2: Scale | Sequence[Scale] | None = None,
    weight_global_scale: Scale | Sequence[Scale] | None = None,
    x_scale: Tensor | None = None,
    x_scale_2: Scale | None = None,
    x_global_scale: Scale | None = None,
    bias: Tensor | None = None,
    activation: Activation = "none",
    clamp_limit: float = 0.0,
    segments: Sequence[int] = (),
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias), for x [..., K] and weight [N, K/2], or x [L, M, K] and weight [L, N, K/2].

    `segments` are widths that sum to N, as in a fused QKV. Each has its own global scale.
    """
    if len(segments) > MAX_SEGMENTS:
        raise ValueError(f"there are {len(segments)} segments; at most {MAX_SEGMENTS} are supported")
    factors = _factors("weight", weight_scale_2, weight_global_scale, len(segments) or 1)
    factors += _input_factors(x_scale, x_scale_2, x_global_scale, 1)
    dtype = _output_type(x, out_dtype)
    output: Tensor = torch.ops.nvfp4.gemm.default(
        x, weight, dtype, x_scale, weight_scale, bias, activation, clamp_limit, list(segments), *_fields(factors)
    )
    return output


def dual(
    x: Tensor,
    gate: Tensor,
    gate_scale: Tensor,
    up: Tensor,
    up_scale: Tensor,
    *,
    gate_scale_2: Scale | None = None,
    gate_global_scale: Scale | None = None,
    up_scale_2: Scale | None = None,
    up_global_scale: Scale | None = None,
    x_scale: Tensor | None = None,
    x_scale_2: Scale | None = None,
    x_global_scale: Scale | None = None,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    activation: Activation = "silu",
    clamp_limit: float = 0.0,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """activation(x @ gate.T + gate_bias) * (x @ up.T + up_bias), rounded once. Shapes are as for `gemm`."""
    factors = [one_factor("gate", gate_scale_2, gate_global_scale), one_factor("up", up_scale_2, up_global_scale)]
    factors += _input_factors(x_scale, x_scale_2, x_global_scale, 1)
    dtype = _output_type(x, out_dtype)
    output: Tensor = torch.ops.nvfp4.dual.default(
        x,
        gate,
        dtype,
        x_scale,
        gate_scale,
        up,
        up_scale,
        gate_bias,
        up_bias,
        activation,
        clamp_limit,
        *_fields(factors),
    )
    return output


def grouped(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    *,
    weight_scale_2: Scale | Sequence[Scale] | None = None,
    weight_global_scale: Scale | Sequence[Scale] | None = None,
    x_scale: Sequence[Tensor] | None = None,
    x_scale_2: Scale | Sequence[Scale] | None = None,
    x_global_scale: Scale | Sequence[Scale] | None = None,
    max_m: Sequence[int] | None = None,
    out_dtype: torch.dtype | None = None,
) -> list[Tensor]:
    """x[i] @ weight[i].T for every group, in one launch. Each group has its own M, N and K.

    The plan is for `max_m` rows in each group. By default that is the power of two that covers the largest group.
    """
    count = len(x)
    for name, given in (("weight", weight), ("weight_scale", weight_scale), ("x_scale", x_scale), ("max_m", max_m)):
        if given is not None and len(given) != count:
            raise ValueError(f"x has {count} groups and {name} has {len(given)}; they must be equal")
    factors = _factors("weight", weight_scale_2, weight_global_scale, count)
    factors += _input_factors(x_scale, x_scale_2, x_global_scale, count)
    if not count:
        return []
    dtype = _output_type(x[0], out_dtype)
    x_scales = [None] * count if x_scale is None else list(x_scale)
    outputs: list[Tensor] = torch.ops.nvfp4.grouped.default(
        list(x), list(weight), dtype, x_scales, list(weight_scale), list(max_m or ()), *_fields(factors)
    )
    return outputs


def moe(
    x: Tensor,
    ids: Tensor,
    route_weights: Tensor,
    gate: Tensor | None,
    gate_scale: Tensor | None,
    up: Tensor,
    up_scale: Tensor,
    down: Tensor,
    down_scale: Tensor,
    *,
    gate_scale_2: Scale | None = None,
    gate_global_scale: Scale | None = None,
    up_scale_2: Scale | None = None,
    up_global_scale: Scale | None = None,
    down_scale_2: Scale | None = None,
    down_global_scale: Scale | None = None,
    activation: Activation = "silu",
    clamp_limit: float = 0.0,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """The sum over j of route_weights[..., j] * down[e](activation(gate[e] x) * up[e] x), where e is ids[..., j].

    x is [..., H], gate and up are [E, I, H/2], and down is [E, H, I/2]. A global scale is one value, or a tensor
    with one for each expert. With no gate, an expert is down(activation(up x)). An id out of range adds nothing.
    """
    weights, scales = [up, down], [up_scale, down_scale]
    factors = [one_factor("up", up_scale_2, up_global_scale), one_factor("down", down_scale_2, down_global_scale)]
    if gate is not None and gate_scale is not None:
        weights.append(gate)
        scales.append(gate_scale)
        factors.append(one_factor("gate", gate_scale_2, gate_global_scale))
    elif any(part is not None for part in (gate, gate_scale, gate_scale_2, gate_global_scale)):
        raise TypeError("give gate, gate_scale and the gate's global scale together, or none of them")
    dtype = _output_type(x, out_dtype)
    output: Tensor = torch.ops.nvfp4.moe.default(
        x, dtype, ids, route_weights, weights, scales, activation, clamp_limit, *_fields(factors)
    )
    return output
