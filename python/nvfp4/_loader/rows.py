"""Follows NVFP4 rows through a route, so that any converter that only moves rows works on packed weights.

The converter runs on narrow tensors of row numbers. If whole rows come out, the numbers say where to copy the bytes.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .routes import Route
from .stored import BLOCK, Nvfp4, Stored

_WIDTH = 4  # the fewest columns that show every split or shuffle of a row


class Rows(NamedTuple):
    sources: list[Nvfp4]
    numbers: Tensor  # [..., N], counting through all the sources
    transposed: bool  # the target is [..., K, N]

    @property
    def shape(self) -> tuple[int, ...]:
        *stack, rows = self.numbers.shape
        return (*stack, self.sources[0].k, rows) if self.transposed else (*stack, rows, self.sources[0].k)


def trace(route: Route, packed: Mapping[Stored, Nvfp4]) -> dict[str, Rows] | None:
    """The rows of each target, or None if the route does more than move whole NVFP4 rows of one kind."""
    sources = [packed[source] for source in route.sources if source in packed]
    if len(sources) < len(route.sources) or len({(source.k, source.divides) for source in sources}) > 1:
        return None
    starts = [0, *itertools.accumulate(source.rows for source in sources)]
    start_of = dict(zip(route.sources, starts, strict=False))

    def tags(original: Stored) -> Tensor:
        source, first = packed[original], start_of[original] * _WIDTH
        tensor = torch.arange(first, first + source.rows * _WIDTH, dtype=torch.int32).view(*source.lead, _WIDTH)
        return tensor.mT.contiguous() if source.transposed else tensor

    try:
        results = route.convert(tags)
    except (RuntimeError, ValueError, IndexError):  # it needs the true width, or has real faults that a load will show
        return None
    found = {}
    for target, result in results.items():
        for transposed in (False, True) if result.dtype == torch.int32 and result.dim() >= 2 else ():
            rows = result.mT if transposed else result
            numbers = rows[..., 0] // _WIDTH
            if torch.equal(rows, numbers[..., None] * _WIDTH + torch.arange(_WIDTH, dtype=torch.int32)):
                found[target] = Rows(sources, numbers.contiguous(), transposed)
    if len(found) < len(results):
        return None
    uses = torch.cat([rows.numbers.flatten() for rows in found.values()]).bincount(minlength=starts[-1])
    return found if len(uses) == starts[-1] and bool((uses == 1).all()) else None


def _as_slice(index: Tensor) -> slice | Tensor:
    return slice(int(index[0]), int(index[-1]) + 1) if bool((index.diff() == 1).all()) else index.int()


class Piece(NamedTuple):
    source: Nvfp4
    stored: slice | Tensor
    placed: slice | Tensor
    first_slot: int


class Matrix:
    """A matrix or stack that a module holds, and where in the checkpoint each row of it belongs."""

    def __init__(self, rows: Rows) -> None:
        self.lead, self.k, self.divides = tuple(rows.numbers.shape), rows.sources[0].k, rows.sources[0].divides
        numbers = rows.numbers.flatten().long()
        ends = torch.tensor([source.rows for source in rows.sources]).cumsum(0)
        owners = torch.bucketize(numbers, ends, right=True)
        places = owners.argsort(stable=True).split(owners.bincount(minlength=len(ends)).tolist())
        self.pieces: list[Piece] = []
        slots, slot_count = torch.empty_like(numbers), 0
        for source, end, placed in zip(rows.sources, ends.tolist(), places, strict=True):
            if len(placed):
                stored = numbers[placed] - (end - source.rows)
                self.pieces.append(Piece(source, _as_slice(stored), _as_slice(placed), slot_count))
                slots[placed] = source.slots(stored) + slot_count
                slot_count += source.slot_count
        self._slots = slots.view(self.lead)

    def take_slots(self) -> Tensor:
        """Which global scale each row has, counting through the pieces. It is large, so it is not kept."""
        slots = self._slots
        del self._slots
        return slots

    @property
    def nbytes(self) -> int:
        return torch.Size(self.lead).numel() * (self.k // 2 + self.k // BLOCK)

    def load(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The values, the scales, and the global scale in each slot."""
        values, scales = (torch.empty(*self.lead, self.k // n, dtype=torch.uint8, device=device) for n in (2, BLOCK))
        factors = []
        for piece in self.pieces:
            *parts, own_factors = piece.source.load(device)
            for whole, part in zip((values, scales), parts, strict=True):
                whole.flatten(0, -2)[piece.placed] = part[piece.stored]
            factors.append(own_factors)
        return values, scales.view(torch.float8_e4m3fn), torch.cat(factors).to(device)

    def put_back(
        self, values: Tensor, scales: Tensor, factors: Tensor, slots: Tensor, parts: dict[Nvfp4, list[Tensor]]
    ) -> None:
        """The reverse of `load`, into each source's entry in `parts`."""
        for source, stored, placed, first_slot in self.pieces:
            if source not in parts:
                parts[source] = [torch.empty(source.rows, self.k // n, dtype=torch.uint8) for n in (2, BLOCK)]
                parts[source].append(torch.full((source.slot_count,), torch.nan))
            for whole, part in zip(parts[source], (values, scales), strict=False):
                whole[stored] = part.view(torch.uint8).flatten(0, -2)[placed]
            own = (slots >= first_slot) & (slots < first_slot + source.slot_count)
            target, index = parts[source][2], slots[own] - first_slot
            target[index] = torch.where(target[index].isnan(), factors[own], target[index])
            if not torch.equal(target[index], factors[own]):
                raise ValueError(f"the rows of {source.name} no longer share a global scale, so it cannot be saved")
