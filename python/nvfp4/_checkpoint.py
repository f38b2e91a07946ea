"""Reads a ModelOpt or compressed-tensors folder into NVFP4 layers and plain tensors. Tensors decide, not configs."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

_REFUSED = ("pre_quant_scale", "svdquant_lora_", "weight_g_idx")
# They calibrate quantised activations and KV caches, and here those have 16 bits.
_UNUSED = re.compile(r"[._](input_scale|input_global_scale|[qkv]_scale|[kv]_bias|prob_scale)$")
# A module's scales follow its name after a dot, and a bare parameter's after an underscore.
_GLOBAL_SCALE = re.compile(r"(.*)([._])weight_(scale_2|global_scale)")
_WIDE_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64, torch.bool)
_EXPERT = re.compile(r"(.*\.experts)\.(?:(\d+)\.)?(\w+)")
_ROLES = {
    **dict.fromkeys(("gate_proj", "w1"), "gate"),
    **dict.fromkeys(("up_proj", "w3"), "up"),
    **dict.fromkeys(("down_proj", "w2"), "down"),
    **dict.fromkeys(("gate_up_proj", "w13"), "gate_up"),
}


class Layer(NamedTuple):
    values: Tensor
    scales: Tensor
    global_scale: Tensor
    divides: bool

    def arguments(self) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """Values, scales, scale_2 and global_scale."""
        scale = self.global_scale.float()
        return self.values, self.scales, None if self.divides else scale, scale if self.divides else None


def _json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return content


def _refuse_transforms(folder: Path) -> None:
    path = folder / "config.json"
    config = _json(path) if path.exists() else {}
    for part in (config, config.get("text_config") or {}):
        if (part.get("quantization_config") or {}).get("transform_config"):
            raise ValueError(f"{path} has a transform_config, so a plain product with these weights would be wrong")


def read_tensors(folder: Path) -> dict[str, Tensor]:
    """Maps the files into memory, on the CPU."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    index = folder / "model.safetensors.index.json"
    if index.exists():
        paths = sorted({folder / name for name in _json(index).get("weight_map", {}).values()})
    else:
        paths = sorted(folder.glob("*.safetensors"))
    if not paths:
        raise FileNotFoundError(f"{folder} is not a folder with safetensors files; download the checkpoint first")
    _refuse_transforms(folder)
    tensors: dict[str, Tensor] = {}
    for path in paths:
        try:
            tensors |= load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is cut short, damaged or a Git LFS pointer: {error}") from None
    for name in tensors:
        if any(word in name for word in _REFUSED):
            raise ValueError(f"{folder} holds {name}, so a plain product with these weights would be wrong")
    return {name: tensor for name, tensor in tensors.items() if not _UNUSED.search(name)}


def take_layers(tensors: dict[str, Tensor]) -> dict[str, Layer]:
    """Moves every NVFP4 layer's tensors out of the dictionary."""
    layers = {}
    for match in filter(None, map(_GLOBAL_SCALE.fullmatch, list(tensors))):
        name, joint, kind = match.groups()
        names = (f"{name}{joint}weight_packed", f"{name}{joint}weight", name)
        values = next((tensors.pop(key) for key in names if key in tensors), None)
        scales = tensors.pop(f"{name}{joint}weight_scale", None)
        if values is None or scales is None:
            raise ValueError(f"{name} has a global scale, but lacks its weight or weight_scale; is a shard missing?")
        if values.dtype != torch.uint8 or scales.dtype != torch.float8_e4m3fn:
            raise ValueError(f"{name} has {values.dtype} values and {scales.dtype} scales, so it is not packed NVFP4")
        if values.dim() == scales.dim() == 3 and values.shape[1] == scales.shape[1] * 8:  # saved as [E, K/2, N]
            values, scales = values.mT, scales.mT
        layers[name] = Layer(values, scales, tensors.pop(match.string), kind == "global_scale")
    return layers


def require_plain(name: str, tensor: Tensor, target: Tensor) -> None:
    if tensor.dtype != target.dtype and (
        tensor.dtype not in _WIDE_TYPES or tensor.is_floating_point() != target.is_floating_point()
    ):
        raise ValueError(
            f"{name} is {tensor.dtype} with no NVFP4 global scale; other quantised formats cannot be loaded"
        )
    if tensor.shape != target.shape:
        raise ValueError(
            f"{name} has shape {list(tensor.shape)} in the checkpoint and {list(target.shape)} in the model"
        )


def _stack(name: str, parts: dict[int, Layer]) -> Layer:
    if sorted(parts) != list(range(len(parts))):
        raise ValueError(f"{name} has the experts {sorted(parts)}, with gaps; is a shard missing?")
    layers = [parts[expert] for expert in range(len(parts))]
    if len({(layer.values.shape, layer.divides) for layer in layers}) > 1:
        raise ValueError(f"the experts of {name} differ in shape or format")
    return Layer(
        torch.stack([layer.values for layer in layers]),
        torch.stack([layer.scales.view(torch.uint8) for layer in layers]).view(torch.float8_e4m3fn),
        torch.stack([layer.global_scale.flatten() for layer in layers]),
        layers[0].divides,
    )


def _split_gate_up(both: Layer) -> dict[str, Layer]:
    experts = len(both.values)
    scale = both.global_scale
    scale = scale.reshape(experts if scale.numel() > 1 else 1, -1).expand(experts, 2)
    halves = zip(("gate", "up"), both.values.chunk(2, 1), both.scales.chunk(2, 1), scale.unbind(1), strict=True)
    return {role: Layer(values, scales, factor, both.divides) for role, values, scales, factor in halves}


def expert_block(name: str) -> str | None:
    """The block of experts that a layer belongs to."""
    match = _EXPERT.fullmatch(name)
    return match[1] if match and match[3] in _ROLES else None


def stack_experts(block: str, layers: dict[str, Layer]) -> dict[str, Layer]:
    """One block's layers, separate or stacked, as packed stacks named gate, up and down."""
    stacks: dict[str, Layer] = {}
    separate: dict[str, dict[int, Layer]] = defaultdict(dict)
    for name, layer in layers.items():
        *number, leaf = name.removeprefix(f"{block}.").split(".")
        if number:
            separate[_ROLES[leaf]][int(number[0])] = layer
        else:
            stacks[_ROLES[leaf]] = layer
    stacks |= {role: _stack(f"{block} ({role})", parts) for role, parts in separate.items()}
    if "gate_up" in stacks:
        stacks |= _split_gate_up(stacks.pop("gate_up"))
    return {
        role: Layer(values.contiguous(), scales.contiguous(), scale.flatten().expand(len(values)).contiguous(), divides)
        for role, (values, scales, scale, divides) in stacks.items()
    }
