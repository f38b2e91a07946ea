"""This library, through the Python package's own binding, on exactly the problems that nvfp4-bench plans."""

import ctypes
from typing import Any

import torch

from nvfp4 import _abi, _cuda, _runtime
from operands import Entry, Operands, Quantised, rotation

Tensors = dict[str, torch.Tensor]


def swizzle(scales: torch.Tensor) -> torch.Tensor:
    matrices, rows, columns = scales.shape
    padded = torch.nn.functional.pad(scales, (0, -columns % 4, 0, -rows % 128))
    return padded.view(matrices, -1, 4, 32, padded.shape[2] // 4, 4).permute(0, 1, 4, 3, 2, 5).contiguous()


def _projection(name: str, matrix: Quantised) -> Tensors:
    return {f"{name}_weights": matrix.values, f"{name}_scales": matrix.scales}


def _arguments(kind: Any, tensors: Tensors) -> Any:
    args = _abi.new(kind)
    for name, tensor in tensors.items():
        setattr(args, name, _cuda.address(tensor))
    return args


class _Contender:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands
        self._case = case = operands.case
        matrix, fp4_input = operands.weights, operands.fp4_input
        if case.gated:
            gate, up = matrix.halves()
            weights = _projection("gate", gate) | _projection("up", up)
        else:
            weights = {"weights": matrix.values, "weight_scales": matrix.scales}
        if case.op == "moe":
            weights |= _projection("down", operands.down)
        self._rows = {"input": operands.input, "output": operands.new_output()}
        if fp4_input:
            self._rows |= {"input": fp4_input.values[0], "input_scales": fp4_input.scales[0]}
        if case.swizzled:
            weights["weight_scales"] = swizzle(matrix.scales)
            self._rows["input_scales"] = swizzle(self._rows["input_scales"].unsqueeze(1))
        self._copies = rotation(weights)

    def _with_global_scales(self, args: Any) -> Any:
        operands = self._operands
        if self._case.gated:
            args.gate_global_scale.value = args.up_global_scale.value = operands.weights.global_scale
        else:
            scale = args.weight_global_scale[0] if self._case.op == "gemm" else args.weight_global_scale
            scale.value = operands.weights.global_scale
        if self._case.op == "moe":
            args.down_global_scale.value = operands.down.global_scale
        if operands.fp4_input:
            args.input_global_scale.value = operands.fp4_input.global_scale
        return args

    def _grouped_arguments(self, weights: Tensors) -> Any:
        tokens = list(self._case.tokens)
        groups = (_abi.GroupArgs * len(tokens))()
        for i in range(len(tokens)):
            tensors = {name: tensor[i] for name, tensor in weights.items()}
            tensors |= {name: tensor.split(tokens)[i] for name, tensor in self._rows.items()}
            groups[i] = self._with_global_scales(_arguments(_abi.GroupArgs, tensors))
        args = _abi.new(_abi.GroupedArgs)
        args.group_count, args.groups = len(tokens), ctypes.cast(groups, ctypes.POINTER(_abi.GroupArgs))
        return args

    def _call_arguments(self, call: int) -> Any:
        weights = self._copies[call % len(self._copies)]
        if self._case.op == "grouped":
            return self._grouped_arguments(weights)
        tensors = weights | self._rows
        if self._case.op == "moe":
            routing = self._operands.routings[call]
            tensors |= {"ids": routing.ids, "route_weights": routing.weights}
        kind = {"gemv": _abi.GemvArgs, "gemm": _abi.GemmArgs, "dual": _abi.DualArgs, "moe": _abi.MoeArgs}[self._case.op]
        return self._with_global_scales(_arguments(kind, tensors))

    def entry(self) -> Entry:
        context = _runtime.context(self._operands.input.device)
        calls = [self._call_arguments(call) for call in range(self._operands.calls(len(self._copies)))]
        return Entry(lambda call: context.run(self._case.problem, calls[call]), len(calls), self._rows["output"])


def exact_entry(operands: Operands) -> Entry:
    return _Contender(operands).entry()
