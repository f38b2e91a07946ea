"""From a call to its problem in the library's text form, with the checks that the library cannot make on addresses.

The library drops whatever equals a default, so every field is stated. Activations are contiguous by now.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from . import _call
from ._abi import MAX_SEGMENTS
from ._call import Call
from ._operands import (
    BLOCK,
    HALF_TYPES,
    TILE_SHAPE,
    TYPE_NAMES,
    Layout,
    alignment,
    layout,
    require_choice,
    require_dense_rows,
    require_dtype,
    require_fp4,
    require_one_global_scale,
    require_shape,
)
from ._runtime import Compute, Settings

Activation = Literal["none", "silu", "gelu", "gelu_tanh", "relu2", "silu_clamp", "swiglu_oai", "swiglustep"]
MOST_MEASURED = BLOCK << 24  # elements
_ID_TYPES = {torch.int32: "int32", torch.int64: "int64"}


class Problem(NamedTuple):
    text: str
    tokens: tuple[int, ...]  # for each group
    most: int | None = None  # the top of its range, if the call may run in pieces


def _text(operation: str, **fields: object) -> str:
    return f"{operation}:" + ",".join(f"{key}={value}" for key, value in fields.items() if value is not None)


def _list(values: Sequence[int]) -> str | None:
    return "+".join(map(str, values)) or None


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _covering(max_tokens: int, tokens: int) -> int:
    """The top of the range for a call that cannot run in pieces."""
    return max_tokens if tokens <= max_tokens else _power_of_two(tokens)


def _activation(name: str) -> str:
    require_choice("activation", name, get_args(Activation))
    return name


def _matrix(call: Call, name: str, group: str = "") -> Layout:
    return layout(name, call.operands[name + group], call.operands.get(f"{name}_scale{group}"))


def _alignment(call: Call, keywords: Sequence[str]) -> int:
    return alignment(value for name, value in call.operands.items() if _call.keyword(name) in keywords)


def _norm(call: Call) -> str | None:
    weight: Tensor | None = call.operands.get("norm_weight")
    if weight is None:
        return None
    require_dtype("x, with norm_weight,", call.x.dtype, HALF_TYPES)
    require_dtype("norm_weight", weight.dtype, (call.x.dtype,))
    require_shape("norm_weight", weight, call.x.shape[-1:])
    return "rms_plus_one" if call.options.norm_plus_one else "rms"


def _common_fields(call: Call, input_type: str, input_swizzled: bool, weight: Layout) -> dict[str, object]:
    return {
        "input": input_type,
        "output": TYPE_NAMES[_call.output_dtype(call)],
        "weight_scales": weight.scale_layout,
        "input_scales": "swizzled" if input_swizzled else None,
        "alignment": _alignment(call, _call.MATRICES),
        "scale_alignment": _alignment(call, [f"{name}_scale" for name in _call.MATRICES]),
        "norm": _norm(call),
        "residual": 1 if "residual" in call.operands else None,
        "compute": None if call.operation == "gemv" else call.options.compute,
        "constant_weights": 1 if call.options.constant_weights else None,
        "output_alignment": _alignment(call, ["out"]),
    }


def _weight_strides(weight: Layout, batches: int) -> dict[str, object]:
    strides: dict[str, object] = {
        "weight_row_stride": weight.row_stride,
        "weight_scale_row_stride": None if weight.swizzled else weight.scale_row_stride,
    }
    if batches > 1:
        strides["weight_batch_stride"] = weight.batch_stride if weight.stack else 0
        strides["weight_scale_batch_stride"] = weight.scale_batch_stride if weight.stack else 0
    return strides


def _require_same_k(k: int, name: str, weight: Layout) -> None:
    if k != weight.k:
        raise ValueError(f"x has K = {k} and {name} has K = {weight.k}; they must be equal")


def _require_packed_rows(name: str, weight: Layout) -> None:
    if not weight.has_packed_rows:
        raise ValueError(f"{name} or {name}_scale has gaps between its rows; this operation needs contiguous matrices")


def _has_bias(call: Call, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    bias: Tensor | None = call.operands.get(name)
    if bias is None:
        return False
    require_dtype(name, bias.dtype, (dtype,))
    require_shape(name, bias, shape)
    if not bias.is_contiguous():
        raise ValueError(f"{name} has strides {list(bias.stride())}; it must be contiguous")
    return True


def _gated_width(call: Call, up: Layout) -> int:
    """The rows of up alone, once the gate is known to match it."""
    if "gate" in call.operands and (gate := _matrix(call, "gate")) != up:
        raise ValueError(f"gate and up must have the same shapes and strides; they are {gate} and {up}")
    if call.options.interleaved and up.rows % 2:
        raise ValueError(f"up has {up.rows} rows; with interleaved=True it must have an even number")
    return up.rows // 2 if call.options.interleaved else up.rows


def _gemv(call: Call, _max_tokens: int) -> Problem:
    scales = call.operands.get("x_scale")
    if scales is not None and 0 < scales.dim() <= len(TILE_SHAPE):
        scales = scales.unsqueeze(-2)
    x, weight = layout("x", call.x.unsqueeze(-2), scales), _matrix(call, "weight")
    _require_same_k(x.k, "weight", weight)
    stacks = {stack for stack in (x.stack, weight.stack) if stack is not None}
    if len(stacks) > 1:
        raise ValueError(f"x has {x.stack} batches and weight {weight.stack}; they must be equal")
    batches = stacks.pop() if stacks else 1
    fields = _common_fields(call, x.type, x.swizzled, weight) | _weight_strides(weight, batches)
    if batches > 1:
        fields["input_batch_stride"] = x.batch_stride if x.stack else 0
        if x.type == "fp4":
            fields["input_scale_batch_stride"] = x.scale_batch_stride if x.stack else 0
    return Problem(_text("gemv", m=weight.rows, k=weight.k, l=batches, **fields) if batches else "", ())


def _dense(call: Call, max_tokens: int) -> Problem:
    x, options, is_dual = call.x, call.options, call.operation == "dual"
    name = "up" if is_dual else "weight"
    if call.operation == "linear" and call.operands[name].dim() != 2:
        raise ValueError(f"weight has shape {list(call.operands[name].shape)}; it must be [N, K/2]")
    if len(options.sizes) > MAX_SEGMENTS:
        raise ValueError(f"there are {len(options.sizes)} segments; at most {MAX_SEGMENTS} are supported")
    weight = _matrix(call, name)
    is_fp4 = "x_scale" in call.operands
    swizzled = is_fp4 and require_fp4("x", x, call.operands["x_scale"])
    if not is_fp4:
        require_dtype("x" if call.operation == "linear" else "x, without x_scale,", x.dtype, HALF_TYPES)
    _require_same_k(x.shape[-1] * 2 if is_fp4 else x.shape[-1], name, weight)
    if weight.stack is not None and (x.dim() != 3 or x.shape[0] != weight.stack):
        raise ValueError(f"x has shape {list(x.shape)}; for stacked weights it must be [{weight.stack}, M, K]")
    if weight.stack is None and swizzled and x.dim() != 2:
        raise ValueError(f"x has shape {list(x.shape)}; with swizzled scales it must be one matrix")

    batches = 1 if weight.stack is None else weight.stack
    tokens = math.prod(x.shape[:-1]) if weight.stack is None else x.shape[1]
    is_whole = options.exact or swizzled or weight.stack is not None
    biases = [_has_bias(call, bias, (weight.rows,), _call.output_dtype(call)) for bias in _call.BIASES]
    text = _text(
        "dual" if is_dual else "gemm",
        m=tokens if options.exact else f"1..{_covering(max_tokens, tokens) if is_whole else max_tokens}",
        n=_gated_width(call, weight),
        k=weight.k,
        l=batches,
        bias=int(any(biases)),
        activation=_activation(options.activation),
        segments=_list(options.sizes),
        interleaved=1 if options.interleaved else None,
        **_common_fields(call, "fp4" if is_fp4 else TYPE_NAMES[x.dtype], swizzled, weight),
        **_weight_strides(weight, batches),
    )
    return Problem(text, (tokens,), None if is_whole else max_tokens)


def _grouped(call: Call, _max_tokens: int) -> Problem:
    """With no `max_m`, all groups share a power of two, so that changing sizes meet few plans."""
    groups = [f"[{index}]" for index in range(len(call.parts("x")))]
    xs, weights = ([_matrix(call, name, group) for group in groups] for name in ("x", "weight"))
    if len({(x.type, x.swizzled, weight.swizzled) for x, weight in zip(xs, weights, strict=True)}) > 1:
        raise ValueError("the groups differ in the dtype of x or in the layout of their scales; they must be alike")
    for index, (x, weight) in enumerate(zip(xs, weights, strict=True)):
        if x.stack is not None or weight.stack is not None:
            raise ValueError(f"group {index} has a stack of matrices; each x and each weight must be one matrix")
        _require_same_k(x.k, f"weight {index}", weight)
        _require_packed_rows("weight", weight)
    tokens = tuple(x.rows for x in xs)
    text = _text(
        "grouped",
        m=_list(call.options.sizes or [_power_of_two(max(16, *tokens))] * len(xs)),
        n=_list([weight.rows for weight in weights]),
        k=_list([weight.k for weight in weights]),
        **_common_fields(call, xs[0].type, xs[0].swizzled, weights[0]),
    )
    return Problem(text, tokens)


def _stack(call: Call, name: str) -> tuple[int, Layout]:
    stack = _matrix(call, name)
    if stack.stack is None:
        raise ValueError(f"{name} has shape {list(call.operands[name].shape)}; it must be [experts, N, K/2]")
    _require_packed_rows(name, stack)
    return stack.stack, stack


def _moe(call: Call, max_tokens: int) -> Problem:
    x, given, options = call.x, call.operands, call.options
    (experts, up), (_, down) = _stack(call, "up"), _stack(call, "down")
    inter = _gated_width(call, up)
    require_shape("down", given["down"], (experts, up.k, inter // 2))
    if down.k != inter or down.swizzled != up.swizzled:
        raise ValueError(f"down must have K = {inter} and {up.scale_layout} scales, to match up")
    require_dtype("x", x.dtype, HALF_TYPES)
    require_shape("x", x, (*x.shape[:-1], up.k))
    for name, dtypes in (("ids", tuple(_ID_TYPES)), ("route_weights", (torch.float32,))):
        if name not in given:
            raise TypeError(f"{name} is None; it must be a tensor")
        require_dtype(name, given[name].dtype, dtypes)
        require_shape(name, given[name], (*x.shape[:-1], given["ids"].shape[-1]))
    expert_map: Tensor | None = given.get("expert_map")
    if expert_map is not None:
        require_dtype("expert_map", expert_map.dtype, (torch.int32,))
        require_shape("expert_map", expert_map, (max(expert_map.numel(), 1),))
        require_dense_rows("expert_map", expert_map)
    widths = {"gate_bias": up.rows, "up_bias": up.rows, "down_bias": up.k}
    biases = [_has_bias(call, name, (experts, width), x.dtype) for name, width in widths.items()]
    text = _text(
        "moe",
        tokens=f"1..{max_tokens}",
        hidden=up.k,
        inter=inter,
        experts=experts,
        topk=given["ids"].shape[-1],
        ids=_ID_TYPES[given["ids"].dtype],
        activation=_activation(options.activation),
        gated=int(options.interleaved or "gate" in given),
        bias=int(any(biases)),
        interleaved=int(options.interleaved),
        route_weights="input" if options.route_on_input else None,
        global_experts=None if expert_map is None else len(expert_map),
        up_expert_stride=up.batch_stride,
        up_scale_expert_stride=up.scale_batch_stride,
        down_expert_stride=down.batch_stride,
        down_scale_expert_stride=down.scale_batch_stride,
        **_common_fields(call, TYPE_NAMES[x.dtype], False, up),
    )
    return Problem(text, (math.prod(x.shape[:-1]),), max_tokens)


def _quantize(call: Call, max_tokens: int) -> Problem:
    """x is one matrix."""
    x, swizzled = call.x, call.options.swizzled
    require_dtype("x", x.dtype, HALF_TYPES)
    text = _text(
        "quantize",
        m=f"1..{_covering(max_tokens, len(x)) if swizzled else max_tokens}",
        k=x.shape[1],
        input=TYPE_NAMES[x.dtype],
        output_scales="swizzled" if swizzled else None,
        alignment=_alignment(call, ["out"]),
        scale_alignment=_alignment(call, ["out_scale"]),
    )
    return Problem(text, (len(x),), None if swizzled else max_tokens)


def _global_scale(call: Call, _max_tokens: int) -> Problem:
    """As rows of one block, so that one plan serves every shape."""
    text = _text("global_scale", m=f"1..{MOST_MEASURED // BLOCK}", k=BLOCK, input=TYPE_NAMES[call.x.dtype])
    return Problem(text, (call.x.numel() // BLOCK,))


def _require_input_scales(call: Call) -> None:
    """A 16-bit x has a global scale exactly if the call quantises it."""
    given = {_call.keyword(name): value for name, value in call.operands.items()}
    if "x_scale" in given or call.operation in ("quantize", "global_scale"):
        return
    for name in ("x", "down_x") if call.operation == "moe" else ("x",):
        scales = given.get(f"{name}_scale_2"), given.get(f"{name}_global_scale")
        if call.options.compute == "fp4" and call.operation != "gemv":
            require_one_global_scale(
                name, *scales, reason="compute='fp4' quantises under the checkpoint's input scale; "
            )
        elif any(scale is not None for scale in scales):
            raise TypeError(f"{name} has a global scale but no x_scale; a 16-bit one takes it only with compute='fp4'")


def describe(call: Call, settings: Settings) -> Problem:
    """Its text is empty if there is nothing to plan."""
    for name, (shape, dtype) in _call.outputs(call).items():
        for fitting in call.operands.keys() & {name, "residual"}:
            _call.require_fitting_output(fitting, call.operands[fitting], shape, dtype)
    compute = settings.compute if call.options.compute is None else call.options.compute
    require_choice("compute", compute, get_args(Compute))
    constant_weights = call.options.constant_weights or settings.constant_weights
    call = call._replace(options=call.options._replace(compute=compute, constant_weights=constant_weights))
    _require_input_scales(call)
    by_operation = {
        "gemv": _gemv,
        "grouped": _grouped,
        "moe": _moe,
        "quantize": _quantize,
        "global_scale": _global_scale,
    }
    return by_operation.get(call.operation, _dense)(call, settings.max_tokens)
