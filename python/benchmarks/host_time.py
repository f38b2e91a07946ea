"""The host's time for one eager call of each product, beside F.linear's on a 16-bit weight of the same shape."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

import nvfp4

HIDDEN, INTER, EXPERTS, TOPK = 2048, 768, 128, 8
CALLS, ROUNDS = 100, 31  # few enough calls that the GPU's queue never fills


def quantised(*shape: int) -> tuple[Tensor, Tensor]:
    values = torch.randint(0, 256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8, device="cuda")
    return values, torch.ones(*shape[:-1], shape[-1] // 16, device="cuda").to(torch.float8_e4m3fn)


def contenders(tokens: int) -> dict[str, Callable[[], object]]:
    x = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device="cuda")
    plain = torch.randn(HIDDEN, HIDDEN, dtype=torch.bfloat16, device="cuda")
    (w, s), (w2, s2) = quantised(HIDDEN, HIDDEN), quantised(HIDDEN, HIDDEN)
    stacks = (
        *quantised(EXPERTS, INTER, HIDDEN),
        *quantised(EXPERTS, INTER, HIDDEN),
        *quantised(EXPERTS, HIDDEN, INTER),
    )
    g, gs, u, us, d, ds = stacks
    one, three, each = (torch.full((count,), 1e-3, device="cuda") for count in (1, 3, EXPERTS))
    route, ids = torch.rand(tokens, EXPERTS, device="cuda").topk(TOPK)
    ids = ids.int()
    return {
        "F.linear": lambda: torch.nn.functional.linear(x, plain),
        "linear": lambda: nvfp4.linear(x, w, s, weight_scale_2=one),
        "linear, 3 segments": lambda: nvfp4.linear(x, w, s, weight_scale_2=three, segments=(1024, 512, 512)),
        "gemv": lambda: nvfp4.gemv(x, w, s, weight_scale_2=one),
        "gemm": lambda: nvfp4.gemm(x, w, s, weight_scale_2=one),
        "dual": lambda: nvfp4.dual(x, w, s, w2, s2, gate_scale_2=one, up_scale_2=one),
        "grouped, 2 groups": lambda: nvfp4.grouped([x, x], [w, w2], [s, s2], weight_scale_2=one),
        "moe": lambda: nvfp4.moe(
            x, ids, route, g, gs, u, us, d, ds, gate_scale_2=each, up_scale_2=each, down_scale_2=each
        ),
    }


def microseconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 64], help="counts of tokens (1 8 64)")
    counts = parser.parse_args().tokens
    columns = []
    for tokens in counts:
        calls = contenders(tokens)
        for call in calls.values():
            call()
        rounds = [{name: microseconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
        columns.append({name: statistics.median(one[name] for one in rounds) for name in calls})
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: microseconds, and times F.linear's\n")
    print("| Tokens |", " | ".join(map(str, counts)), "|\n|---|" + "--:|" * len(counts))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{us[name]:.1f} ({us[name] / us['F.linear']:.2f})" for us in columns), "|")


if __name__ == "__main__":
    main()
