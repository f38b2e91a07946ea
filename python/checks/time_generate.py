"""Times transformers' eager `generate` at batch 1 on Qwen3-8B's shapes, in NVFP4 and in bf16.

The weights are random. The first run writes their NVFP4 checkpoint, 6.4 GB, to the folder. The two models take turns,
and each figure is the median of the rounds.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import nvfp4

QWEN3_8B = {"vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
QWEN3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
PROMPT_TOKENS = 16


def write_checkpoint(model: Any, folder: Path) -> None:
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale_2 = tensors[f"{name}_scale_2"] = nvfp4.compute_scale_2(tensors[name])
        tensors[name], tensors[f"{name}_scale"] = nvfp4.quantize(tensors[name], weight_scale_2=scale_2)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    model.config.save_pretrained(folder)


def tokens_per_second(model: Any, tokens: int) -> float:
    prompt = torch.arange(PROMPT_TOKENS, device=model.device)[None]
    start = time.perf_counter()
    model.generate(prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens).cpu()
    return tokens / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--sizes", type=json.loads, default={}, help="JSON that overrides the config")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with torch.device(arguments.device):
        config = transformers.Qwen3Config(**QWEN3_8B | arguments.sizes)
        wide = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    if not (arguments.folder / "config.json").exists():
        write_checkpoint(wide, arguments.folder)
    start = time.perf_counter()
    models = {"bf16": wide, "nvfp4": nvfp4.from_pretrained(arguments.folder, device=arguments.device)}
    print(f"loaded in {time.perf_counter() - start:.1f} s")

    speeds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(1 + arguments.rounds):
        for name, model in models.items():
            speeds[name].append(tokens_per_second(model, arguments.tokens))
    medians = {name: statistics.median(own[1:]) for name, own in speeds.items()}  # the first round warms up
    for name, own in speeds.items():
        print(f"{name}: {medians[name]:.1f} tokens/s, from {min(own[1:]):.1f} to {max(own[1:]):.1f}")
    print(f"nvfp4 is {medians['nvfp4'] / medians['bf16']:.3f} x bf16")


if __name__ == "__main__":
    main()
