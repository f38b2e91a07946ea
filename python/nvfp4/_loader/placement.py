"""Decides which modules run on the kernels, and builds their layers."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from . import experts, source_code
from .layers import Experts, Linear, Operand, ReadableLinear
from .routes import Route
from .rows import Matrix, Rows, trace
from .stored import Nvfp4, Stored

_MAX_SEGMENTS = 8


@dataclass
class Placement:
    """One module's replacement. Only plain data, because the model keeps it for saving."""

    weights: tuple[str, ...]  # the parameters that it replaces
    matrices: dict[str, Matrix]
    slots: dict[str, Tensor]  # of each role's global scales: one for each segment or expert
    segments: tuple[int, ...] = ()
    epilogue: dict[str, Any] | None = None  # for experts
    readable: bool = False

    def build(self, biases: Mapping[str, Any], device: torch.device, dtype: torch.dtype) -> nn.Module:
        loaded = {role: matrix.load(device) for role, matrix in self.matrices.items()}
        operands: dict[str, Operand] = {}
        for role, slots in self.slots.items():
            holder = self.holder(role)
            values, scales, factors = loaded[holder]
            factors = factors[slots.to(device)]
            if self.matrices[holder].divides:
                operands[role] = values, scales, None, factors
            else:
                operands[role] = values, scales, factors if self.epilogue else factors.squeeze(), None
        if self.epilogue:
            return Experts(operands, dict(sorted(biases.items(), reverse=True)), self.epilogue)  # down's last
        return (ReadableLinear if self.readable else Linear)(
            operands["weight"], biases.get("bias"), self.segments, dtype
        )

    def holder(self, role: str) -> str:
        """Gate rows that alternate with up's are in its matrix."""
        return role if role in self.matrices else "up"


def _linear(model: nn.Module, name: str, rows: dict[str, Rows]) -> Placement | None:
    module = model.get_submodule(name)
    is_plain = type(module).forward is nn.Linear.forward or type(module).__name__ == "FalconLinear"
    use = source_code.use_of(model, name)
    if not is_plain or use == source_code.Use.CHANGES or module.state_dict().keys() - {"weight", "bias"}:
        return None
    if rows.keys() != {"weight"} or rows["weight"].transposed:
        return None
    if rows["weight"].shape != module.weight.shape:
        raise ValueError(f"{name} is {list(rows['weight'].shape)} in the checkpoint and {module} in the model")
    matrix = Matrix(rows["weight"])
    slots, widths = matrix.take_slots().unique_consecutive(return_counts=True)
    if len(slots) > _MAX_SEGMENTS:
        return None
    segments = tuple(widths.tolist()) if len(slots) > 1 else ()
    return Placement(
        ("weight",), {"weight": matrix}, {"weight": slots}, segments, readable=use == source_code.Use.READS
    )


def _experts(name: str, module: Any, rows: dict[str, Rows]) -> Placement | None:
    weights = experts.weight_names(module)
    if rows.keys() != set(weights) or any(one.transposed != experts.is_transposed(module) for one in rows.values()):
        return None
    for leaf in weights:
        if rows[leaf].shape != (needed := getattr(module, leaf).shape):
            found = list(rows[leaf].shape)
            raise ValueError(f"{name}.{leaf} is {found} in the checkpoint; the model needs {list(needed)}")
    if not (epilogue := experts.epilogue(module)):
        return None
    first, by_role = rows[weights[0]], {"up": rows[weights[0]], "down": rows[weights[1]]}
    if weights[0] == "gate_up_proj" and not epilogue.get("interleaved"):
        by_role["gate"], by_role["up"] = (first._replace(numbers=half) for half in first.numbers.chunk(2, -1))
    matrices = {role: Matrix(one) for role, one in by_role.items()}
    slots = {role: matrix.take_slots() for role, matrix in matrices.items()}
    if epilogue.get("interleaved"):
        slots["gate"], slots["up"] = slots["up"][:, 0::2], slots["up"][:, 1::2]
    if not all((one == one[:, :1]).all() for one in slots.values()):
        return None
    return Placement(weights, matrices, {role: one[:, 0].clone() for role, one in slots.items()}, epilogue=epilogue)


def _must_stay_wide(model: nn.Module, dtype: torch.dtype) -> set[str]:
    """Tensors that are shared, or that the model wants in fp32. A head with a weight of its own is not shared."""
    tensors = model.state_dict(keep_vars=True)
    uses = Counter(map(id, tensors.values()))
    ties = getattr(model, "all_tied_weights_keys", {})
    heads = (getattr(model, "_tied_weights_keys", None) or {}).keys() & ties.keys() - set(ties.values())
    shared = {name for name, tensor in tensors.items() if uses[id(tensor)] > 1} | {*ties, *ties.values()}
    return shared - heads | {name for name in tensors if is_kept_in_fp32(model, name, dtype)}


def fp32_patterns(model: Any, dtype: torch.dtype) -> set[str]:
    """Of the tensors that transformers keeps in fp32."""
    if not hasattr(model, "_get_dtype_plan"):
        return set()
    patterns = set(model._get_dtype_plan(dtype))
    if model.config.model_type == "deepseek_v4":  # with its norms or projections in fp32, it fails on mixed types
        return {pattern for pattern in patterns if not pattern.endswith(("norm", "_proj"))}
    return patterns


def is_kept_in_fp32(model: nn.Module, name: str, dtype: torch.dtype) -> bool:
    return any(re.search(pattern.replace("*", ".*"), name) for pattern in fp32_patterns(model, dtype))


def place(
    model: nn.Module, routes: list[Route], packed: Mapping[Stored, Nvfp4], dtype: torch.dtype
) -> tuple[dict[str, Placement], list[Route]]:
    """The modules to replace, and the routes that are left for the model's own tensors."""
    wide = _must_stay_wide(model, dtype)
    given = {route.target for route in routes}
    wide |= {head for head, source in getattr(model, "all_tied_weights_keys", {}).items() if source not in given}
    modules_of: dict[Route, set[str]] = {}
    rows: dict[str, dict[str, Rows]] = {}
    for route in routes:
        if (found := trace(route, packed)) and not found.keys() & wide and not _others(model, found):
            modules_of[route] = {target.rpartition(".")[0] for target in found}
            for target, own in found.items():
                name, _, leaf = target.rpartition(".")
                rows.setdefault(name, {})[leaf] = own
    placements = {}
    for name in list(rows):
        own_rows, module = rows.pop(name), model.get_submodule(name)
        one = _linear(model, name, own_rows) if isinstance(module, nn.Linear) else _experts(name, module, own_rows)
        if one and name:
            placements[name] = one
    # A stored weight is either packed or dequantised, as a whole.
    while torn := [names for names in modules_of.values() if names & placements.keys() and names - placements.keys()]:
        for name in set().union(*torn):
            placements.pop(name, None)
    return placements, [route for route in routes if not modules_of.get(route, set()) & placements.keys()]


def _others(model: nn.Module, found: dict[str, Rows]) -> bool:
    """Whether a converter gave a name that the model lacks."""
    try:
        for target in found:
            model.get_parameter(target)
    except AttributeError:
        return True
    return False
