"""Makes the inputs of the check_*.py scripts: a real model, quantised by each producer.

Needs compressed-tensors, nvidia-modelopt, transformers and the model hub, but no GPU. The checks then run with no
network.
"""

import argparse
import copy
import pydoc_data.topics
from pathlib import Path
from typing import Any

import real_model
import torch
import with_compressed_tensors
import with_modelopt
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoTokenizer

TOKENS = 128
GEMV_LAYER = "model.layers.3.mlp.down_proj"


def quantize(model: Any, producer: Any, ids: Tensor, folder: Path) -> Any:
    """Writes the checkpoint and its logits. Returns the fp32 model of the weights as the producer dequantises them."""
    producer.save_quantized(copy.deepcopy(model), ids, folder)
    tensors = load_file(folder / "model.safetensors")
    exact, rounded = copy.deepcopy(model).float(), copy.deepcopy(model)
    for name, module in exact.named_modules():
        if f"{name}.weight_scale" in tensors:
            module.weight.data = producer.dequantize(*(tensors[f"{name}.{part}"] for part in producer.PARTS))
    rounded.load_state_dict(exact.state_dict())
    logits = exact(ids).logits
    error = (rounded(ids).logits - logits).norm() / logits.norm()
    save_file({"ids": ids, "logits": logits, "bf16_error": error}, folder.with_suffix(".logits"))
    print(f"{folder.name}: over {ids.numel()} tokens, a bf16 run is {error:.3e} from the fp32 run")
    return exact


def write_gemv(exact: Any, ids: Tensor, checkpoint: Path, path: Path) -> None:
    producer, tensors = with_compressed_tensors, load_file(checkpoint / "model.safetensors")
    seen: list[Tensor] = []
    layer = exact.get_submodule(GEMV_LAYER)
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, -1:]))
    exact(ids)
    activation = seen[0].bfloat16()
    quantized = producer.quantize(activation)
    weights = [tensors[f"{GEMV_LAYER}.{part}"] for part in producer.PARTS]
    gemv = dict(zip(("weights", "weight-scales", "weight-global-scale"), weights, strict=True))
    gemv |= dict(zip(("fp4-input", "input-scales", "input-global-scale"), quantized, strict=True))
    gemv["bf16-input"] = activation
    for kind, vector in (("bf16", activation), ("fp4", producer.dequantize(*quantized))):
        terms = layer.weight.double() * vector.double()
        gemv |= {f"{kind}-expected": terms.sum(-1), f"{kind}-magnitude": terms.abs().sum(-1)}
    save_file(gemv, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=real_model.NAME, help="another size of SmolLM2")
    parser.add_argument("--layers", type=int, default=8, choices=range(4, 33), metavar="4..32")
    parser.add_argument("--vocabulary", type=int, default=4096, help="rows to keep, of 49152")
    arguments = parser.parse_args()
    folder = arguments.folder
    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)

    def encode(text: str, rows: int, length: int) -> Tensor:
        tokens = [token for token in tokenizer.encode(text) if token < arguments.vocabulary]
        return torch.tensor(tokens[: rows * length]).view(rows, -1)

    ids = encode(real_model.TEXT, 1, TOKENS)

    model = real_model.load(arguments.layers, arguments.vocabulary, arguments.model)
    exact = quantize(model, with_compressed_tensors, ids, folder / "compressed-tensors")
    write_gemv(exact, ids, folder / "compressed-tensors", folder / "gemv.safetensors")
    quantize(model, with_modelopt, ids, folder / "modelopt")
    for name in ("compressed-tensors", "modelopt"):
        tokenizer.save_pretrained(folder / name)
    manual = " ".join(" ".join(pydoc_data.topics.topics.values()).split())  # Python's language reference
    save_file({"ids": encode(manual[:100_000], 4, 1024)}, folder / "text.safetensors")


if __name__ == "__main__":
    main()
