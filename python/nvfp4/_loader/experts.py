"""Blocks of experts: the spellings that checkpoints use, and whether nvfp4.moe computes what a module does."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.integrations.moe import use_experts_implementation

from .._activations import recognise
from .stored import Nvfp4, Stored
from .vocabulary import WORDS

_ROLES = {word: role for role, words in WORDS["expert_projections"].items() for word in words}
_SPELLING = re.compile(
    rf"(?P<block>(?:.*\.)?(?:experts|moe))\.(?:(?P<before>\d+)\.)?(?P<word>{'|'.join(_ROLES)})(?:\.(?P<after>\d+))?"
    r"(?:[._](?P<kind>weight|bias))?"
)
_KNOWN_FLAGS = {"experts_class", "experts_interface", "has_gate", "has_bias", "is_transposed", "is_concatenated"}


class Member(NamedTuple):
    source: Stored
    block: str
    role: str
    expert: int | None  # None for a stack
    is_bias: bool


def parse(source: Stored) -> Member | None:
    if not (match := _SPELLING.fullmatch(source.name)):
        return None
    number, is_bias = match["before"] or match["after"], match["kind"] == "bias"
    if len(source.shape) != 2 - is_bias + (number is None):
        return None
    return Member(source, match["block"], _ROLES[match["word"]], int(number) if number else None, is_bias)


def require_no_gaps(members: list[Member]) -> None:
    for role in {member.role for member in members}:
        numbers = [member.expert for member in members if member.role == role]
        if numbers not in ([None], list(range(len(numbers)))):
            raise ValueError(f"{members[0].block} has the {role} experts {numbers}; is a shard missing?")


def is_llama4(module: Any) -> bool:
    """Its experts get every token, already multiplied by its route weight."""
    return type(module).__name__ == "Llama4TextExperts"


def is_transposed(module: Any) -> bool:
    return bool(getattr(module, "is_transposed", is_llama4(module)))


def is_interleaved(module: Any) -> bool:
    return not getattr(module, "is_concatenated", True)


def weight_names(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if hasattr(module, "gate_up_proj") else "up_proj", "down_proj"


@dataclass
class Stack:
    """The members that make one of a module's parameters."""

    target: str
    members: list[Member]
    transposed: set[Stored]
    target_transposed: bool
    interleaved: bool

    def is_verbatim(self) -> bool:
        first = self.members[0]
        same_way = (first.source in self.transposed) == self.target_transposed
        same_name = first.source.name.rpartition(".")[2] == self.target.rpartition(".")[2]
        return len(self.members) == 1 and same_way and same_name and not first.source.format

    def convert(self, read: Callable[[Stored], Tensor]) -> dict[str, Tensor]:
        parts = []
        for role in ("gate", "up", "gate_up", "down"):
            if own := [member for member in self.members if member.role == role]:
                tensors = [read(one.source).mT if one.source in self.transposed else read(one.source) for one in own]
                parts.append(tensors[0] if own[0].expert is None else torch.stack(tensors))
        whole = torch.stack(parts, 2).flatten(1, 2) if self.interleaved else torch.cat(parts, 1)
        return {self.target: (whole.mT if self.target_transposed else whole).contiguous()}


def _transposed_stacks(block: str, module: Any, members: list[Member]) -> set[Stored]:
    """Shapes tell which way round a stack is stored, and a square one follows the others."""
    experts, hidden, inter = (module.down_proj.mT if is_transposed(module) else module.down_proj).shape
    shapes = {"gate": (inter, hidden), "up": (inter, hidden), "gate_up": (2 * inter, hidden), "down": (hidden, inter)}
    found: dict[Stored, bool | None] = {}
    for source, _, role, expert, is_bias in members:
        rows, columns = shapes[role]
        if is_bias or expert is not None:
            accepted = [(experts,) * (expert is None) + (rows,) + (columns,) * (not is_bias)]
        else:
            accepted = [(experts, rows, columns), (experts, columns, rows)]
            found[source] = None if rows == columns else source.shape == accepted[1]
        if source.shape not in accepted:
            raise ValueError(f"{source.name} is {list(source.shape)}; the model needs {list(accepted[0])} in {block}")
    other = next((source for source, way in found.items() if way is not None), None)

    def guess(source: Stored) -> bool:
        if isinstance(source, Nvfp4):  # blocks lie along the inputs, unless the other stack's do not
            return source.transposed != (isinstance(other, Nvfp4) and other.transposed != found[other])
        return is_transposed(module) if other is None or isinstance(other, Nvfp4) else bool(found[other])

    return {source for source, way in found.items() if (guess(source) if way is None else way)}


def stacks(block: str, module: Any, members: list[Member]) -> list[Stack]:
    transposed = _transposed_stacks(block, module, members)
    first, down = weight_names(module)
    by_name: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        own = hasattr(module, "gate_proj") and member.role == "gate"
        name = down if member.role == "down" else "gate_proj" if own else first
        by_name[name + "_bias" * member.is_bias].append(member)
        if isinstance(member.source, Nvfp4):
            member.source.alternating = is_interleaved(module)
    result = []
    for name, own_members in by_name.items():
        if getattr(module, name, None) is None:
            raise ValueError(f"the checkpoint has {own_members[0].source.name}, but {block} has no {name}")
        require_no_gaps(own_members)
        turned = is_transposed(module) and not own_members[0].is_bias
        result.append(Stack(f"{block}.{name}", own_members, transposed, turned, is_interleaved(module)))
    return result


def epilogue(module: Any) -> dict[str, Any] | None:
    """The keywords with which nvfp4.moe computes what the module does, or None."""
    if is_llama4(module):
        found = recognise(lambda gate, up: module.act_fn(gate) * up, gated=True)
        return found and found | {"route_on_input": True}
    if not all(hasattr(module, flag) for flag in ("has_gate", "has_bias", "_apply_gate")):
        return None
    flags = inspect.signature(use_experts_implementation).parameters
    if any(
        getattr(module, name, flag.default) != flag.default for name, flag in flags.items() if name not in _KNOWN_FLAGS
    ):
        return None
    own = {name + suffix for name in weight_names(module) for suffix in ("", "_bias" * module.has_bias)}
    if module.state_dict().keys() != own:
        return None
    if not module.has_gate:
        return recognise(lambda gate, _: module.act_fn(gate), gated=False)
    if is_interleaved(module):
        found = recognise(lambda *both: module._apply_gate(torch.stack(both, 1).view(1, -1))[0], gated=True)
        return found and found | {"interleaved": True}
    return recognise(lambda *both: module._apply_gate(torch.cat(both)[None])[0], gated=True)
