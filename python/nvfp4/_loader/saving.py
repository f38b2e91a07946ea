"""Writes a loaded model back under the names, shapes and configs that its checkpoint had."""

import copy
import functools
import json
import os
import types
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from .files import Description
from .layers import Experts, Linear
from .placement import Placement
from .plan import Plan
from .stored import BLOCK, Nvfp4, Scaled


class _Fingerprint:
    """Tells whether a dequantised weight has changed since it was loaded."""

    def __init__(self, tensor: Tensor) -> None:
        self.dtype, bits = tensor.dtype, tensor.contiguous().view(torch.uint8)
        self.sums = torch.cat([bits.sum(axis, dtype=torch.int32).flatten() for axis in (0, -1)]).cpu()

    def matches(self, tensor: Tensor) -> bool:
        same_type = tensor.to(self.dtype)
        return torch.equal(same_type.to(tensor.dtype), tensor) and torch.equal(_Fingerprint(same_type).sums, self.sums)


def _default_section(divides: bool, ignore: list[str]) -> dict[str, Any]:
    """Weight-only NVFP4, as each producer states it."""
    weights = {"num_bits": 4, "type": "float", "group_size": BLOCK, "dynamic": False}
    if divides:
        weights |= {"strategy": "tensor_group", "symmetric": True, "scale_dtype": "torch.float8_e4m3fn"}
        own = {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}
        own["quantization_status"] = "compressed"
    else:
        own = {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"}
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}, "ignore": ignore, **own}


class Layout:
    """What a model keeps of its checkpoint. It holds no file open."""

    def __init__(self, model: nn.Module, plan: Plan, description: Description) -> None:
        self.placements, self.side_tensors, self.transforms = plan.placements, plan.side_tensors, plan.transforms
        self.description = Description() if plan.quantising else description
        self.names: dict[str, str] = {}
        self.originals: list[tuple[dict[str, _Fingerprint], dict[str, Tensor]]] = []
        tensors = model.state_dict()
        for route in plan.routes:
            if not plan.quantising and (route.respelled or any(source.format for source in route.sources)):
                prints = {name: _Fingerprint(tensors[name]) for name in route.targets() if not tensors[name].is_meta}
                parts = {name: part.clone() for source in route.sources for name, part in source.parts.items()}
                self.originals.append((prints, parts))
            elif not route.converted and not route.respelled:
                self.names[route.target] = route.sources[0].name
        packed = {source for one in self.placements.values() for source in _sources(one)}
        others = [source for route in plan.routes for source in route.sources if source.format and not plan.quantising]
        kinds = {source.divides if isinstance(source, Nvfp4) else None for source in (*packed, *others)}
        if not (self.description.section or self.description.files or any(isinstance(one, Scaled) for one in others)):
            self._describe(plan, divides=kinds == {True})
        for source in packed:
            source.forget_data()

    def _describe(self, plan: Plan, divides: bool) -> None:
        """For a checkpoint that came with no quantisation config. Tools differ in which names they expect."""
        wide = {name for name, shape in plan.shapes.items() if len(shape) == 2} - plan.replaced
        wide -= {name for prints, _ in self.originals for name in prints}
        wide |= {self.names[name] for name in wide if name in self.names}
        self.description.section = _default_section(divides, sorted(name.removesuffix(".weight") for name in wide))

    def _ignore(self, names: list[str]) -> None:
        """Marks these layers as not quantised."""
        sections: list[tuple[Any, str]] = [(self.description.section, "ignore")]
        sections += [(file.get("quantization"), "exclude_modules") for file in self.description.files.values()]
        for section, key in sections:
            if section:
                section[key] = sorted({*(section.get(key) or ()), *(name.removesuffix(".weight") for name in names)})

    def _packed(self, model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Takes the layers' buffers out of `tensors`, and puts their rows back where they came from."""
        parts: dict[Nvfp4, list[Tensor]] = {}
        for name, placement in self.placements.items():
            module = model.get_submodule(name)
            if not isinstance(module, Linear | Experts):
                raise ValueError(f"{name} is no longer an NVFP4 layer; save an adapter with its own save_pretrained")
            buffers = [leaf for leaf, _ in module.named_buffers() if f"{name}.{leaf}" in tensors]
            held = {leaf: tensors.pop(f"{name}.{leaf}").cpu() for leaf in buffers}
            held.setdefault("weight", held.get("weight_packed", torch.empty(0)))
            for role, slots in placement.slots.items():
                holder = placement.holder(role)
                matrix = placement.matrices[holder]
                factors = held[f"{role}_global_scale" if matrix.divides else f"{role}_scale_2"].flatten()
                matrix.put_back(held[holder], held[f"{holder}_scale"], factors, slots, parts)
        return {name: tensor for source, own in parts.items() for name, tensor in source.as_stored(*own).items()}

    def state_dict(self, model: nn.Module) -> dict[str, Tensor]:
        tensors = dict(model.state_dict())
        if any(tensor.is_meta for tensor in tensors.values()):
            raise ValueError("part of the model is offloaded; load it with no offloading to save it")
        saved = self.side_tensors | self._packed(model, tensors)
        written = set()
        for prints, parts in self.originals:
            if all(own.matches(tensors[name]) for name, own in prints.items()):
                saved |= parts
                written |= {tensors[name].data_ptr() for name in prints}
            else:
                self._ignore([*prints, next(iter(parts)).removesuffix("_packed")])
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.data_ptr() not in written}
        tensors = remove_tied_weights_from_state_dict(tensors, model)
        saved |= {self.names[name]: tensors.pop(name) for name in list(tensors) if name in self.names}
        stand_in = types.SimpleNamespace(
            _weight_conversions=self.transforms, config=model.config, get_parameter=model.get_parameter
        )
        self.describe(model.config)
        return {**saved, **revert_weight_conversion(stand_in, tensors)}

    def describe(self, config: Any) -> None:
        if self.description.section:
            config.quantization_config = copy.deepcopy(self.description.section)
        else:
            vars(config).pop("quantization_config", None)


def _sources(placement: Placement) -> list[Nvfp4]:
    return [piece.source for matrix in placement.matrices.values() for piece in matrix.pieces]


def _save_pretrained(model: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> None:
    type(model).save_pretrained(model, save_directory, *args, **options)
    if not getattr(model, "_hf_peft_config_loaded", False):
        for name, content in model.hf_quantizer.layout.description.files.items():
            Path(save_directory, name).write_text(json.dumps(content, indent=2) + "\n")


def write_producers_files_too(model: Any) -> None:
    """A quantiser is not told where a model is saved, so this wraps the method."""
    model.save_pretrained = functools.partial(_save_pretrained, model)
