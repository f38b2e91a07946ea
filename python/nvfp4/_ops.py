"""The custom operators, torch.ops.nvfp4.*, for torch.compile and whatever else intercepts PyTorch's dispatcher.

The products share one schema, which spells out a `Call`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from . import _abi, _call, _launch, _runtime
from ._call import Call, Options
from ._operands import (
    BLOCK,
    TYPE_NAMES,
    Factor,
    packed,
    require_dense_rows,
    require_device,
    require_dtype,
    require_global_scale,
)

library = torch.library.Library("nvfp4", "DEF")
_FACTOR = "Tensor? factor, float number, bool divides"
CALL = (
    "Tensor[] tensors, float[] numbers, str names,"
    " str activation, int[] sizes, ScalarType? dtype, str? compute,"
    " bool interleaved, bool route_on_input, bool norm_plus_one, bool constant_weights"
)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(schema: str, fake: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def checked_fake(*arguments: Any) -> Any:
        # One meta tensor among real ones sends the call here too, and its output would be uninitialised memory.
        flat = [one for given in arguments for one in (given if isinstance(given, list) else [given])]
        first, *others = (one for one in flat if isinstance(one, Tensor))
        if first.device.type != "meta" and any(other.device.type == "meta" for other in others):
            raise ValueError(f"a tensor is on meta; it must be on {first.device}, with the other tensors")
        return fake(*arguments)

    # torch.library.custom_op would add an autograd layer in Python to every call.
    def register(function: _Function) -> _Function:
        name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))
        library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"nvfp4::{name}", checked_fake, lib=library)
        return function

    return register


def as_call(operation: str, tensors: list[Tensor], numbers: list[float], names: str, *options: Any) -> Call:
    activation, sizes, *others = options
    operands = dict(zip(names.split(), (*tensors, *numbers), strict=True))
    return Call(operation, operands, Options(activation, tuple(sizes), *others))


def _fake_product(operation: str, *arguments: Any) -> Tensor | list[Tensor]:
    call = as_call(operation, *arguments)
    outputs = [call.x.new_empty(shape, dtype=dtype) for shape, dtype in _call.outputs(call).values()]
    return outputs if operation == "grouped" else outputs[0]


def _define_product(operation: str) -> None:
    results = "Tensor[]" if operation == "grouped" else "Tensor"

    @operator(f"{operation}({CALL}) -> {results}", functools.partial(_fake_product, operation))
    def run(*given: Any) -> Any:
        arguments = (*given, operation)
        result = _runtime.repeat(_runtime.launches, arguments)
        if result is not None:
            return result
        call = as_call(operation, *given)
        return _launch.run_first(call, arguments, list(call.operands))


for _operation in ("linear", "gemv", "gemm", "dual", "grouped", "moe"):
    _define_product(_operation)


def as_arguments(call: Call, tensor: type = Tensor) -> tuple[Any, ...]:
    """All but `out`."""
    tensors = {name: value for name, value in call.operands.items() if isinstance(value, tensor) and name != "out"}
    numbers = {name: value for name, value in call.operands.items() if not isinstance(value, tensor)}
    activation, sizes, *others, _exact, _swizzled = call.options
    return (
        list(tensors.values()),
        list(numbers.values()),
        " ".join([*tensors, *numbers]),
        activation,
        list(sizes),
        *others,
    )


def dispatch(call: Call) -> Any:
    result, out = getattr(torch.ops.nvfp4, call.operation).default(*as_arguments(call)), call.operands.get("out")
    if out is None:
        return result
    _call.require_fitting_output("out", out, tuple(result.shape), result.dtype)
    require_device("out", out, result.device)
    return out.copy_(result)


def _number(factor: Factor) -> float:
    """For a factor that is a number, or a tensor on the CPU."""
    if factor.tensor is None:
        return factor.number
    require_device(factor.keyword("weight"), factor.tensor, torch.device("cpu"))
    require_global_scale(factor.keyword("weight"), factor.tensor, 1)
    return factor.tensor.item()


def _host_quantize(x: Tensor, factor: Factor, values: Tensor, scales: Tensor, swizzled: bool) -> None:
    require_dtype("x", x.dtype, tuple(TYPE_NAMES))
    scale = _abi.GlobalScale(None, _number(factor), factor.divides)
    x = packed("x", x)
    kind = _abi.TYPES[TYPE_NAMES[x.dtype]]
    run = _abi.library().nvfp4_host_quantize
    _abi.check(run(x.data_ptr(), kind, *x.shape, scale, swizzled, values.data_ptr(), scales.data_ptr()))


def _device_quantize(x: Tensor, factor: Factor, values: Tensor, scales: Tensor, swizzled: bool) -> None:
    scale = factor.number if factor.tensor is None else factor.tensor
    operands = {"x": x, factor.keyword("weight"): scale, "out": values, "out_scale": scales}
    _launch.run(Call("quantize", operands, Options(swizzled=swizzled)))


def _quantize_outputs(x: Tensor, swizzled: bool, *_: object) -> tuple[Tensor, Tensor]:
    values, scales = _call.quantized_shapes(x, swizzled)
    return x.new_empty(values, dtype=torch.uint8), x.new_empty(scales, dtype=torch.float8_e4m3fn)


@operator(f"quantize(Tensor x, bool swizzled, {_FACTOR}) -> (Tensor, Tensor)", _quantize_outputs)
def _quantize(x: Tensor, swizzled: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    values, scales = _quantize_outputs(x, swizzled)
    require_dense_rows("x", x)
    if x.numel():
        # Swizzled scales are padded for each matrix; otherwise all the rows are one matrix.
        rows = x.shape[-2] if swizzled else x.numel() // x.shape[-1]
        matrices = x.reshape(-1, rows, x.shape[-1])
        count = len(matrices)
        scale_parts = scales.view(count, *_call.quantized_shapes(matrices[0], swizzled)[1])
        run = _host_quantize if x.is_cpu else _device_quantize
        for matrix, value_part, scale_part in zip(matrices, values.view(count, rows, -1), scale_parts, strict=True):
            run(matrix, Factor(*fields), value_part, scale_part, swizzled)
    return values, scales


def _dequantize_output(weight: Tensor, dtype: torch.dtype, *_: object) -> Tensor:
    return weight.new_empty((*weight.shape[:-1], weight.shape[-1] * 2), dtype=dtype)


@operator(f"dequantize(Tensor weight, ScalarType dtype, Tensor weight_scale, {_FACTOR}) -> Tensor", _dequantize_output)
def _dequantize(weight: Tensor, dtype: torch.dtype, weight_scale: Tensor, *fields: Any) -> Tensor:
    """Plain PyTorch, for any device. Both tensors are uint8, and the scales are row-major."""
    factor = Factor(*fields)
    tensor = factor.tensor
    if tensor is None or (tensor.is_cpu and tensor.numel() == 1):
        # A tensor all the same, because PyTorch divides by a number through its reciprocal.
        scale = weight.new_full((), _number(factor), dtype=torch.float32)
    else:
        is_stack = tensor.numel() > 1 and weight.dim() == 3
        require_device(factor.keyword("weight"), tensor, weight.device)
        require_global_scale(factor.keyword("weight"), tensor, len(weight) if is_stack else 1)
        scale = tensor.reshape((-1, 1, 1, 1) if is_stack else ())
    codes = torch.stack((weight & 0xF, weight >> 4), dim=-1).reshape(*weight_scale.shape, BLOCK)
    # An e2m1 code's bits, moved into an e4m3, are its value / 64.
    values = ((codes & 7) << 2 | (codes & 8) << 4).view(torch.float8_e4m3fn).float() * 64
    steps = (weight_scale & 0x7F).view(torch.float8_e4m3fn).float().unsqueeze(-1)
    values *= steps / scale if factor.divides else steps * scale
    return values.flatten(-2).to(dtype).contiguous()
