"""One function for each of the library's operations: check the tensors, name the problem, and run it.

Outputs are contiguous tensors of the right shape, dtype and device, which the caller has made.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _abi, _cuda, _problems, _runtime
from ._operands import (
    HALF_TYPES,
    ONE,
    TYPE_NAMES,
    Factor,
    Operand,
    alignment,
    global_scale,
    is_packed,
    operand,
    packed,
    require_dense_rows,
    require_device,
    require_dtype,
    require_fp4,
    require_shape,
)
from ._problems import Alignments

_ID_TYPES = {torch.int32: "int32", torch.int64: "int64"}
_MAX_CHECKED_LAYERS = 16384
_checked_layers: dict[object, tuple[str, _abi.GemmArgs]] = {}


class Matrix(NamedTuple):
    values: Tensor
    scales: Tensor | None = None
    factor: Factor = ONE


class Epilogue(NamedTuple):
    activation: str = "none"
    clamp_limit: float = 0.0


def _alignments(operands: Iterable[Operand], outputs: int) -> Alignments:
    values = scales = 0
    for one in operands:
        values |= one.values
        scales |= one.scales
    return Alignments(alignment(values), alignment(scales), alignment(outputs))


def _require_same_k(x: Operand, name: str, weight: Operand) -> None:
    if x.layout.k != weight.layout.k:
        raise ValueError(f"x has K = {x.layout.k} and {name} has K = {weight.layout.k}; they must be equal")


def _require_alike(gate: Operand, up: Operand) -> None:
    if gate.layout != up.layout:
        raise ValueError(f"gate and up must have the same shapes and strides; they are {gate.layout} and {up.layout}")


def _require_packed_rows(name: str, weight: Operand) -> None:
    if not weight.layout.has_packed_rows:
        raise ValueError(f"{name} or {name}_scale has gaps between its rows; this operation needs contiguous matrices")


def _rows(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() == 2:
        return tensor
    require_dense_rows(name, tensor)
    plain = tensor.view(torch.uint8) if tensor.dtype is torch.float4_e2m1fn_x2 else tensor
    return plain.flatten(0, -2) if plain.dim() > 1 else plain.unsqueeze(0)


def _pieces(limit: int, *tensors: Tensor | None) -> Iterable[tuple[Any, ...]]:
    """The tensors, at most `limit` rows at a time."""
    assert tensors[0] is not None
    rows = tensors[0].shape[0]
    if rows <= limit:
        return (tensors,)
    return (tuple(None if t is None else t[at : at + limit] for t in tensors) for at in range(0, rows, limit))


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _covering(max_tokens: int, tokens: int) -> int:
    """The top of the range for a call that cannot run in pieces."""
    return max_tokens if tokens <= max_tokens else _power_of_two(tokens)


def _bias(name: str, bias: Tensor | None, output: Tensor) -> int | None:
    if bias is None:
        return None
    require_dtype(name, bias.dtype, (output.dtype,))
    require_shape(name, bias, output.shape[-1:])
    require_device(name, bias, output.device)
    require_dense_rows(name, bias)
    return _cuda.address(bias)


def gemv(x: Matrix, weight: Matrix, output: Tensor) -> None:
    """x is a matrix of one row, or a stack of them."""
    device = x.values.device
    context = _runtime.context(device)
    vector = operand("x", x.values, x.scales, device)
    weights = operand("weight", weight.values, weight.scales, device)
    _require_same_k(vector, "weight", weights)
    stacks = {vector.layout.stack, weights.layout.stack} - {None}
    if len(stacks) > 1:
        raise ValueError(f"x has {vector.layout.stack} batches and weight {weights.layout.stack}; they must be equal")
    if 0 in stacks:
        return

    args = _abi.new(_abi.GemvArgs)
    args.weights, args.weight_scales = weights.values, weights.scales
    args.input, args.input_scales = vector.values, vector.scales
    args.output = address = _cuda.address(output)
    args.weight_global_scale = global_scale("weight", weight.factor, device)
    args.input_global_scale = global_scale("x", x.factor, device)
    batches = stacks.pop() if stacks else 1
    alignments = _alignments((vector, weights), address)
    context.run(_problems.gemv(vector.layout, weights.layout, batches, TYPE_NAMES[output.dtype], alignments), args)


def _dense(
    operation: str,
    args: _abi.GemmArgs | _abi.DualArgs,
    x: Matrix,
    weights: tuple[Operand, ...],
    output: Tensor,
    has_bias: bool,
    epilogue: Epilogue,
    segments: tuple[int, ...],
    exact: bool,
) -> str:
    """Runs a GEMM or a dual GEMM whose `args` already have the weights' side. Returns the last piece's problem."""
    values, scales, factor = x
    device = output.device
    context = _runtime.context(device)
    layout = weights[0].layout
    swizzled = scales is not None and require_fp4("x", values, scales)
    if layout.stack is not None:
        if values.dim() != 3 or values.shape[0] != layout.stack:
            raise ValueError(f"x has shape {list(values.shape)}; for stacked weights it must be [{layout.stack}, M, K]")
    elif values.dim() != 2:
        if swizzled:
            raise ValueError(f"x has shape {list(values.shape)}; with swizzled scales it must be one matrix")
        values, output = _rows("x", values), _rows("output", output)
        scales = None if scales is None else _rows("x_scale", scales)

    limit = context.max_tokens
    if exact or swizzled or layout.stack is not None:
        tokens = str(values.shape[-2]) if exact else f"1..{_covering(limit, values.shape[-2])}"
        pieces: Iterable[tuple[Any, ...]] = ((values, scales, output),)
    else:
        tokens, pieces = f"1..{limit}", _pieces(limit, values, scales, output)

    args.input_global_scale = global_scale("x", factor, device)
    args.clamp_limit = epilogue.clamp_limit
    for values, scales, output in pieces:
        values = packed("x", values)
        scales = None if scales is None else packed("x_scale", scales)
        rows = operand("x", values, scales, device)
        _require_same_k(rows, "weight" if operation == "gemm" else "up", weights[0])
        args.m, args.input, args.input_scales = rows.layout.rows, rows.values, rows.scales
        args.output = address = _cuda.address(output)
        problem = _problems.dense(
            operation,
            tokens,
            rows.layout.type,
            swizzled,
            layout,
            TYPE_NAMES[output.dtype],
            _alignments(weights, address),
            has_bias,
            epilogue.activation,
            segments,
        )
        context.run(problem, args)
    return problem


def gemm(
    x: Matrix,
    weight: Tensor,
    weight_scale: Tensor,
    factors: Sequence[Factor],
    output: Tensor,
    bias: Tensor | None = None,
    epilogue: Epilogue = Epilogue(),  # noqa: B008
    segments: tuple[int, ...] = (),
    exact: bool = False,
) -> tuple[str, _abi.GemmArgs]:
    """Returns what it launched last."""
    device = output.device
    weights = operand("weight", weight, weight_scale, device)
    args = _abi.new(_abi.GemmArgs)
    args.weights, args.weight_scales = weights.values, weights.scales
    args.bias = _bias("bias", bias, output)
    for segment, factor in enumerate(factors):
        args.weight_global_scale[segment] = global_scale("weight", factor, device)
    return _dense("gemm", args, x, (weights,), output, bias is not None, epilogue, segments, exact), args


def _identity(tensor: Tensor | None) -> object:
    # No two devices share an address.
    return None if tensor is None else (_cuda.address(tensor), tensor.dtype, tensor.shape, tensor.stride())


def linear(
    x: Tensor, weight: Tensor, weight_scale: Tensor, factor: Factor, output: Tensor, bias: Tensor | None
) -> None:
    """As `gemm`, but a layer is checked only once, since a model calls each of its layers for every token."""
    device, k = x.device, x.shape[-1]
    context = _runtime.context(device)
    tokens = x.numel() // (k or 1)
    # A global scale on the CPU is passed by value, and may have changed.
    by_value = factor.tensor is not None and factor.tensor.is_cpu
    if by_value or tokens > context.max_tokens or not is_packed(x):
        gemm(Matrix(x), weight, weight_scale, (factor,), output, bias)
        return

    tensors = _identity(weight), _identity(weight_scale), _identity(bias), _identity(factor.tensor)
    key = (context, x.dtype, k, tensors, factor.number, factor.divides)
    checked = _checked_layers.get(key)
    if checked is None:
        if len(_checked_layers) >= _MAX_CHECKED_LAYERS:
            _checked_layers.clear()
        _checked_layers[key] = gemm(Matrix(x), weight, weight_scale, (factor,), output, bias)
        return
    args = _abi.GemmArgs.from_buffer_copy(checked[1])
    args.m, args.input, args.output = tokens, _cuda.address(x), _cuda.address(output)
    context.run(checked[0], args)


def dual(
    x: Matrix,
    gate: Matrix,
    up: Matrix,
    output: Tensor,
    epilogue: Epilogue,
    biases: tuple[Tensor | None, Tensor | None] = (None, None),
    exact: bool = False,
) -> None:
    device = output.device
    gates, ups = operand("gate", gate.values, gate.scales, device), operand("up", up.values, up.scales, device)
    _require_alike(gates, ups)
    if (biases[0] is None) != (biases[1] is None):
        raise TypeError("give both gate_bias and up_bias, or neither")
    args = _abi.new(_abi.DualArgs)
    args.gate_weights, args.gate_scales = gates.values, gates.scales
    args.up_weights, args.up_scales = ups.values, ups.scales
    args.gate_bias, args.up_bias = _bias("gate_bias", biases[0], output), _bias("up_bias", biases[1], output)
    args.gate_global_scale = global_scale("gate", gate.factor, device)
    args.up_global_scale = global_scale("up", up.factor, device)
    _dense("dual", args, x, (gates, ups), output, biases[0] is not None, epilogue, (), exact)


def grouped(xs: Sequence[Matrix], weights: Sequence[Matrix], outputs: Sequence[Tensor], max_m: Sequence[int]) -> None:
    """With no `max_m`, all groups share a power of two, so that changing sizes meet few plans."""
    device = outputs[0].device
    context = _runtime.context(device)
    xs = [Matrix(packed("x", v), None if s is None else packed("x_scale", s), factor) for v, s, factor in xs]
    inputs = [operand("x", x.values, x.scales, device) for x in xs]
    matrices = [operand("weight", weight.values, weight.scales, device) for weight in weights]
    kinds = {(x.layout.type, x.layout.swizzled, w.layout.swizzled) for x, w in zip(inputs, matrices, strict=True)}
    if len(kinds) > 1:
        raise ValueError("the groups differ in the dtype of x or in the layout of their scales; they must be alike")

    groups = (_abi.GroupArgs * len(xs))()
    addresses = 0
    for index, (rows, matrix) in enumerate(zip(inputs, matrices, strict=True)):
        if rows.layout.stack is not None or matrix.layout.stack is not None:
            raise ValueError(f"group {index} has a stack of matrices; each x and each weight must be one matrix")
        _require_same_k(rows, f"weight {index}", matrix)
        _require_packed_rows("weight", matrix)
        group = _abi.new(_abi.GroupArgs)
        group.m, group.input, group.input_scales = rows.layout.rows, rows.values, rows.scales
        group.weights, group.weight_scales = matrix.values, matrix.scales
        group.output = address = _cuda.address(outputs[index])
        group.weight_global_scale = global_scale("weight", weights[index].factor, device)
        group.input_global_scale = global_scale("x", xs[index].factor, device)
        groups[index] = group
        addresses |= address

    args = _abi.new(_abi.GroupedArgs)
    args.group_count, args.groups = len(xs), groups
    problem = _problems.grouped(
        tuple(max_m) or (_power_of_two(max(16, *(rows.layout.rows for rows in inputs))),) * len(xs),
        inputs[0].layout.type,
        inputs[0].layout.swizzled,
        tuple(matrix.layout for matrix in matrices),
        TYPE_NAMES[outputs[0].dtype],
        _alignments(matrices, addresses),
    )
    context.run(problem, args)


def _stack(name: str, matrix: Matrix, args: _abi.MoeArgs, device: torch.device) -> tuple[Operand, Factor]:
    """Sets one projection's fields. The caller keeps the returned factor alive until it has launched."""
    stack = operand(name, matrix.values, matrix.scales, device)
    experts = stack.layout.stack
    if experts is None:
        raise ValueError(f"{name} has shape {list(matrix.values.shape)}; it must be [experts, N, K/2]")
    _require_packed_rows(name, stack)
    factor, count = matrix.factor, experts
    if factor.tensor is not None and factor.tensor.numel() == 1:
        if factor.tensor.is_cpu:
            count = 1
        else:
            factor = factor._replace(tensor=factor.tensor.reshape(1).repeat(experts))
    setattr(args, f"{name}_weights", stack.values)
    setattr(args, f"{name}_scales", stack.scales)
    setattr(args, f"{name}_global_scale", global_scale(name, factor, device, count))
    return stack, factor


def moe(
    x: Tensor,
    ids: Tensor,
    route_weights: Tensor,
    projections: dict[str, Matrix],
    output: Tensor,
    epilogue: Epilogue,
) -> None:
    device = x.device
    context = _runtime.context(device)
    args = _abi.new(_abi.MoeArgs)
    args.clamp_limit = epilogue.clamp_limit
    held = {name: _stack(name, matrix, args, device) for name, matrix in projections.items()}
    stacks = {name: stack for name, (stack, _) in held.items()}
    up, down = stacks["up"].layout, stacks["down"].layout
    if "gate" in stacks:
        _require_alike(stacks["gate"], stacks["up"])
    require_shape("down", projections["down"].values, (up.stack or 0, up.k, up.rows // 2))
    if down.k != up.rows or down.swizzled != up.swizzled:
        raise ValueError(f"down must have K = {up.rows} and {up.scale_layout} scales, to match up")
    require_dtype("x", x.dtype, HALF_TYPES)
    require_shape("x", x, (*x.shape[:-1], up.k))
    require_dtype("ids", ids.dtype, tuple(_ID_TYPES))
    require_dtype("route_weights", route_weights.dtype, (torch.float32,))
    topk = ids.shape[-1] if ids.dim() else 1
    for name, tensor in (("ids", ids), ("route_weights", route_weights)):
        require_shape(name, tensor, (*x.shape[:-1], topk))
        require_device(name, tensor, device)

    tensors = {"input": x, "ids": ids, "route_weights": route_weights, "output": output}
    for *inputs, result in _pieces(context.max_tokens, *(_rows(name, tensor) for name, tensor in tensors.items())):
        inputs = [packed(name, tensor) for name, tensor in zip(("x", "ids", "route_weights"), inputs, strict=True)]
        args.tokens = result.shape[0]
        args.input, args.ids, args.route_weights = map(_cuda.address, inputs)
        args.output = address = _cuda.address(result)
        problem = _problems.moe(
            context.max_tokens,
            TYPE_NAMES[x.dtype],
            up,
            down,
            TYPE_NAMES[output.dtype],
            _alignments(stacks.values(), address),
            topk,
            _ID_TYPES[ids.dtype],
            epilogue.activation,
            "gate" in stacks,
        )
        context.run(problem, args)


def quantize(x: Tensor, factor: Factor, values: Tensor, scales: Tensor, swizzled: bool) -> None:
    """x is one matrix."""
    require_dtype("x", x.dtype, HALF_TYPES)
    context = _runtime.context(x.device)
    limit = _covering(context.max_tokens, x.shape[0]) if swizzled else context.max_tokens
    args = _abi.new(_abi.QuantizeArgs)
    args.output_global_scale = global_scale("weight", factor, x.device)
    for rows, value_rows, scale_rows in _pieces(limit, x, values, scales):
        rows = packed("x", rows)
        args.m, args.input = rows.shape[0], _cuda.address(rows)
        args.output, args.output_scales = addresses = _cuda.address(value_rows), _cuda.address(scale_rows)
        alignments = map(alignment, addresses)
        context.run(_problems.quantize(limit, x.shape[1], TYPE_NAMES[x.dtype], swizzled, *alignments), args)


def host_quantize(x: Tensor, factor: Factor, values: Tensor, scales: Tensor, swizzled: bool) -> None:
    require_dtype("x", x.dtype, tuple(TYPE_NAMES))
    if factor.tensor is not None:
        require_device(factor.keyword("weight"), factor.tensor, x.device)
    scale = _abi.GlobalScale(*global_scale("weight", factor, x.device))
    x = packed("x", x)
    kind = _abi.TYPES[TYPE_NAMES[x.dtype]]
    run = _abi.library().nvfp4_host_quantize
    _abi.check(run(x.data_ptr(), kind, *x.shape, scale, swizzled, values.data_ptr(), scales.data_ptr()))
