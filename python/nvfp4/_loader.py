"""Puts a checkpoint into a Hugging Face model. transformers and safetensors are imported only when called."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import _checkpoint
from ._checkpoint import Layer
from ._functions import Activation
from ._modules import Experts, Linear
from ._operands import HALF_TYPES, require_dtype

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "gelu_tanh": lambda x: nn.functional.gelu(x, approximate="tanh"),
    "relu2": lambda x: x.relu().square(),
}


def _renamer(model: nn.Module) -> Callable[[str], str]:
    """From a checkpoint's names to the model's, which transformers has changed for some architectures."""
    if not hasattr(model, "base_model_prefix"):
        return str
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming

    renamings = [one for one in get_model_conversion_mapping(model) if isinstance(one, WeightRenaming)]
    own = model.state_dict().keys()

    def rename(name: str) -> str:
        if name not in own:
            for renaming in renamings:
                name = renaming.rename_source_key(name)[0]
        return name

    return rename


def _linear(name: str, old: nn.Module, layer: Layer, bias: Tensor | None) -> Linear:
    if not isinstance(old, nn.Linear) or type(old).forward is not nn.Linear.forward:
        raise ValueError(
            f"{name} is NVFP4 in the checkpoint, but the model's {type(old).__name__} is no plain nn.Linear"
        )
    if (bias is None) != (old.bias is None):
        raise ValueError(f"{name} has a bias in the {'model' if bias is None else 'checkpoint'} only")
    values, scales, scale_2, global_scale = layer.arguments()
    bias = None if bias is None else bias.to(old.bias.dtype)
    new = Linear(values, scales, weight_scale_2=scale_2, weight_global_scale=global_scale, bias=bias)
    if (new.out_features, new.in_features) != (old.out_features, old.in_features):
        raise ValueError(f"{name} is {new} in the checkpoint and {old} in the model")
    return new


def _activation(name: str, old: Any, gated: bool) -> Activation:
    """Found by trial, because models spell their activations in many ways, and some clamp them."""
    gate = torch.tensor([-30, -2.7, -1, 0.5, 2.7, 30], dtype=torch.float64, device="cpu")
    up = gate.flip(0) if gated else torch.ones_like(gate)
    result = old._apply_gate(torch.cat((gate, up))) if gated else old.act_fn(gate)
    for activation, function in _ACTIVATIONS.items():
        if torch.allclose(result, function(gate) * up, rtol=1e-6, atol=1e-6):
            return activation
    raise ValueError(f"{name} uses an activation other than {', '.join(_ACTIVATIONS)}")


def _experts(name: str, old: Any, layers: dict[str, Layer]) -> Experts:
    if not hasattr(old, "has_gate") or old.has_bias:
        raise ValueError(
            f"{name} is a {type(old).__name__}; only transformers' standard experts with no bias can be loaded"
        )
    stacks = _checkpoint.stack_experts(name, layers)
    experts, hidden, inter = (old.down_proj.mT if old.is_transposed else old.down_proj).shape
    shapes = {"up": (experts, inter, hidden // 2), "down": (experts, hidden, inter // 2)}
    if old.has_gate:
        shapes["gate"] = shapes["up"]
    found = {role: tuple(stack.values.shape) for role, stack in stacks.items()}
    if found != shapes:
        raise ValueError(f"{name} has the NVFP4 weights {found} in the checkpoint; the model needs {shapes}")
    return Experts({role: stack.arguments() for role, stack in stacks.items()}, _activation(name, old, old.has_gate))


def _replacements(
    model: nn.Module, layers: dict[str, Layer], tensors: dict[str, Tensor], device: torch.device
) -> dict[str, nn.Module]:
    """Takes what it uses out of `layers` and `tensors`."""
    modules = dict(model.named_modules())
    new: dict[str, nn.Module] = {}
    blocks: dict[str, dict[str, Layer]] = defaultdict(dict)
    for name in list(layers):
        if name in modules:
            new[name] = _linear(name, modules[name], layers.pop(name), tensors.pop(f"{name}.bias", None)).to(device)
        elif (block := _checkpoint.expert_block(name)) and block in modules:
            blocks[block][name] = layers.pop(name)
    for block, members in blocks.items():
        new[block] = _experts(block, modules[block], members).to(device)
    return new


def _plain_tensors(
    model: nn.Module, replaced: dict[str, nn.Module], tensors: dict[str, Tensor], device: torch.device
) -> dict[str, Tensor]:
    """A value for each of the model's other tensors. Takes what it uses out of `tensors`."""
    targets = {
        name: target
        for name, target in model.state_dict(keep_vars=True).items()
        if name.rpartition(".")[0] not in replaced
    }
    precise = set(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    if getattr(model, "dtype", None) == torch.float16:
        precise |= set(getattr(model, "_keep_in_fp32_modules", None) or ())

    values = {}
    for name, target in targets.items():
        if name in tensors:
            _checkpoint.require_plain(name, tensors[name], target)
            keep_precise = any(re.search(pattern.replace("*", ".*"), name) for pattern in precise)
            value = tensors.pop(name).to(device, torch.float32 if keep_precise else target.dtype)
            values[name] = nn.Parameter(value, requires_grad=False) if isinstance(target, nn.Parameter) else value
    tied = {id(targets[name]): value for name, value in values.items()}
    missing = [name for name, target in targets.items() if id(target) not in tied]
    if missing:
        raise ValueError(f"the checkpoint lacks {len(missing)} of the model's tensors: {', '.join(missing[:4])}")
    return {name: values.get(name, tied[id(target)]) for name, target in targets.items()}


def load_checkpoint(model: nn.Module, folder: str | os.PathLike[str], *, device: torch.device | str = "cuda") -> None:
    """Loads a ModelOpt or compressed-tensors checkpoint into a model, and moves the model to `device`.

    Quantised nn.Linear layers become nvfp4.Linear, and blocks of experts run through nvfp4.moe. The model's
    parameters may be on the meta device. If the checkpoint does not fit, the model is left as it was.
    """
    device = torch.device(device)
    rename = _renamer(model)
    tensors = {rename(name): tensor for name, tensor in _checkpoint.read_tensors(Path(folder)).items()}
    layers = _checkpoint.take_layers(tensors)
    if not layers:
        raise ValueError(f"{folder} has no NVFP4 layer: no tensor is named weight_scale_2 or weight_global_scale")
    modules = _replacements(model, layers, tensors, device)
    values = _plain_tensors(model, modules, tensors, device)
    for name, buffer in model.named_buffers():
        if buffer.is_meta and name not in values:
            raise ValueError(
                f"{name} is on the meta device, and no checkpoint holds it; build the model's buffers for real"
            )
    if unused := [*layers, *tensors]:
        logging.getLogger("nvfp4").warning(
            "the model has no place for %d items: %s", len(unused), ", ".join(unused[:4])
        )

    for name, value in (modules | values).items():
        parent, _, leaf = name.rpartition(".")
        setattr(model.get_submodule(parent), leaf, value)
    model.to(device)


def _on_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
    return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)


def from_pretrained(
    folder: str | os.PathLike[str],
    *,
    device: torch.device | str = "cuda",
    dtype: torch.dtype | None = None,
    auto_class: Any = None,
    **options: Any,
) -> Any:
    """The Hugging Face model in a folder, with its weights left in NVFP4, ready for inference.

    dtype: of the activations. By default fp16 if the config says so, else bf16, as `nvfp4-tune --model` assumes.
    auto_class: transformers.AutoModelForCausalLM by default. `options` go to its from_config.
    """
    import transformers

    if not Path(folder, "config.json").is_file():
        raise FileNotFoundError(f"{folder} is not a folder with a config.json; download the checkpoint first")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=options.get("trust_remote_code", False))
    if dtype is None:
        dtype = torch.float16 if (config.dtype or config.get_text_config().dtype) == torch.float16 else torch.bfloat16
    require_dtype("dtype", dtype, HALF_TYPES)
    # Only the parameters go to the meta device. Buffers such as rotary tables are computed, not loaded.
    with nn.modules.module.register_module_parameter_registration_hook(_on_meta):
        model = (auto_class or transformers.AutoModelForCausalLM).from_config(config, dtype=dtype, **options)
    load_checkpoint(model, folder, device=device)
    if Path(folder, "generation_config.json").is_file():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval()
