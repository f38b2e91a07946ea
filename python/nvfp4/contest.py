"""Drop-in `custom_kernel(data)` functions for GPU MODE's four NVFP4 problems. Each fills `c` and returns it.

The contest's tensors are [rows, columns, L] views of [L, rows, columns] memory, and are used in place. Each plan is
for the exact shape and the plain scales.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _launch
from ._launch import Epilogue, Matrix
from ._operands import ONE, require_device, require_dtype, require_shape

__all__ = ["dual_gemm", "gemm", "gemv", "group_gemm"]


def _batches(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() != 3:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be [rows, columns, L]")
    return tensor.permute(2, 0, 1)


def _matrix(name: str, values: Tensor, scales: Tensor) -> Matrix:
    return Matrix(_batches(name, values), _batches(f"sf{name}", scales))


def _output(c: Tensor, a: Tensor, columns: int) -> Tensor:
    require_dtype("c", c.dtype, (torch.float16,))
    require_shape("c", c, (a.shape[0], columns, a.shape[2]))
    require_device("c", c, a.device)
    output = _batches("c", c)
    if not output.is_contiguous():
        raise ValueError(f"c has strides {list(c.stride())}; it must be a view of contiguous [L, M, N] memory")
    return output


def gemv(data: Sequence[Tensor]) -> Tensor:
    a, b, sfa, sfb, _, _, c = data
    weight = _matrix("a", a, sfa)
    _launch.gemv(_matrix("b", b[:1], sfb[:1]), weight, _output(c, a, 1))
    return c


def gemm(data: Sequence[Tensor]) -> Tensor:
    a, b, sfa, sfb, _, _, c = data
    x = _matrix("a", a, sfa)
    _launch.gemm(x, _batches("b", b), _batches("sfb", sfb), (ONE,), _output(c, a, b.shape[0]), exact=True)
    return c


def dual_gemm(data: Sequence[Tensor]) -> Tensor:
    a, b1, b2, sfa, sfb1, sfb2, _, _, _, c = data
    matrices = _matrix("a", a, sfa), _matrix("b1", b1, sfb1), _matrix("b2", b2, sfb2)
    _launch.dual(*matrices, _output(c, a, b1.shape[0]), Epilogue("silu"), exact=True)
    return c


def group_gemm(data: Sequence[Sequence[Any]]) -> list[Tensor]:
    tensors, plain_scales, *_, sizes = data
    xs: list[Matrix] = []
    weights: list[Matrix] = []
    outputs: list[Tensor] = []
    for (a, b, c), (sfa, sfb), (m, n, _, batches) in zip(tensors, plain_scales, sizes, strict=True):
        require_shape("c", c, (m, n, batches))
        xs += map(Matrix, _batches("a", a), _batches("sfa", sfa.to(a.device)))
        weights += map(Matrix, _batches("b", b), _batches("sfb", sfb.to(a.device)))
        outputs += _output(c, a, b.shape[0])
        if not len(xs) == len(weights) == len(outputs):
            raise ValueError(f"a group's tensors differ in their last dimension; each must have L = {batches}")
    if outputs:
        _launch.grouped(xs, weights, outputs, [max(len(output), 1) for output in outputs])
    return [c for _, _, c in tensors]
