"""Runs a call. The first call of each form is checked here, and leaves a `Launch` for the launcher to repeat."""

import array
import collections
import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _abi, _call, _cuda, _problems, _runtime
from ._call import Call
from ._operands import packed, require_device, require_dtype, require_global_scale
from ._problems import Problem

_MAX_LAUNCHES = 4096
_ACTIVATIONS = ("x", "x_scale", "ids", "route_weights", "residual")
_WITH_TOKENS = (*_ACTIVATIONS, "out", "out_scale")

# The keywords that may supply each of the library's operands, where the names differ. Of two, the second divides.
_KEYWORDS = {
    "input": ("x",),
    "input_scales": ("x_scale",),
    "input_global_scale": ("x_scale_2", "x_global_scale"),
    "down_input_global_scale": ("down_x_scale_2", "down_x_global_scale"),
    "output": ("out",),
    "output_scales": ("out_scale",),
    "output_global_scale": ("weight_scale_2", "weight_global_scale"),
    "weights": ("weight",),
    **{f"{name}_weights": (name,) for name in ("gate", "up", "down")},
    **{f"{name}_scales": (f"{name}_scale",) for name in _call.MATRICES[1:]},
    **{f"{name}_global_scale": (f"{name}_scale_2", f"{name}_global_scale") for name in _call.MATRICES[1:]},
}
_INTERLEAVED = {"gate_weights": ("up",), "gate_scales": ("up_scale",), "gate_bias": ("up_bias",)}


class Launch(NamedTuple):
    """As launcher.c reads it. A leaf is one of a call's arguments, one item of a list, or one of `allocations`."""

    plan: int
    gpu: int
    operands: bytes  # nvfp4_operand[], with offsets for addresses
    sources: bytes  # int32_t[]: each operand's leaf, or -1
    allocations: tuple[tuple[tuple[int, ...], tuple[int, ...], torch.dtype], ...]
    result: int  # its first leaf
    list_length: int  # 0 if the result is one tensor
    workspace: int  # in bytes
    checks_overlap: bool


def _ready_scale(call: Call, name: str, scale: Tensor, device: torch.device) -> dict[str, Any]:
    require_dtype(name, scale.dtype, (torch.float32,))
    if scale.is_cpu and device.type != "cpu":  # which counts as a number, as in PyTorch
        if scale.numel() == 1:
            return {name: scale.item()}
        if call.operation != "moe" and name == _call.keyword(name):
            return {f"{name}[{index}]": value for index, value in enumerate(scale.flatten().tolist())}
    if call.operation == "moe" and scale.numel() == 1 and call.operands["up"].shape[:-2] > (1,):
        return {name: scale.reshape(1).repeat(len(call.operands["up"]))}
    return {name: scale.contiguous()}


def ready(call: Call, device: torch.device) -> Call:
    """With its activations and global scales as the library takes them. The call itself, if they already are."""
    operands: dict[str, Any] = {}
    for name, value in call.operands.items():
        keyword = _call.keyword(name)
        if keyword in (*_ACTIVATIONS, "norm_weight") and call.operation != "gemv":
            operands[name] = packed(name, value)
        elif keyword in _call.GLOBAL_SCALES and isinstance(value, Tensor):
            operands |= _ready_scale(call, name, value, device)
        else:
            operands[name] = value
    is_same = all(call.operands.get(name) is value for name, value in operands.items())
    return call if is_same else call._replace(operands=operands)


def _span(tensor: Tensor) -> int:
    """The bytes from its first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.itemsize if tensor.numel() else 0


def _global_scale(call: Call, name: str, info: _abi.OperandInfo, parts: int) -> tuple[int, int]:
    """The offset and size of one part's global scale. A tensor may hold those of all the segments or groups."""
    scale, keyword = call.operands[name], _call.keyword(name)
    if name != keyword:
        count = len(call.parts(keyword))
    else:
        count = scale.numel() if parts > 1 and isinstance(scale, Tensor) and scale.numel() != 1 else parts
    if count != parts:
        raise ValueError(f"{keyword} has {count} global scales; it must have {parts}")
    if not isinstance(scale, Tensor):
        return 0, 0
    if name == keyword and scale.numel() == parts > 1:
        return info.index * scale.itemsize, scale.itemsize
    require_global_scale(name, scale, info.columns)
    return 0, _span(scale)


def match_operands(call: Call, problem: Problem) -> list[tuple[str | None, _abi.Operand]]:
    """The library's operands, outputs first, each with the name of its source. Outputs yet to be made have no size."""
    infos = sorted(_runtime.operands(problem.text), key=lambda info: not info.is_written)
    parts = collections.Counter(info.name for info in infos)
    table = _KEYWORDS | _INTERLEAVED if call.options.interleaved else _KEYWORDS
    names = call.operands.keys() | _call.outputs(call).keys()
    matched: list[tuple[str | None, _abi.Operand]] = []
    for info in infos:
        text, operand = info.text.decode(), _abi.Operand(info.name, info.index)
        if text in ("m", "tokens"):
            operand.value = problem.tokens[info.index]
            matched.append((None, operand))
        for divides, keyword in enumerate(table.get(text, (text,))):
            name = keyword if keyword in names else f"{keyword}[{info.index}]"
            if name not in names:
                continue
            if info.kind == _abi.KINDS["global_scale"]:
                operand.device, operand.size = _global_scale(call, name, info, parts[info.name])
                operand.reciprocal, operand.value = divides, math.nan  # refused, should a tensor have no memory
            elif isinstance(call.operands.get(name), Tensor):
                operand.size = _span(call.operands[name])
            matched.append((name, operand))
    for name in call.operands.keys() - {name for name, _ in matched}:
        raise ValueError(f"{name} was given, but {_runtime.canonical(problem.text)} takes none")
    return matched


def bind(call: Call, problem: Problem, context: _runtime.Context, names: Sequence[str]) -> Launch:
    """`names` are those of all the leaves that the launcher will be given."""
    matched = match_operands(call, problem)
    plan = context.plan(problem.text)
    outputs = _call.outputs(call)
    new = {name: output for name, output in outputs.items() if name not in call.operands}
    if workspace := _abi.library().nvfp4_plan_workspace_size_for(plan, sum(problem.tokens) if problem.tokens else 1):
        matched.append((None, _abi.Operand(_abi.OPERANDS["workspace"], size=workspace)))
        matched.append((None, _abi.Operand(_abi.OPERANDS["counters"], size=_abi.COUNTER_BYTES)))
    made = {name: torch.empty(shape, dtype=dtype, device="meta") for name, (shape, dtype) in new.items()}
    leaf = {name: index for index, name in enumerate((*names, *made))}

    operands, sources = bytearray(), array.array("i")
    for name, operand in matched:
        if name in made:
            operand.size = _span(made[name])
        is_empty = not operand.size and (name in made or isinstance(call.operands.get(name or ""), Tensor))
        if not is_empty:
            operands += operand
            sources.append(-1 if name is None else leaf[name])
    return Launch(
        plan,
        context.gpu,
        bytes(operands) + bytes(_abi.Operand()),
        sources.tobytes(),
        tuple((tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in made.values()),
        leaf[next(iter(outputs))],
        len(outputs) if call.operation == "grouped" else 0,
        workspace,
        "out" in call.operands and call.operands["out"].numel() > 0,
    )


def _rows(tensor: Tensor) -> Tensor:
    plain = tensor.view(torch.uint8) if tensor.dtype is torch.float4_e2m1fn_x2 else tensor
    return plain.view(-1, tensor.shape[-1])


def _with_outputs(call: Call) -> Call:
    new = {name: output for name, output in _call.outputs(call).items() if name not in call.operands}
    made = {name: call.x.new_empty(shape, dtype=dtype) for name, (shape, dtype) in new.items()}
    return call._replace(operands=call.operands | made)


def _pieces(call: Call, tokens: int, most: int) -> Iterator[Call]:
    rows = {name: _rows(tensor) for name, tensor in call.operands.items() if name in _WITH_TOKENS}
    for at in range(0, tokens, most):
        yield call._replace(operands=call.operands | {name: tensor[at : at + most] for name, tensor in rows.items()})


def _require_separate_output(call: Call) -> None:
    """The launcher sees only one piece's rows."""
    start, size = call.operands["out"].data_ptr(), _span(call.operands["out"])
    for name, other in call.operands.items():
        if name not in _ACTIVATIONS or (name == "residual" and other.data_ptr() == start):
            continue
        if -_span(other) < other.data_ptr() - start < size:
            raise ValueError(f"out shares memory with {name}; it must have its own")


def require_one_device(tensors: Iterable[tuple[str, object]], device: torch.device) -> None:
    for name, tensor in tensors:
        if isinstance(tensor, Tensor):
            require_device(name, tensor, device)


def run_first(call: Call, arguments: tuple[Any, ...], names: Sequence[str]) -> Any:
    """For `arguments` that the launcher declined. `call` is what they mean, and `names` name their first leaves."""
    device, launches = call.x.device, _runtime.launches
    context = _runtime.context(device)
    readied = ready(call, device)
    if readied is not call:
        return run(readied)
    require_one_device(call.operands.items(), device)
    problem = _problems.describe(call, context.settings)
    if not problem.text:
        return _with_outputs(call).operands["out"]
    if problem.most is not None and problem.tokens[0] > problem.most:
        call = _with_outputs(call)
        _require_separate_output(call)
        for piece in _pieces(call, problem.tokens[0], problem.most):
            run(piece)
        return call.operands["out"]

    count = sum(len(one) if isinstance(one, (list, tuple)) else 1 for one in arguments)
    launch, launcher = bind(call, problem, context, [*names, *[""] * (count - len(names))]), _runtime.launcher()
    if (form := launcher.form(arguments)) is not None:
        if len(launches) >= _MAX_LAUNCHES:
            launches.clear()
        launches[form] = launch
    with contextlib.suppress(ValueError):
        return launcher.launch(launch, arguments)
    # The default stream is refused while a foreign CUDA context is current. Any other refusal will only recur.
    with _cuda.setting_up(context.gpu):
        return launcher.launch(launch, arguments)


def run(call: Call) -> Any:
    arguments = (tuple(call.operands.values()), tuple(call.operands), call.operation, *call.options)
    result = _runtime.repeat(_runtime.launches, arguments)
    return run_first(call, arguments, list(call.operands)) if result is None else result
