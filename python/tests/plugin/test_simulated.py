"""vLLM builds and loads tiny checkpoints through the plug-in, and the simulator runs them."""

import contextlib
import itertools
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import offline  # noqa: F401
import pytest
import tiny
import torch
from reference import assert_close, half, same_bits
from safetensors.torch import load_file, save_file
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.utils import run_and_get_code
from torch.nn.functional import gelu, silu

import nvfp4
import nvfp4.vllm

if torch.cuda.is_available() or not os.environ.get("NVFP4_SIM_DIR"):
    pytest.skip("needs the simulator", allow_module_level=True)

import pretend
import vllm
from vllm import envs
from vllm.compilation.passes.inductor_pass import pass_context
from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass
from vllm.config.utils import Range
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import activation
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.layers.fused_moe.experts.marlin_moe import MarlinExperts
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.model_executor.layers.linear import MergedColumnParallelLinear
from vllm.model_executor.layers.quantization import modelopt
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model, process_weights_after_loading
from vllm.utils.torch_utils import set_default_torch_dtype

from nvfp4.vllm import _methods

IDS = torch.arange(5, 16)  # more than one plan's tokens
pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    written = {}

    def find(architecture="qwen3_moe", producer="modelopt"):
        if (architecture, producer) not in written:
            written[architecture, producer] = tiny.write(tmp_path_factory.mktemp("model"), architecture, producer)
        return written[architecture, producer]

    return find


@pytest.fixture
def worker(tmp_path):
    """Enters a worker's context for a checkpoint, and returns its config."""
    with contextlib.ExitStack() as stack:

        def enter(folder, **options):
            config = pretend.config(folder, **options)
            stack.enter_context(pretend.rank_of(config, tmp_path / "store"))
            stack.enter_context(set_default_torch_dtype(config.model_config.dtype))
            return config

        yield enter


@pytest.fixture
def log(monkeypatch):
    """The plug-in's lines. vLLM removes any handler when it sets up its logging."""
    log = SimpleNamespace(text="")

    def write(message, *arguments):
        log.text += message % arguments + "\n"

    monkeypatch.setattr(nvfp4.vllm.logger, "info", write)
    monkeypatch.setattr(nvfp4.vllm.logger, "warning", write)
    monkeypatch.setattr("nvfp4.vllm._ledger._reasons", set())
    return log


def taken(model):
    methods = {name: getattr(module, "quant_method", None) for name, module in model.named_modules()}
    return {name.removeprefix("model.layers.") for name, one in methods.items() if isinstance(one, _methods.Method)}


def assert_as_good_as_the_twin(got, folder, dtype=torch.bfloat16):
    """As near to the fp32 logits as transformers gets in the same 16 bits."""
    exact, noisy = (tiny.logits(folder / "twin", IDS, one) for one in (torch.float32, dtype))
    assert (got.float() - exact).norm() < 1.5 * (noisy - exact).norm()


@pytest.mark.parametrize(
    ("architecture", "producer", "dtype", "summary"),
    [
        *(("qwen3_moe", one, "bfloat16", "8 of 8 NVFP4 layers (1 dual, 6 linear, 1 moe)") for one in tiny.PRODUCERS),
        ("qwen2_moe", "modelopt", "bfloat16", "6 of 6 NVFP4 layers (1 dual, 4 linear, 1 moe)"),
        ("llama", "compressed-tensors", "float16", "5 of 5 NVFP4 layers (1 dual, 4 linear)"),
    ],
)
def test_a_model_matches_its_twin_and_plans_only_while_loading(
    checkpoint, worker, log, architecture, producer, dtype, summary
):
    folder = checkpoint(architecture, producer)
    config = worker(folder, dtype=dtype)
    model = pretend.load(config)
    assert f"runs {summary}" in log.text
    planned = nvfp4.counters()
    assert_as_good_as_the_twin(pretend.logits(model, config, IDS), folder, getattr(torch, dtype))
    assert nvfp4.counters() == planned


def test_weights_stay_where_vllm_loaded_them_and_can_be_loaded_again(checkpoint, worker):
    folder = checkpoint(producer="compressed-tensors")
    config = worker(folder)
    model, loader = initialize_model(config), get_model_loader(config.load_config)
    storages = {parameter.data_ptr() for parameter in model.parameters()}
    loader.load_weights(model, config.model_config)
    process_weights_after_loading(model, config.model_config, torch.device("cpu"))
    assert {parameter.data_ptr() for parameter in model.parameters()} == storages

    expected, factors = (
        pretend.logits(model, config, IDS),
        model.get_buffer("model.layers.1.mlp.experts.routed_experts.nvfp4_w13_factors"),
    )
    for tensor in (*model.parameters(), factors):
        tensor.data.view(torch.uint8).zero_()
    loader.reload_model(config, config.model_config, model)
    assert same_bits(pretend.logits(model, config, IDS), expected)
    assert {parameter.data_ptr() for parameter in model.parameters()} == storages
    assert factors.all()


def test_fp8_layers_of_a_mixed_checkpoint_stay_vllms(checkpoint, worker):
    model = initialize_model(worker(checkpoint(producer=tiny.MIXED)))
    assert taken(model) == {"0.mlp.gate_up_proj", "0.mlp.down_proj", "1.mlp.experts.routed_experts", "lm_head"}


def test_torch_compile_traces_an_mlp_whole_and_copies_no_weight(checkpoint, worker, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # probing the CPU takes a minute
    mlp = pretend.load(worker(checkpoint())).model.layers[0].mlp
    x = half("cpu", 3, 32)
    with torch.no_grad():
        got, (code,) = run_and_get_code(torch.compile(mlp, fullgraph=True), x)
        assert same_bits(got, mlp(x))
    assert "nvfp4.dual" in code
    assert "empty_strided_cpu(" not in code


class Layers(torch.nn.Module):
    """From one attention to the next, as vLLM's compiler meets it."""

    def __init__(self, layers, between):
        super().__init__()
        self.first, self.second, self.between = *layers, between

    def forward(self, attended, residual):
        y = self.between(self.first.self_attn.o_proj(attended)[0])
        x, residual = self.first.post_attention_layernorm(y, residual)
        x, residual = self.second.input_layernorm(self.first.mlp(x), residual)
        return self.second.self_attn.qkv_proj(x)[0], residual, self.first.mlp(self.first.input_layernorm(residual))


@pytest.mark.parametrize(
    ("norm", "between", "norms_left"),
    [(RMSNorm, lambda y: y, 0), (GemmaRMSNorm, lambda y: y, 0), (RMSNorm, lambda y: y * 2, 1)],
)
def test_the_compile_pass_moves_norms_and_residuals_into_products(checkpoint, worker, norm, between, norms_left):
    config = worker(checkpoint())
    layers = pretend.load(config).model.layers
    for layer, name in itertools.product(layers, ("input_layernorm", "post_attention_layernorm")):
        setattr(layer, name, norm(32))
        getattr(layer, name).weight.data.uniform_(0.5, 2)
    module, given, graphs = Layers(layers, between), (half("cpu", 3, 64), half("cpu", 3, 32)), []

    def fuse(traced, _):
        config.compilation_config.inductor_compile_config["post_grad_custom_post_pass"](traced.graph)
        traced.graph.eliminate_dead_code()
        traced.graph.lint()
        traced.recompile()
        graphs.append(traced.code)
        return make_boxed_func(traced)

    def backend(traced, inputs):
        VllmIRInplaceFunctionalizationPass(config)(traced.graph)
        traced.recompile()
        return aot_module_simplified(traced, inputs, fuse, decompositions=select_decomp_table())

    torch._dynamo.reset()
    with torch.no_grad(), pass_context(Range(1, 8)):
        got = torch.compile(module, backend=backend, fullgraph=True)(*given)
        for fused, plain in zip(got, module(*(one.clone() for one in given)), strict=True):
            assert_close(fused, plain.double(), torch.bfloat16, roundings=4)
    assert graphs[0].count("torch.ops.vllm_ir.") == norms_left
    assert graphs[0].count(" norm_weight") == 3 - norms_left


def test_two_ranks_together_match_the_twin(checkpoint, tmp_path, cache_dir, tune):
    cases = [(checkpoint(), False), (checkpoint(), True), (checkpoint("qwen2_moe"), True)]
    cases.append((checkpoint("llama", "compressed-tensors"), False))
    here = Path(__file__).parent
    paths = [str(here.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, here / "rank.py", tmp_path, cache_dir, json.dumps([IDS.tolist(), cases], default=str)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    ranks = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for number, (folder, spreads_experts) in enumerate(cases):
        results = [torch.load(tmp_path / f"{number}-{rank}.pt") for rank in "01"]
        assert_as_good_as_the_twin(results[0]["logits"], folder)
        assert results[0]["problems"] | results[1]["problems"] <= listed(tune, folder, 2, 2 if spreads_experts else 1)


def listed(tune, folder, tp, ep):
    command = [tune, "--model", folder, "--tp", str(tp), "--ep", str(ep), "--max-tokens", "8", "--dry-run"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize("architecture", ["qwen3_moe", "qwen2_moe"])
def test_the_problems_are_those_that_the_tuner_lists(checkpoint, worker, caplog, tune, architecture):
    with caplog.at_level(logging.DEBUG, "nvfp4"):
        pretend.load(worker(checkpoint(architecture)))
    planned = pretend.problems(caplog.records)
    assert len(planned) >= 5
    assert planned <= listed(tune, checkpoint(architecture), 1, 1)


def clamped(g, u, limit, alpha=1, beta=0):
    g = g.clamp(max=limit)
    return g * torch.sigmoid(alpha * g) * (u.clamp(-limit, limit) + beta)


EXPERT_CASES = {
    "gelu": ({"activation": "gelu"}, lambda g, u: gelu(g) * u),
    "clamp": ({"swiglu_limit": 0.5}, lambda g, u: clamped(g, u, 0.5)),
    "step": (
        {"activation": "swiglustep", "swiglu_limit": 0.5},
        lambda g, u: silu(g).clamp(max=0.5) * u.clamp(-0.5, 0.5),
    ),
    "minimax": (
        {"activation": "swigluoai_uninterleave", "swiglu_limit": 0.5, "swiglu_alpha": 2.0, "swiglu_beta": 1.0},
        lambda g, u: clamped(g, u, 0.5, 2, 1),
    ),
    "gpt-oss": ({"activation": "swigluoai", "has_bias": True}, lambda g, u: clamped(g, u, 7, 1.702, 1)),
    "llama 4": ({"apply_router_weight_on_input": True, "has_bias": True}, lambda g, u: silu(g) * u),
    "no gate": ({"activation": "relu2_no_mul", "ckpt_names": ("up", "down", None)}, lambda _, u: u.relu().square()),
}


def experts_layer(config, **options):
    return FusedMoEFactory(3, 1, 32, 48, quant_config=config.quant_config, prefix="experts", **options)


@pytest.mark.parametrize("case", EXPERT_CASES)
def test_experts_with_each_epilogue(checkpoint, worker, monkeypatch, case):
    options, activate = EXPERT_CASES[case]
    config, x, logits = worker(checkpoint()), half("cpu", 5, 32), torch.randn(5, 3, dtype=torch.float32)
    monkeypatch.setattr(pretend.Platform, "is_cuda_alike", lambda _: True)
    runner = experts_layer(config, renormalize=False, **options)
    layer, exact = runner.routed_experts, {}
    shards = {"w1": ("w13", 48, 32), "w3": ("w13", 48, 32), "w2": ("w2", 32, 48)}
    for expert, (shard, (prefix, n, k)) in itertools.product(range(3), shards.items()):
        if (case, shard) == ("no gate", "w3"):
            exact[expert, shard] = exact[expert, "w1"]
            continue
        tensors, weight = tiny.quantised(f"{expert}{shard}", half("cpu", n, k) / 6, "modelopt")
        tensors |= {"bias": half("cpu", n)} if "has_bias" in options else {}
        exact[expert, shard] = weight.double(), tensors.get("bias", 0)
        for name, tensor in tensors.items():
            parameter = getattr(layer, f"{prefix}_{name}")
            parameter.weight_loader(parameter, tensor, f"{prefix}_{name}", shard, expert)
    for stack in (layer.w13_weight, layer.w13_weight_scale, layer.w13_bias) if case == "gpt-oss" else ():
        stack.data.copy_(stack.data.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2))
    layer.quant_method.process_weights_after_loading(layer)
    with torch.inference_mode(), set_forward_context(None, config, num_tokens=len(x)):
        got = runner(x, logits)

    rows = []
    for row, route, expert in zip(x.double(), *logits.softmax(-1).max(-1), strict=True):
        before, after = (route, 1) if "apply_router_weight_on_input" in options else (1, route)
        gate, up, down = (exact[int(expert), shard] for shard in shards)
        rows.append(
            (down[0] @ activate(*(weight @ row * before + bias for weight, bias in (gate, up))) + down[1]) * after
        )
    assert_close(got, torch.stack(rows), torch.bfloat16, roundings=2)


class Mlp(torch.nn.Module):
    def __init__(self, config, act, use):
        super().__init__()
        self.fused = MergedColumnParallelLinear(32, [16, 16], bias=False, quant_config=config.quant_config, prefix="m")
        self.act, self.use = act, use

    def forward(self, x):
        return self.use(self, self.fused(x)[0])


@pytest.mark.parametrize(
    ("act", "use", "is_dual"),
    [
        (lambda: activation.SiluAndMulWithClamp(0.5), lambda mlp, y: mlp.act(y), True),
        (lambda: activation.SiluAndMulWithClamp(0.5, 2.0, 1.0), lambda mlp, y: mlp.act(y) * 2, True),
        (lambda: activation.SwigluStepAndMul(0.5), lambda mlp, y: mlp.act(y), True),
        (lambda: activation.GeluAndMul(), lambda mlp, y: mlp.act(y), True),
        (lambda: activation.SiluAndMulWithClamp(0.5, 2.0, 0.5), lambda mlp, y: mlp.act(y), False),
        (activation.MulAndSilu, lambda mlp, y: mlp.act(y), False),
        (activation.SiluAndMul, lambda mlp, y: mlp.act(y) + y[:, :16], False),
        (activation.SiluAndMul, lambda mlp, y: mlp.act(y * 2), False),
        (activation.SiluAndMul, lambda mlp, y: mlp.act(mlp.act(y)), False),
        (activation.SiluAndMul, lambda mlp, y: mlp.act(y) if y.sum() > 0 else -mlp.act(y), False),
    ],
)
def test_gate_and_up_are_one_call_only_if_nothing_else_sees_them(checkpoint, worker, act, use, is_dual):
    config, x = worker(checkpoint()), half("cpu", 3, 32)
    mlp, weights = Mlp(config, act(), use), []
    for shard in range(2):
        tensors, weight = tiny.quantised("ab"[shard] * 3, half("cpu", 16, 32) / 6, "modelopt")
        weights.append(weight.double())
        for name, tensor in tensors.items():
            parameter = getattr(mlp.fused, name)
            parameter.weight_loader(parameter, tensor, shard)
    exact = use(mlp, x.double() @ torch.cat(weights).T)
    mlp.fused.quant_method.process_weights_after_loading(mlp.fused)
    assert isinstance(mlp.act, torch.nn.Identity) == is_dual
    assert_close(mlp(x), exact, torch.bfloat16, roundings=0 if is_dual else 4)


def test_lora_keeps_gate_and_up_apart_and_leaves_the_experts(checkpoint, worker, log, monkeypatch):
    monkeypatch.setattr(modelopt.ModelOptNvFp4FusedMoE, "process_weights_after_loading", lambda *_: None)
    pretend.load(worker(checkpoint(), enable_lora=True))
    assert "leaves model.layers.1.mlp.experts and any layers like it to vLLM: LoRA on experts" in log.text
    assert "runs 7 of 8 NVFP4 layers (7 linear)" in log.text


def test_an_unknown_activation_is_left_to_vllm(checkpoint, worker, log):
    layer = experts_layer(worker(checkpoint()), activation="situ", activation_situ_beta=1.0).routed_experts
    assert type(layer.quant_method) is modelopt.ModelOptNvFp4FusedMoE
    assert "no kernel for the activation situ" in log.text


@pytest.mark.parametrize("reason", ["batch-invariant", "backend marlin", "native FP4 kernels", "forced"])
def test_settings_that_leave_every_layer_to_vllm(checkpoint, worker, log, monkeypatch, reason):
    backends = {"linear_backend": "marlin", "moe_backend": "marlin"} if "backend" in reason else {}
    config = worker(checkpoint(), **backends)
    # vLLM's own choice of kernels would ask the GPU.
    monkeypatch.setattr(modelopt, "init_nvfp4_linear_kernel", lambda **_: SimpleNamespace(input_quant_key=lambda: None))
    monkeypatch.setattr(
        modelopt, "select_nvfp4_moe_backend", lambda **_: (modelopt.NvFp4MoeBackend.MARLIN, MarlinExperts)
    )
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", str(int(reason == "batch-invariant")))
    monkeypatch.setenv("NVFP4_VLLM", "on" if reason == "forced" else "auto")
    if reason in ("native FP4 kernels", "forced"):
        monkeypatch.setattr(pretend.Platform, "capability", pretend.DeviceCapability(10, 0))
    model = initialize_model(config)
    assert len(taken(model)) == (8 if reason == "forced" else 0)
    assert log.text.count(reason) == log.text.count("nvfp4 leaves") == (reason != "forced")


@pytest.mark.parametrize(
    ("version", "mode", "message"),
    [("0.99.0", "", "not 0.99.0"), (vllm.__version__, "0", "NVFP4_VLLM is off"), ("0.99.0", "1", None)],
)
def test_the_variable_and_vllms_version(log, monkeypatch, version, mode, message):
    registered = []
    monkeypatch.setattr("nvfp4.vllm._configs.register", lambda: registered.append(True))
    monkeypatch.setattr(vllm, "__version__", version)
    monkeypatch.setenv("NVFP4_VLLM", mode)
    nvfp4.vllm.register()
    assert registered == ([] if message else [True])
    assert message in log.text if message else not log.text
    monkeypatch.setenv("NVFP4_VLLM", "maybe")
    with pytest.raises(ValueError, match="NVFP4_VLLM is 'maybe'"):
        nvfp4.vllm.register()


def test_the_compile_caches_key_follows_the_layers_taken(checkpoint, worker):
    config = worker(checkpoint())
    before = envs.compile_factors()["NVFP4_VLLM"]
    pretend.load(config)
    assert envs.compile_factors()["NVFP4_VLLM"] != before


def test_fp8_arithmetic_is_a_variable_and_part_of_the_key(checkpoint, worker, caplog, monkeypatch):
    monkeypatch.setenv("NVFP4_COMPUTE", "fp8")
    with caplog.at_level(logging.DEBUG, "nvfp4"):
        pretend.load(worker(checkpoint()))
    assert {"compute=fp8" in problem for problem in pretend.problems(caplog.records)} == {True}
    assert envs.compile_factors()["NVFP4_COMPUTE"] == "fp8"


@pytest.mark.parametrize("producer", ["modelopt", "compressed-tensors"])
def test_fp4_arithmetic_uses_the_checkpoints_input_scales(checkpoint, worker, caplog, monkeypatch, producer):
    monkeypatch.setenv("NVFP4_COMPUTE", "fp4")
    config = worker(checkpoint(producer=producer))
    with caplog.at_level(logging.DEBUG, "nvfp4"):
        model = pretend.load(config)
    assert {"compute=fp4" in problem for problem in pretend.problems(caplog.records)} == {True}
    layer = model.model.layers[0].self_attn.o_proj
    x = half("cpu", 3, layer.input_size)
    scale = {"weight_scale_2": 0.01} if producer == "modelopt" else {"weight_global_scale": 100}
    rounded = nvfp4.dequantize(*nvfp4.quantize(x, **scale), **scale)
    weight = load_file(checkpoint(producer=producer) / "twin/model.safetensors")[
        "model.layers.0.self_attn.o_proj.weight"
    ]
    assert_close(layer(x)[0], rounded.double() @ weight.double().T, torch.bfloat16)
    exact = tiny.logits(checkpoint(producer=producer) / "twin", IDS, torch.float32)
    assert 0.02 < (pretend.logits(model, config, IDS).float() - exact).norm() / exact.norm() < 0.4


def test_fp4_arithmetic_leaves_weight_only_layers_exact(checkpoint, worker, log, monkeypatch):
    monkeypatch.setenv("NVFP4_COMPUTE", "fp4")
    folder = checkpoint(producer="modelopt-weight-only")
    config = worker(folder)
    assert_as_good_as_the_twin(pretend.logits(pretend.load(config), config, IDS), folder)
    assert "keeps exact arithmetic" in log.text


def edited(folder, copy, changes):
    shutil.copytree(folder, copy)
    tensors = load_file(copy / "model.safetensors")
    for name, value in changes.items():
        tensors[name] = torch.full_like(tensors[name], value)
    save_file(tensors, copy / "model.safetensors")
    return copy


def test_an_expert_of_zeros_adds_nothing_whatever_its_global_scale(checkpoint, worker, tmp_path):
    expert = "model.layers.1.mlp.experts.2"
    changes = {f"{expert}.{name}_proj.weight_packed": 0 for name in ("gate", "up", "down")}
    changes |= {f"{expert}.up_proj.weight_global_scale": 0, f"{expert}.down_proj.weight_global_scale": torch.inf}
    folder = edited(checkpoint(producer="compressed-tensors"), tmp_path / "edited", changes)
    shutil.rmtree(folder / "twin")
    edited(checkpoint() / "twin", folder / "twin", {f"{expert}.down_proj.weight": 0})
    config = worker(folder)
    assert_as_good_as_the_twin(pretend.logits(pretend.load(config), config, IDS), folder)


@pytest.mark.parametrize(("name", "value"), [("weight_scale", torch.nan), ("weight_scale_2", torch.inf)])
def test_a_layer_with_unusable_scales_goes_back_to_vllm(checkpoint, worker, log, tmp_path, monkeypatch, name, value):
    processed = []
    monkeypatch.setattr(
        modelopt.ModelOptLinearMethod, "process_weights_after_loading", lambda _, layer: processed.append(layer)
    )
    model = pretend.load(
        worker(edited(checkpoint(), tmp_path / "edited", {f"model.layers.0.mlp.up_proj.{name}": value}))
    )
    assert processed == [model.model.layers[0].mlp.gate_up_proj]
    assert type(processed[0].quant_method) is modelopt.ModelOptLinearMethod
    assert f"to vLLM: {name} holds" in log.text
    assert "runs 7 of 8" in log.text
