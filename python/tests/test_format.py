import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reference import decode, fp4, same_bits

import nvfp4
from nvfp4 import _abi


@pytest.fixture(params=["cpu", "gpu"])
def anywhere(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")


def test_dequantize_is_exact_for_every_code_and_scale(anywhere):
    values = torch.arange(256, dtype=torch.uint8, device=anywhere).repeat(127, 1)
    scales = torch.arange(127, dtype=torch.uint8, device=anywhere)[:, None].repeat(1, 32)
    exact = decode(values, scales.view(torch.float8_e4m3fn)).float()
    assert same_bits(nvfp4.dequantize(values, scales, weight_scale_2=0.5), exact / 2)
    assert same_bits(nvfp4.dequantize(values, nvfp4.swizzle(scales | 0x80), weight_global_scale=0.5), exact * 2)
    assert nvfp4.dequantize(values, scales | 0x7F, weight_scale_2=1).isnan().all()


@pytest.mark.parametrize("keyword", ["weight_scale_2", "weight_global_scale"])
def test_dequantize_gives_the_librarys_bits(anywhere, keyword):
    weight, expected = fp4("cpu", 9, 48), torch.empty(9, 48)
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (*weight, expected)]
    scale = _abi.GlobalScale(None, 0.37, keyword == "weight_global_scale")
    sizes = ctypes.c_int64(9), ctypes.c_int64(48)
    _abi.check(_abi.library().nvfp4_host_dequantize(*pointers[:2], 0, *sizes, scale, _abi.TYPES["fp32"], pointers[2]))
    for given in (0.37, torch.tensor([0.37], device=anywhere)):
        assert same_bits(nvfp4.dequantize(*(t.to(anywhere) for t in weight), **{keyword: given}).cpu(), expected)


def test_a_stack_has_a_global_scale_for_each_matrix(anywhere):
    stack, factors = fp4(anywhere, 3, 5, 32), torch.tensor([1.0, 2.0, 4.0], device=anywhere)
    assert torch.equal(nvfp4.dequantize(*stack, weight_scale_2=factors), stack.exact.float() * factors[:, None, None])


def test_quantize_round_trips_what_the_format_can_hold(anywhere):
    weight = fp4(anywhere, 2, 3, 80)
    weight.values[..., ::8] |= 7  # each block reaches 6, which fixes its scale
    values, scales = nvfp4.quantize((weight.exact / 4).half(), weight_scale_2=0.25)
    assert same_bits(values, weight.values)
    assert same_bits(scales, weight.scales)


def test_swizzle_matches_the_quantisers_layout():
    x = torch.randn(2, 130, 80)
    _, plain = nvfp4.quantize(x, weight_scale_2=0.01)
    _, swizzled = nvfp4.quantize(x, weight_scale_2=0.01, swizzled=True)
    assert swizzled.shape == (2, 2, 2, 32, 4, 4)
    assert same_bits(nvfp4.swizzle(plain), swizzled)


def test_the_usual_global_scale(anywhere):
    x = torch.tensor([1.0, -5376.0, torch.inf, torch.nan], device=anywhere)
    assert nvfp4.compute_scale_2(x).item() == 2
    assert nvfp4.compute_scale_2(torch.zeros(4, device=anywhere)).item() == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_kernel_finds_the_same_global_scale(device, dtype, monkeypatch):
    # Matrices go to the kernel, even on the simulator, and vectors to PyTorch.
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: tensor.dim() > 1))
    nvfp4.configure(cache_dir="")
    for x in (torch.zeros(1, 16), torch.randn(2, 3, 40), torch.randn(300, 128)):
        x[..., 0], x[..., 1] = torch.inf, torch.nan
        expected = nvfp4.compute_scale_2(x.to(dtype).flatten())
        assert same_bits(nvfp4.compute_scale_2(x.to(device, dtype)).cpu()[None], expected[None])
    assert nvfp4.counters().compiles > 0
    nvfp4.configure(cache_dir="", effort="cache-only")
    assert nvfp4.compute_scale_2(x.to(device, dtype)).item() == expected.item()


@pytest.mark.parametrize(("by", "dim"), [("rows", -2), ("k", -1)])
@pytest.mark.parametrize("swizzled", [False, True])
def test_shards_put_together_are_the_whole(by, dim, swizzled):
    weight = fp4("cpu", 2, 260, 352)
    scales = nvfp4.swizzle(weight.scales) if swizzled else weight.scales
    parts = [nvfp4.shard(weight.values, scales, by=by, rank=rank, world_size=2) for rank in range(2)]
    assert all(tensor.is_contiguous() for part in parts for tensor in part)
    assert parts[0][1].dim() == scales.dim()
    whole = torch.cat([nvfp4.dequantize(*part, weight_scale_2=1) for part in parts], dim)
    assert torch.equal(whole, weight.exact.float())


@pytest.mark.parametrize(
    ("by", "rank", "world_size", "message"),
    [("k", 0, 4, "cut a scale block"), ("rows", 0, 4, "N = 6"), ("k", 2, 2, "rank is 2"), ("n", 0, 2, "by is 'n'")],
)
def test_bad_shards_are_refused(by, rank, world_size, message):
    with pytest.raises(ValueError, match=message):
        nvfp4.shard(*fp4("cpu", 6, 352), by=by, rank=rank, world_size=world_size)


RANK = """
import sys, torch.distributed as dist, simulator, tensor_parallel, nvfp4
device, _ = simulator.start()
nvfp4.configure(cache_dir=sys.argv[3], max_tokens=8)
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=int(sys.argv[1]), world_size=2)
print(tensor_parallel.relative_error(device))
dist.destroy_process_group()
"""


def test_the_example_on_two_ranks(device, tmp_path, cache_dir):
    here = Path(__file__).parent
    paths = [str(here), str(here.parents[1] / "examples"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "store", cache_dir] for rank in "01"]
    ranks = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        errors = [float(rank.communicate(timeout=180)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert errors[0] == errors[1] < torch.finfo(torch.float16).eps
