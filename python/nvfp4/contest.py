"""Drop-in `custom_kernel(data)` functions for GPU MODE's four NVFP4 problems. Each fills `c` and returns it.

The contest's tensors are [rows, columns, L] views of [L, rows, columns] memory, and are used in place. Each plan is
for the exact shape and the plain scales.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _launch
from ._call import Call, Options, leaves
from ._operands import require_device, require_dtype, require_shape

__all__ = ["dual_gemm", "gemm", "gemv", "group_gemm"]


def _batches(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() != 3:
        raise ValueError(f"{name} has shape {list(tensor.shape)}; it must be [rows, columns, L]")
    return tensor.permute(2, 0, 1)


def _matrix(keyword: str, name: str, values: Tensor, scales: Tensor) -> dict[str, Any]:
    return {
        keyword: _batches(name, values),
        f"{keyword}_scale": _batches(f"sf{name}", scales),
        f"{keyword}_scale_2": 1.0,
    }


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
    operands = _matrix("weight", "a", a, sfa) | _matrix("x", "b", b, sfb)
    operands |= {name: operands[name][:, 0] for name in ("x", "x_scale")}
    _launch.run(Call("gemv", operands | {"out": _output(c, a, 1)[..., 0]}))
    return c


def gemm(data: Sequence[Tensor]) -> Tensor:
    a, b, sfa, sfb, _, _, c = data
    operands = _matrix("x", "a", a, sfa) | _matrix("weight", "b", b, sfb)
    _launch.run(Call("gemm", operands | {"out": _output(c, a, b.shape[0])}, Options(exact=True)))
    return c


def dual_gemm(data: Sequence[Tensor]) -> Tensor:
    a, b1, b2, sfa, sfb1, sfb2, _, _, _, c = data
    operands = _matrix("x", "a", a, sfa) | _matrix("gate", "b1", b1, sfb1) | _matrix("up", "b2", b2, sfb2)
    _launch.run(Call("dual", operands | {"out": _output(c, a, b1.shape[0])}, Options("silu", exact=True)))
    return c


def group_gemm(data: Sequence[Sequence[Any]]) -> list[Tensor]:
    tensors, plain_scales, *_, sizes = data
    lists: dict[str, list[Tensor]] = {name: [] for name in ("x", "x_scale", "weight", "weight_scale", "out")}
    for (a, b, c), (sfa, sfb), (m, n, _, batches) in zip(tensors, plain_scales, sizes, strict=True):
        require_shape("c", c, (m, n, batches))
        stacks = _matrix("x", "a", a, sfa.to(a.device)) | _matrix("weight", "b", b, sfb.to(a.device))
        stacks["out"] = _output(c, a, b.shape[0])
        for name, matrices in lists.items():
            if len(stacks[name]) != batches:
                raise ValueError(f"a group's tensors differ in their last dimension; each must have L = {batches}")
            matrices += stacks[name]
    if lists["out"]:
        options = Options(sizes=tuple(max(len(output), 1) for output in lists["out"]))
        _launch.run(Call("grouped", leaves(lists) | {"x_scale_2": 1.0, "weight_scale_2": 1.0}, options))
    return [c for _, _, c in tensors]
