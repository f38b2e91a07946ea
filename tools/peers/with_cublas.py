"""cuBLAS, through PyTorch, on weights and inputs that were decoded to 16 bits beforehand."""

from importlib import metadata
from itertools import accumulate

import torch

from cases import Case
from operands import Entry, Operands, rotation


def configs(case: Case, has_humming: bool) -> list[str]:
    if case.op == "moe":
        return []
    if case.op == "dual":  # the faster comes last
        return ["mm, then PyTorch's silu and mul"] + ["mm, then Humming's activation"] * has_humming
    if case.op == "grouped":
        return ["mm", "_grouped_mm in bf16"]
    return ["bmm", "mm"] if case.matrices > 1 else ["mm"]


def activate(config: str, sums: torch.Tensor, output: torch.Tensor) -> None:
    if "Humming" in config:
        from humming_kernels import silu_and_multiply

        silu_and_multiply(sums, output)
    else:
        gate, up = sums.chunk(2, dim=1)
        torch.mul(torch.nn.functional.silu(gate), up, out=output)


class Contender:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands

    def entry(self, config: str) -> Entry:
        operands, case = self._operands, self._operands.case
        dtype = torch.bfloat16 if config.endswith("in bf16") else operands.dtype
        stack = torch.stack([operands.weights.matrix(i).to(dtype) for i in range(case.matrices)])
        copies = [copy["weights"].transpose(1, 2) for copy in rotation({"weights": stack})]
        inputs, output = operands.input.to(dtype), operands.new_output(dtype)
        sums = inputs.new_empty(len(inputs), case.weight_rows) if case.gated else output
        ends = torch.tensor(list(accumulate(case.tokens)), dtype=torch.int32, device=inputs.device)
        groups = list(zip(inputs.split(list(case.tokens)), sums.split(list(case.tokens)), strict=True))

        def call(index: int) -> None:
            weights = copies[index % len(copies)]
            if config == "bmm":
                torch.bmm(inputs.unsqueeze(1), weights, out=sums.unsqueeze(1))
            elif config.startswith("_grouped_mm"):
                entry.output = torch._grouped_mm(inputs, weights, offs=ends)
            else:
                for (rows, group_sums), matrix in zip(groups, weights, strict=True):
                    torch.mm(rows, matrix, out=group_sums)
            if case.gated:
                activate(config, sums, output)

        entry = Entry(call, operands.calls(len(copies)), output)
        return entry


def version() -> str:
    try:
        return metadata.version("nvidia-cublas")
    except metadata.PackageNotFoundError:
        return f"that of CUDA {torch.version.cuda}"
