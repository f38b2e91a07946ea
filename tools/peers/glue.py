"""The small steps around a peer's products, each as one kernel, as a server has them."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _to_fp8(source: tl.tensor, scale: tl.tensor, target: tl.tensor, count: tl.tensor, block: tl.constexpr) -> None:
    places = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(source + places, places < count).to(tl.float32) * (1 / tl.load(scale))
    tl.store(target + places, values.to(tl.float8e4nv), places < count)


def to_fp8(source: torch.Tensor, scale: torch.Tensor, target: torch.Tensor) -> None:
    _to_fp8[(triton.cdiv(source.numel(), BLOCK),)](source, scale, target, source.numel(), BLOCK)


@triton.jit
def _weighted_sum(
    routed: tl.tensor, weights: tl.tensor, output: tl.tensor, width: tl.tensor, topk: tl.constexpr, block: tl.constexpr
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    total = tl.zeros((block,), tl.float32)
    for slot in tl.static_range(topk):
        row = token * topk + slot
        total += tl.load(weights + row) * tl.load(routed + row * width + columns, columns < width).to(tl.float32)
    tl.store(output + token * width + columns, total, columns < width)


def weighted_sum(routed: torch.Tensor, weights: torch.Tensor, output: torch.Tensor) -> None:
    """output[token] = the sum over slots of weights[token, slot] * routed[token, slot]."""
    tokens, topk, width = routed.shape
    _weighted_sum[tokens, triton.cdiv(width, BLOCK)](routed, weights, output, width, topk, BLOCK)
