"""Takes a real checkpoint from each producer through nvfp4-tune --model and the loader, cache-only.

Against an fp32 run of the producer's dequantised weights, the error of the logits may be at most 1.5 times that of a
bf16 run of the same weights. The model must then generate, save the bytes that it loaded, reload, and train with LoRA.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file
from torch import Tensor

import nvfp4

LIMIT = 1.5
PRODUCERS = ("modelopt", "compressed-tensors")
Result = tuple[bool, str]


def logits_in_steps(model: Any, ids: Tensor, step: int) -> Tensor:
    """Feeds `step` tokens at a time, so that different steps meet different kernels."""
    parts, cache = [], None
    for tokens in ids.split(step, dim=1):
        output = model(tokens, past_key_values=cache, use_cache=True)
        parts.append(output.logits)
        cache = output.past_key_values
    return torch.cat(parts, dim=1).float().cpu()


def check_logits(model: Any, ids: Tensor, expected: dict[str, Tensor]) -> Iterator[Result]:
    exact, bf16_error = expected["logits"][:, : ids.shape[1]], float(expected["bf16_error"])
    for step in (ids.shape[1], 24, 1):
        error = float((logits_in_steps(model, ids, step) - exact).norm() / exact.norm())
        yield error <= LIMIT * bf16_error, f"{step} tokens a step: error {error:.3e}, {error / bf16_error:.2f} x bf16's"


def check_saving(model: Any, prompt: Tensor, checkpoint: Path, copy: Path) -> Iterator[Result]:
    options = {"do_sample": False, "min_new_tokens": prompt.shape[1], "max_new_tokens": prompt.shape[1]}
    text = model.generate(prompt, **options)
    yield text.shape[1] == 2 * prompt.shape[1], f"generated {text[0, prompt.shape[1] :].tolist()}"
    model.save_pretrained(copy)
    before, after = (load_file(folder / "model.safetensors") for folder in (checkpoint, copy))
    same = before.keys() == after.keys() and all(torch.equal(before[key].float(), after[key].float()) for key in before)
    files = {path.name for path in checkpoint.iterdir()}
    yield same and files == {path.name for path in copy.iterdir()}, f"saved the same {len(before)} tensors, and files"
    again = nvfp4.from_pretrained(copy, device=model.device)
    yield torch.equal(again.generate(prompt, **options), text), "the saved model generates the same"


def check_lora(model: Any, ids: Tensor, steps: int) -> Result:
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear")).train()
    optimiser = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=3e-3)
    losses = []
    for _ in range(steps):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses[-1] < 0.9 * losses[0], f"{steps} steps of LoRA take the loss from {losses[0]:.2f} to {losses[-1]:.2f}"


def check(checkpoint: Path, scratch: Path, arguments: argparse.Namespace) -> Iterator[Result]:
    expected = load_file(checkpoint.with_suffix(".logits"))
    ids = expected["ids"][:, : arguments.tokens].to(arguments.device)
    tune: list[Any] = [
        "nvfp4-tune",
        "--model",
        checkpoint,
        "--max-tokens",
        str(arguments.tokens),
        "--cache-dir",
        scratch / "cache",
    ]
    subprocess.run([*tune, *arguments.tune_options], check=True)
    nvfp4.configure(cache_dir=scratch / "cache", effort="cache-only", max_tokens=arguments.tokens)
    model = nvfp4.from_pretrained(checkpoint, device=arguments.device)
    with torch.no_grad():
        yield from check_logits(model, ids, expected)
    yield from check_saving(model, ids[:, :16], checkpoint, scratch / checkpoint.name)
    yield check_lora(model, ids, arguments.steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=20, help="of LoRA")
    parser.add_argument("folder", type=Path, help="made by prepare.py")
    parser.add_argument("tune_options", nargs=argparse.REMAINDER, help="passed on to nvfp4-tune")
    arguments = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        for producer in PRODUCERS:
            for is_right, note in check(arguments.folder / producer, Path(scratch), arguments):
                print(f"{'ok' if is_right else 'FAILED':6} {producer}: {note}", flush=True)
                passed &= is_right
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
