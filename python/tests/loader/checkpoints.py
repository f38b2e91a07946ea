"""Tiny random checkpoints as each producer writes them, with the fp32 models that they stand for."""

import contextlib
import json
import logging
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from reference import E2M1, decode
from safetensors.torch import load_file, save_file

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 16}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
QWEN3_MOE = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 16}
IDS = torch.tensor([[5, 21, 33, 8, 14]])
MAX_TOKENS = 8
EXPERT_SPELLINGS = (
    "number last",
    "w1 w3 w2",
    "three stacks",
    "fused",
    "transposed",
    "packed",
    "bare",
    "fused for each expert",
)


def pack(weight):
    """Values, scales, the multiplying global scale, and what they stand for."""
    blocks = weight.double().unflatten(-1, (-1, 16))
    scale_2 = (blocks.abs().max() / (6 * 448)).float()
    scales = (blocks.abs().amax(-1) / (6 * scale_2)).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    codes = ((blocks / (scales.double() * scale_2)[..., None])[..., None] - E2M1).abs().argmin(-1).flatten(-2)
    values = (codes[..., 0::2] + 16 * codes[..., 1::2]).to(torch.uint8)
    return values, scales, scale_2, (decode(values, scales) * scale_2).float()


# Each format turns a tensor's name and value into the tensors to store, and the value that they stand for.
def modelopt(name, weight):
    values, scales, scale_2, exact = pack(weight)
    stem = name.removesuffix("weight") if name.endswith(".weight") else f"{name}_"
    own = {"weight_scale": scales, "weight_scale_2": scale_2, "input_scale": torch.tensor(0.25)}
    return {name: values} | {stem + leaf: tensor for leaf, tensor in own.items()}, exact


def modelopt_transposed(name, weight):
    """For a stack [E, K, N]."""
    tensors, exact = modelopt(name, weight.mT)
    return {key: tensor.mT if tensor.dim() == 3 else tensor for key, tensor in tensors.items()}, exact.mT


def compressed_tensors(name, weight):
    values, scales, scale_2, exact = pack(weight)
    own = {f"{name}_packed": values, f"{name}_scale": scales, f"{name}_global_scale": 1 / scale_2[None]}
    return own | {f"{name.rpartition('.')[0]}.input_global_scale": torch.tensor([4.0])}, exact


def fp8(rows=None, columns=None, suffix="weight_scale", exponents=False):
    """With a scale for each block of this size. None is the whole of a side."""

    def store(name, weight):
        n, k = weight.shape
        height, width = rows or n, columns or k
        padded = torch.nn.functional.pad(weight.abs(), (0, -k % width, 0, -n % height))
        scales = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height)).amax((1, 3)) / 440
        scales = scales.log2().ceil().exp2() if exponents else scales
        steps = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:n, :k]
        values = (weight / steps).to(torch.float8_e4m3fn)
        stored = scales.to(torch.float8_e8m0fnu) if exponents else scales if rows or columns else scales.squeeze()
        return {name: values, name.removesuffix("weight") + suffix: stored}, values.float() * steps

    return store


@dataclass
class Checkpoint:
    folder: Path
    tensors: dict
    exact: torch.nn.Module

    def write(self, tensors=None, file="model.safetensors", **metadata):
        """Tensors that are None are left out."""
        (self.folder / file).unlink(missing_ok=True)
        own = {name: one.contiguous().clone() for name, one in (tensors or self.tensors).items() if one is not None}
        save_file(own, self.folder / file, metadata={"format": "pt", **metadata})

    def edit_config(self, **changes):
        path = self.folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def randomise(model):
    """Weights large enough that every layer shows in the logits, and exact in both 16-bit types."""
    for tensor in model.parameters():
        if tensor.is_floating_point() and tensor.isfinite().all():
            noise = torch.randn_like(tensor)
            tensor.data = (noise * 0.15 if tensor.dim() > 1 else tensor.data + noise * 0.1).bfloat16().half().float()
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            module.weight.data[module.padding_idx] = 0  # some models clear it as they load


def quantise(folder, model, choose):
    """`choose` gives the format of each tensor that transformers saves for the model, or None."""
    randomise(model)
    model.save_pretrained(folder)
    plain = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    checkpoint = Checkpoint(folder, {}, model)
    for name, tensor in plain.items():
        stored, plain[name] = (choose(name, tensor) or (lambda *same: (dict([same]), same[1])))(name, tensor)
        checkpoint.tensors |= stored
    checkpoint.write(plain)
    options = {"config": model.config, "disable_mmap": True, "use_kernels": False, "output_loading_info": True}
    checkpoint.exact, info = type(model).from_pretrained(folder, dtype=torch.float32, **options)
    assert not info["missing_keys"], "transformers cannot load what it saved"
    checkpoint.exact.requires_grad_(False)
    checkpoint.write()
    return checkpoint


def make(folder, model_type="qwen3", recipe=None, auto_class=transformers.AutoModelForCausalLM, **sizes):
    """`recipe` maps patterns of names to formats. The first match wins."""
    recipe = {r"(_proj|\.w[123])\.weight$": modelopt} if recipe is None else recipe
    config = transformers.AutoConfig.for_model(model_type, **(sizes if "text_config" in sizes else SIZES | sizes))

    def choose(name, tensor):
        return next((form for pattern, form in recipe.items() if tensor.dim() > 1 and re.search(pattern, name)), None)

    checkpoint = quantise(folder, auto_class.from_config(config, dtype=torch.float32), choose)
    checkpoint.edit_config(dtype="float16")
    if "text_config" in sizes:
        checkpoint.edit_config(text_config=config.text_config.to_dict() | {"dtype": "float16"})
    return checkpoint


def describe_as_compressed_tensors(checkpoint):
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16, "symmetric": True}
    section = {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized", "ignore": ["lm_head"]}
    section |= {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}}
    section |= {"quantization_status": "compressed", "transform_config": {}, "kv_cache_scheme": None}
    checkpoint.edit_config(quantization_config=section)
    return section


def respell_experts(tensors, spelling):
    """Qwen3-MoE's ModelOpt experts, as other producers name and stack them."""
    block, leaves = "model.layers.0.mlp.experts", ("weight", "weight_scale", "weight_scale_2")
    if spelling in ("number last", "w1 w3 w2"):
        words = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}
        new = (lambda m: f"{m[2]}.{m[1]}") if spelling == "number last" else (lambda m: f"{m[1]}.{words[m[2]]}")
        return {re.sub(r"(?<=experts\.)(\d+)\.(\w+)", new, name): tensor for name, tensor in tensors.items()}
    endings = {"packed": ("_packed", "_scale", "_global_scale"), "bare": ("", "_scale", "_scale_2")}
    result = {name: tensor for name, tensor in tensors.items() if not name.startswith(block)}
    for leaf, ending in zip(leaves, endings.get(spelling, [f".{leaf}" for leaf in leaves]), strict=True):
        stacks = {
            role: torch.stack([tensors[f"{block}.{expert}.{role}_proj.{leaf}"] for expert in range(3)])
            for role in ("gate", "up", "down")
        }
        if spelling != "three stacks":
            stacks["gate_up"] = (torch.stack if leaf == leaves[2] else torch.cat)(
                (stacks.pop("gate"), stacks.pop("up")), 1
            )
        for role, stack in stacks.items():
            stack = 1 / stack if ending == "_global_scale" else stack
            if spelling == "fused for each expert":
                result |= {f"{block}.{expert}.{role}_proj{ending}": one for expert, one in enumerate(stack)}
            else:
                result[f"{block}.{role}_proj{ending}"] = (
                    stack.mT if spelling == "transposed" and stack.dim() == 3 else stack
                )
    return result


def distance(got, expected):
    return float((got.detach().float().cpu() - expected).norm() / expected.norm())


def assert_same_logits(model, exact, ids=IDS):
    with torch.no_grad():
        got, expected = model(ids.to(model.device), use_cache=False).logits, exact(ids, use_cache=False).logits
    assert distance(got, expected) < 5 * torch.finfo(torch.float16).eps


def list_problems(tune, folder):
    command = [tune, "--model", folder, "--max-tokens", str(MAX_TOKENS), "--engine", "transformers", "--dry-run"]
    return subprocess.run(command, capture_output=True, text=True)


def in_short_form(tune, problems):
    listed = problems and subprocess.run([tune, "--dry-run", *problems], capture_output=True, text=True, check=True)
    return set(listed.stdout.split()) if listed else set()


@contextlib.contextmanager
def recording_problems():
    problems, log = set(), logging.getLogger("nvfp4")
    handler = logging.Handler()
    handler.emit = lambda record: problems.update(re.findall(r"\b\w+:\w+=1\.\.[\w=,+]+", record.getMessage()))
    level = log.level
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield problems
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
