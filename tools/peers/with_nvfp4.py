"""This library. The sweep calls the public functions, as an application does."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import nvfp4
from exact_plans import exact_entry
from operands import Entry, Operands, Quantised, rotation

Tensors = dict[str, torch.Tensor]

PRODUCTS: dict[str, Callable[..., torch.Tensor]] = {"gemm": nvfp4.linear, "dual": nvfp4.dual, "moe": nvfp4.moe}


def version() -> str:
    return str(nvfp4.__version__)


def _as_in_a_checkpoint(name: str, matrix: Quantised, stacked: bool) -> Tensors:
    tensors = {
        name: matrix.values,
        f"{name}_scale": matrix.scales.view(torch.float8_e4m3fn),
        f"{name}_scale_2": torch.full((len(matrix.values),), matrix.global_scale, device=matrix.values.device),
    }
    return {key: tensor if stacked else tensor[0] for key, tensor in tensors.items()}


class Contender:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands

    def entry(self, options: dict[str, Any] | None) -> Entry:
        operands = self._operands
        if not operands.case.swept:
            return exact_entry(operands)
        product = functools.partial(PRODUCTS[operands.case.op], **options or {})
        weights: Tensors = {}
        for name, matrix in operands.matrices().items():
            weights |= _as_in_a_checkpoint(name, matrix, operands.case.op == "moe")
        copies = rotation(weights)
        routes: list[Any] = [(routing.ids, routing.weights) for routing in operands.routings] or [()]

        def call(index: int) -> torch.Tensor:
            return product(operands.input, *routes[index % len(routes)], **copies[index % len(copies)])

        return Entry.returning(call, operands.calls(len(copies)))
