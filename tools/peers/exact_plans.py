"""This library through its C API, on exactly the problems that nvfp4-bench plans. The package plans only ranges."""

import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_double, c_int32, c_size_t, c_void_p
from typing import Any

import torch

import _nvfp4
from operands import Entry, Operands, rotation

Tensors = dict[str, torch.Tensor]
Arguments = dict[str, torch.Tensor | float]

# nvfp4_operand_name
NAMES = {
    **{"workspace": 3, "input": 4, "input_scales": 5, "input_global_scale": 6, "output": 7},
    **{"weights": 10, "weight_scales": 11, "weight_global_scale": 12},
    **{"gate_weights": 14, "gate_scales": 15, "gate_global_scale": 16},
    **{"up_weights": 18, "up_scales": 19, "up_global_scale": 20},
    **{"down_weights": 22, "down_scales": 23, "down_global_scale": 24},
    **{"ids": 27, "route_weights": 28},
}


class Operand(ctypes.Structure):
    _fields_ = (
        *(("name", c_int32), ("index", c_int32), ("device", c_void_p), ("size", c_size_t), ("value", c_double)),
        *(("reciprocal", c_int32), ("reserved", c_int32)),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    os.environ["NVFP4_COMPILER_PATH"] = _nvfp4.compiler_path()
    library = ctypes.CDLL(_nvfp4.library_path())
    library.nvfp4_last_error.restype = c_char_p
    library.nvfp4_plan_workspace_size.restype = c_size_t
    return library


def _call(function: str, *arguments: object) -> None:
    if getattr(_library(), f"nvfp4_{function}")(*arguments):
        raise RuntimeError(_library().nvfp4_last_error().decode(errors="replace"))


@functools.cache
def _context() -> c_void_p:
    context = c_void_p()
    _call("context_create", None, byref(context))
    return context


@functools.cache
def _plan(text: str) -> c_void_p:
    problem, plan = c_void_p(), c_void_p()
    _call("problem_parse", text.encode(), byref(problem))
    try:
        _call("plan_create", _context(), problem, None, byref(plan))
    finally:
        _library().nvfp4_problem_destroy(problem)
    return plan


def _stream() -> c_void_p:
    return c_void_p(torch.cuda.current_stream().cuda_stream)


def _operand(name: str, group: int, value: torch.Tensor | float) -> Operand:
    if isinstance(value, float):
        return Operand(NAMES[name], group, value=value)
    return Operand(NAMES[name], group, value.data_ptr(), value.nbytes)


def _swizzle(scales: torch.Tensor) -> torch.Tensor:
    matrices, rows, columns = scales.shape
    padded = torch.nn.functional.pad(scales, (0, -columns % 4, 0, -rows % 128))
    return padded.view(matrices, -1, 4, 32, padded.shape[2] // 4, 4).permute(0, 1, 4, 3, 2, 5).contiguous()


def exact_entry(operands: Operands) -> Entry:
    case, output = operands.case, operands.new_output()
    rows: Tensors = {"input": operands.input, "output": output}
    weights: Tensors = {}
    factors: Arguments = {}
    for name, matrix in operands.matrices().items():
        weights["weights" if name == "weight" else f"{name}_weights"] = matrix.values
        weights[f"{name}_scales"] = _swizzle(matrix.scales) if case.swizzled else matrix.scales
        factors[f"{name}_global_scale"] = matrix.global_scale
    if fp4_input := operands.fp4_input:
        scales = fp4_input.scales[0]
        rows |= {"input": fp4_input.values[0], "input_scales": _swizzle(scales[:, None]) if case.swizzled else scales}
        factors["input_global_scale"] = fp4_input.global_scale
    copies = rotation(weights)
    plan = _plan(case.problem)
    workspace = torch.empty(_library().nvfp4_plan_workspace_size(plan), dtype=torch.uint8, device=output.device)
    if len(workspace):
        _call("workspace_init", _context(), c_void_p(workspace.data_ptr()), c_size_t(len(workspace)), _stream())

    def groups(index: int) -> list[Arguments]:
        whole = copies[index % len(copies)]
        if case.op == "grouped":
            parts = {name: tensor.split(list(case.tokens)) for name, tensor in rows.items()}
            return [{name: each[i] for name, each in (whole | parts).items()} for i in range(len(case.tokens))]
        if case.op == "moe":
            routing = operands.routings[index]
            return [{**whole, **rows, "ids": routing.ids, "route_weights": routing.weights}]
        return [{**whole, **rows}]

    def call(index: int) -> None:
        listed = [
            _operand(name, i, value) for i, own in enumerate(groups(index)) for name, value in (own | factors).items()
        ]
        listed += [_operand("workspace", 0, workspace), Operand()]
        array: Any = Operand * len(listed)
        _call("run", plan, array(*listed), _stream())

    return Entry(call, operands.calls(len(copies)), output)
