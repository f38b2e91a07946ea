"""A gated MLP in NVFP4, split among ranks, with one all-reduce.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py

Each rank holds some rows of the gate and up projections, and the matching part of the down projection's K.
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor

import nvfp4

HIDDEN, INTERMEDIATE, TOKENS = 128, 352, 5
Weight = tuple[Tensor, Tensor, Tensor]  # values, block scales, and the global scale


def random_weight(rows: int, k: int) -> Weight:
    """In place of a checkpoint's tensors."""
    weight = torch.randn(rows, k) / k**0.5
    scale_2 = nvfp4.compute_scale_2(weight)
    return *nvfp4.quantize(weight, weight_scale_2=scale_2), scale_2


def parallel_mlp(x: Tensor, gate: Weight, up: Weight, down: Weight) -> Tensor:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    # An engine would keep these shards, and do this once.
    gate_part = [t.to(x.device) for t in nvfp4.shard(gate[0], gate[1], by="rows", rank=rank, world_size=world_size)]
    up_part = [t.to(x.device) for t in nvfp4.shard(up[0], up[1], by="rows", rank=rank, world_size=world_size)]
    down_part = [t.to(x.device) for t in nvfp4.shard(down[0], down[1], by="k", rank=rank, world_size=world_size)]

    hidden = nvfp4.dual(x, *gate_part, *up_part, gate_scale_2=gate[2], up_scale_2=up[2])
    # Partial sums stay in fp32, so the result is rounded once. A bias would be added after the all-reduce.
    output = nvfp4.gemm(hidden, *down_part, weight_scale_2=down[2], out_dtype=torch.float32)
    dist.all_reduce(output)
    return output.to(x.dtype)


def relative_error(device: torch.device) -> float:
    """Of the split MLP, against the whole one in fp32."""
    torch.manual_seed(0)  # all ranks draw the same model and input
    weights = (
        random_weight(INTERMEDIATE, HIDDEN),
        random_weight(INTERMEDIATE, HIDDEN),
        random_weight(HIDDEN, INTERMEDIATE),
    )
    x = torch.randn(TOKENS, HIDDEN, dtype=torch.float16)
    output = parallel_mlp(x.to(device), *weights).cpu()

    gate, up, down = (nvfp4.dequantize(values, scales, weight_scale_2=scale) for values, scales, scale in weights)
    expected = (torch.nn.functional.silu(x.float() @ gate.T) * (x.float() @ up.T)) @ down.T
    return float((output - expected).norm() / expected.norm())


def main() -> None:
    gpus = torch.cuda.device_count()
    if not gpus:
        raise SystemExit("this example needs an NVIDIA GPU")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
    torch.cuda.set_device(device)
    # NCCL wants a GPU for each rank.
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    print(f"rank {dist.get_rank()}: relative error {relative_error(device):.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
