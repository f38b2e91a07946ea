"""cuBLAS on FP8 weights, with one scale for each tensor. Quantising the input, with a fixed scale, is timed."""

import torch

from glue import to_fp8
from operands import Entry, Operands, rotation
from with_cublas import activate, version

__all__ = ["Contender", "version"]

FP8 = torch.float8_e4m3fn
EPSILON = 2**-5  # rounding both operands to three bits leaves an RMS error of about this, and twice that if gated


def _scale(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.abs().max().float() / torch.finfo(FP8).max


class Contender:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands

    def entry(self, config: str) -> Entry:
        operands = self._operands
        exact = operands.weights.matrix(0)
        weight_scale, input_scale = _scale(exact), _scale(operands.input)
        copies = [copy["weights"].T for copy in rotation({"weights": (exact / weight_scale).to(FP8)})]
        inputs = torch.empty_like(operands.input, dtype=FP8)
        activated = operands.new_output()

        def call(index: int) -> torch.Tensor:
            to_fp8(operands.input, input_scale, inputs)
            weights = copies[index % len(copies)]
            sums = torch._scaled_mm(inputs, weights, input_scale, weight_scale, out_dtype=operands.dtype)
            if not operands.case.gated:
                return sums
            activate(config, sums, activated)
            return activated

        return Entry.returning(call, operands.calls(len(copies)), EPSILON)
