"""Which stored weights make which of a model's tensors, by transformers' own renamings and converters."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Interleave,
    Transpose,
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from . import experts
from .stored import Nvfp4, Stored

Read = Callable[[Stored], Tensor]


@dataclass(eq=False)
class Route:
    target: str  # the first, if there are several
    sources: list[Stored]
    convert: Callable[[Read], dict[str, Tensor]]
    converted: bool = False  # by transformers
    respelled: bool = False  # by us, so transformers must be given the result
    transposed: set[Stored] = field(default_factory=set)  # those whose rows are the layer's inputs

    def targets(self) -> list[str]:
        if not self.converted:
            return [self.target]
        return list(self.convert(lambda source: torch.empty(source.shape, device="meta")))

    def __getitem__(self, index: Any) -> Tensor:
        return self.convert(lambda source: source.read())[self.target][index]

    def is_floating_point(self) -> bool:
        return True


class Router:
    def __init__(self, model: nn.Module, key_mapping: dict[str, str] | None) -> None:
        self.model, self.targets = model, model.state_dict(keep_vars=True)
        known = isinstance(model, PreTrainedModel)
        self.transforms = get_model_conversion_mapping(model, key_mapping) if known else []
        self.renamings = [one for one in self.transforms if isinstance(one, WeightRenaming)]
        self.converters = [one for one in self.transforms if isinstance(one, WeightConverter)]
        self.by_pattern = {pattern: one for one in self.converters for pattern in one.source_patterns}
        self.blocks: dict[str, str | None] = {}

    def _resolve(self, name: str) -> tuple[str, str | None] | None:
        """The target, and the converter's pattern that matched."""
        prefix = getattr(self.model, "base_model_prefix", None)
        target, pattern = rename_source_key(name, self.renamings, self.converters, prefix, self.targets)
        if target in self.targets:
            return target, pattern
        return (name, None) if name in self.targets else None

    def _find(self, source: Stored) -> tuple[str, str | None] | None:
        # Producers write a quantised bare parameter as if it were a module.
        bare = source.name[: -len(".weight")]
        found = self._resolve(source.name)
        if not found and source.format and source.name.endswith("weight") and (found := self._resolve(bare)):
            source.name = bare
        return found

    def _block(self, name: str) -> str | None:
        """The model's name for a block of experts that keeps them in stacks."""
        if name not in self.blocks:
            spellings = ("down_proj", "0.down_proj.weight", "0.w2.weight")
            targets = (found[0] for spelling in spellings if (found := self._resolve(f"{name}.{spelling}")))
            stack = next((one for one in targets if one.endswith(".down_proj") and self.targets[one].dim() == 3), None)
            self.blocks[name] = stack and stack.removesuffix(".down_proj")
        return self.blocks[name]

    def _converted(self, target: str, members: list[tuple[Stored, str]]) -> Route:
        template = self.by_pattern[members[0][1]]
        for source, _ in members:
            if isinstance(source, Nvfp4):
                source.alternating = any(isinstance(operation, Interleave) for operation in template.operations)

        def convert(read: Read) -> dict[str, Tensor]:
            converter = copy.deepcopy(template)
            for source, pattern in members:
                converter.add_tensor(target, source.name, pattern, read(source))
            results = converter.convert(target, model=self.model, config=self.model.config)
            return {name: one[0] if isinstance(one, list) else one for name, one in results.items()}

        return Route(target, [source for source, _ in members], convert, converted=True)

    def _direct(self, target: str, source: Stored) -> Route:
        return Route(target, [source], lambda read: {target: read(source)})

    def _rearranges(self, pattern: str | None) -> bool:
        """Whether its converter does more than turn a stack to fit."""
        operations = self.by_pattern[pattern].operations if pattern else ()
        return not all(isinstance(one, Transpose) and one.check_dims for one in operations)

    def route(self, stored: list[Stored]) -> tuple[list[Route], list[Stored]]:
        """The routes, and what the model has no place for."""
        routes: dict[str, Route] = {}
        unused = []
        converted: dict[str, list[tuple[Stored, str]]] = defaultdict(list)
        blocks: dict[str, list[experts.Member]] = defaultdict(list)

        def add(route: Route) -> None:
            if (other := routes.setdefault(route.target, route)) is not route:
                raise ValueError(f"{other.sources[0].name} and {route.sources[0].name} both give {route.target}")

        for source in sorted(stored, key=lambda one: dot_natural_key(one.name)):
            member, found = experts.parse(source), self._find(source)
            block = member and self._block(member.block)
            if member and block and not (found and self._rearranges(found[1])):
                blocks[block].append(member)
            elif not found:
                unused.append(source)
            elif found[1]:
                converted[found[0]].append((source, found[1]))
            else:
                add(self._direct(found[0], source))
        for target, members in converted.items():
            experts.require_no_gaps([member for source, _ in members if (member := experts.parse(source))])
            add(self._converted(target, members))
        for block, own in blocks.items():
            for stack in experts.stacks(block, self.model.get_submodule(block), own):
                sources = [member.source for member in stack.members]
                if stack.is_verbatim():
                    add(self._direct(stack.target, sources[0]))
                    routes[stack.target].transposed = stack.transposed
                else:
                    target, pattern = self._resolve(stack.target) or ("", None)
                    if target != stack.target or self._rearranges(pattern):
                        raise ValueError(f"{sources[0].name} is not spelled as transformers needs for this model")
                    add(Route(stack.target, sources, stack.convert, respelled=True, transposed=stack.transposed))
        return list(routes.values()), unused
