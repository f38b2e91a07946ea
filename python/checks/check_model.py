"""Tunes a real checkpoint with nvfp4-tune --model, and runs it on the GPU through the loader, cache-only.

Against an fp32 run of the producer's dequantised weights, the error of the logits may be at most 1.5 times that of
the producer's own 16-bit run.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

import nvfp4

LIMIT = 1.5


def logits_in_steps(model: Any, ids: Tensor, step: int) -> Tensor:
    """Feeds `step` tokens at a time, so that different steps meet different kernels."""
    parts, cache = [], None
    for tokens in ids.split(step, dim=1):
        output = model(tokens, past_key_values=cache, use_cache=True)
        parts.append(output.logits)
        cache = output.past_key_values
    return torch.cat(parts, dim=1).float().cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="made by prepare.py")
    parser.add_argument("tune_options", nargs=argparse.REMAINDER, help="passed on to nvfp4-tune")
    arguments = parser.parse_args()
    checkpoint, expected = arguments.folder / "model", load_file(arguments.folder / "logits.safetensors")
    ids, exact, producer_error = expected["ids"], expected["logits"], float(expected["producer_error"])
    tokens = ids.shape[1]

    with tempfile.TemporaryDirectory() as cache, torch.no_grad():
        tune = ["nvfp4-tune", "--model", checkpoint, "--max-tokens", str(tokens), "--cache-dir", cache]
        subprocess.run([*tune, *arguments.tune_options], check=True)
        nvfp4.configure(cache_dir=cache, effort="cache-only", max_tokens=tokens)
        model = nvfp4.from_pretrained(checkpoint)
        passed = True
        for step in (tokens, 24, 1):
            error = float((logits_in_steps(model, ids.to(model.device), step) - exact).norm() / exact.norm())
            print(f"{step:3} tokens a step: error {error:.3e}, {error / producer_error:.2f} x the producer's")
            passed &= error <= LIMIT * producer_error
        layers = sum(isinstance(module, nvfp4.Linear) for module in model.modules())
        print(f"{layers} NVFP4 layers; {nvfp4.counters()}")
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
