"""On a GPU, the contest's test shapes. On the simulator, small ones with the same conventions."""

import pytest
import torch
from reference import decode

import nvfp4

GEMV = [(128, 256, 1), (128, 1536, 1), (128, 3072, 1), (256, 7168, 1)]
GEMV += [(2432, 4608, 2), (384, 7168, 2), (512, 512, 2), (512, 4096, 2)]
GEMM = [(128, 256, 256), (128, 1536, 7168), (128, 3072, 1536), (256, 7168, 256)]
GEMM += [(2304, 4608, 7168), (384, 7168, 2304), (512, 512, 7168)]
DUAL = [(1536, 512, 7168), (256, 512, 256), (3072, 1024, 1536), (7168, 1024, 256)]
DUAL += [(4608, 384, 7168), (7168, 384, 2304), (512, 768, 7168)]
GROUPED = [
    ((96, 128), (128, 256), (256, 512)),
    ((80, 128, 256), (384, 256, 128), (256, 512, 256)),
    ((40, 56, 384, 512), (512, 384, 256, 128), (256,) * 4),
]


def sizes(small, real):
    cases = [("device", small), *(("gpu", shape) for shape in real)]
    return pytest.mark.parametrize(("where", "shape"), cases, ids=[f"{where}-{shape}" for where, shape in cases])


def whole(low, high):
    return lambda shape, device: torch.randint(low, high + 1, shape, device=device)


def masked(shape, device):
    return whole(0, 255)(shape, device) & 0xBB


def unit(shape, device):
    return torch.rand(shape, device=device)


def operand(device, rows, k, batches, draw_bytes, draw_scales):
    """Values, plain scales and swizzled scales as the contest lays them out, and the [L, rows, K] they stand for."""
    values = draw_bytes((batches, rows, k // 2), device).to(torch.uint8)
    scales = draw_scales((batches, rows, k // 16), device).float().to(torch.float8_e4m3fn)
    padding = nvfp4.swizzle(torch.ones_like(values[..., : k // 16])) == 0
    swizzled = nvfp4.swizzle(scales.view(torch.uint8)).masked_fill(padding, 0x38).view(torch.float8_e4m3fn)
    laid_out = values.view(torch.float4_e2m1fn_x2).permute(1, 2, 0), scales.permute(1, 2, 0)
    return *laid_out, swizzled.permute(3, 4, 1, 5, 2, 0), decode(values, scales)


def output(device, m, n, batches):
    return torch.full((batches, m, n), torch.nan, dtype=torch.float16, device=device).permute(1, 2, 0)


def assert_passes(got, c, exact):
    assert got is c
    torch.testing.assert_close(got, exact.permute(1, 2, 0).half(), rtol=1e-3, atol=1e-3)


@sizes((24, 128, 2), GEMV)
def test_gemv(request, where, shape):
    device, (m, k, batches) = request.getfixturevalue(where), shape
    a, b = (operand(device, rows, k, batches, whole(0, 3), whole(0, 2)) for rows in (m, 128))
    c = output(device, m, 1, batches)
    assert_passes(nvfp4.contest.gemv((a[0], b[0], a[1], b[1], a[2], b[2], c)), c, a[3] @ b[3][:, :1].mT)


@sizes((20, 24, 128), GEMM)
def test_gemm(request, where, shape):
    device, (m, n, k) = request.getfixturevalue(where), shape
    batches = 2 if where == "device" else 1
    a, b = (operand(device, rows, k, batches, whole(0, 255), whole(0, 2)) for rows in (m, n))
    c = output(device, m, n, batches)
    assert_passes(nvfp4.contest.gemm((a[0], b[0], a[1], b[1], a[2], b[2], c)), c, a[3] @ b[3].mT)


@sizes((20, 24, 128), DUAL)
def test_dual_gemm(request, where, shape):
    device, (m, n, k) = request.getfixturevalue(where), shape
    a, b1, b2 = (operand(device, rows, k, 1, masked, unit) for rows in (m, n, n))
    c = output(device, m, n, 1)
    data = (*(one[part] for part in range(3) for one in (a, b1, b2)), c)
    assert_passes(nvfp4.contest.dual_gemm(data), c, torch.nn.functional.silu(a[3] @ b1[3].mT) * (a[3] @ b2[3].mT))


def run_groups(device, shape, draw_bytes, draw_scales, third_list):
    tensors, plain, swizzled, problem_sizes, exact = [], [], [], [], []
    for m, n, k in zip(*shape, strict=True):
        a, b = (operand(device, rows, k, 1, draw_bytes, draw_scales) for rows in (m, n))
        tensors.append((a[0], b[0], output(device, m, n, 1)))
        plain.append((a[1].cpu(), b[1].cpu()))
        swizzled.append(
            tuple(one[2].permute(5, 2, 4, 0, 1, 3).flatten() if third_list == "flat" else one[2] for one in (a, b))
        )
        problem_sizes.append((m, n, k, 1))
        exact.append(a[3] @ b[3].mT)
    results = nvfp4.contest.group_gemm((tensors, plain, *([swizzled] if third_list else []), problem_sizes))
    for got, (_, _, c), expected in zip(results, tensors, exact, strict=True):
        assert_passes(got, c, expected)
    return results


@pytest.mark.parametrize("third_list", ["tiled", "flat", None])
@sizes(((5, 20), (24, 16), (64, 128)), GROUPED)
def test_group_gemm(request, where, shape, third_list):
    run_groups(request.getfixturevalue(where), shape, masked, whole(1, 2), third_list)


def test_group_gemm_overflows_to_matching_infinities(device):
    (c,) = run_groups(device, ((8,), (16,), (3072,)), lambda *where: whole(-1, 1)(*where) & 0xFF, whole(2, 3), None)
    assert 0 < c.isinf().sum() < c.numel()


def test_an_output_in_another_order_is_refused(device):
    a = operand(device, 16, 64, 2, masked, unit)
    c = torch.empty(16, 16, 2, dtype=torch.float16, device=device)
    with pytest.raises(ValueError, match="c has strides"):
        nvfp4.contest.gemm((a[0], a[0], a[1], a[1], a[2], a[2], c))
