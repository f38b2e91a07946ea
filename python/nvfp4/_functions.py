"""The products. A call like an earlier one goes straight to the launcher, and the others through `_general`."""

# mypy: disable-error-code="no-any-return"

import inspect
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _autograd, _call, _launch, _ops, _runtime
from ._operands import Factor, require_one_global_scale
from ._problems import Activation as Activation
from ._runtime import Compute

Scale = float | Tensor
ALPHA = 1.702  # gpt-oss's


def one_factor(name: str, scale_2: Scale | None, global_scale: Scale | None) -> Factor:
    require_one_global_scale(name, scale_2, global_scale)
    scale = global_scale if scale_2 is None else scale_2
    if isinstance(scale, Tensor):
        return Factor(scale, 1.0, scale_2 is None)
    if not isinstance(scale, (float, int, Real)):
        raise TypeError(f"the global scale of {name} is a {type(scale).__name__}; it must be a number or a tensor")
    return Factor(None, float(scale), scale_2 is None)


def stated_alpha(alpha: float, activation: str) -> float | None:
    return alpha if activation == "swiglu_oai" or alpha != ALPHA else None


def _product(arguments: tuple[Any, ...]) -> Any:
    """Takes a public function's name, then all of its arguments in order."""
    result = None if is_dynamo_compiling() else _runtime.repeat(_runtime.launches, arguments)
    if result is None:
        return _general(arguments)
    if result is arguments[-1]:  # `out`, which autograd may have saved
        torch.autograd.graph.increment_version(result)
    return result


def _autocast(operation: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments that autocast changes: an fp32 x, and biases of another dtype than the operation takes."""
    x = keywords["x"][0] if operation == "grouped" and keywords["x"] else keywords["x"]
    if not isinstance(x, Tensor) or x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return {}
    dtype, casts = x.dtype, {}
    if dtype == torch.float32:
        dtype = torch.get_autocast_dtype(x.device.type)
        casts["x"] = [one.to(dtype) for one in keywords["x"]] if operation == "grouped" else x.to(dtype)
    if operation != "moe":
        dtype = keywords.get("out_dtype") or (torch.float16 if keywords.get("x_scale") is not None else dtype)
    biases = {name: keywords[name] for name in _call.BIASES if isinstance(keywords.get(name), Tensor)}
    return casts | {name: bias.to(dtype) for name, bias in biases.items() if bias.dtype != dtype}


def _general(arguments: tuple[Any, ...]) -> Any:
    operation, *values = arguments
    keywords = dict(zip(PARAMETERS[operation], values, strict=True))
    if casts := _autocast(operation, keywords):
        return _product((operation, *(keywords | casts).values()))
    call = _call.from_keywords(operation, keywords)
    if operation == "grouped" and not keywords["x"]:
        return []
    if _autograd.is_wanted(call):
        return _autograd.run(call)
    if is_dynamo_compiling() or type(call.x) not in (Tensor, torch.nn.Parameter) or call.x.is_meta:
        return _ops.dispatch(call)
    _runtime.context(call.x.device)
    if _runtime.launcher().form(arguments) is None:
        return _ops.dispatch(call)
    result = _launch.run_first(call, arguments, ["", *_call.leaves(keywords)])
    if "out" in call.operands:
        torch.autograd.graph.increment_version(result)
    return result


def linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    *,
    weight_scale_2: Scale | Sequence[Scale] | None = None,
    weight_global_scale: Scale | Sequence[Scale] | None = None,
    x_scale_2: Scale | None = None,
    x_global_scale: Scale | None = None,
    bias: Tensor | None = None,
    segments: Sequence[int] = (),
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_eps: float | None = None,
    norm_plus_one: bool = False,
    compute: Compute | None = None,
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """x @ weight.T + bias, for x [..., K] in fp16 or bf16, and a checkpoint's weight [N, K/2] and scales [N, K/16].

    Give exactly one global scale: ModelOpt's `weight_scale_2` or compressed-tensors' `weight_global_scale`.
    `segments` are widths that sum to N, as in a fused QKV. Each has its own global scale.
    `residual` is added before the one rounding, and may be `out` itself. With `norm_weight` and `norm_eps`, x first
    goes through RMSNorm, whose weight is 1 + `norm_weight` if `norm_plus_one`. With compute="fp4", give the
    checkpoint's `input_scale` as `x_scale_2`, or its `input_global_scale` as `x_global_scale`.
    """
    return _product((
        "linear", x, weight, weight_scale, weight_scale_2, weight_global_scale, x_scale_2, x_global_scale, bias,
        segments, residual, norm_weight, norm_eps, norm_plus_one, compute, constant_weights, out,
    ))  # fmt: skip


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
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """weight @ x, for x [K] or [L, K] and weight [M, K/2] or [L, M, K/2]. An operand without L serves all batches."""
    return _product((
        "gemv", x, weight, weight_scale, weight_scale_2, weight_global_scale, x_scale, x_scale_2, x_global_scale,
        out_dtype, constant_weights, out,
    ))  # fmt: skip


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
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_eps: float | None = None,
    norm_plus_one: bool = False,
    compute: Compute | None = None,
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """activation(x @ weight.T + bias), for x [..., K] and weight [N, K/2], or x [L, M, K] and weight [L, N, K/2].

    `segments` are as for `linear`.
    """
    return _product((
        "gemm", x, weight, weight_scale, weight_scale_2, weight_global_scale, x_scale, x_scale_2, x_global_scale, bias,
        activation, clamp_limit or None, segments, out_dtype, residual, norm_weight, norm_eps, norm_plus_one, compute,
        constant_weights, out,
    ))  # fmt: skip


def dual(
    x: Tensor,
    gate: Tensor | None,
    gate_scale: Tensor | None,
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
    alpha: float = ALPHA,
    interleaved: bool = False,
    out_dtype: torch.dtype | None = None,
    norm_weight: Tensor | None = None,
    norm_eps: float | None = None,
    norm_plus_one: bool = False,
    compute: Compute | None = None,
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """activation(x @ gate.T + gate_bias) * (x @ up.T + up_bias), rounded once. Shapes are as for `gemm`.

    If `interleaved`, up, up_scale and up_bias have 2N rows, the even ones being the gate's, and the gate's are None.
    """
    return _product((
        "dual", x, gate, gate_scale, up, up_scale, gate_scale_2, gate_global_scale, up_scale_2, up_global_scale,
        x_scale, x_scale_2, x_global_scale, gate_bias, up_bias, activation, clamp_limit or None,
        stated_alpha(alpha, activation), interleaved, out_dtype, norm_weight, norm_eps, norm_plus_one, compute,
        constant_weights, out,
    ))  # fmt: skip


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
    compute: Compute | None = None,
    constant_weights: bool = False,
) -> list[Tensor]:
    """x[i] @ weight[i].T for every group, in one launch. Each group has its own M, N and K.

    The plan is for `max_m` rows in each group. By default that is the power of two that covers the largest group.
    """
    return _product((
        "grouped", x, weight, weight_scale, weight_scale_2, weight_global_scale, x_scale, x_scale_2, x_global_scale,
        max_m, out_dtype, compute, constant_weights,
    ))  # fmt: skip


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
    x_scale_2: Scale | None = None,
    x_global_scale: Scale | None = None,
    down_x_scale_2: Scale | None = None,
    down_x_global_scale: Scale | None = None,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: Activation = "silu",
    clamp_limit: float = 0.0,
    alpha: float = ALPHA,
    interleaved: bool = False,
    route_on_input: bool = False,
    expert_map: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    residual: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_eps: float | None = None,
    norm_plus_one: bool = False,
    compute: Compute | None = None,
    constant_weights: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over j of route_weights[..., j] * down[e](activation(gate[e] x) * up[e] x), where e is ids[..., j].

    x is [..., H], gate and up are [E, I, H/2], and down is [E, H, I/2]. A global scale is one value, or a tensor
    with one for each expert. With no gate, an expert is down(activation(up x)). An id out of range adds nothing.

    Biases are [E, I] and [E, H]. `interleaved` is as for `dual`. With `route_on_input` the route weights multiply x,
    not the result. With `expert_map`, e is expert_map[ids[..., j]]. With compute="fp4", x's global scales are the
    input scales of gate and up, and down_x's are those of down.
    """
    return _product((
        "moe", x, ids, route_weights, gate, gate_scale, up, up_scale, down, down_scale, gate_scale_2, gate_global_scale,
        up_scale_2, up_global_scale, down_scale_2, down_global_scale, x_scale_2, x_global_scale, down_x_scale_2,
        down_x_global_scale, gate_bias, up_bias, down_bias, activation, clamp_limit or None,
        stated_alpha(alpha, activation), interleaved, route_on_input, expert_map, out_dtype, residual, norm_weight,
        norm_eps, norm_plus_one, compute, constant_weights, out,
    ))  # fmt: skip


PRODUCTS = (linear, gemv, gemm, dual, grouped, moe)
PARAMETERS = {function.__name__: tuple(inspect.signature(function).parameters) for function in PRODUCTS}
