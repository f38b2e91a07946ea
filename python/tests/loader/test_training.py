import shutil

import pytest
import torch
from checkpoints import IDS, QWEN3_MOE, compressed_tensors, distance, make, modelopt, modelopt_transposed

import nvfp4

STACKS = {r"experts\.\w+_proj$": modelopt_transposed, r"_proj\.weight": modelopt}


@pytest.mark.parametrize(
    ("model_type", "recipe", "config"),
    [
        ("qwen2", None, {}),
        ("qwen3_moe", {"_proj": compressed_tensors}, QWEN3_MOE),
        ("gpt_oss", STACKS, {"num_local_experts": 4}),
        ("llama4_text", STACKS, {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size_mlp": 48}),
    ],
)
def test_gradients_are_those_of_the_dequantised_model(device, tmp_path, model_type, recipe, config):
    exact = make(tmp_path, model_type, recipe, **config).exact
    model = nvfp4.from_pretrained(tmp_path, device=device)
    for one in (model, exact):
        one.requires_grad_()(IDS.to(one.device), labels=IDS.to(one.device)).loss.backward()
    for name, parameter in model.named_parameters():
        if not name.endswith("k_proj.bias"):  # the softmax all but cancels it
            assert distance(parameter.grad, exact.get_parameter(name).grad) < 0.01, name


@pytest.mark.parametrize("checkpointing", [False, True])
def test_lora_lowers_the_loss_and_its_adapter_reloads(device, tmp_path, checkpointing):
    peft = pytest.importorskip("peft")
    folder, ids = make(tmp_path / "base").folder, IDS.to(device)
    base = nvfp4.from_pretrained(folder, device=device)
    if checkpointing:
        base.gradient_checkpointing_enable()
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear")).train()
    optimiser = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], lr=0.02)
    losses = []
    for _ in range(4):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert sum("lora_B" in name and bool(one.any()) for name, one in model.named_parameters()) == 7

    model.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(nvfp4.from_pretrained(folder, device=device), tmp_path / "adapter")
    with torch.no_grad():
        assert torch.equal(again(ids).logits, model.eval()(ids).logits)
        shutil.copytree(folder, tmp_path / "adapter", dirs_exist_ok=True)
        beside = nvfp4.from_pretrained(tmp_path / "adapter", device=device)
        assert distance(beside(ids).logits, model(ids).logits.float().cpu()) < 0.01
    with pytest.raises(RuntimeError):  # NVFP4 cannot hold the sum
        again.merge_and_unload()
