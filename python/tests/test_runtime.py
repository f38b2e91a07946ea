"""Plans, caches, workspaces, streams, graphs and torch.compile."""

import ctypes
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_close, fp4, half, same_bits
from torch._dynamo.testing import CompileCounterWithBackend

import _nvfp4
import nvfp4
from nvfp4 import _cuda, _runtime

N, K = 40, 80


def moe_call(device, hidden=32):
    """A layer that needs a workspace on any GPU, and its input."""
    up, down = fp4(device, 2, 32, hidden), fp4(device, 2, hidden, 32)
    ids, route = torch.tensor([[0], [1], [0]], dtype=torch.int32, device=device), torch.ones(3, 1, device=device)
    scale = torch.full((2,), 0.25, device=device)

    def call(x):
        return nvfp4.moe(x, ids, route, None, None, *up, *down, up_scale_2=scale, down_scale_2=1)

    return call, half(device, 3, hidden)


def test_one_plan_serves_every_count_of_tokens_and_a_filled_cache_needs_no_compiler(device, tmp_path):
    weight = fp4(device, N, K)
    nvfp4.configure(cache_dir=tmp_path, max_tokens=8, effort="cache-only")
    with pytest.raises(nvfp4.CacheMissError, match="nvfp4-tune"):
        nvfp4.linear(half(device, 1, K), *weight, weight_scale_2=1)

    nvfp4.configure(cache_dir=tmp_path, max_tokens=8)
    assert nvfp4.counters() == (0, 0, 0)
    nvfp4.linear(half(device, 1, K), *weight, weight_scale_2=1)
    first = nvfp4.counters()
    assert first.compiles > 0
    for tokens in (2, 7, 8, 9, 17):
        nvfp4.linear(half(device, tokens, 2, K)[:, 0], *weight, weight_global_scale=tokens)
    assert nvfp4.counters() == first

    nvfp4.configure(cache_dir=tmp_path, max_tokens=8, effort="cache-only")
    nvfp4.linear(half(device, 3, K), *weight, weight_scale_2=1)
    assert (nvfp4.counters().compiles, nvfp4.counters().disk_hits) == (0, first.compiles)


def test_the_default_stream_works_while_another_context_is_current(simulator, device):
    """As for tensors on cuda:1 in a thread whose current device is cuda:0."""
    weight, x = fp4(device, N, K), half(device, 3, K)
    layer, tokens = moe_call(device)
    expected = nvfp4.linear(x, *weight, weight_scale_2=1), layer(tokens)
    other, current = ctypes.c_void_p(), ctypes.c_void_p()
    _cuda._call("cuCtxCreate_v2", ctypes.byref(other), 0, 0)
    try:
        assert all(map(same_bits, (nvfp4.linear(x, *weight, weight_scale_2=1), layer(tokens)), expected))
        _cuda._call("cuCtxGetCurrent", ctypes.byref(current))
        assert current.value == other.value
    finally:
        _cuda._call("cuCtxDestroy_v2", other)


def test_the_librarys_warnings_reach_logging(device, tmp_path, caplog):
    (tmp_path / "file").touch()
    nvfp4.configure(cache_dir=tmp_path / "file/cache", max_tokens=1)
    with caplog.at_level(logging.WARNING, "nvfp4"):
        nvfp4.linear(half(device, K), *fp4(device, N, K), weight_scale_2=1)
    assert str(tmp_path / "file") in caplog.text


@pytest.mark.parametrize("compiler", ["nvjitlink", "nvrtc"])
def test_the_installed_tool_compiles_with_nvidias_wheels(tune, tmp_path, compiler, monkeypatch):
    monkeypatch.delenv("NVFP4_COMPILER_PATH", raising=False)
    wheels = _nvfp4.compiler_path()
    if not wheels or os.path.dirname(tune) != os.path.dirname(sys.executable):
        pytest.skip("needs the package and NVIDIA's wheels installed")
    command = [tune, "gemv:m=64,k=256", "--arch", "sm_80", "--compiler", compiler, "--cache-dir", tmp_path]
    result = subprocess.run(command, env={"LD_DEBUG": "files"}, capture_output=True, text=True, check=True)
    loaded = [line.split()[-1] for line in result.stderr.lower().splitlines() if "calling init" in line]
    assert any(f"lib{compiler}.so" in path and os.path.dirname(path) in wheels.lower().split(":") for path in loaded)


def every_operation(device):
    weight, other, stack = fp4(device, 32, 32), fp4(device, 32, 32), fp4(device, 2, 32, 32)
    scale, scales = torch.tensor(0.125, device=device), torch.tensor([0.25, 0.5], device=device)
    layer = nvfp4.Linear(*weight, weight_global_scale=8.0, bias=half(device, 32))

    def run(x, ids, route):
        y = layer(x)
        values, x_scale = nvfp4.quantize(y, weight_scale_2=scale)
        return (
            nvfp4.dequantize(values, x_scale, weight_scale_2=scale),
            nvfp4.gemm(values, *other, weight_scale_2=scales, segments=(16, 16), x_scale=x_scale, x_scale_2=scale),
            nvfp4.gemv(y[0], *other, weight_scale_2=0.5),
            nvfp4.dual(y, *weight, *other, gate_scale_2=scale, up_global_scale=2.0),
            *nvfp4.grouped([x, y], *zip(weight, other), weight_scale_2=[scale, 2.0]),  # noqa: B905
            nvfp4.moe(y, ids, route, None, None, *stack, *stack, up_scale_2=scales, down_scale_2=scale),
        )

    return run


def inputs(device, tokens):
    ids = torch.randint(0, 2, (tokens, 1), dtype=torch.int32, device=device)
    return half(device, tokens, 32), ids, torch.rand(tokens, 1, device=device)


def test_torch_compile_makes_one_graph_for_all_counts_of_tokens(device, monkeypatch):
    torch._dynamo.reset()
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # probing the CPU takes a minute
    run, counter = every_operation(device), CompileCounterWithBackend("inductor")
    compiled = torch.compile(run, backend=counter, fullgraph=True)
    for tokens in (3, 5, 11):
        given = inputs(device, tokens)
        for tensor in given:
            torch._dynamo.mark_dynamic(tensor, 0)
        assert all(map(same_bits, compiled(*given), run(*given)))
    assert counter.frame_count == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_an_input_that_wants_a_gradient_runs_and_backward_warns(device, compiled):
    torch._dynamo.reset()
    weight = fp4(device, N, K)
    layer, x = nvfp4.Linear(*weight, weight_scale_2=1), half(device, 2, K).requires_grad_()
    with pytest.warns(UserWarning, match="nvfp4::linear.*backprop"):
        y = (torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer)(x)
        y.sum().backward()
    assert_close(y.detach(), x.detach().double() @ weight.exact.T, torch.bfloat16)


def test_the_operators_keep_pytorchs_rules(device):
    x, weight = half(device, 2, 3, K), fp4(device, N, K)
    scales = weight.scales.view(torch.uint8)  # opcheck cannot compare float8
    torch.library.opcheck(torch.ops.nvfp4.linear.default, (x, weight.values, scales, None, None, 0.5, False))


def test_a_workspace_made_during_a_simulated_capture_is_ready_and_outlives_growth(simulator, device, monkeypatch):
    call, x = moe_call(device)
    expected = call(x)
    stream, graph, runnable = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    with _cuda.setting_up(0):
        _cuda._call("cuStreamCreate", ctypes.byref(stream), 1)
    monkeypatch.setattr(simulator, "stream", stream.value)
    nvfp4.configure(cache_dir="", max_tokens=8)

    _cuda._call("cuCtxPushCurrent_v2", _cuda._primary_context(0))
    _cuda._call("cuStreamBeginCapture_v2", stream, 0)
    simulator.hold = True
    try:
        got = call(x)
        nvfp4.configure(cache_dir="", max_tokens=8, effort="measure")
        with pytest.raises(nvfp4.Error, match="while a graph is being captured"):
            call(x)
    finally:
        simulator.hold = False
        _cuda._call("cuStreamEndCapture", stream, ctypes.byref(graph))
    _cuda._call("cuGraphInstantiateWithFlags", ctypes.byref(runnable), graph, ctypes.c_uint64(0))

    captured = _runtime._workspaces[0, stream.value].address
    assert captured != _runtime._workspaces[0, 0].address
    nvfp4.configure(cache_dir="", max_tokens=64)
    wide_call, wide_x = moe_call(device, hidden=256)
    wide_call(wide_x)
    assert _runtime._workspaces[0, stream.value].address != captured

    _cuda._call("cuGraphLaunch", runnable, stream)
    _cuda._call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
    simulator.fresh.add(got.untyped_storage().data_ptr())
    simulator.copy_back()
    assert same_bits(got, expected)


@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_replays_on_new_inputs_after_larger_calls_and_new_settings(gpu, cache_dir, warm):
    run, given = every_operation(gpu), inputs(gpu, 3)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    run(*given)
    if not warm:
        nvfp4.configure(cache_dir="", max_tokens=8)
    with torch.cuda.graph(graph, stream=stream):
        outputs = run(*given)

    nvfp4.configure(cache_dir=cache_dir, max_tokens=64)
    wide_call, wide_x = moe_call(gpu, hidden=1024)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        wide_call(wide_x)
    stream.synchronize()

    nvfp4.configure(cache_dir=cache_dir, max_tokens=8)
    for _ in range(2):
        for tensor, new in zip(given, inputs(gpu, 3), strict=True):
            tensor.copy_(new)
        graph.replay()
        assert all(map(same_bits, outputs, run(*given)))


def test_torch_compile_with_its_own_graphs(gpu):
    torch._dynamo.reset()
    run = every_operation(gpu)
    compiled = torch.compile(run, mode="reduce-overhead", fullgraph=True)
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    with torch.no_grad():
        for _ in range(4):
            given = inputs(gpu, 3)
            torch.compiler.cudagraph_mark_step_begin()
            assert all(map(same_bits, compiled(*given), run(*given)))
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


def test_work_goes_to_the_current_stream(gpu):
    weight, source, x = fp4(gpu, N, K), half(gpu, 2, K), torch.zeros(2, K, dtype=torch.bfloat16, device=gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        nvfp4.linear(x, *weight, weight_scale_2=1)
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        got = nvfp4.linear(x.copy_(source), *weight, weight_scale_2=1)
    torch.cuda.synchronize()
    assert_close(got, source.double() @ weight.exact.T, torch.bfloat16)


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_do_not_disturb_each_other(gpu, own_streams):
    call, _ = moe_call(gpu)
    xs = [half(gpu, 3, 32) for _ in range(4)]
    expected = [call(x) for x in xs]
    torch.cuda.synchronize()

    def work(x):
        if own_streams:
            torch.cuda.set_stream(torch.cuda.Stream())
        return [call(x) for _ in range(100)]

    with ThreadPoolExecutor(len(xs)) as pool:
        results = list(pool.map(work, xs))
    torch.cuda.synchronize()
    assert all(same_bits(got, right) for outputs, right in zip(results, expected, strict=True) for got in outputs)
