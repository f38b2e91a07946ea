"""From tensors to what the library is told about them. Whatever it cannot be told raises here."""

import functools
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from . import _cuda

BLOCK = 16
ALIGNMENT = 16
TYPE_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}
HALF_TYPES = (torch.float16, torch.bfloat16)
OUTPUT_TYPES = (*HALF_TYPES, torch.float32)
VALUE_TYPES = (torch.uint8, torch.float4_e2m1fn_x2)
SCALE_TYPES = (torch.float8_e4m3fn, torch.uint8)
TILE_ROWS, TILE_COLUMNS = 128, 4
TILE_SHAPE = (32, 4, 4)


def global_scale_keyword(operand: str, divides: bool) -> str:
    return f"{operand}_global_scale" if divides else f"{operand}_scale_2"


class Factor(NamedTuple):
    """A global scale: the tensor if there is one, else the number."""

    tensor: Tensor | None
    number: float
    divides: bool

    def keyword(self, operand: str) -> str:
        return global_scale_keyword(operand, self.divides)


class Layout(NamedTuple):
    """A matrix [rows, k] or a stack of them, with strides in bytes."""

    type: str
    stack: int | None
    rows: int
    k: int
    swizzled: bool
    row_stride: int
    batch_stride: int
    scale_row_stride: int
    scale_batch_stride: int

    @property
    def scale_layout(self) -> str:
        return "swizzled" if self.swizzled else "row_major"

    @property
    def has_packed_rows(self) -> bool:
        return self.row_stride == self.k // 2 and (self.swizzled or self.scale_row_stride == self.k // BLOCK)


def swizzled_shape(stack: tuple[int, ...], rows: int, k: int) -> tuple[int, ...]:
    return (*stack, (rows + TILE_ROWS - 1) // TILE_ROWS, (k // BLOCK + TILE_COLUMNS - 1) // TILE_COLUMNS, *TILE_SHAPE)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_dtype(name: str, dtype: torch.dtype, accepted: tuple[torch.dtype, ...]) -> None:
    if dtype not in accepted:
        raise TypeError(f"{name} is {dtype}; it must be {' or '.join(map(str, accepted))}")


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be {list(shape)}")


def require_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}; it must be on {device}, with the other tensors")


def is_swizzled(name: str, shape: tuple[int, ...], scale_shape: tuple[int, ...]) -> bool:
    """Checks that the scales belong to packed values of this shape. Their own shape tells the layout."""
    if not shape or shape[-1] * 2 % BLOCK:
        raise ValueError(f"{name} has shape {list(shape)}; it must be [..., K/2], with K a multiple of {BLOCK}")
    k = shape[-1] * 2
    accepted = [(*shape[:-1], k // BLOCK)]
    if len(shape) > 1:
        accepted.append(swizzled_shape(shape[:-2], shape[-2], k))
    if scale_shape not in accepted:
        shapes = ", or swizzled ".join(str(list(one)) for one in accepted)
        raise ValueError(f"{name}_scale has shape {list(scale_shape)}; for {name} {list(shape)} it must be {shapes}")
    return scale_shape != accepted[0]


def require_fp4(name: str, values: Tensor, scales: Tensor) -> bool:
    """For operations that take any strides. Returns whether the scales are swizzled."""
    require_dtype(name, values.dtype, VALUE_TYPES)
    require_dtype(f"{name}_scale", scales.dtype, SCALE_TYPES)
    require_device(f"{name}_scale", scales, values.device)
    return is_swizzled(name, values.shape, scales.shape)


_Form = tuple[torch.dtype, tuple[int, ...], tuple[int, ...]]  # dtype, shape, strides


def _strides(name: str, form: _Form, stacked: bool, dense_dims: int) -> tuple[int, int]:
    """The row and batch strides. PyTorch gives a dimension of size 1 any stride, so there it is the packed one."""
    dtype, shape, strides = form
    steps: list[int] = []
    packed = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        step = stride if size > 1 and 0 not in shape else packed
        if len(steps) < dense_dims and step != packed:
            part = "last dimension" if dense_dims == 1 else "tiles"
            raise ValueError(
                f"{name} has shape {list(shape)} and strides {list(strides)}; its {part} must be contiguous"
            )
        steps.append(step)
        packed = step * size
    return steps[1] * dtype.itemsize, (steps[-1] if stacked else packed) * dtype.itemsize


@functools.lru_cache(maxsize=4096)
def _layout(name: str, values: _Form, scales: _Form | None) -> Layout:
    dtype, shape, _ = values
    require_dtype(name if scales else f"{name}, without {name}_scale,", dtype, VALUE_TYPES if scales else HALF_TYPES)
    if len(shape) not in (2, 3):
        raise ValueError(f"{name} has shape {list(shape)}; it must be a matrix or a stack of matrices")
    stacked = len(shape) == 3
    stack = shape[0] if stacked else None
    strides = _strides(name, values, stacked, 1)
    if scales is None:
        return Layout(TYPE_NAMES[dtype], stack, shape[-2], shape[-1], False, *strides, 0, 0)
    require_dtype(f"{name}_scale", scales[0], SCALE_TYPES)
    swizzled = is_swizzled(name, shape, scales[1])
    scale_strides = _strides(f"{name}_scale", scales, stacked, 2 + len(TILE_SHAPE) if swizzled else 1)
    return Layout("fp4", stack, shape[-2], shape[-1] * 2, swizzled, *strides, *scale_strides)


def layout(name: str, values: Tensor, scales: Tensor | None) -> Layout:
    form = (values.dtype, values.shape, values.stride())
    return _layout(name, form, None if scales is None else (scales.dtype, scales.shape, scales.stride()))


def packed(name: str, tensor: Tensor) -> Tensor:
    """Copies activations that have gaps. Their strides change from call to call, and each would need a kernel."""
    if tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0:
        return tensor
    require_dense_rows(name, tensor)
    plain = tensor.view(torch.uint8) if tensor.dtype.itemsize == 1 else tensor
    return plain.clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def require_dense_rows(name: str, tensor: Tensor) -> None:
    if not tensor.dim():
        raise ValueError(f"{name} has no dimensions; it needs at least one")
    if tensor.stride(-1) != 1 and tensor.shape[-1] > 1 and tensor.numel():
        raise ValueError(f"{name} has strides {list(tensor.stride())}; its last dimension must be contiguous")


def alignment(tensors: Iterable[Tensor | None]) -> int:
    """What all of their addresses are multiples of."""
    addresses = ALIGNMENT
    for tensor in tensors:
        if tensor is not None:
            addresses |= int(tensor.storage_offset()) * tensor.itemsize if tensor.is_meta else _cuda.address(tensor)
    return addresses & -addresses


def require_global_scale(name: str, tensor: Tensor, count: int) -> None:
    require_dtype(name, tensor.dtype, (torch.float32,))
    if tensor.numel() != count or not tensor.is_contiguous():
        raise ValueError(
            f"{name} has shape {list(tensor.shape)} and strides {list(tensor.stride())};"
            f" it must hold {'one value' if count == 1 else f'one value, or {count} contiguous values'}"
        )


def require_one_global_scale(name: str, scale_2: object, global_scale: object, reason: str = "") -> None:
    if (scale_2 is None) == (global_scale is None):
        raise TypeError(
            f"{reason}give exactly one of {name}_scale_2, which multiplies (ModelOpt),"
            f" and {name}_global_scale, which divides (compressed-tensors)"
        )
