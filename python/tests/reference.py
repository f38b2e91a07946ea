"""Random operands, and their values in float64, by code that shares nothing with the package."""

from typing import NamedTuple

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


def decode(values, scales):
    values = values.view(torch.uint8)
    codes = torch.stack((values % 16, values // 16), dim=-1).flatten(-2)
    return E2M1.to(values.device)[codes.int()] * scales.double().repeat_interleave(16, dim=-1)


class Fp4(NamedTuple):
    values: torch.Tensor
    scales: torch.Tensor

    @property
    def exact(self):
        return decode(*self)


def fp4(device, *shape):
    values = torch.randint(0, 256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8)
    scales = torch.randint(0x20, 0x38, (*shape[:-1], shape[-1] // 16), dtype=torch.uint8)
    return Fp4(values.to(device), scales.to(device).view(torch.float8_e4m3fn))


def half(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(device, dtype)


def assert_close(got, exact, dtype, roundings=0):
    """Within one rounding to `dtype`. `roundings` counts earlier ones, which are relative to the largest element."""
    assert (got.dtype, got.shape) == (dtype, exact.shape)
    half_ulp = torch.finfo(dtype).eps / 2
    largest = exact.abs().max().item() if exact.numel() else 0
    torch.testing.assert_close(got.double(), exact, rtol=half_ulp, atol=(2e-5 + roundings * half_ulp) * largest)


def same_bits(a, b):
    return a.dtype == b.dtype and torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8))
