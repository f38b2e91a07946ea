"""All that is decided and checked from a checkpoint's headers, before the model changes."""

import fnmatch
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import experts, vocabulary
from .placement import place
from .routes import Route, Router
from .stored import BLOCK, WIDE_TYPES, Nvfp4, Quantising, Stored

log = logging.getLogger("nvfp4")
_ROUTERS = {"gate", "router", "shared_expert_gate"}
_FAMILY = re.compile(r"(?:(?P<qkv>[qkv]_proj|w[qkv])|gate_proj|up_proj|w[13])\.weight$")
_WHOLE_TYPES = (torch.int32, torch.int64, torch.bool)


def _quantising(model: Any, routes: list[Route], keep: Sequence[str]) -> dict[Stored, Nvfp4]:
    """Every weight that might become NVFP4. As producers do, it leaves out the head, routers and other modalities."""
    head = model.get_output_embeddings()
    families: dict[str, list[Quantising]] = defaultdict(list)
    packed: dict[Stored, Nvfp4] = {}
    for route in routes:
        name = route.target.rpartition(".")[0]
        is_router = not _ROUTERS.isdisjoint(name.split(".")[-2:])
        if model.get_submodule(name) is head or is_router or route.target.endswith("bias"):
            continue
        if vocabulary.is_one_of("side_modules", name) or any(fnmatch.fnmatchcase(name, one) for one in keep):
            continue
        for source in route.sources:
            transposed = source in route.transposed
            is_matrix = len(source.shape) in (2, 3) and all(source.shape) and source.is_floating_point()
            if is_matrix and source.shape[-1 - transposed] % BLOCK == 0:
                family = _FAMILY.sub(lambda match: "qkv" if match["qkv"] else "gated", source.name)
                packed[source] = Quantising(source, transposed, families[family])
    return packed


def _require_plain(source: Stored, target: Tensor) -> None:
    tensor = source.read()
    accepted = WIDE_TYPES if target.is_floating_point() else _WHOLE_TYPES
    if tensor.dtype != target.dtype and tensor.dtype not in accepted:
        raise ValueError(f"{source.name} is {tensor.dtype} with no scale, in a quantised format that cannot be loaded")


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count:,} bytes"


def _prefixes(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(len(parts))]


class Plan:
    def __init__(
        self,
        model: nn.Module,
        stored: list[Stored],
        dtype: torch.dtype,
        key_mapping: dict[str, str] | None = None,
        keep: Sequence[str] | None = None,
    ) -> None:
        """`keep` is None for an NVFP4 checkpoint. Otherwise it names the modules that are not to be quantised."""
        router = Router(model, key_mapping)
        routes, unused = router.route(stored)
        self.dtype, self.shapes = dtype, {name: tensor.shape for name, tensor in router.targets.items()}
        self.transforms = [transform for transform in router.transforms if transform.was_used()]
        sources = [source for route in routes for source in route.sources]
        for route in routes:
            for source in route.sources:
                if not source.format:
                    _require_plain(source, router.targets[route.target])
        self.quantising = keep is not None
        if keep is None:
            packed: Mapping[Stored, Nvfp4] = {source: source for source in sources if isinstance(source, Nvfp4)}
        else:
            packed = _quantising(model, routes, keep)
        self.placements, self.routes = place(model, routes, packed, dtype)
        self.replaced = {f"{name}.{leaf}" for name, one in self.placements.items() for leaf in one.weights}
        if self.quantising and not self.placements:
            raise ValueError(f"the model has no linear layer to quantise; inputs must number a multiple of {BLOCK}")
        self._sort_unused(model, unused, [source for source in sources if source.format])

    def _sort_unused(self, model: nn.Module, unused: list[Stored], quantised: list[Stored]) -> None:
        """A tensor with no place is calibration, or part of a module that the model lacks, or else unknown."""
        around = {prefix for source in quantised for prefix in _prefixes(source.name)}
        layers = {prefix for prefix in around if re.search(r"\.\d+(\.|$)", prefix)}
        layers |= {source.name.removesuffix(".weight") for source in quantised}
        expected = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()
        self.side_tensors: dict[str, Tensor] = {}
        self.unused = []
        for source in unused:
            name, prefixes = source.name, _prefixes(source.name)
            is_near = prefixes[-1] in around or not layers.isdisjoint(prefixes)
            if not source.format and vocabulary.is_one_of("harmless_tensors", name):
                if is_near and not self.quantising:
                    self.side_tensors[name] = source.read().clone()
            elif any(re.search(pattern, name) for pattern in expected):
                continue
            elif not is_near:
                self.unused.append(name)
            elif name.endswith(".bias") and prefixes[-1] in layers:
                raise ValueError(f"{prefixes[-1]} has a bias in the checkpoint only")
            elif source.format or experts.parse(source):
                raise ValueError(f"the model has no place for {name}; does the config belong to these weights?")
            else:
                raise vocabulary.unknown("the checkpoint", f"the tensor {name}")

    def require_complete(self, shapes: Mapping[str, Sequence[int]], missing: Collection[str]) -> None:
        for name, shape in shapes.items():
            if name in self.shapes and tuple(shape) != self.shapes[name]:
                needed = list(self.shapes[name])
                raise ValueError(f"{name} has shape {list(shape)} in the checkpoint and {needed} in the model")
        if missing:
            names = ", ".join(sorted(missing)[:4])
            raise ValueError(f"the checkpoint lacks {len(missing)} of the model's tensors: {names}")

    def report(self) -> None:
        if self.unused:
            log.warning("the model has no place for %d items: %s", len(self.unused), ", ".join(self.unused[:4]))
        if widened := [source for route in self.routes for source in route.sources if source.format]:
            before = sum(part.nbytes for source in widened for part in source.parts.values())
            after = sum(math.prod(source.shape) for source in widened) * self.dtype.itemsize
            log.warning(
                "dequantised %d weights that no kernel takes (%s), such as %s: %s in place of %s",
                len(widened),
                ", ".join(sorted({source.format for source in widened})),
                widened[0].name,
                _size(after),
                _size(before),
            )
