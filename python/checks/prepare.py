"""Makes the inputs of check_gemv.py and check_model.py: about 23 MB.

Needs compressed-tensors, transformers and the model hub, but no GPU. The checks then run with no network.
"""

import argparse
import copy
from pathlib import Path
from typing import Any

import producer
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

LAYERS, VOCABULARY, TOKENS = 8, 4096, 128
GEMV_LAYER = "model.layers.3.mlp.down_proj"
TEXT = """The river runs through the middle of the town, and in the spring the water is high enough to cover the lower
road. People who live there know this well, so they keep their cars on the hill and walk to work. Some years ago the
city made a plan to build a new bridge, but there was never enough money, and the old one is still in use today.
Children stand on it after school to watch the boats go by. When the weather is good, you can see all the way to the
sea from the top of the church, and on a clear night the light of the next town shows in the north. Most of the young
people leave to study or to find work, but many of them come back when they have a family of their own."""


def cut_model() -> Any:
    model = producer.load()
    model.resize_token_embeddings(VOCABULARY)
    model.model.layers = model.model.layers[:LAYERS]
    model.config.num_hidden_layers = LAYERS
    return model


def layer_tensors(tensors: dict[str, Tensor], layer: str) -> list[Tensor]:
    return [tensors[f"{layer}.weight_{part}"] for part in ("packed", "scale", "global_scale")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_grad_enabled(False)
    known = [token for token in AutoTokenizer.from_pretrained(producer.MODEL).encode(TEXT) if token < VOCABULARY]
    ids = torch.tensor([known[:TOKENS]])

    model = cut_model()
    exact = copy.deepcopy(model).float()
    producer.save_quantized(model, folder / "model")
    tensors = load_file(folder / "model/model.safetensors")
    for name, module in exact.named_modules():
        if f"{name}.weight_packed" in tensors:
            module.weight.data = producer.dequantize(*layer_tensors(tensors, name))

    seen: list[Tensor] = []
    gemv_layer = exact.get_submodule(GEMV_LAYER)
    gemv_layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, -1:]))
    logits = exact(ids).logits
    own_run = AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.bfloat16)(ids).logits
    producer_error = (own_run - logits).norm() / logits.norm()
    save_file({"ids": ids, "logits": logits, "producer_error": producer_error}, folder / "logits.safetensors")
    print(f"{ids.numel()} tokens; the producer's bf16 run is {producer_error:.3e} from the fp32 run")

    activation = seen[0].bfloat16()
    quantized = producer.quantize(activation)
    gemv = dict(
        zip(("weights", "weight-scales", "weight-global-scale"), layer_tensors(tensors, GEMV_LAYER), strict=True)
    )
    gemv |= dict(zip(("fp4-input", "input-scales", "input-global-scale"), quantized, strict=True))
    gemv["bf16-input"] = activation
    for kind, vector in (("bf16", activation), ("fp4", producer.dequantize(*quantized))):
        terms = gemv_layer.weight.double() * vector.double()
        gemv |= {f"{kind}-expected": terms.sum(-1), f"{kind}-magnitude": terms.abs().sum(-1)}
    save_file(gemv, folder / "gemv.safetensors")


if __name__ == "__main__":
    main()
