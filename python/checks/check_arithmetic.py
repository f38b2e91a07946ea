"""Measures what compute="fp8" and compute="fp4" do to a real model, through the real kernels.

FP8's KL divergence from the exact mode may be at most 0.015. FP4 is held to compressed-tensors' own simulation: each
layer on the same input, and the whole model by its perplexity, since one flipped code changes all that follows it.
"""

import argparse
import logging
import logging.handlers
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import with_compressed_tensors
from safetensors.torch import load_file
from torch import Tensor

import nvfp4

FP8_DIVERGENCE = 0.015
LAYER_ERROR = 2**-8  # of the output's norm: bf16's rounding
PERPLEXITY_GAP = 0.02
Result = tuple[bool, str]


def log_probabilities(model: Any, ids: Tensor) -> Tensor:
    logits: Tensor = model(ids, use_cache=False).logits
    return logits.float().log_softmax(-1)


def perplexity(found: Tensor, ids: Tensor) -> float:
    return float((-found[:, :-1].gather(-1, ids[:, 1:, None]).mean()).exp())


def divergence(found: Tensor, exact: Tensor) -> float:
    return float((exact.exp() * (exact - found)).sum(-1).mean())


def standing(found: Tensor, exact: Tensor, ids: Tensor) -> str:
    return f"perplexity {perplexity(found, ids):.3f}, KL divergence {divergence(found, exact):.4f}"


def check_fp8(checkpoint: Path, ids: Tensor, exact: Tensor) -> Iterator[Result]:
    log, lines = logging.getLogger("nvfp4"), logging.handlers.BufferingHandler(1 << 20)
    log.addHandler(lines)
    log.setLevel(logging.INFO)
    found = log_probabilities(nvfp4.from_pretrained(checkpoint, device=ids.device, compute="fp8"), ids)
    log.removeHandler(lines)
    text = "\n".join(record.getMessage() for record in lines.buffer)
    families = re.findall(rf"family=([\w-]+).* for \w+:m={ids.numel()},", text)
    yield set(families) == {"wgmma-fp8"}, f"fp8: {ids.numel()} tokens ran on {', '.join(families)}"
    yield divergence(found, exact) <= FP8_DIVERGENCE, f"fp8: {standing(found, exact, ids)}"


def check_fp4(checkpoint: Path, ids: Tensor, exact: Tensor) -> Iterator[Result]:
    tensors = load_file(checkpoint / "model.safetensors", device=str(ids.device))
    model = nvfp4.from_pretrained(checkpoint, device=ids.device, compute="fp4")
    found, errors = log_probabilities(model, ids), []
    names = {layer: name for name, layer in model.named_modules() if f"{name}.input_global_scale" in tensors}

    def simulate(layer: Any, given: tuple[Tensor], output: Tensor) -> Tensor:
        simulated = with_compressed_tensors.simulate(given[0], tensors, names[layer])
        errors.append(float((output - simulated).norm() / simulated.norm()))
        return simulated.to(output.dtype)

    for layer in names:
        layer.register_forward_hook(simulate)
    simulated = log_probabilities(model, ids)
    yield max(errors) <= LAYER_ERROR, f"fp4: the worst of {len(errors)} layers is {max(errors):.2e} from the simulation"
    is_near = abs(perplexity(found, ids) / perplexity(simulated, ids) - 1) <= PERPLEXITY_GAP
    yield is_near, f"fp4: {standing(found, exact, ids)}; simulated, {standing(simulated, exact, ids)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=4, help="of the text")
    parser.add_argument("--tokens", type=int, default=1024, help="of each row")
    parser.add_argument("folder", type=Path, help="made by prepare.py")
    arguments = parser.parse_args()
    checkpoint = arguments.folder / "compressed-tensors"
    ids = load_file(arguments.folder / "text.safetensors")["ids"][: arguments.rows, : arguments.tokens]
    ids = ids.contiguous().to(arguments.device)
    torch.set_grad_enabled(False)
    nvfp4.configure(max_tokens=ids.numel())
    exact = log_probabilities(nvfp4.from_pretrained(checkpoint, device=ids.device), ids)
    print(f"       exact: perplexity {perplexity(exact, ids):.3f}")
    passed = True
    for check in (check_fp8, check_fp4):
        for is_right, note in check(checkpoint, ids, exact):
            print(f"{'ok' if is_right else 'FAILED':6} {note}", flush=True)
            passed &= is_right
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
