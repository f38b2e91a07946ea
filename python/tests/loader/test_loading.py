"""What only the loader can see or do: options, scales' values, the fit to the model, and quantising as it loads."""

import copy
import json
import logging

import checkpoints
import pytest
import torch
import transformers
from checkpoints import IDS, QWEN3_MOE, assert_same_logits, compressed_tensors, distance, fp8, make, modelopt
from safetensors.torch import save_file
from torch import nn

import nvfp4
from nvfp4._loader.layers import Experts

UP = "model.layers.0.mlp.up_proj"
EXPERT = "model.layers.0.mlp.experts.1.down_proj"


def packed_layers(model):
    return {name for name, module in model.named_modules() if isinstance(module, nvfp4.Linear | Experts)}


def with_scale_byte(byte):
    scales = torch.full((48, 2), 0x38, dtype=torch.uint8)
    scales[7, 1] = byte
    return scales.view(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({f"{UP}.weight_scale_2": torch.tensor(bad)}, "up_proj.weight_scale_2 is")
            for bad in (0.0, -1.0, torch.nan, torch.inf, 3e38)
        ),
        *(
            ({f"{UP}.weight_scale": with_scale_byte(bad)}, "weight_scale has a NaN or negative scale in row 7")
            for bad in (0x7F, 0xB8)
        ),
        (
            {"model.layers.0.self_attn.q_proj.weight_scale": torch.tensor(torch.nan)},
            "q_proj.weight_scale holds a scale",
        ),
        ({"model.layers.0.self_attn.q_proj.weight_scale": torch.ones(5, 7)}, "fits no blocks"),
        ({"model.layers.0.self_attn.q_proj.weight_scale": None}, "q_proj.weight is torch.float8_e4m3fn with no scale"),
        ({f"{UP}.weight_scale_2": None, f"{UP}.weight_scale": None}, "up_proj.weight is torch.uint8 with no scale"),
        ({f"{UP}.bias": torch.ones(48)}, "bias in the checkpoint only"),
        ({"model.layers.0.mlp.mixing.weight": torch.ones(48, 48)}, "mlp.mixing.weight is unknown"),
        ({"model.R1": torch.ones(32, 32)}, "model.R1 is unknown"),
        ({"model.norm.weight": None}, "lacks 1 .*model.norm.weight"),
        ({"model.norm.weight": torch.ones(1)}, r"model.norm.weight has shape \[1\]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_and_leaves_the_model_alone(tmp_path, changes, message):
    checkpoint = make(tmp_path, recipe={"q_proj": fp8(), "_proj": modelopt})
    checkpoint.write(checkpoint.tensors | changes)
    model = checkpoint.exact

    def state():
        return [(id(module), type(module)) for module in model.modules()], list(map(id, model.parameters()))

    before, logits = state(), model(IDS).logits
    with pytest.raises(ValueError, match=message):
        nvfp4.load_checkpoint(model, tmp_path, device="cpu")
    assert state() == before and torch.equal(model(IDS).logits, logits)
    with pytest.raises(ValueError, match=message):
        nvfp4.from_pretrained(tmp_path, device="cpu")


def test_configs_that_do_not_fit_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="download the checkpoint"):
        nvfp4.from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match="neither a folder nor a hub id"):
        nvfp4.from_pretrained(tmp_path / "absent")
    checkpoint = make(tmp_path, "mixtral", num_local_experts=3)
    for override, message in [
        ({"head_dim": 32}, "in the checkpoint and Linear"),
        ({"num_local_experts": 4}, "the model needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            nvfp4.from_pretrained(tmp_path, device="cpu", **override)
    checkpoint.write({name.replace("experts.1.", "experts.5."): one for name, one in checkpoint.tensors.items()})
    with pytest.raises(ValueError, match=r"experts \[0, 2, 5\]; is a shard missing"):
        nvfp4.from_pretrained(tmp_path, device="cpu")


@pytest.mark.parametrize("divisor", [0.0, torch.inf, torch.nan])
def test_an_expert_of_zeros_adds_nothing_whatever_its_scales(device, tmp_path, divisor):
    checkpoint = make(tmp_path, "qwen3_moe", {"experts": compressed_tensors}, **QWEN3_MOE)
    tensors = checkpoint.tensors | {f"{EXPERT}.weight_global_scale": torch.tensor([divisor])}
    checkpoint.write(tensors)
    with pytest.raises(ValueError, match=f"{EXPERT}.weight_global_scale is"):
        nvfp4.from_pretrained(tmp_path, device=device)
    tensors[f"{EXPERT}.weight_packed"].zero_()
    tensors[f"{EXPERT}.weight_scale"].view(torch.uint8).fill_(0x7F)
    checkpoint.write(tensors)
    checkpoint.exact.model.layers[0].mlp.experts.down_proj[1] = 0
    assert_same_logits(nvfp4.from_pretrained(tmp_path, device=device), checkpoint.exact)


@pytest.mark.parametrize(
    ("recipe", "config", "count"),
    [
        ({"embed_tokens": modelopt, r"mlp\.gate\.": compressed_tensors}, {"tie_word_embeddings": True}, 2),
        ({"experts": modelopt}, {"hidden_act": "mish"}, 9),
        ({r"experts\.[01]": modelopt}, {}, 6),
        ({r"experts\.0": modelopt, "experts": compressed_tensors}, {}, 9),
    ],
    ids=["not linear", "unknown activation", "some experts", "two producers"],
)
def test_what_no_kernel_takes_is_dequantised_and_counted(device, tmp_path, caplog, recipe, config, count):
    checkpoint = make(tmp_path, "qwen3_moe", recipe | {"o_proj": modelopt}, **QWEN3_MOE, **config)
    model = nvfp4.from_pretrained(tmp_path, device=device)
    assert_same_logits(model, checkpoint.exact)
    assert packed_layers(model) == {"model.layers.0.self_attn.o_proj"}
    (line,) = (
        record.getMessage() for record in caplog.records if record.name == "nvfp4" and record.levelno >= logging.WARNING
    )
    assert f"dequantised {count} weights" in line and "bytes in place of" in line


def test_experts_with_a_norm_of_their_own_are_not_taken_for_plain_ones(device, tmp_path):
    checkpoint = make(tmp_path, "qwen3_moe", **QWEN3_MOE)
    experts = checkpoint.exact.model.layers[0].mlp.experts
    experts.post_norm = nn.LayerNorm(32)
    experts.register_forward_hook(lambda module, _, output: module.post_norm(output))
    norm = {f"model.layers.0.mlp.experts.post_norm.{name}": one for name, one in experts.post_norm.state_dict().items()}
    checkpoint.write(checkpoint.tensors | norm)
    model = copy.deepcopy(checkpoint.exact).half()
    nvfp4.load_checkpoint(model, tmp_path, device=device)
    assert_same_logits(model, checkpoint.exact)


@pytest.mark.parametrize("form", ["INT8", "INT4", "MXFP4"])
def test_other_formats_beside_nvfp4(device, tmp_path, form):
    def store(name, weight):
        codes, exponents = torch.randint(0, 16, weight.shape), torch.randint(-7, -4, (len(weight), 1))
        scales = exponents.exp2()
        if form == "INT8":
            return {name: (codes - 8).to(torch.int8), f"{name}_scale": scales}, (codes - 8) * scales
        values = (codes[:, 0::2] + 16 * codes[:, 1::2]).to(torch.uint8)
        if form == "MXFP4":
            own = {f"{name}_packed": values, f"{name}_scale": (exponents + 127).to(torch.uint8)}
            return own, checkpoints.E2M1[codes].float() * scales
        own = {f"{name}_packed": values.view(torch.int32), f"{name}_scale": scales}
        return own | {f"{name}_shape": torch.tensor(weight.shape)}, (codes - 8) * scales

    checkpoint = make(tmp_path, recipe={"attn.*_proj": store, "_proj": modelopt})
    assert_same_logits(nvfp4.from_pretrained(tmp_path, device=device), checkpoint.exact)


def test_a_quantised_head_is_not_tied_to_the_embedding(device, tmp_path):
    checkpoint = make(tmp_path, recipe={"lm_head": modelopt})
    checkpoint.edit_config(tie_word_embeddings=True)
    model = nvfp4.from_pretrained(tmp_path, device=device)
    model.tie_weights()
    assert packed_layers(model) == {"lm_head"}
    assert_same_logits(model, checkpoint.exact)


def test_a_model_that_reads_a_layers_weight_sees_it_in_16_bits(device, tmp_path):
    checkpoint = make(
        tmp_path, "mamba", {r"(_proj|lm_head)\.weight": modelopt}, time_step_rank=16, tie_word_embeddings=False
    )
    model = nvfp4.from_pretrained(tmp_path, device=device)
    assert {"lm_head", "backbone.layers.0.mixer.dt_proj"} < packed_layers(model)
    assert_same_logits(model, checkpoint.exact)
    with pytest.raises(RuntimeError, match="cannot be changed in place"):
        model.lm_head.weight.data.mul_(2)


@pytest.mark.parametrize("built", ["on meta", "in memory", "loaded before"])
def test_load_checkpoint(device, tmp_path, built):
    recipe = {"q_proj": fp8(), r"layers\.0.*_proj": modelopt}
    checkpoint = make(tmp_path, "qwen3_moe", recipe, **QWEN3_MOE, num_hidden_layers=2, tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(
        copy.deepcopy(checkpoint.exact.config), dtype=torch.float16
    ).eval()
    if built == "on meta":
        for name, parameter in list(model.named_parameters()):
            setattr(
                model.get_submodule(name.rpartition(".")[0]),
                name.rpartition(".")[2],
                nn.Parameter(parameter.to("meta")),
            )
        model.tie_weights()
    nvfp4.load_checkpoint(model, tmp_path, device=device)
    if built == "loaded before":
        with pytest.raises(ValueError, match="already has NVFP4 layers"):
            nvfp4.load_checkpoint(model, tmp_path, device=device)
    assert model.lm_head.weight is model.model.embed_tokens.weight and len(packed_layers(model)) == 4
    assert_same_logits(model, checkpoint.exact)


def test_any_module_loads_from_a_lone_file(device, tmp_path):
    model, x = nn.Sequential(nn.Linear(32, 16), nn.LayerNorm(16)), torch.randn(3, 32).half()
    tensors, model[0].weight.data = modelopt("0.weight", model[0].weight.data)
    save_file(model.state_dict() | tensors, tmp_path / "lone.safetensors")
    expected = model(x.float()).detach()
    nvfp4.load_checkpoint(model.half(), tmp_path / "lone.safetensors", device=device)
    assert model[0].weight.dtype == torch.uint8 and distance(model(x.to(device)), expected) < 0.003


def test_hub_ids_and_revisions(device, tmp_path):
    repository = tmp_path / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for revision, commit in (("main", "a" * 40), ("older", "b" * 40)):
        checkpoint = make(repository / "snapshots" / commit, recipe={"down_proj": modelopt})
        (repository / "refs" / revision).write_text(commit)
    options = {"cache_dir": tmp_path, "local_files_only": True, "revision": "older"}
    model = nvfp4.from_pretrained("someone/tiny", device=device, **options)
    assert model.name_or_path == "someone/tiny"
    assert_same_logits(model, checkpoint.exact)


def test_options_reach_transformers(device, tmp_path, caplog):
    checkpoint = make(tmp_path, recipe={"down_proj": modelopt}, num_hidden_layers=2)
    (tmp_path / "generation_config.json").write_text(json.dumps({"max_new_tokens": 3, "min_new_tokens": 3}))
    overrides = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "attn_implementation": "eager"}
    model = nvfp4.from_pretrained(tmp_path, device_map=str(device), dtype="bfloat16", **overrides)
    assert (len(model.model.layers), model.dtype, model.config._attn_implementation) == (1, torch.bfloat16, "eager")
    assert (
        "no place for" in caplog.text
        and not model.training
        and not any(one.requires_grad for one in model.parameters())
    )
    assert model.generate(IDS.to(device)).shape == (1, 8)
    assert (
        type(nvfp4.from_pretrained(tmp_path, device=device, auto_class=transformers.AutoModel))
        is transformers.Qwen3Model
    )
    assert_same_logits(nvfp4.from_pretrained(tmp_path, device_map="auto"), checkpoint.exact)
    with pytest.raises(TypeError, match="unheard_of"):
        nvfp4.from_pretrained(tmp_path, device=device, unheard_of=1)


def test_a_device_map_may_offload_only_plain_layers(device, tmp_path):
    checkpoint = make(tmp_path / "model")
    place = device.index if device.type == "cuda" else "cpu"
    options = {"offload_folder": tmp_path / "offload"}
    model = nvfp4.from_pretrained(checkpoint.folder, device_map={"model": place, "lm_head": "disk"}, **options)
    assert_same_logits(model, checkpoint.exact)
    with pytest.raises(ValueError, match=r"device_map offloads model\.layers\.0"):
        nvfp4.from_pretrained(checkpoint.folder, device_map={"model": "disk", "lm_head": place}, **options)


@pytest.mark.parametrize(
    ("model_type", "config", "count"),
    [("qwen2", {}, 6), ("qwen3_moe", QWEN3_MOE, 4), ("gpt_oss", {"num_local_experts": 4}, 4)],
)
def test_quantising_as_it_loads(device, tmp_path, model_type, config, count):
    checkpoint = make(tmp_path / "wide", model_type, {}, **config)
    checkpoint.write({name: tensor.half() for name, tensor in checkpoint.tensors.items()})
    with pytest.raises(ValueError, match=r"no NVFP4 layer.*quantize=True"):
        nvfp4.from_pretrained(checkpoint.folder, device=device)
    model = nvfp4.from_pretrained(checkpoint.folder, device=device, quantize=True, keep=["*.o_proj"])
    assert len(packed_layers(model)) == count
    attention = model.model.layers[0].self_attn
    assert attention.q_proj.weight_global_scale == attention.v_proj.weight_global_scale
    # NVFP4 moves a Gaussian weight by about a tenth.
    assert 0.05 < distance(attention.k_proj.decode(), checkpoint.exact.model.layers[0].self_attn.k_proj.weight) < 0.12
    logits = model(IDS.to(device)).logits
    assert distance(logits, checkpoint.exact(IDS).logits) < 0.3
    model.save_pretrained(tmp_path / "saved")
    assert torch.equal(nvfp4.from_pretrained(tmp_path / "saved", device=device)(IDS.to(device)).logits, logits)


def test_a_checkpoints_own_code(device, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    checkpoint = make(tmp_path / "model", "llama")
    (checkpoint.folder / "own.py").write_text(
        "import transformers\n"
        "class OwnConfig(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    config_class = OwnConfig\n"
    )
    checkpoint.edit_config(
        model_type="own", auto_map={"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    )
    with pytest.raises(ValueError, match="trust_remote_code"):
        nvfp4.from_pretrained(checkpoint.folder, device=device)
    model = nvfp4.from_pretrained(checkpoint.folder, device=device, trust_remote_code=True)
    assert type(model).__name__ == "OwnModel"
    assert_same_logits(model, checkpoint.exact)


def test_compute_reaches_every_product(device, tmp_path):
    checkpoint = make(tmp_path, "qwen3_moe", **QWEN3_MOE, num_hidden_layers=2, mlp_only_layers=[0])
    with pytest.raises(ValueError, match="compute is 'int8'"):
        nvfp4.from_pretrained(tmp_path, device=device, compute="int8")
    with checkpoints.recording_problems() as planned:
        logits = nvfp4.from_pretrained(tmp_path, device=device, compute="fp8")(IDS.to(device)).logits
    assert {problem.partition(":")[0] for problem in planned} == {"gemm", "dual", "moe"}
    assert all("compute=fp8" in problem for problem in planned)
    assert distance(logits, checkpoint.exact(IDS).logits) < 0.1
