import json
import subprocess

import pytest
import torch

import nvfp4

transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SIZES = {"vocab_size": 48, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 16}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2, "dtype": "float16"}
CONFIGS = {
    "qwen2": {"tie_word_embeddings": True},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 16},
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 2},
}


def write_checkpoint(folder, model_type="qwen2", producer="modelopt"):
    """Returns the checkpoint's tensors, and the fp32 model that they stand for."""
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **CONFIGS[model_type])
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    plain, tensors = safetensors.load_file(folder / "model.safetensors"), {}
    for name, tensor in plain.items():
        layer, _, leaf = name.rpartition(".")
        if leaf == "bias":
            plain[name] = tensors[name] = torch.randn_like(tensor)
        elif layer.endswith(("_proj", "w1", "w2", "w3")):
            scale = nvfp4.compute_scale_2(tensor)
            keyword = {"weight_scale_2": scale} if producer == "modelopt" else {"weight_global_scale": 1 / scale[None]}
            values, scales = nvfp4.quantize(tensor, **keyword)
            own = {"weight" if producer == "modelopt" else "weight_packed": values, "weight_scale": scales, **keyword}
            own["input_scale" if producer == "modelopt" else "input_global_scale"] = torch.tensor(7.0)
            tensors |= {f"{layer}.{key}": value for key, value in own.items()}
            plain[name] = nvfp4.dequantize(values, scales, **keyword)
        else:
            tensors[name] = tensor
    save(folder, plain)
    exact = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, disable_mmap=True)
    save(folder, tensors)
    return tensors, exact


def save(folder, tensors):
    (folder / "model.safetensors").unlink()
    safetensors.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def assert_same_logits(model, exact, device):
    ids = torch.randint(0, 48, (2, 5))
    with torch.no_grad():
        got, expected = model(ids.to(device)).logits.cpu(), exact(ids).logits
    assert (got - expected).norm() / expected.norm() < 5 * torch.finfo(torch.float16).eps


@pytest.mark.parametrize("producer", ["modelopt", "compressed-tensors"])
@pytest.mark.parametrize("model_type", CONFIGS)
def test_a_cache_filled_for_the_checkpoint_serves_the_loaded_model(
    device, tune, tmp_path, model_type, producer, request
):
    _, exact = write_checkpoint(tmp_path, model_type, producer)
    cache = tmp_path.parent / f"cache-{model_type}"
    major, minor = torch.cuda.get_device_capability() if device.type == "cuda" else (9, 0)
    arch = f"sm_{major}{minor}{'a' if major >= 9 else ''}"
    subprocess.run([tune, "--model", tmp_path, "--max-tokens", "8", "--arch", arch, "--cache-dir", cache], check=True)
    nvfp4.configure(cache_dir=cache, effort="cache-only", max_tokens=8)

    model = nvfp4.from_pretrained(tmp_path, device=device)
    assert isinstance(model.model.layers[0].self_attn.q_proj, nvfp4.Linear)
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == (model_type == "qwen2")
    assert_same_logits(model, exact, device)


@pytest.mark.parametrize("form", ["separate", "fused", "transposed"])
def test_stacked_experts_in_shards(device, tmp_path, form):
    tensors, exact = write_checkpoint(tmp_path, "qwen3_moe")
    block = "model.layers.0.mlp.experts"
    stacks = {}
    for leaf in ("weight", "weight_scale", "weight_scale_2"):
        gate, up, down = (
            torch.stack([tensors.pop(f"{block}.{e}.{role}_proj.{leaf}") for e in range(3)])
            for role in ("gate", "up", "down")
        )
        both = torch.stack((gate, up), 1) if leaf == "weight_scale_2" else torch.cat((gate, up), 1)
        named = {"gate": gate, "up": up, "down": down} if form == "separate" else {"gate_up": both, "down": down}
        for role, stack in named.items():
            flip = form == "transposed" and stack.dim() == 3
            stacks[f"{block}.{role}_proj.{leaf}"] = stack.mT.contiguous() if flip else stack
    shards = {"a.safetensors": tensors, "b.safetensors": stacks}
    for file, content in shards.items():
        safetensors.save_file(content, tmp_path / file)
    index = {"weight_map": {name: file for file, content in shards.items() for name in content}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_same_logits(nvfp4.from_pretrained(tmp_path, device=device), exact, device)


UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{UP}.pre_quant_scale": torch.ones(32)}, "pre_quant_scale"),
        ({f"{UP}.svdquant_lora_a": torch.ones(4, 32)}, "svdquant_lora_a"),
        ({f"{UP}.weight_scale": None}, "up_proj.*is a shard missing"),
        ({f"{UP}.weight_scale_2": None}, "up_proj.weight is torch.uint8 with no NVFP4 global scale"),
        ({f"{UP}.weight_scale_2": None, f"{UP}.weight": torch.ones(48, 32).to(torch.float8_e4m3fn)}, "float8_e4m3fn"),
        ({f"{UP}.bias": torch.ones(48)}, "bias in the checkpoint only"),
        ({"model.norm.weight": None}, "lacks 1 .*model.norm.weight"),
        ({"model.norm.weight": torch.ones(1)}, r"model.norm.weight has shape \[1\]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_leaves_the_model_alone(tmp_path, changes, message):
    tensors, model = write_checkpoint(tmp_path)
    save(tmp_path, {name: tensor for name, tensor in (tensors | changes).items() if tensor is not None})
    before = model.state_dict(keep_vars=True)
    with pytest.raises(ValueError, match=message):
        nvfp4.load_checkpoint(model, tmp_path, device="cpu")
    assert [id(t) for t in model.state_dict(keep_vars=True).values()] == [id(t) for t in before.values()]


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="download the checkpoint"):
        nvfp4.from_pretrained(tmp_path)
    write_checkpoint(tmp_path, "mixtral")
    config = json.loads((tmp_path / "config.json").read_text())
    for change, message in [
        ({"quantization_config": {"transform_config": {"config_groups": {"u": {}}}}}, "transform_config"),
        ({"hidden_act": "gelu"}, "uses an activation other than"),
        ({"head_dim": 32}, "in the checkpoint and Linear"),
        ({"num_local_experts": 4}, "the model needs"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match=message):
            nvfp4.from_pretrained(tmp_path, device="cpu")
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=r"model\.safetensors is cut short, damaged or a Git LFS pointer"):
        nvfp4.from_pretrained(tmp_path, device="cpu")
