"""Problems in the library's text form. The library drops whatever equals a default, so every field is stated."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ._operands import Layout

ACTIVATIONS = ("none", "silu", "gelu_tanh", "relu2", "silu_clamp")


class Alignments(NamedTuple):
    alignment: int
    scale_alignment: int
    output_alignment: int


def _text(operation: str, **fields: object) -> str:
    return f"{operation}:" + ",".join(f"{key}={value}" for key, value in fields.items() if value is not None)


def _list(values: Sequence[int]) -> str | None:
    return "+".join(map(str, values)) or None


def _activation(name: str) -> str:
    if name not in ACTIVATIONS:
        raise ValueError(f"activation is {name!r}; it must be one of {', '.join(ACTIVATIONS)}")
    return name


def _operands(input_type: str, input_swizzled: bool, weight: Layout, output: str) -> dict[str, object]:
    return {
        "input": input_type,
        "output": output,
        "weight_scales": weight.scale_layout,
        "input_scales": "swizzled" if input_swizzled else None,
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


@functools.cache
def gemv(x: Layout, weight: Layout, batches: int, output: str, alignments: Alignments) -> str:
    fields = _operands(x.type, x.swizzled, weight, output) | _weight_strides(weight, batches) | alignments._asdict()
    if batches > 1:
        fields["input_batch_stride"] = x.batch_stride if x.stack else 0
        if x.type == "fp4":
            fields["input_scale_batch_stride"] = x.scale_batch_stride if x.stack else 0
    return _text("gemv", m=weight.rows, k=weight.k, l=batches, **fields)


@functools.cache
def dense(
    operation: str,
    tokens: str,
    input_type: str,
    input_swizzled: bool,
    weight: Layout,
    output: str,
    alignments: Alignments,
    has_bias: bool,
    activation: str,
    segments: tuple[int, ...],
) -> str:
    batches = 1 if weight.stack is None else weight.stack
    return _text(
        operation,
        m=tokens,
        n=weight.rows,
        k=weight.k,
        l=batches,
        bias=int(has_bias),
        activation=_activation(activation),
        segments=_list(segments),
        **_operands(input_type, input_swizzled, weight, output),
        **_weight_strides(weight, batches),
        **alignments._asdict(),
    )


@functools.cache
def grouped(
    tokens: tuple[int, ...],
    input_type: str,
    input_swizzled: bool,
    weights: tuple[Layout, ...],
    output: str,
    alignments: Alignments,
) -> str:
    return _text(
        "grouped",
        m=_list(tokens),
        n=_list([weight.rows for weight in weights]),
        k=_list([weight.k for weight in weights]),
        **_operands(input_type, input_swizzled, weights[0], output),
        **alignments._asdict(),
    )


@functools.cache
def moe(
    max_tokens: int,
    input_type: str,
    up: Layout,
    down: Layout,
    output: str,
    alignments: Alignments,
    topk: int,
    id_type: str,
    activation: str,
    gated: bool,
) -> str:
    return _text(
        "moe",
        tokens=f"1..{max_tokens}",
        hidden=up.k,
        inter=up.rows,
        experts=up.stack,
        topk=topk,
        ids=id_type,
        activation=_activation(activation),
        gated=int(gated),
        up_expert_stride=up.batch_stride,
        up_scale_expert_stride=up.scale_batch_stride,
        down_expert_stride=down.batch_stride,
        down_scale_expert_stride=down.scale_batch_stride,
        **_operands(input_type, False, up, output),
        **alignments._asdict(),
    )


@functools.cache
def quantize(max_tokens: int, k: int, input_type: str, swizzled: bool, alignment: int, scale_alignment: int) -> str:
    return _text(
        "quantize",
        m=f"1..{max_tokens}",
        k=k,
        input=input_type,
        output_scales="swizzled" if swizzled else None,
        alignment=alignment,
        scale_alignment=scale_alignment,
    )
