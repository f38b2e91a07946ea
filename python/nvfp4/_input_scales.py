"""A checkpoint's input scales, as compute="fp4" takes them."""

import torch
from torch import Tensor

_LEAST, _MOST = 2.0**-126, 2.0**126  # the library's limits


def widest(scales: Tensor, divides: bool) -> Tensor | None:
    """For each row of [matrices, parts], the scale that clips least. None if not one scale is usable.

    An expert that calibration never reached has a zero or infinite scale, and takes the widest of all the others.
    """
    scales = scales.float()
    sign = -1 if divides else 1
    ranked = torch.where((scales >= _LEAST) & (scales <= _MOST), scales * sign, -torch.inf).amax(-1)
    if not ranked.isfinite().any():
        return None
    return torch.where(ranked.isfinite(), ranked, ranked.max()) * sign
