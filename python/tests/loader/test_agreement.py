"""One set of checkpoints holds the loader and nvfp4-tune --model to the same files, problems and refusals."""

import json
import re
import shutil
import subprocess

import checkpoints
import pytest
import torch
import transformers
from checkpoints import (
    MAX_TOKENS,
    QWEN3_MOE,
    SIZES,
    assert_same_logits,
    compressed_tensors,
    fp8,
    make,
    modelopt,
    modelopt_transposed,
)

import nvfp4

UP = "model.layers.0.mlp.up_proj"
PROJECTIONS = r"_proj\.weight$"
STACKS = r"experts\.\w+_proj$"
ONE_OF_FOUR = {"num_local_experts": 4, "num_experts_per_tok": 1}
DEEPSEEK_V4 = {"head_dim": 64, "n_routed_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 16}
DEEPSEEK_V4 |= {"q_lora_rank": 32, "o_lora_rank": 16, "o_groups": 1, "index_head_dim": 32, "index_n_heads": 2}
DEEPSEEK_V4 |= {"swiglu_limit": 0.4, "mlp_layer_types": ["moe"], "layer_types": ["sliding_attention"]}
MINIMAX_M3 = {"num_local_experts": 3, "num_experts_per_tok": 3, "shared_intermediate_size": 16, "rotary_dim": 8}
MINIMAX_M3 |= {"swiglu_alpha": 1.25, "swiglu_limit": 0.6}
PIXTRAL = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
PIXTRAL |= {"num_attention_heads": 2, "head_dim": 16, "image_size": 16, "patch_size": 8}
MISTRAL3 = {"text_config": SIZES | {"model_type": "mistral"}, "vision_config": PIXTRAL}

# The model type, its recipe, its config, and words of a problem that must be planned.
MODELS = {
    "biases and a tied head": ("qwen2", None, {"tie_word_embeddings": True}, r"bias=1,segments=32\+16\+16"),
    "compressed-tensors": ("llama", {PROJECTIONS: compressed_tensors}, {}, "dual:"),
    "stored fused": ("phi3", None, {}, "n=96"),
    "exact GELU": ("llama", None, {"hidden_act": "gelu"}, "dual:.*activation=gelu,"),
    "Qwen3-MoE": ("qwen3_moe", {PROJECTIONS: compressed_tensors}, QWEN3_MOE, "moe:"),
    "Mixtral": ("mixtral", None, {"num_local_experts": 2}, "moe:"),
    "one MoE layer in 16 bits": (
        "qwen3_moe",
        {r"\.0\.mlp.*_proj": modelopt},
        QWEN3_MOE | {"num_hidden_layers": 2},
        "moe:",
    ),
    "FP8 by tensor": ("qwen3", {"attn.*_proj": fp8(), PROJECTIONS: modelopt}, {}, "dual:"),
    "FP8 by row": ("qwen3", {"attn.*_proj": fp8(1), PROJECTIONS: compressed_tensors}, {}, "dual:"),
    "FP8 by ragged block": (
        "qwen3",
        {"mlp.*_proj": fp8(128, 128, "weight_scale_inv"), PROJECTIONS: modelopt},
        {"intermediate_size": 192},
        "segments=",
    ),
    "MXFP8": ("qwen3", {"attn.*_proj": fp8(1, 32, exponents=True), PROJECTIONS: modelopt}, {}, "dual:"),
    "FP8 experts": (
        "qwen3_moe",
        {"experts": fp8(16, 16, "weight_scale_inv"), PROJECTIONS: modelopt},
        QWEN3_MOE,
        "gemm",
    ),
    "DeepSeek V4": (
        "deepseek_v4",
        {r"\.experts\.\d": modelopt, r"attn\.w.*weight$": fp8(128, 128, "scale", exponents=True)},
        DEEPSEEK_V4,
        "moe:.*silu_clamp",
    ),
    "gpt-oss": ("gpt_oss", {STACKS: modelopt_transposed}, {"num_local_experts": 4}, "swiglu_oai.*interleaved=1"),
    "Llama 4": (
        "llama4_text",
        {STACKS: modelopt_transposed, PROJECTIONS: modelopt},
        ONE_OF_FOUR | {"intermediate_size_mlp": 48},
        "route_weights=input",
    ),
    "MiniMax M3": ("minimax_m3_vl_text", {r"\.experts\.": modelopt}, MINIMAX_M3, "moe:.*swiglu_oai"),
    "no causal LM class": ("mistral3", {"language_model.*_proj": compressed_tensors}, MISTRAL3, "dual:"),
}


def assert_agree(checkpoint, device, tune, words="", folder=None):
    """The model is right, fused and unfused, and between them those two plan just what the tool lists."""
    folder = folder or checkpoint.folder
    with checkpoints.recording_problems() as planned:
        model = nvfp4.from_pretrained(folder, device=device)
        assert_same_logits(model, checkpoint.exact)
        for layer in model.modules():
            if isinstance(layer, nvfp4.Linear):
                layer(torch.ones(1, layer.in_features, dtype=model.dtype, device=device))
    listing = checkpoints.list_problems(tune, folder)
    assert listing.returncode == 0 and "warning" not in listing.stderr, listing.stderr
    assert checkpoints.in_short_form(tune, planned) == set(listing.stdout.split())
    assert any(re.search(words, problem) for problem in listing.stdout.split())


def assert_both_refuse(folder, tune, words):
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        nvfp4.from_pretrained(folder, device="cpu")
    listing = checkpoints.list_problems(tune, folder)
    assert listing.returncode != 0 and re.search(words, listing.stderr), listing.stderr


@pytest.mark.parametrize("name", MODELS)
def test_models(device, tune, tmp_path, name):
    model_type, recipe, config, words = MODELS[name]
    auto_class = (
        transformers.AutoModelForImageTextToText if "text_config" in config else transformers.AutoModelForCausalLM
    )
    assert_agree(make(tmp_path, model_type, recipe, auto_class, **config), device, tune, words)


@pytest.mark.parametrize("spelling", checkpoints.EXPERT_SPELLINGS)
def test_spellings_of_experts(device, tune, tmp_path, spelling):
    checkpoint = make(tmp_path, "qwen3_moe", {"experts": modelopt}, **QWEN3_MOE)
    checkpoint.write(checkpoints.respell_experts(checkpoint.tensors, spelling))
    assert_agree(checkpoint, device, tune, "moe:")


@pytest.mark.parametrize("model_type", ["gpt_oss", "llama4_text"])
def test_experts_one_by_one_for_a_model_that_stacks_them(device, tune, tmp_path, model_type):
    checkpoint = make(tmp_path, model_type, {STACKS: modelopt_transposed}, **ONE_OF_FOUR)
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if ".experts." not in name}
    halves = (slice(0, None, 2), slice(1, None, 2)) if model_type == "gpt_oss" else (slice(48), slice(48, None))
    for name, stack in checkpoint.tensors.items():
        if match := re.fullmatch(r"(.*\.experts)\.(gate_up|down)_proj_?(.*)", name):
            parts = {"down": slice(None)} if match[2] == "down" else dict(zip(("gate", "up"), halves, strict=True))
            for role, rows in parts.items():
                for expert in range(4):
                    own = stack[expert][..., rows] if stack.dim() else stack
                    tensors[f"{match[1]}.{expert}.{role}_proj.{match[3] or 'weight'}"] = own.t()
    checkpoint.write(tensors)
    assert_agree(checkpoint, device, tune, "moe:")


def write_shards(checkpoint, index):
    names = sorted(checkpoint.tensors)
    shards = {"a.safetensors": names[::2], "b.safetensors": names[1::2]}
    (checkpoint.folder / "model.safetensors").unlink()
    for file, own in shards.items():
        checkpoint.write({name: checkpoint.tensors[name] for name in own}, file)
    if index:
        weight_map = {name: file for file, own in shards.items() for name in own}
        (checkpoint.folder / "model.safetensors.index.json").write_text(json.dumps(index | {"weight_map": weight_map}))


@pytest.mark.parametrize(
    "layout",
    ["a second file", "a stale index", "an index", "a bare index", "no index", "a named file", "the hub's cache"],
)
def test_both_choose_the_files_that_transformers_would(device, tune, tmp_path, layout):
    checkpoint = make(tmp_path / "snapshots/0a1b", recipe={"down_proj": modelopt})
    folder, wrong = checkpoint.folder, {"model.norm.weight": torch.zeros(32)}
    if layout == "a stale index":
        index = {"metadata": {}, "weight_map": {"model.norm.weight": "model-00001-of-00002.safetensors"}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    elif "index" in layout:
        write_shards(checkpoint, {"an index": {"metadata": {}}, "a bare index": {"other": 1}}.get(layout))
    elif layout == "a named file":
        checkpoint.write(file="right.safetensors")
        checkpoint.write(wrong)
        checkpoint.edit_config(transformers_weights="right.safetensors")
    elif layout == "the hub's cache":
        (tmp_path / "snapshots/0000").mkdir()
        assert_both_refuse(tmp_path, tune, "name a folder in its snapshots")
        (tmp_path / "refs").mkdir()
        (tmp_path / "refs/main").write_text("0a1b")
        folder = tmp_path
    if layout != "no index":
        checkpoint.write(wrong, "old.safetensors")
    assert_agree(checkpoint, device, tune, folder=folder)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make(tmp_path_factory.mktemp("original"), recipe={"q_proj": fp8(), PROJECTIONS: modelopt})


@pytest.fixture
def checkpoint(original, tmp_path):
    shutil.copytree(original.folder, tmp_path, dirs_exist_ok=True)
    return checkpoints.Checkpoint(tmp_path, original.tensors, original.exact)


def group(**weights):
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 4, **weights}}}}


TRANSFORM = {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (
            {"quantization_config": {"rotation_config": {"block_size": 16}}},
            "quantization_config.rotation_config is unk",
        ),
        ({"quantization_config": TRANSFORM}, "quantization_config.transform_config"),
        ({"compression_config": TRANSFORM}, "compression_config.transform_config"),
        ({"llm_config": {"quantization_config": TRANSFORM}}, "llm_config.quantization_config.transform_config"),
        ({"a": {"b": {"compression_config": TRANSFORM}}}, "a.b.compression_config.transform_config"),
        ({"quantization_config": {}, "compression_config": TRANSFORM}, "compression_config.transform_config"),
        ({"quantization_config": {"next_years_trick": 0}}, "next_years_trick is unknown"),
        ({"quantization_config": {"quant_method": "quark"}}, 'quant_method = "quark"'),
        ({"quantization_config": {"format": "nvfp4-swizzled"}}, 'format = "nvfp4-swizzled"'),
        ({"quantization_config": {"sparsity_config": {"format": "sparse-24-bitmask"}}}, "sparsity_config.format"),
        ({"quantization_config": group(actorder="group")}, "group_0.weights.actorder"),
        ({"quantization_config": group(nibbles="high first")}, "group_0.weights.nibbles"),
        ({"quantization_config": {"quant_algo": "NVFP4_SHUFFLED"}}, "NVFP4_SHUFFLED"),
        (TRANSFORM, ": transform_config is unknown"),
        ({"quantization_config": "nvfp4"}, 'quantization_config = "nvfp4"'),
    ],
)
def test_both_refuse_unknown_config_keys(checkpoint, tune, config, words):
    checkpoint.edit_config(**config)
    assert_both_refuse(checkpoint.folder, tune, words)


@pytest.mark.parametrize("file", ["hf_quant_config.json", "quantization_config.json"])
def test_both_read_the_producers_own_files(checkpoint, tune, file):
    (checkpoint.folder / file).write_text(
        json.dumps({"quantization": {"quant_algo": "NVFP4", "pre_quant_scale": True}})
    )
    assert_both_refuse(checkpoint.folder, tune, f"{file}: quantization.pre_quant_scale")


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"_quantization_metadata": "{}"}, "_quantization_metadata"),
        ({"nibbles": "high"}, "header's nibbles"),
        ({"format": "mlx"}, "mlx"),
    ],
)
def test_both_refuse_unknown_metadata(checkpoint, tune, metadata, words):
    checkpoint.write(**metadata)
    assert_both_refuse(checkpoint.folder, tune, words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        *(
            ({name: torch.ones(32)}, name)
            for name in (
                *(f"{UP}.{leaf}" for leaf in ("pre_quant_scale", "svdquant_lora_a", "weight_g_idx", "comfy_quant")),
                *(f"{UP}.{leaf}" for leaf in ("weight_zero_point", "novelty", "u_input.weight", "weight_scale_3")),
                "model.layers.0.self_attn.q_proj.weight_zero_point",
                "model.hadamard_matrix",
            )
        ),
        ({f"{UP}.weight_scale": None}, "up_proj.*is a shard missing"),
        ({f"{UP}.weight_scale_2": None}, "up_proj.*is a shard missing"),
        ({f"{UP}.weight": None}, "up_proj.*is a shard missing"),
        ({f"{UP}.weight_global_scale": torch.ones(1)}, "up_proj.weight_global_scale"),
        ({f"{UP}.weight_scale_2": torch.ones(3)}, "weight_scale_2.*must be one float"),
        ({f"{UP}.weight_scale_2": torch.ones((), dtype=torch.int32)}, "weight_scale_2.*must be one float"),
        ({f"{UP}.weight": torch.ones(48, 32)}, "not packed NVFP4"),
        ({f"{UP}.weight_scale": torch.ones(128, 4).to(torch.float8_e4m3fn)}, "one F8_E4M3 scale for every 8 bytes"),
    ],
)
def test_both_refuse_unknown_or_unfit_tensors(checkpoint, tune, changes, words):
    checkpoint.write(checkpoint.tensors | changes)
    assert_both_refuse(checkpoint.folder, tune, words)


def test_both_refuse_damaged_folders(checkpoint, tune):
    folder = checkpoint.folder
    write_shards(checkpoint, None)
    checkpoint.write({"model.norm.weight": torch.ones(32)}, "c.safetensors")
    assert_both_refuse(folder, tune, "model.norm.weight is also in")
    checkpoint.write()
    write_shards(checkpoint, {"metadata": {}})
    (folder / "b.safetensors").unlink()
    assert_both_refuse(folder, tune, "b.safetensors.* is missing; finish the download")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert_both_refuse(folder, tune, r"model\.safetensors.*Git LFS pointer")


def test_both_accept_what_is_known_to_be_harmless(checkpoint, device, tune):
    section = group(observer="mse", actorder=None) | {
        "kv_cache_scheme": {"num_bits": 8},
        "new_switch": False,
        "new": {},
    }
    checkpoint.edit_config(quantization_config=section | {"quant_method": "modelopt", "producer": {"name": "modelopt"}})
    attention = "model.layers.0.self_attn"
    extras = [f"{attention}.k_proj.k_scale", f"{attention}.v_scale", f"{attention}.rotary_emb.inv_freq"]
    extras += [f"{UP}.input_quantizer._amax", "mtp.norm.weight", "model.layers.1.input_layernorm.weight"]
    values = {f"{UP}.weight": checkpoint.tensors[f"{UP}.weight"].view(torch.float4_e2m1fn_x2)}
    checkpoint.write(checkpoint.tensors | dict.fromkeys(extras, torch.ones(1)) | values, author="anyone")
    assert_agree(checkpoint, device, tune)


def test_a_cache_filled_for_the_checkpoint_serves_the_loaded_model(device, tune, tmp_path):
    checkpoint = make(tmp_path / "model", "qwen3_moe", **QWEN3_MOE, num_hidden_layers=2, mlp_only_layers=[0])
    major, minor = torch.cuda.get_device_capability() if device.type == "cuda" else (9, 0)
    options = ["--arch", f"sm_{major}{minor}{'a' if major >= 9 else ''}", "--cache-dir", tmp_path / "cache"]
    problems = checkpoints.list_problems(tune, checkpoint.folder).stdout.split()
    unfused = [problem for problem in problems if not re.search("dual|segments", problem)]
    for selection in (unfused, ["--model", checkpoint.folder, "--max-tokens", str(MAX_TOKENS)]):
        subprocess.run([tune, *options, *selection], check=True)
        nvfp4.configure(cache_dir=tmp_path / "cache", effort="cache-only", max_tokens=MAX_TOKENS)
        assert_same_logits(nvfp4.from_pretrained(checkpoint.folder, device=device), checkpoint.exact)
