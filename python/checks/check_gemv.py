"""A real weight matrix goes through examples/gemv.c with its bytes unchanged, and must match its producer's values."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor


def run_example(example: Path, tensors: dict[str, Tensor], kind: str, scratch: Path) -> Tensor:
    m, k = tensors["weights"].shape[0], tensors["weights"].shape[1] * 2
    options = {"m": m, "k": k, "input-type": kind, "output-type": "fp32", "output": scratch / "output"}
    for operand in ("weight", "input") if kind == "fp4" else ("weight",):
        options[f"{operand}-global-scale"] = tensors[f"{operand}-global-scale"].item()
    files = {"weights": "weights", "weight-scales": "weight-scales", "input": f"{kind}-input"}
    if kind == "fp4":
        files["input-scales"] = "input-scales"
    for option, name in files.items():
        (scratch / name).write_bytes(tensors[name].view(torch.uint8).numpy().tobytes())
        options[option] = scratch / name
    subprocess.run(
        [example, *(word for key, value in options.items() for word in (f"--{key}", str(value)))], check=True
    )
    return torch.frombuffer(bytearray((scratch / "output").read_bytes()), dtype=torch.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="made by prepare.py")
    parser.add_argument("example", type=Path, help="the built examples/gemv")
    arguments = parser.parse_args()
    tensors = load_file(arguments.folder / "gemv.safetensors")
    k = tensors["weights"].shape[1] * 2
    passed = True
    for kind in ("bf16", "fp4"):
        with tempfile.TemporaryDirectory() as scratch:
            output = run_example(arguments.example.resolve(), tensors, kind, Path(scratch))
        expected = tensors[f"{kind}-expected"]
        error = (output - expected).abs()
        worst = float((error / ((k + 128) * 2**-24 * tensors[f"{kind}-magnitude"])).max())
        print(
            f"{kind} input: relative error {error.norm() / expected.norm():.1e}; worst element {worst:.4f} of its bound"
        )
        passed &= worst <= 1
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
