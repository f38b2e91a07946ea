"""Making, reading and rearranging NVFP4 tensors, on the CPU or a GPU."""

import contextlib
from typing import Literal

import torch
from torch import Tensor

from . import _launch, _runtime
from ._abi import CacheMissError
from ._call import Call
from ._functions import Scale, one_factor
from ._operands import (
    BLOCK,
    OUTPUT_TYPES,
    SCALE_TYPES,
    TILE_COLUMNS,
    TILE_ROWS,
    require_dtype,
    require_fp4,
    swizzled_shape,
)
from ._problems import MOST_MEASURED

_LARGEST_PRODUCT = 6 * 448


def _suits_the_kernel(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter) or not x.is_cuda:
        return False
    fits = x.is_contiguous() and 0 < x.numel() <= MOST_MEASURED and x.numel() % BLOCK == 0
    return fits and _runtime.launcher().form(()) is not None  # which is None while PyTorch traces


def compute_scale_2(x: Tensor) -> Tensor:
    """The usual multiplying global scale: the largest finite magnitude / (6 * 448), or 1 if that is 0."""
    require_dtype("x", x.dtype, OUTPUT_TYPES)
    if _suits_the_kernel(x):
        with contextlib.suppress(CacheMissError):
            measured: Tensor = _launch.run(Call("global_scale", {"x": x.detach() if x.requires_grad else x}))
            return measured
    one = x.new_ones((), dtype=torch.float32)
    if not x.numel():
        return one
    largest = x.detach().abs().nan_to_num(0, 0).amax().float()
    # Dividing by a tensor, because PyTorch divides by a number through its reciprocal.
    scale = (largest / (one * _LARGEST_PRODUCT)).clamp(min=torch.finfo(torch.float32).tiny)
    return torch.where(largest > 0, scale, one)


def quantize(
    x: Tensor, *, weight_scale_2: Scale | None = None, weight_global_scale: Scale | None = None, swizzled: bool = False
) -> tuple[Tensor, Tensor]:
    """The packed values [..., K/2] and block scales of x [..., K], to be used with the given global scale.

    x is fp16 or bf16; on the CPU, fp32 too.
    """
    factor = one_factor("weight", weight_scale_2, weight_global_scale)
    values, scales = torch.ops.nvfp4.quantize.default(x, swizzled, *factor)
    return values, scales


def dequantize(
    weight: Tensor,
    weight_scale: Tensor,
    *,
    weight_scale_2: Scale | None = None,
    weight_global_scale: Scale | None = None,
    out_dtype: torch.dtype = torch.float32,
) -> Tensor:
    """The values [..., K] that an NVFP4 tensor stands for. A stack [E, N, K/2] may have a global scale for each."""
    factor = one_factor("weight", weight_scale_2, weight_global_scale)
    require_dtype("out_dtype", out_dtype, OUTPUT_TYPES)
    scales = _row_major(weight, weight_scale)
    output: Tensor = torch.ops.nvfp4.dequantize.default(weight.view(torch.uint8), out_dtype, scales, *factor)
    return output


def swizzle(scale: Tensor) -> Tensor:
    """Row-major scales [..., N, K/16] in the 128x4 layout: [..., ceil(N/128), ceil(K/64), 32, 4, 4], zero-padded."""
    require_dtype("scale", scale.dtype, SCALE_TYPES)
    if scale.dim() < 2:
        raise ValueError(f"scale has shape {list(scale.shape)}; it must be [..., N, K/16]")
    *stack, rows, columns = scale.shape
    padded = torch.nn.functional.pad(scale.view(torch.uint8), (0, -columns % TILE_COLUMNS, 0, -rows % TILE_ROWS))
    row_tiles, column_tiles = swizzled_shape((), rows, columns * BLOCK)[:2]
    tiles = padded.reshape(*stack, row_tiles, 4, 32, column_tiles, TILE_COLUMNS)
    return tiles.transpose(-4, -2).contiguous().view(scale.dtype)


def _row_major(weight: Tensor, weight_scale: Tensor) -> Tensor:
    """The scales' bytes, whichever layout they are in."""
    swizzled = require_fp4("weight", weight, weight_scale)
    scales = weight_scale.view(torch.uint8)
    if not swizzled:
        return scales
    padded = scales.transpose(-4, -2).flatten(-5, -3).flatten(-2)
    return padded[..., : weight.shape[-2], : weight.shape[-1] * 2 // BLOCK]


def shard(
    weight: Tensor, weight_scale: Tensor, *, by: Literal["rows", "k"], rank: int, world_size: int
) -> tuple[Tensor, Tensor]:
    """One rank's equal part of a weight [..., N, K/2] and its scales, as contiguous copies in the same layout.

    Every part keeps the whole weight's global scale. Outputs of parts by "rows" are concatenated, and by "k" summed.
    """
    if by not in ("rows", "k"):
        raise ValueError(f"by is {by!r}; it must be 'rows' or 'k'")
    if not 0 <= rank < world_size:
        raise ValueError(f"rank is {rank}; it must be at least 0 and below world_size, {world_size}")
    if weight.dim() < 2:
        raise ValueError(f"weight has shape {list(weight.shape)}; it must be [..., N, K/2]")
    scales = _row_major(weight, weight_scale)
    if by == "rows" and weight.shape[-2] % world_size:
        raise ValueError(f"N = {weight.shape[-2]} does not divide among {world_size} ranks")
    if by == "k" and scales.shape[-1] % world_size:
        raise ValueError(
            f"K = {weight.shape[-1] * 2} among {world_size} ranks would cut a scale block;"
            f" each rank's K must be a multiple of {BLOCK}"
        )

    def part(whole: Tensor) -> Tensor:
        dim = -2 if by == "rows" else -1
        size = whole.shape[dim] // world_size
        return whole.narrow(dim, rank * size, size).clone(memory_format=torch.contiguous_format)

    values, scales = part(weight.view(torch.uint8)).view(weight.dtype), part(scales).view(weight_scale.dtype)
    return values, scales if weight_scale.dim() == weight.dim() else swizzle(scales)
