"""The kernels' activations in plain PyTorch, for gradients and for recognising a model's own."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "silu": silu,
    "gelu_tanh": lambda x: gelu(x, approximate="tanh"),
    "gelu": gelu,
    "relu2": lambda x: x.relu().square(),
}
_CLAMPED = ("silu_clamp", "swiglustep", "swiglu_oai")
_HUGE = 1e9


def activate(
    gate: Tensor, up: Tensor | None, activation: str, clamp_limit: float = 0.0, alpha: float = 1.702
) -> Tensor:
    if activation in _PLAIN:
        return _PLAIN[activation](gate) if up is None else _PLAIN[activation](gate) * up
    assert up is not None
    up, low = up.clamp(-clamp_limit, clamp_limit), gate.clamp(max=clamp_limit)
    if activation == "swiglu_oai":
        return low * torch.sigmoid(alpha * low) * (up + 1)
    return {"silu_clamp": silu(low), "swiglustep": silu(gate).clamp(max=clamp_limit)}[activation] * up


def _clamped_candidates(function: Callable[[Tensor, Tensor], Tensor]) -> list[dict[str, Any]]:
    """All three are linear in `up` until they clamp it, which gives the limit away."""
    step = 2.0**-10
    ups = torch.tensor([0, step, _HUGE], dtype=torch.float64)
    at_zero, at_step, at_huge = function(torch.full_like(ups, step), ups)
    limit = float(f"{(at_huge - at_zero) / (at_step - at_zero) * step:.7g}")
    alpha = float(f"{torch.logit(at_zero / step) / step:.7g}")
    if not 0 < limit < _HUGE / 2:
        return []
    if math.isfinite(alpha) and alpha > 0:
        return [{"activation": "swiglu_oai", "clamp_limit": limit, "alpha": alpha}]
    return [{"activation": name, "clamp_limit": limit} for name in _CLAMPED[:2]]


def recognise(function: Callable[[Tensor, Tensor], Tensor], gated: bool) -> dict[str, Any] | None:
    """The keywords of the activation that equals function(gate, up), or None.

    Found by trial, because models spell their activations in many ways, and some clamp them.
    """
    with torch.device("cpu"), torch.no_grad():
        sizes = torch.tensor([0.01, 0.3, 1, 2.7, 6, 30, 1e3, 6e4], dtype=torch.float64)
        gate, up = torch.cartesian_prod(*[torch.cat((-sizes, sizes))] * 2).unbind(1)
        result = function(gate.clone(), up.clone()).double()
        candidates = [{"activation": name} for name in _PLAIN] + (_clamped_candidates(function) if gated else [])
        for keywords in candidates:
            expected = activate(gate, up if gated else None, **keywords)
            if result.shape == expected.shape and torch.allclose(result, expected, rtol=1e-5, atol=1e-6):
                return keywords
    return None
