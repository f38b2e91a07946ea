"""A checkpoint's tensors, gathered into the weights that they stand for. Tensors decide, not configs."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._format import dequantize, quantize

BLOCK = 16
_NAN_SCALE = 0x7F
_LARGEST_PRODUCT = 6 * 448
_USUAL_FP8_BLOCK = 128
_FP4_TYPES = (torch.uint8, torch.float4_e2m1fn_x2)
_FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
_EXPONENT_TYPES = (torch.uint8, torch.float8_e8m0fnu)
WIDE_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_STRAY_SCALE = re.compile(r"(.*)[._]weight_(scale_2|global_scale)")


class Stored:
    """A tensor as it is. `name` and `shape` are those that it has in the unquantised checkpoint."""

    format = ""

    def __init__(self, name: str, parts: dict[str, Tensor], shape: tuple[int, ...] | None = None) -> None:
        self.name, self.parts = name, parts
        self.shape = shape or tuple(next(iter(parts.values())).shape)

    def read(self) -> Tensor:
        return self.parts[self.name]

    def __getitem__(self, index: Any) -> Tensor:
        """transformers reads a tensor this way when it needs it, so only a few are dequantised at a time."""
        return self.read()[index]

    def is_floating_point(self) -> bool:
        return bool(self.format) or self.read().is_floating_point()


class Scaled(Stored):
    """FP8, MXFP8, MXFP4 or symmetric integers, with a scale for the tensor, each row or each block."""

    def __init__(self, name: str, parts: dict[str, Tensor], blocks: list[tuple[int, ...]]) -> None:
        values, scales, *size = parts.values()
        shape, self.blocks = tuple(values.shape), blocks
        if values.dtype in _FP8_TYPES:
            self.format = "FP8"
        elif values.dtype == torch.int32:
            self.format, shape = "packed integers", tuple(size[0].tolist()) if size else shape
        elif scales.dtype in _EXPONENT_TYPES:
            self.format, shape = "MXFP4", (*shape[:-1], shape[-1] * 2)
        else:
            self.format = "INT8" if values.dtype == torch.int8 else "an unknown format"
        super().__init__(name, parts, shape)

    def _codes(self) -> Tensor:
        values, _, *size = self.parts.values()
        if self.format in ("FP8", "INT8"):
            return values.float()
        if self.format == "MXFP4":
            ones = torch.ones(*self.shape[:-1], self.shape[-1] // BLOCK).to(torch.float8_e4m3fn)
            return dequantize(values.view(torch.uint8), ones, weight_scale_2=1.0)
        for bits in (4, 8) if size else ():
            if values.shape[-1] * 32 == self.shape[-1] * bits:
                codes = values[..., None] >> torch.arange(0, 32, bits, dtype=torch.int32) & (1 << bits) - 1
                return codes.flatten(-2).float() - (1 << bits - 1)
        raise ValueError(f"{self.name} is {values.dtype} in a quantised format that cannot be loaded")

    def _block(self, axis: int, count: int) -> int | None:
        size = self.shape[axis]
        stated = [block[axis] for block in self.blocks if len(block) >= -axis]
        for block in (1, size, *stated, _USUAL_FP8_BLOCK):
            if math.ceil(size / block) == count:
                return block
        return size // count if count and size % count == 0 else None

    def _with_all_axes(self, scales: Tensor) -> Tensor:
        """As they are if it is not certain which axes they have."""
        *stack, rows, columns = self.shape
        if scales.numel() == 1:
            return scales.reshape([1] * len(self.shape))
        if scales.dim() == len(self.shape) + 2 and scales.shape[-3] == scales.shape[-1] == 1:  # ModelOpt's blocks
            return scales.squeeze((-3, -1))
        if scales.shape == tuple(stack):
            return scales[..., None, None]
        if scales.shape == (*stack, rows) and not (stack and rows == columns):  # a stack may be stored either way
            return scales[..., None]
        return scales[..., None, :] if stack and rows != columns and scales.shape == (*stack, columns) else scales

    def read(self) -> Tensor:
        weight = self._codes()
        name, stored = list(self.parts.items())[1]
        scales = stored.view(torch.float8_e8m0fnu).float() if stored.dtype in _EXPONENT_TYPES else stored.float()
        if not (scales.isfinite() & (scales >= 0)).all():
            raise ValueError(f"{name} holds a scale that is negative or not finite")
        scales = self._with_all_axes(scales)
        axes = range(-weight.dim(), 0) if scales.dim() == weight.dim() else ()
        blocks = [self._block(axis, scales.shape[axis]) for axis in axes]
        if not blocks or None in blocks:
            raise ValueError(f"{name} has shape {list(stored.shape)}, which fits no blocks of {list(self.shape)}")
        for axis, block in enumerate(blocks):
            if block and scales.shape[axis] > 1:
                scales = scales.repeat_interleave(block, axis).narrow(axis, 0, self.shape[axis])
        return weight.mul_(scales)


class Nvfp4(Stored):
    """`parts` are the values, the block scales and the global scale. Rows are counted through a whole stack."""

    format = "NVFP4"
    alternating = False  # gate and up rows alternate, which matters if each has a global scale

    def __init__(self, name: str, parts: dict[str, Tensor]) -> None:
        (values_name, values), (scales_name, scales), (global_name, global_scale) = parts.items()
        if values.dtype not in _FP4_TYPES or scales.dtype != torch.float8_e4m3fn:
            raise ValueError(f"{name} has {values.dtype} values and {scales.dtype} scales, so it is not packed NVFP4")
        transposed = values.dim() == scales.dim() == 3 and values.shape[1] == scales.shape[1] * 8
        *lead, k = (values.mT if transposed else values).shape
        if (scales.mT if transposed else scales).shape != (*lead, k // 8) or k % 8 or not values.numel():
            raise ValueError(
                f"{scales_name} is {list(scales.shape)} for {values_name} of {list(values.shape)};"
                " NVFP4 has one F8_E4M3 scale for every 8 bytes of a row"
            )
        self._describe(name, parts, tuple(lead), k * 2, transposed)
        self.divides, self.slot_count = global_name.endswith("global_scale"), global_scale.numel()
        per_matrix = self.slot_count / math.prod(lead[:-1])
        pair = per_matrix == 2 and lead[-1] % 2 == 0 and re.search("gate_up|w13|input_linear", name) is not None
        known = self.slot_count == 1 or per_matrix in (1, lead[-1]) or (pair and global_scale.shape[-1] == 2)
        if not known or global_scale.dtype not in WIDE_TYPES:
            raise ValueError(
                f"{global_name} is {global_scale.dtype} {list(global_scale.shape)}; it must be one float for the"
                " tensor, for each matrix, or for each gate and up"
            )
        self.paired = pair and self.slot_count > 1

    def _describe(self, name: str, parts: dict[str, Tensor], lead: tuple[int, ...], k: int, transposed: bool) -> None:
        Stored.__init__(self, name, parts, (*lead[:-1], k, lead[-1]) if transposed else (*lead, k))
        self.lead, self.k, self.transposed, self.rows = lead, k, transposed, math.prod(lead)

    def slots(self, rows: Tensor) -> Tensor:
        """Which global scale each of these rows has."""
        if self.paired and self.alternating:
            return rows // self.lead[-1] * 2 + rows % 2
        return rows // (self.rows // self.slot_count)

    def _matrices(self, device: torch.device) -> Iterator[Tensor]:
        for part in list(self.parts.values())[:2]:
            part = part.view(torch.uint8).to(device)
            yield (part.mT if self.transposed else part).reshape(self.rows, -1)

    def load(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The bytes of the values and scales, row by row, and the global scales, all checked."""
        values, scales = self._matrices(device)
        _, scales_name, global_name = self.parts
        factors = self.parts[global_name].float().flatten()
        largest = _LARGEST_PRODUCT / factors if self.divides else _LARGEST_PRODUCT * factors
        sound = (largest > 0) & largest.isfinite()
        if sound.all() and scales.max() < _NAN_SCALE:
            return values, scales, factors
        # Producers divide by zero on a matrix of zeros. Any other must have sound scales.
        dead = ((values & 0x77) == 0).all(1) | (scales == 0).all(1)
        bad_blocks = (scales >= _NAN_SCALE).any(1) & ~dead
        if bad_blocks.any():
            raise ValueError(f"{scales_name} has a NaN or negative scale in row {int(bad_blocks.nonzero()[0])}")
        used = self.slots(torch.where(~dead.cpu())[0]).unique()
        if not sound[used].all():
            found = float(factors[used][~sound[used]][0])
            raise ValueError(f"{global_name} is {found}; it must be positive, and keep the weights finite")
        return values, scales * ~dead[:, None], torch.where(sound, factors, 1.0)

    def read(self) -> Tensor:
        values, scales, factors = self.load(torch.device("cpu"))
        weight = dequantize(values, scales, weight_scale_2=1.0)
        factors = factors[self.slots(torch.arange(self.rows))][:, None]
        weight = (weight.div_(factors) if self.divides else weight.mul_(factors)).view(*self.lead, self.k)
        return weight.mT.contiguous() if self.transposed else weight

    def forget_data(self) -> None:
        self.parts = {name: part.to("meta") for name, part in self.parts.items()}

    def as_stored(self, values: Tensor, scales: Tensor, factors: Tensor) -> dict[str, Tensor]:
        """The reverse of `load`."""
        matrices = (part.view(*self.lead, -1) for part in (values, scales.view(torch.float8_e4m3fn)))
        own = [part.mT.contiguous() if self.transposed else part for part in matrices]
        like = list(self.parts.values())[2]
        return dict(zip(self.parts, (*own, factors.to(like.dtype).view(like.shape)), strict=True))


class Quantising(Nvfp4):
    """A weight that becomes NVFP4 as it loads, under compressed-tensors' names."""

    divides, paired, slot_count = True, False, 1

    def __init__(self, original: Stored, transposed: bool, family: list["Quantising"]) -> None:
        """A family shares its global scale, as engines that fuse Q, K and V, or gate and up, expect."""
        self.original, self.family, self.largest = original, family, math.nan
        family.append(self)
        *stack, rows, k = original.shape
        lead, k = ((*stack, k), rows) if transposed else ((*stack, rows), k)
        stem = original.name if original.name.endswith("weight") else f"{original.name}_weight"
        parts = {f"{stem}_{part}": torch.ones(1, dtype=torch.float32) for part in ("packed", "scale", "global_scale")}
        self._describe(original.name, parts, lead, k, transposed)

    def _largest(self) -> float:
        if math.isnan(self.largest):
            self.largest = float(torch.stack(self.original.read().aminmax()).abs().max())
        if not math.isfinite(self.largest):
            raise ValueError(f"{self.name} holds {self.largest}, so it cannot be quantised")
        return self.largest

    def load(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        largest = max(member._largest() for member in self.family)
        divisor = torch.tensor([_LARGEST_PRODUCT / largest if largest else 1.0]).clamp(max=torch.finfo().max)
        weight = self.original.read()
        weight = weight.to(device if weight.element_size() == 2 else "cpu")  # only the CPU quantises fp32
        rows = (weight.mT if self.transposed else weight).reshape(self.rows, self.k).contiguous()
        values, scales = quantize(rows, weight_global_scale=float(divisor))
        return values.to(device), scales.view(torch.uint8).to(device), divisor

    def forget_data(self) -> None:
        del self.original, self.family


def _first(tensors: dict[str, Tensor], name: str, *kinds: str) -> list[str]:
    """A weight's scales follow its name, or that of its module."""
    names = [f"{name}{joint}{kind}" for kind in kinds for joint in ("_", "_weight_", ".weight_")]
    return [one for one in names if one in tensors]


def _quantised(key: str, tensors: dict[str, Tensor], blocks: list[tuple[int, ...]]) -> Stored | None:
    name, values = key.removesuffix("_packed"), tensors[key]
    scales, global_scales = (
        _first(tensors, name, "scale", "scale_inv"),
        _first(tensors, name, "scale_2", "global_scale"),
    )
    if global_scales:
        if not scales:
            raise ValueError(f"{name} has no weight_scale; is a shard missing?")
        return Nvfp4(name, {part: tensors[part] for part in (key, scales[0], global_scales[0])})
    scales += [one for one in [name.removesuffix("weight") + "scale"] if one in tensors]
    if not scales or values.dtype in WIDE_TYPES:
        return None
    if values.dtype in _FP4_TYPES and tensors[scales[0]].dtype == torch.float8_e4m3fn:
        raise ValueError(f"{name} has no weight_scale_2 or weight_global_scale; is a shard missing?")
    return Scaled(name, {part: tensors[part] for part in (key, scales[0], *_first(tensors, name, "shape"))}, blocks)


def _stated_blocks(section: Any) -> Iterator[tuple[int, ...]]:
    for key, value in section.items() if isinstance(section, dict) else ():
        if key in ("weight_block_size", "block_structure") and isinstance(value, list):
            yield tuple(size for size in value if isinstance(size, int) and size > 0)
        elif key == "group_size" and isinstance(value, int) and value > 0:
            yield (value,)
        elif key != "input_activations":
            yield from _stated_blocks(value)


def gather(tensors: dict[str, Tensor], quantization_config: dict[str, Any]) -> list[Stored]:
    blocks = list(_stated_blocks(quantization_config))
    weights = [one for key in tensors if tensors[key].dim() >= 2 and (one := _quantised(key, tensors, blocks))]
    taken = {part for weight in weights for part in weight.parts}
    names = {weight.name for weight in weights}
    for name in tensors.keys() - taken:
        if name in names:
            raise ValueError(f"{name} is in the checkpoint both packed and plain")
        if stray := _STRAY_SCALE.fullmatch(name):
            if f"{stray[1]}.weight" in names:
                raise ValueError(f"{name} is a second global scale for its layer")
            raise ValueError(f"{stray[1]} has a global scale, but lacks its weight; is a shard missing?")
    return weights + [Stored(name, {name: tensor}) for name, tensor in tensors.items() if name not in taken]
