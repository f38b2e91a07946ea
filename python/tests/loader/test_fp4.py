"""compute="fp4" in the loader."""

import functools
import logging
from types import SimpleNamespace

import pytest
import torch
from checkpoints import IDS, QWEN3_MOE, compressed_tensors, distance, make, modelopt, respell_experts
from safetensors.torch import load_file
from torch.nn.functional import silu

import nvfp4

PROJECTIONS = r"_proj\.weight$"
MLP = "model.layers.0.mlp"
EXPERTS = f"{MLP}.experts"


def input_scales(model):
    return {name: one.tolist() for name, one in model.get_submodule(EXPERTS).named_buffers() if "x_" in name}


@pytest.mark.parametrize("producer", [modelopt, compressed_tensors])
def test_each_product_agrees_with_the_simulation(device, tmp_path, producer):
    quantization = pytest.importorskip("compressed_tensors.quantization")
    scheme = quantization.preset_name_to_scheme("NVFP4", ["Linear"])
    checkpoint = make(tmp_path, recipe={PROJECTIONS: producer})
    model, exact = nvfp4.from_pretrained(tmp_path, device=device, compute="fp4"), checkpoint.exact
    state = SimpleNamespace(
        quantization_status=quantization.QuantizationStatus.FROZEN, input_global_scale=torch.tensor(4)
    )
    checked = []

    def simulated(name, x):
        rounded = quantization.lifecycle.forward.forward_quantize(
            state, x.float().cpu(), "input", scheme.input_activations
        )
        return exact.get_submodule(name)(rounded)

    def check_layer(name, _, given, output):
        checked.append(distance(output, simulated(name, given[0])))

    def check_gated(_, given):
        inner = silu(simulated(f"{MLP}.gate_proj", entering[0])) * simulated(f"{MLP}.up_proj", entering[0])
        checked.append(distance(given[0], inner))

    entering = []
    model.get_submodule(MLP).register_forward_pre_hook(lambda _, given: entering.extend(given))
    model.get_submodule(f"{MLP}.down_proj").register_forward_pre_hook(check_gated)
    for name, module in model.named_modules():
        if name.endswith(("q_proj", "k_proj", "v_proj", "o_proj", "down_proj")):
            module.register_forward_hook(functools.partial(check_layer, name))
    model(IDS.to(device))
    assert len(checked) == 6
    assert max(checked) < torch.finfo(torch.float16).eps


def test_each_expert_takes_the_widest_of_its_scales_and_saving_keeps_them(device, tmp_path):
    checkpoint = make(tmp_path / "first", "qwen3_moe", **QWEN3_MOE)
    own = {
        "0.gate": 0.5,
        "0.up": 0.75,
        "1.gate": 0.0,
        "1.up": float("inf"),
        "2.gate": 0.125,
        "2.up": 0.0,
        "1.down": 2.0,
    }
    checkpoint.tensors |= {f"{EXPERTS}.{name}_proj.input_scale": torch.tensor(scale) for name, scale in own.items()}
    checkpoint.write()
    model = nvfp4.from_pretrained(checkpoint.folder, device=device, compute="fp4")
    assert input_scales(model) == {"x_scale_2": [0.75, 0.75, 0.125], "down_x_scale_2": [0.25, 2.0, 0.25]}
    assert distance(model(IDS.to(device)).logits, checkpoint.exact(IDS).logits) < 0.5
    model.save_pretrained(tmp_path / "second")
    assert load_file(tmp_path / "second" / "model.safetensors").keys() == checkpoint.tensors.keys()


def test_stacks_have_a_scale_for_each_expert_or_one_for_all(device, tmp_path):
    checkpoint = make(tmp_path, "qwen3_moe", **QWEN3_MOE)
    scales = {
        f"{EXPERTS}.gate_up_proj_input_global_scale": torch.tensor([[4.0, 2.0], [8.0, 8.0], [1.0, 3.0]]),
        f"{EXPERTS}.down_proj_input_global_scale": torch.tensor(16.0),
    }
    checkpoint.write(respell_experts(checkpoint.tensors, "packed") | scales)
    model = nvfp4.from_pretrained(tmp_path, device=device, compute="fp4")
    assert input_scales(model) == {"x_global_scale": [2.0, 8.0, 1.0], "down_x_global_scale": [16.0] * 3}


def test_a_layer_with_no_usable_scale_stays_exact_and_unlike_layers_stay_apart(device, tmp_path, caplog, cache_dir):
    checkpoint = make(tmp_path)
    attention = "model.layers.0.self_attn"
    changes = {
        f"{attention}.o_proj.input_scale": torch.tensor(0.0),
        f"{attention}.k_proj.input_scale": torch.tensor(1.0),
    }
    checkpoint.write(checkpoint.tensors | changes)
    nvfp4.configure(cache_dir=cache_dir, compute="fp4")
    with caplog.at_level(logging.WARNING, "nvfp4"):
        layers = nvfp4.from_pretrained(tmp_path, device=device).get_submodule(attention)
    assert f"1 layers have no usable input scale, and stay exact, such as {attention}.o_proj" in caplog.text
    assert (layers.o_proj.arithmetic, layers.k_proj.arithmetic) == (("exact", None, None), ("fp4", 1.0, None))
    assert layers.q_proj.joint is None


def test_a_checkpoint_for_16_bit_inputs_is_refused(device, tmp_path):
    checkpoint = make(tmp_path)
    checkpoint.write({name: one for name, one in checkpoint.tensors.items() if "input_scale" not in name})
    with pytest.raises(ValueError, match="no usable input_scale or input_global_scale"):
        nvfp4.from_pretrained(tmp_path, device=device, compute="fp4")
