"""The custom operators, torch.ops.nvfp4.*. Each has a function that makes its outputs, which is its fake form too.

Several global scales travel as three lists, one for each field of `Factor`: the weights' first, then the inputs'.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _launch
from ._launch import Epilogue, Matrix
from ._operands import (
    BLOCK,
    HALF_TYPES,
    TILE_SHAPE,
    Factor,
    global_scale,
    require_dense_rows,
    require_device,
    require_dtype,
    swizzled_shape,
)

_library = torch.library.Library("nvfp4", "DEF")
_FACTORS = "Tensor?[] factors, float[] numbers, bool[] divides"
_FACTOR = "Tensor? factor, float number, bool divides"
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Tensors = list[Tensor | None]


def _operator(schema: str, fake: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def checked_fake(*arguments: Any) -> Any:
        # One meta tensor among real ones sends the call here too, and its output would be uninitialised memory.
        flat = [one for given in arguments for one in (given if isinstance(given, list) else [given])]
        first, *others = (one for one in flat if isinstance(one, Tensor))
        if first.device.type != "meta" and any(other.device.type == "meta" for other in others):
            raise ValueError(f"a tensor is on meta; it must be on {first.device}, with the other tensors")
        return fake(*arguments)

    # torch.library.custom_op would add an autograd layer in Python to every call.
    def register(function: _Function) -> _Function:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"nvfp4::{name}", checked_fake, lib=_library)
        return function

    return register


def _product(x: Tensor, weight: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    if not x.dim() or weight.dim() < 2:
        raise ValueError(
            f"x has shape {list(x.shape)} and the weight {list(weight.shape)}; they must be [..., K] and [N, K/2]"
        )
    return x.new_empty((*x.shape[:-1], weight.shape[-2]), dtype=dtype)


def _linear_output(x: Tensor, weight: Tensor, *_: object) -> Tensor:
    require_dtype("x", x.dtype, HALF_TYPES)
    if weight.dim() != 2:
        raise ValueError(f"weight has shape {list(weight.shape)}; it must be [N, K/2]")
    return _product(x, weight, x.dtype)


# A GEMM, with few arguments because each costs time on the path that models take.
@_operator(f"linear(Tensor x, Tensor weight, Tensor weight_scale, Tensor? bias, {_FACTOR}) -> Tensor", _linear_output)
def _linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None,
    factor: Tensor | None,
    number: float,
    divides: bool,
) -> Tensor:
    output = _linear_output(x, weight)
    _launch.linear(x, weight, weight_scale, Factor(factor, number, divides), output, bias)
    return output


@_operator(
    "gemm(Tensor x, Tensor weight, ScalarType dtype, Tensor? x_scale, Tensor weight_scale, Tensor? bias,"
    f" str activation, float clamp_limit, int[] segments, {_FACTORS}) -> Tensor",
    _product,
)
def _gemm(
    x: Tensor,
    weight: Tensor,
    dtype: torch.dtype,
    x_scale: Tensor | None,
    weight_scale: Tensor,
    bias: Tensor | None,
    activation: str,
    clamp_limit: float,
    segments: list[int],
    *fields: list[Any],
) -> Tensor:
    output = _product(x, weight, dtype)
    *factors, x_factor = map(Factor, *fields)
    epilogue = Epilogue(activation, clamp_limit)
    _launch.gemm(Matrix(x, x_scale, x_factor), weight, weight_scale, factors, output, bias, epilogue, tuple(segments))
    return output


def _gemv_output(x: Tensor, weight: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    if x.dim() not in (1, 2) or weight.dim() not in (2, 3):
        raise ValueError(
            f"x has shape {list(x.shape)} and weight {list(weight.shape)};"
            " they must be [K] or [L, K], and [M, K/2] or [L, M, K/2]"
        )
    return x.new_empty((*(weight.shape[:-2] or x.shape[:-1]), weight.shape[-2]), dtype=dtype)


@_operator(
    f"gemv(Tensor x, Tensor weight, ScalarType dtype, Tensor? x_scale, Tensor weight_scale, {_FACTORS}) -> Tensor",
    _gemv_output,
)
def _gemv(
    x: Tensor, weight: Tensor, dtype: torch.dtype, x_scale: Tensor | None, weight_scale: Tensor, *fields: list[Any]
) -> Tensor:
    output = _gemv_output(x, weight, dtype)
    factor, x_factor = map(Factor, *fields)
    if x_scale is not None and 0 < x_scale.dim() <= len(TILE_SHAPE):
        x_scale = x_scale.unsqueeze(-2)
    _launch.gemv(Matrix(x.unsqueeze(-2), x_scale, x_factor), Matrix(weight, weight_scale, factor), output)
    return output


@_operator(
    "dual(Tensor x, Tensor gate, ScalarType dtype, Tensor? x_scale, Tensor gate_scale, Tensor up, Tensor up_scale,"
    f" Tensor? gate_bias, Tensor? up_bias, str activation, float clamp_limit, {_FACTORS}) -> Tensor",
    _product,
)
def _dual(
    x: Tensor,
    gate: Tensor,
    dtype: torch.dtype,
    x_scale: Tensor | None,
    gate_scale: Tensor,
    up: Tensor,
    up_scale: Tensor,
    gate_bias: Tensor | None,
    up_bias: Tensor | None,
    activation: str,
    clamp_limit: float,
    *fields: list[Any],
) -> Tensor:
    output = _product(x, gate, dtype)
    gate_factor, up_factor, x_factor = map(Factor, *fields)
    matrices = Matrix(x, x_scale, x_factor), Matrix(gate, gate_scale, gate_factor), Matrix(up, up_scale, up_factor)
    _launch.dual(*matrices, output, Epilogue(activation, clamp_limit), (gate_bias, up_bias))
    return output


def _grouped_outputs(xs: list[Tensor], weights: list[Tensor], dtype: torch.dtype, *_: object) -> list[Tensor]:
    return [_product(x, weight, dtype) for x, weight in zip(xs, weights, strict=True)]


@_operator(
    "grouped(Tensor[] xs, Tensor[] weights, ScalarType dtype, Tensor?[] x_scales, Tensor[] weight_scales,"
    f" int[] max_m, {_FACTORS}) -> Tensor[]",
    _grouped_outputs,
)
def _grouped(
    xs: list[Tensor],
    weights: list[Tensor],
    dtype: torch.dtype,
    x_scales: _Tensors,
    weight_scales: list[Tensor],
    max_m: list[int],
    *fields: list[Any],
) -> list[Tensor]:
    outputs = _grouped_outputs(xs, weights, dtype)
    factors = list(map(Factor, *fields))
    inputs = list(map(Matrix, xs, x_scales, factors[len(xs) :]))
    _launch.grouped(inputs, list(map(Matrix, weights, weight_scales, factors)), outputs, max_m)
    return outputs


def _moe_output(x: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    return x.new_empty(x.shape, dtype=dtype)


# The lists hold up, down and, if there is one, gate.
@_operator(
    "moe(Tensor x, ScalarType dtype, Tensor ids, Tensor route_weights, Tensor[] weights, Tensor[] scales,"
    f" str activation, float clamp_limit, {_FACTORS}) -> Tensor",
    _moe_output,
)
def _moe(
    x: Tensor,
    dtype: torch.dtype,
    ids: Tensor,
    route_weights: Tensor,
    weights: list[Tensor],
    scales: list[Tensor],
    activation: str,
    clamp_limit: float,
    *fields: list[Any],
) -> Tensor:
    output = _moe_output(x, dtype)
    projections = dict(zip(("up", "down", "gate"), map(Matrix, weights, scales, map(Factor, *fields)), strict=False))
    _launch.moe(x, ids, route_weights, projections, output, Epilogue(activation, clamp_limit))
    return output


def _quantize_outputs(x: Tensor, swizzled: bool, *_: object) -> tuple[Tensor, Tensor]:
    if x.dim() < 1 + swizzled or x.shape[-1] % BLOCK:
        form = "[..., M, K]" if swizzled else "[..., K]"
        raise ValueError(f"x has shape {list(x.shape)}; it must be {form}, with K a multiple of {BLOCK}")
    *leading, k = x.shape
    shape = swizzled_shape(tuple(leading[:-1]), leading[-1], k) if swizzled else (*leading, k // BLOCK)
    return x.new_empty((*leading, k // 2), dtype=torch.uint8), x.new_empty(shape, dtype=torch.float8_e4m3fn)


@_operator(f"quantize(Tensor x, bool swizzled, {_FACTOR}) -> (Tensor, Tensor)", _quantize_outputs)
def _quantize(x: Tensor, swizzled: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    values, scales = _quantize_outputs(x, swizzled)
    require_dense_rows("x", x)
    if x.numel():
        # Swizzled scales are padded for each matrix; otherwise all the rows are one matrix.
        rows = x.shape[-2] if swizzled else x.numel() // x.shape[-1]
        matrices = x.reshape(-1, rows, x.shape[-1])
        count = len(matrices)
        scale_parts = scales.view(count, 1 if swizzled else rows, -1)
        run = _launch.host_quantize if x.is_cpu else _launch.quantize
        for matrix, value_part, scale_part in zip(matrices, values.view(count, rows, -1), scale_parts, strict=True):
            run(matrix, Factor(*fields), value_part, scale_part, swizzled)
    return values, scales


def _dequantize_output(weight: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    return weight.new_empty((*weight.shape[:-1], weight.shape[-1] * 2), dtype=dtype)


@_operator(f"dequantize(Tensor weight, ScalarType dtype, Tensor weight_scale, {_FACTOR}) -> Tensor", _dequantize_output)
def _dequantize(weight: Tensor, dtype: torch.dtype, weight_scale: Tensor, *fields: Any) -> Tensor:
    """Plain PyTorch, for any device. Both tensors are uint8, and the scales are row-major."""
    factor = Factor(*fields)
    tensor = factor.tensor
    if tensor is not None and tensor.numel() > 1 and weight.dim() == 3:
        require_device(factor.keyword("weight"), tensor, weight.device)
        global_scale("weight", factor, weight.device, len(weight))
        scale = tensor.reshape(-1, 1, 1, 1)
    else:
        address, number, _ = global_scale("weight", factor, weight.device)
        # A tensor either way, because PyTorch divides by a number through its reciprocal.
        scale = (
            tensor.reshape(()) if tensor is not None and address else weight.new_full((), number, dtype=torch.float32)
        )
    codes = torch.stack((weight & 0xF, weight >> 4), dim=-1).reshape(*weight_scale.shape, BLOCK)
    # An e2m1 code's bits, moved into an e4m3, are its value / 64.
    values = ((codes & 7) << 2 | (codes & 8) << 4).view(torch.float8_e4m3fn).float() * 64
    steps = (weight_scale & 0x7F).view(torch.float8_e4m3fn).float().unsqueeze(-1)
    values *= steps / scale if factor.divides else steps * scale
    return values.flatten(-2).to(dtype).contiguous()
