"""Humming, on weights that it repacked and inputs that were decoded beforehand.

It has no kernels for sorting tokens by expert or for the weighted sum. The sorting is done outside the timed call, in
its favour, and the sum is one Triton kernel, as in vLLM.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import humming
import torch
from humming import ops
from humming.forward import humming_forward
from humming.transform import transform_humming_tensors

from glue import weighted_sum
from humming_kernels import Kernel, config_texts, layers, silu_and_multiply
from operands import Entry, Operands, Quantised, rotation

Tensors = dict[str, torch.Tensor]


def _repack(layer: Any, matrix: Quantised) -> Tensors:
    tensors = {"weight": matrix.values.view(torch.int32), "weight_scale": matrix.scales.view(torch.float8_e4m3fn)}
    if not layer.num_experts:
        tensors = {name: tensor[0] for name, tensor in tensors.items()}
    tensors["weight_scale_2"] = torch.full((len(matrix.values),), matrix.global_scale, device=matrix.values.device)
    return dict(transform_humming_tensors(layer, tensors))


def sort_into_tiles(ids: torch.Tensor, tile: int) -> Tensors:
    """Each expert's rows, padded to whole tiles with the number of rows."""
    experts, rows = ids.long().sort(stable=True)
    counts = experts.bincount()
    tiles = (counts + tile - 1) // tile
    padding = tiles * tile - counts
    places = torch.arange(len(rows), device=ids.device) + (padding.cumsum(0) - padding)[experts]
    padded = rows.new_full((int(tiles.sum()) * tile,), len(rows)).index_copy_(0, places, rows)
    tensors = {
        "sorted_ids": padded,
        "expert_ids": torch.repeat_interleave(tiles),
        "num_tokens_padded": rows.new_full((1,), len(padded)),
    }
    return {name: tensor.int() for name, tensor in tensors.items()}


class Contender:
    def __init__(self, operands: Operands) -> None:
        self._operands = operands
        self._case = case = operands.case
        self._device = operands.input.device
        self._layers = layers(case)
        self._copies = [rotation(_repack(self._layers[0], operands.weights))]
        if case.op == "moe":
            self._copies.append(rotation(_repack(self._layers[1], operands.down)))
        group_of_row = torch.repeat_interleave(torch.tensor(case.tokens, device=self._device))
        self._ids = [routing.ids.flatten() for routing in operands.routings] or [group_of_row]
        self._tiles: dict[int, list[Tensors]] = {}

    def _routes(self, kernel: Kernel) -> list[Tensors]:
        if kernel["gemm_type"] == "dense":
            return [{}]
        if kernel["gemm_type"] == "grouped_contiguous":
            return [{"expert_layout": torch.tensor([0, *accumulate(self._case.tokens)], device=self._device)}]
        tile = kernel["tuning"]["block_shape"][0]
        if tile not in self._tiles:
            self._tiles[tile] = [sort_into_tiles(ids, tile) for ids in self._ids]
        return self._tiles[tile]

    def _stage(self, stage: int, kernel: Kernel, inputs: torch.Tensor, outputs: torch.Tensor) -> Callable[[int], None]:
        layer, copies, routes = self._layers[stage], self._copies[stage], self._routes(kernel)
        # Its own locks, since a faulty configuration can leave them taken.
        locks = torch.zeros(ops.get_stream_k_locks_numel(0), dtype=torch.int32, device=self._device)
        fixed = {"outputs": outputs, "locks": locks, "top_k": len(outputs) // len(inputs), **config_texts(kernel)}

        def call(index: int) -> None:
            humming_forward(layer, inputs, **copies[index % len(copies)], **routes[index % len(routes)], **fixed)

        return call

    def entry(self, kernels: list[Kernel]) -> Entry:
        operands, case = self._operands, self._case
        inputs, output = operands.input, operands.new_output()
        calls = operands.calls(len(self._copies[0]))
        if not case.gated:
            return Entry(self._stage(0, kernels[0], inputs, output), calls, output)

        rows = len(inputs) * case.topk
        sums = inputs.new_zeros(rows, case.weight_rows)
        activated = inputs.new_empty(rows, case.n) if case.op == "moe" else output
        silu_and_multiply(sums, activated)  # compiles now, and not under a trial's time limit
        steps: list[Callable[[int], None]] = [
            self._stage(0, kernels[0], inputs, sums),
            lambda _: silu_and_multiply(sums, activated),
        ]
        if case.op == "moe":
            routed = inputs.new_zeros(len(inputs), case.topk, case.k)

            def combine(index: int) -> None:
                weighted_sum(routed, operands.routings[index].weights, output)

            combine(0)  # compiles now too
            steps += [self._stage(1, kernels[1], activated, routed.view(rows, case.k)), combine]
        return Entry(lambda index: [step(index) for step in steps], calls, output)


def version() -> str:
    return str(humming.__version__)
