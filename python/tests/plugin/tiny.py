"""Tiny random checkpoints in each producer's layout, and the 16-bit twins that hold exactly the same weights."""

import json
import re
import zlib
from pathlib import Path

import tokenizers
import torch
import transformers
from reference import decode
from safetensors.torch import load_file, save_file

import nvfp4

VOCABULARY = 192
PRODUCERS = ("modelopt", "modelopt-weight-only", "compressed-tensors", "compressed-weight-only")
MIXED = "modelopt-mixed"
_EXPERTS = {"num_experts_per_tok": 4, "norm_topk_prob": True}
_ARCHITECTURES = {
    # A dense layer, then one of experts.
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "mlp_only_layers": [0]},
    # Biases in QKV, and shared experts with a gate, through vLLM's Transformers backend.
    "qwen2_moe": _EXPERTS | {"num_experts": 4, "num_hidden_layers": 1},
    # Through that backend too.
    "llama": {"num_hidden_layers": 1, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"},
    "qwen3": {},
}
_FP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16, "symmetric": True}


def _config(architecture, head_dim):
    sizes = {"hidden_size": 2 * head_dim, "intermediate_size": 4 * head_dim, "head_dim": head_dim}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
    if "moe" in architecture:
        sizes["moe_intermediate_size"] = 2 * head_dim
    if architecture == "qwen2_moe":
        sizes["shared_expert_intermediate_size"] = 2 * head_dim
    others = {"tie_word_embeddings": False, "dtype": "bfloat16", "max_position_embeddings": 512}
    return transformers.AutoConfig.for_model(architecture, **sizes | others | _ARCHITECTURES[architecture])


def quantised(name, weight, producer):
    """A layer's tensors, and the weight that they stand for. Global scales are unequal powers of two."""
    scale = 2.0 ** (zlib.crc32(name.encode()) % 3 - 11)
    values, scales = nvfp4.quantize(weight, weight_scale_2=scale)
    if producer.startswith("modelopt"):
        tensors = {"weight": values, "weight_scale_2": torch.tensor(scale), "input_scale": torch.tensor(0.01)}
    else:
        tensors = {"weight_packed": values, "weight_global_scale": torch.tensor([1 / scale])}
        tensors["input_global_scale"] = torch.tensor([100.0])
    tensors = {key: tensor for key, tensor in tensors.items() if "weight" in key or "weight-only" not in producer}
    return tensors | {"weight_scale": scales}, nvfp4.dequantize(values, scales, weight_scale_2=scale)


def _in_fp8(weight):
    values = (weight * 256).to(torch.float8_e4m3fn)
    return {"weight": values, "weight_scale": torch.tensor(1 / 256)}, values.float() / 256


def quantization_config(producer, algorithms=None, ignored=()):
    if producer == MIXED:
        layers = {name: {"quant_algo": algorithm, "group_size": 16} for name, algorithm in algorithms.items()}
        return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    if producer.startswith("modelopt"):
        algorithm = "W4A16_NVFP4" if "weight-only" in producer else "NVFP4"
        return {"quant_method": "modelopt", "quant_algo": algorithm, "group_size": 16, "ignore": list(ignored)}
    group = {"targets": ["Linear", "re:.*lm_head"], "weights": _FP4 | {"dynamic": False}}
    if "weight-only" not in producer:
        group["input_activations"] = _FP4 | {"dynamic": "local"}
    return {
        "quant_method": "compressed-tensors",
        "format": "nvfp4-pack-quantized",
        "quantization_status": "compressed",
        "ignore": list(ignored),
        "config_groups": {"group_0": group},
    }


def _random(name, shape):
    if "norm" in name:
        return torch.ones(shape)
    return torch.randn(shape) * (1 if "embed" in name else 0.2 if "bias" in name else shape[-1] ** -0.5)


def write(folder, architecture, producer, head_dim=16):
    """Writes the checkpoint to `folder`, and its twin to `folder`/twin. In a mixed one, attention is FP8."""
    folder, twin = Path(folder), Path(folder, "twin")
    transformers.AutoModelForCausalLM.from_config(_config(architecture, head_dim)).save_pretrained(twin)
    torch.manual_seed(0)
    exact = {key: _random(key, old.shape).bfloat16() for key, old in load_file(twin / "model.safetensors").items()}
    stored, algorithms, ignored = dict(exact), {}, []
    for name in [key.removesuffix(".weight") for key in exact if re.search(r"(_proj|lm_head|gate)\.weight$", key)]:
        if name.endswith("gate"):
            ignored.append(name)
            continue
        weight, is_fp8 = stored.pop(f"{name}.weight"), producer == MIXED and "attn" in name
        tensors, weight = _in_fp8(weight) if is_fp8 else quantised(name, weight, producer)
        exact[f"{name}.weight"] = weight.bfloat16()
        assert torch.equal(exact[f"{name}.weight"].float(), weight)
        stored |= {f"{name}.{key}": tensor for key, tensor in tensors.items()}
        algorithms[name] = "W8A16_FP8" if is_fp8 else "NVFP4"
    save_file(exact, twin / "model.safetensors", {"format": "pt"})
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((twin / "config.json").read_text())
    config["quantization_config"] = quantization_config(producer, algorithms, ignored)
    (folder / "config.json").write_text(json.dumps(config))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    words.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder


def dequantised(folder, twin):
    """Writes an fp32 twin of either producer's checkpoint of a dense model."""
    stored = load_file(folder / "model.safetensors")
    exact = {key: tensor for key, tensor in stored.items() if "_scale" not in key and tensor.dtype != torch.uint8}
    for name in [key.removesuffix("_scale") for key in stored if key.endswith(".weight_scale")]:
        factor = stored[f"{name}_scale_2"] if name in stored else 1 / stored[f"{name}_global_scale"].double()
        values = stored[name if name in stored else f"{name}_packed"]
        exact[name] = (decode(values, stored[f"{name}_scale"]) * factor).float()
    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    twin.mkdir()
    (twin / "config.json").write_text(json.dumps(config))
    save_file(exact, twin / "model.safetensors", {"format": "pt"})
    return twin


def logits(twin, ids, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(twin, dtype=dtype)
    with torch.no_grad():
        return model(ids[None]).logits[0].float()
