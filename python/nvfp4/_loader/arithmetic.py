"""Sets each layer's arithmetic. For FP4 that needs the input scales that the checkpoint has beside its weights."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _input_scales, _runtime
from .._operands import global_scale_keyword
from .._runtime import Compute
from .layers import Arithmetic, Experts
from .placement import Placement
from .plan import Plan, log
from .rows import Matrix


def _by_row(matrix: Matrix, tensors: Mapping[str, Tensor], ending: str) -> Tensor:
    """Each row's input scale, or NaN."""
    rows = torch.full((math.prod(matrix.lead),), torch.nan)
    for source, stored, placed, _ in matrix.pieces:
        names = (f"{source.name.removesuffix('weight')}{ending}", f"{source.name}_{ending}", f"{source.name}.{ending}")
        found = next((tensors[name] for name in names if name in tensors), None)
        if found is not None:
            matrices = math.prod(source.lead[:-1])
            if not found.numel() or (found.numel() > 1 and found.numel() % matrices):
                raise ValueError(f"the {ending} of {source.name} is {list(found.shape)}, for {matrices} matrices")
            own = _input_scales.widest(found.reshape(min(found.numel(), matrices), -1), ending != "input_scale")
            if own is not None:
                rows[placed] = own.expand(matrices).repeat_interleave(source.lead[-1])[stored]
    return rows.view(-1, matrix.lead[-1])


def _of_layer(placement: Placement, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Empty unless every product in the layer has one."""
    readers: dict[str, list[Matrix]] = {}
    for role, matrix in placement.matrices.items():
        readers.setdefault("down_x" if role == "down" else "x", []).append(matrix)
    found = {}
    for operand, matrices in readers.items():
        for divides, ending in ((False, "input_scale"), (True, "input_global_scale")):
            rows = torch.cat([_by_row(matrix, tensors, ending) for matrix in matrices], 1)
            if (scales := _input_scales.widest(rows, divides)) is not None:
                found[global_scale_keyword(operand, divides)] = scales
                break
    return found if len(found) == len(readers) else {}


def _of_layers(plan: Plan) -> dict[str, dict[str, Tensor]]:
    found = {name: _of_layer(placement, plan.side_tensors) for name, placement in plan.placements.items()}
    if not any(found.values()):
        raise ValueError(
            "compute='fp4' needs input scales, and the checkpoint has no usable input_scale or input_global_scale;"
            " it was made for 16-bit inputs"
        )
    if lacking := [name for name, scales in found.items() if not scales]:
        log.warning("%d layers have no usable input scale, and stay exact, such as %s", len(lacking), lacking[0])
    return found


def assign(layers: Mapping[str, Any], plan: Plan, compute: Compute | None) -> None:
    if compute is None and _runtime.settings().compute == "fp4":  # the others may follow `configure` afterwards
        compute = "fp4"
    scales = _of_layers(plan) if compute == "fp4" else {}
    for name, layer in layers.items():
        own = scales.get(name, {})
        chosen: Compute | None = "exact" if compute == "fp4" and not own else compute
        if isinstance(layer, Experts):
            layer.compute = chosen
            for keyword, tensor in own.items():
                layer.register_buffer(keyword, tensor.to(layer.get_buffer("up").device), persistent=False)
        else:
            layer.arithmetic = Arithmetic(chosen, **{keyword: tensor.item() for keyword, tensor in own.items()})
