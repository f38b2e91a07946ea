"""A case's random data, its fp32 reference, and the check that every result must pass."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from cases import Case

TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
ROTATION_BYTES = 256 << 20
FOR_SCALES_ALONE = 4
FEWEST_CALLS = 16

# In units of the output type's epsilon. Loose enough for a peer that keeps partial sums in 16 bits.
RMS_TOLERANCE = 4
WORST_TOLERANCE = 8

_MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
_CODES = _MAGNITUDES + [-value for value in _MAGNITUDES]
_SCALE_HALF, _SCALE_TWO = 0x30, 0x40
_RMS = 3.4  # of a random code times a random scale

T = TypeVar("T")


@functools.cache
def _pairs(device: torch.device) -> torch.Tensor:
    return torch.tensor([(_CODES[byte & 15], _CODES[byte >> 4]) for byte in range(256)], device=device)


@dataclass
class Quantised:
    values: torch.Tensor  # uint8 [matrices, rows, k / 2]
    scales: torch.Tensor  # uint8 [matrices, rows, k / 16]
    global_scale: float

    @classmethod
    def random(cls, matrices: int, rows: int, k: int, rms: float, device: str) -> "Quantised":
        """The global scale is a power of two, so that the peers' 16-bit copies are exact."""
        values = torch.randint(0, 256, (matrices, rows, k // 2), dtype=torch.uint8, device=device)
        scales = torch.randint(_SCALE_HALF, _SCALE_TWO + 1, (matrices, rows, k // 16), dtype=torch.uint8, device=device)
        return cls(values, scales, 2.0 ** round(math.log2(rms / _RMS)))

    def matrix(self, index: int) -> torch.Tensor:
        rows = self.values.shape[1]
        blocks = _pairs(self.values.device)[self.values[index].int()].view(rows, -1, 16)
        scales = self.scales[index].view(torch.float8_e4m3fn).float() * self.global_scale
        return (blocks * scales.unsqueeze(-1)).view(rows, -1)

    def halves(self) -> list["Quantised"]:
        """A gate and its up projection, as tensors of their own."""
        pairs = zip(self.values.chunk(2, dim=1), self.scales.chunk(2, dim=1), strict=True)
        return [Quantised(values.contiguous(), scales.contiguous(), self.global_scale) for values, scales in pairs]


@dataclass
class Routing:
    ids: torch.Tensor  # int32 [tokens, topk]
    weights: torch.Tensor  # fp32 [tokens, topk]


@dataclass
class Entry:
    """One contender in one configuration. `call(i)` launches the i-th call of a pass."""

    call: Callable[[int], object]
    calls: int
    output: torch.Tensor
    epsilon: float | None = None  # of its arithmetic, if that is coarser than the output's type

    @classmethod
    def returning(cls, product: Callable[[int], torch.Tensor], calls: int, epsilon: float | None = None) -> "Entry":
        """For a product that allocates its result. It is called once now, which compiles what it needs."""
        nothing = torch.empty(0)

        def call(index: int) -> None:
            entry.output = nothing  # so that every call writes to the same memory, as the other contenders' do
            entry.output = product(index)

        entry = cls(call, calls, product(0), epsilon)
        return entry


class Operands:
    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(0)
        self.case = case
        self.dtype = TYPES[case.output_type]
        tokens = sum(case.tokens)
        self.weights = Quantised.random(case.matrices, case.weight_rows, case.k, case.k**-0.5, device)
        self.fp4_input = Quantised.random(1, tokens, case.k, 1, device) if case.input_type == "fp4" else None
        exact_input = self.fp4_input.matrix(0) if self.fp4_input else torch.randn(tokens, case.k, device=device)
        self.input = exact_input.to(self.dtype)
        self.routings: list[Routing] = []
        if case.op == "moe":
            self.down = Quantised.random(case.experts, case.k, case.n, case.n**-0.5, device)
            bytes_a_token = case.topk * 3 * case.n * case.k * 9 // 16
            calls = max(FEWEST_CALLS, math.ceil(ROTATION_BYTES / (tokens * bytes_a_token)))
            self.routings = [self._random_routing() for _ in range(calls)]
            self.expected = self._moe(self.routings[-1])
        else:
            groups = enumerate(self.input.float().split(list(case.tokens)))
            self.expected = torch.cat([self._activate(rows @ self.weights.matrix(i).T) for i, rows in groups])

    def _random_routing(self) -> Routing:
        scores, ids = torch.rand(len(self.input), self.case.experts, device=self.input.device).topk(self.case.topk)
        return Routing(ids.int(), scores / scores.sum(1, keepdim=True))

    def _activate(self, sums: torch.Tensor) -> torch.Tensor:
        if not self.case.gated:
            return sums
        gate, up = sums.chunk(2, dim=1)
        return torch.nn.functional.silu(gate) * up

    def _moe(self, routing: Routing) -> torch.Tensor:
        output = torch.zeros_like(self.input, dtype=torch.float32)
        ids, inputs = routing.ids.flatten(), self.input.float()
        order, counts = ids.argsort(), ids.bincount().tolist()
        parts = zip(
            (order // self.case.topk).split(counts), routing.weights.view(-1, 1)[order].split(counts), strict=True
        )
        for expert, (tokens, weights) in enumerate(parts):
            if counts[expert]:
                inner = self._activate(inputs[tokens] @ self.weights.matrix(expert).T)
                output.index_add_(0, tokens, (inner @ self.down.matrix(expert).T) * weights)
        return output

    def matrices(self) -> dict[str, Quantised]:
        """As this library takes them, by name."""
        if not self.case.gated:
            return {"weight": self.weights}
        gate, up = self.weights.halves()
        return {"gate": gate, "up": up} | ({"down": self.down} if self.routings else {})

    def new_output(self, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.empty_like(self.expected, dtype=dtype or self.dtype)

    def calls(self, copies: int) -> int:
        """A pass takes every copy, or with MoE every routing."""
        return len(self.routings) or max(FEWEST_CALLS, copies)

    def check(self, entry: Entry) -> float:
        """The relative RMS error of a pass's last call. Raises if the result is wrong."""
        difference = entry.output.float() - self.expected
        rms = float(difference.norm() / self.expected.norm())
        worst = float(difference.abs().max() / self.expected.abs().max())
        epsilon = entry.epsilon or torch.finfo(entry.output.dtype).eps
        if not (rms <= RMS_TOLERANCE * epsilon and worst <= WORST_TOLERANCE * epsilon):
            raise ArithmeticError(f"wrong result: the RMS error is {rms:.2g} and the worst is {worst:.2g}")
        return rms


def rotation(tensors: dict[T, torch.Tensor]) -> list[dict[T, torch.Tensor]]:
    """Enough copies of the weights that none is still in L2 when its turn comes again, as in nv4_copies_for."""
    turns = ROTATION_BYTES / sum(tensor.nbytes for tensor in tensors.values())
    copies = math.ceil(max(turns, min(FOR_SCALES_ALONE * turns, FEWEST_CALLS)))
    return [tensors] + [{name: tensor.clone() for name, tensor in tensors.items()} for _ in range(copies - 1)]
