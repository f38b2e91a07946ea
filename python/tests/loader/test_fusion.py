import copy
import gc
import pickle
import weakref

import checkpoints
import pytest
import torch
from checkpoints import IDS, assert_same_logits, distance, make

import nvfp4


@pytest.fixture
def loaded(device, tmp_path):
    checkpoint = make(tmp_path, "qwen2")
    return nvfp4.from_pretrained(tmp_path, device=device), checkpoint.exact


def count_calls(model, monkeypatch):
    calls = []
    for module, name in ((nvfp4._loader.layers, "linear"), (nvfp4._loader.fusion, "dual")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k))
    model(IDS.to(model.device))
    monkeypatch.undo()
    return calls


@pytest.mark.parametrize(
    "after", [lambda m: m, copy.deepcopy, lambda m: m.bfloat16().half()], ids=["loading", "a copy", "casts"]
)
def test_a_layer_makes_four_calls_on_one_copy_of_its_weights(loaded, monkeypatch, after):
    model, exact = after(loaded[0]), loaded[1]
    assert count_calls(model, monkeypatch) == ["linear", "linear", "dual", "linear"]
    attention = model.model.layers[0].self_attn
    assert attention.k_proj.weight.data_ptr() == attention.q_proj.weight.data_ptr() + attention.q_proj.weight.nbytes
    assert distance(model(IDS.to(model.device)).logits, exact(IDS).logits) < 0.02
    assert_same_logits(loaded[0], exact, IDS[:, :1])


def test_a_model_can_be_pickled_and_is_freed_with_its_last_reference(device, tmp_path):
    checkpoint = make(tmp_path)
    model = nvfp4.from_pretrained(tmp_path, device=device)
    torch.save(model, tmp_path / "model.pickle", pickle_module=pickle)
    assert_same_logits(torch.load(tmp_path / "model.pickle", weights_only=False), checkpoint.exact)
    gc.collect()
    weight = weakref.ref(model.model.layers[0].self_attn.q_proj.weight)
    del model
    assert weight() is None


def test_hooks_and_new_tensors_take_effect(loaded):
    for model in loaded:
        layer = model.model.layers[0]
        layer.mlp.up_proj.register_forward_hook(lambda _, __, output: output * 2)
        layer.self_attn.k_proj.register_forward_pre_hook(lambda _, inputs: (-inputs[0],))
        layer.self_attn.q_proj.bias.data = layer.self_attn.q_proj.bias + 1
    ours, theirs = (model.model.layers[0].self_attn.v_proj for model in loaded)
    ours.weight_scale_2 = ours.weight_scale_2 * 3
    theirs.weight *= 3
    assert_same_logits(*loaded)


def test_cross_attention_and_unknown_activations_stay_unfused(device, tmp_path):
    sizes = {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 48}
    for model_type, config in (("bart", sizes), ("llama", {"hidden_act": "mish"})):
        checkpoint = make(tmp_path / model_type, model_type, {"mlp|attn.*_proj": checkpoints.modelopt}, **config)
        model = nvfp4.from_pretrained(checkpoint.folder, device=device)
        fused = [name for name, module in model.named_modules() if hasattr(module, "nvfp4_fusion")]
        assert fused == ([] if model_type == "bart" else ["model.layers.0.self_attn"])
        assert_same_logits(model, checkpoint.exact)


def test_torch_compile_traces_a_model_whole(loaded):
    model, exact = loaded
    model.forward = torch.compile(model.forward, backend="aot_eager", fullgraph=True)
    assert_same_logits(model, exact)
