import json

import checkpoints
import pytest
import torch
import transformers
from checkpoints import IDS, QWEN3_MOE, assert_same_logits, compressed_tensors, distance, fp8, make, modelopt
from reference import same_bits
from safetensors.torch import load_file

import nvfp4


def assert_saves_what_it_loaded(model, tensors, folder):
    model.save_pretrained(folder)
    saved = load_file(folder / "model.safetensors")
    assert saved.keys() == tensors.keys()
    for name, tensor in tensors.items():
        expected = tensor if "scale" in name or tensor.element_size() == 1 else tensor.to(saved[name].dtype)
        assert saved[name].shape == tensor.shape and same_bits(saved[name].flatten(), expected.flatten()), name


@pytest.mark.parametrize("spelling", checkpoints.EXPERT_SPELLINGS)
def test_experts_are_saved_as_they_were_spelled(tmp_path, spelling):
    checkpoint = make(tmp_path, "qwen3_moe", **QWEN3_MOE)
    tensors = checkpoints.respell_experts(checkpoint.tensors, spelling)
    checkpoint.write(tensors)
    assert_saves_what_it_loaded(nvfp4.from_pretrained(tmp_path, device="cpu"), tensors, tmp_path / "saved")


@pytest.mark.parametrize("loader", ["from_pretrained", "load_checkpoint"])
def test_a_mixed_model_is_saved_over_its_own_files(device, tmp_path, loader):
    recipe = {"embed_tokens": modelopt, "o_proj": fp8(1), r"layers\.0.*(_proj|w[123])\.weight": modelopt}
    checkpoint = make(tmp_path, "mixtral", recipe, num_local_experts=2, num_hidden_layers=2, tie_word_embeddings=True)
    side_file = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "exclude_modules": []}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(side_file))
    if loader == "from_pretrained":
        model = nvfp4.from_pretrained(tmp_path, device=device)
    else:
        model = transformers.AutoModelForCausalLM.from_config(checkpoint.exact.config, dtype=torch.float16).eval()
        nvfp4.load_checkpoint(model, tmp_path, device=device)
    for folder in (tmp_path, tmp_path / "again"):
        assert_saves_what_it_loaded(model, checkpoint.tensors, folder)
        assert json.loads((folder / "hf_quant_config.json").read_text()) == side_file
        assert "quantization_config" not in json.loads((folder / "config.json").read_text())
    assert_same_logits(nvfp4.from_pretrained(folder, device=device), checkpoint.exact)


def test_changes_are_saved(device, tmp_path):
    checkpoint = make(tmp_path, recipe={"o_proj": fp8(), "_proj": compressed_tensors})
    checkpoints.describe_as_compressed_tensors(checkpoint)
    model = nvfp4.from_pretrained(tmp_path, device=device)
    attention = model.model.layers[0].self_attn
    attention.o_proj.weight.data += 0.01
    attention.v_proj.weight_global_scale *= 2
    model.save_pretrained(tmp_path / "saved", max_shard_size="4KB")
    again = nvfp4.from_pretrained(tmp_path / "saved", device=device)
    assert torch.equal(again(IDS.to(device)).logits, model(IDS.to(device)).logits)
    assert "model.layers.0.self_attn.o_proj" in again.config.quantization_config["ignore"]


@pytest.mark.parametrize("origin", ["described", "undescribed", "quantised here"])
def test_compressed_tensors_reads_what_is_saved(device, tmp_path, origin):
    pytest.importorskip("compressed_tensors")
    checkpoint = make(tmp_path, "llama", {} if origin == "quantised here" else {"_proj": compressed_tensors})
    checkpoint.write({name: tensor for name, tensor in checkpoint.tensors.items() if "input_global" not in name})
    section = origin == "described" and checkpoints.describe_as_compressed_tensors(checkpoint)
    model = nvfp4.from_pretrained(tmp_path, device=device, quantize=True)
    model.save_pretrained(tmp_path / "saved")
    assert not section or json.loads((tmp_path / "saved/config.json").read_text())["quantization_config"] == section
    theirs, info = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "saved", dtype=torch.bfloat16, output_loading_info=True
    )
    assert not info["missing_keys"] and not info["unexpected_keys"]
    assert distance(model(IDS.to(device)).logits, theirs(IDS).logits.detach().float()) < 0.03
