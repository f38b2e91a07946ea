"""Plans, caches, workspaces, streams, graphs and torch.compile."""

import ctypes
import functools
import gc
import logging
import os
import signal
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_close, fp4, half, same_bits
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import _nvfp4
import nvfp4
from nvfp4 import _cuda, _functions, _launch, _runtime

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
    x = half(device, 3, K)
    plain = nvfp4.linear(x, *weight, weight_scale_2=1)
    assert (nvfp4.counters().compiles, nvfp4.counters().disk_hits) == (0, first.compiles)
    assert same_bits(nvfp4.linear(x, *weight, weight_scale_2=1, constant_weights=True), plain)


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
            nvfp4.moe(y, ids, route, None, None, *stack, *stack, up_scale_2=scales, down_scale_2=0.125),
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
def test_an_input_that_wants_a_gradient_gets_it(device, compiled):
    torch._dynamo.reset()
    weight, stack, x = fp4(device, 32, 32), fp4(device, 1, 32, 32), half(device, 2, 32).requires_grad_()
    ids, route = torch.zeros(2, 1, dtype=torch.int32, device=device), torch.ones(2, 1, device=device)

    def run(x):
        y = nvfp4.linear(x, *weight, weight_scale_2=[1.0, 1.0], segments=(16, 16))
        return nvfp4.moe(y, ids, route, None, None, *stack, *stack, up_scale_2=1.0, down_scale_2=1.0, activation="none")

    (torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run)(x).sum().backward()
    exact = (stack.exact[0] @ stack.exact[0] @ weight.exact).sum(0).expand(2, -1)
    assert_close(x.grad, exact, torch.bfloat16, roundings=3)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_product_with_no_gradient_runs_and_only_backward_fails(device, compiled):
    weight, x = fp4(device, N, K), half(device, 2, K).requires_grad_()
    scale = torch.ones((), device=device, requires_grad=True)
    cases = {
        "gemv has no gradient": lambda x: nvfp4.gemv(x, *weight, weight_scale_2=1.0),
        "grouped has no gradient": lambda x: nvfp4.grouped([x], [weight.values], [weight.scales], weight_scale_2=1.0)[
            0
        ],
        "weight_scale_2 requires a gradient": lambda x: nvfp4.linear(x, *weight, weight_scale_2=scale),
    }
    for message, run in cases.items():
        torch._dynamo.reset()
        y = (torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run)(x)
        assert_close(y.detach(), x.detach().double() @ weight.exact.T, torch.bfloat16)
        with pytest.raises(RuntimeError, match=message):
            y.sum().backward()


def test_the_operators_keep_pytorchs_rules(device):
    x, weight = half(device, 2, 3, K), fp4(device, N, K)
    tensors = [x, weight.values, weight.scales.view(torch.uint8)]  # opcheck cannot compare float8
    arguments = tensors, [0.5], "x weight weight_scale weight_scale_2", "none", [], None, None, *[False] * 4
    torch.library.opcheck(torch.ops.nvfp4.linear.default, arguments)


def test_a_call_like_an_earlier_one_is_not_checked_again(device, monkeypatch):
    run, given = every_operation(device), inputs(device, 3)
    expected = run(*given)
    again = [tensor.clone() for tensor in given]
    monkeypatch.setattr(_functions, "_general", None)
    monkeypatch.setattr(_launch, "run_first", None)
    assert all(map(same_bits, run(*again), expected))


def test_arguments_that_the_checks_tell_apart_have_different_forms(device):
    class Weight(torch.nn.Parameter):
        pass

    form, flat = _runtime.launcher().form, torch.zeros(1024, dtype=torch.uint8, device=device)
    matrix, wide = flat[:16].view(4, 4), torch.zeros(1, device=device).expand(2**40 + 1)
    tensors = [matrix, matrix.T, matrix[None], matrix[:, :2], flat[8:24].view(4, 4), matrix.view(torch.int8)]
    tensors += [flat[:0], flat[0], flat[:1], flat[:128], flat[:256], flat[:256:2], wide, wide[: 2**32 + 1], wide[:1]]
    tensors += [matrix.to("meta"), Weight(matrix, requires_grad=False)]
    values = [None, False, True, 0, 1, -1, 2**32, 2**63 - 1, 1.0, "", "\0", "a", "é", torch.half, torch.bfloat16]
    calls = [(one,) for one in (*tensors, *values, (), (None,), (1, 2))]
    calls += [(), (None, None), ("ab", "c"), ("a", "bc"), ((1,), 2), (1, (2,))]
    calls += [("a" * 5000 + end,) for end in "ab"] + [([matrix] * 500 + [last],) for last in tensors[:2]]
    assert len({form(call) for call in calls} - {None}) == len(calls)
    assert form((matrix, 1.0, [1, 2], "ab")) == form((flat[16:32].view(4, 4), 2.0, (1, 2), "AB".lower()))


def test_what_the_launcher_cannot_read_has_no_form(device):
    class Subclass(torch.Tensor):
        pass

    form, x = _runtime.launcher().form, half(device, 2, K)
    learning = x.clone().requires_grad_()
    for value in (x.as_subclass(Subclass), x.to_sparse(), learning, 2**64, object(), [[x]], [x] * 5000):
        assert form((value,)) is None
    with torch.no_grad():
        assert form((learning,)) == form((x,))


@pytest.mark.parametrize(
    "change",
    [
        lambda x, other: x.set_(other),
        lambda x, other: setattr(x, "data", other.half()),
        lambda x, other: x.resize_(5, K).copy_(other[:1]),
        lambda x, other: x.as_strided_((2, K), (2 * K, 1)),
        lambda x, other: x.unsqueeze_(0),
        torch.utils.swap_tensors,
    ],
)
def test_a_tensor_that_changed_in_place_is_read_afresh(device, change):
    x, weight = half(device, 3, K), fp4(device, N, K)
    nvfp4.linear(x, *weight, weight_scale_2=1.0)
    change(x, half(device, 3, K))
    assert_close(nvfp4.linear(x, *weight, weight_scale_2=1.0), x.double() @ weight.exact.T, x.dtype)


def test_the_launcher_keeps_no_reference(device):
    x, weight, scale = half(device, 3, K), fp4(device, N, K), float("nan")
    before = sys.getrefcount(x), sys.getrefcount(scale)
    for _ in range(2):
        results = nvfp4.grouped([x, x], [weight.values] * 2, [weight.scales] * 2, weight_scale_2=1.0)
        with pytest.raises(ValueError, match="global_scale"):
            nvfp4.linear(x, *weight, weight_scale_2=scale)
    watched = weakref.ref(results.pop())
    gc.collect()
    assert watched() is None
    assert (sys.getrefcount(x), sys.getrefcount(scale)) == before


def test_a_tensors_handle_is_found_under_any_mode_and_never_guessed(monkeypatch):
    find = _cuda.handle_offset.__wrapped__
    with torch.device("meta"), FakeTensorMode():
        offset = find()
    assert offset == _cuda.handle_offset()
    shim = _cuda.shim()
    monkeypatch.setattr(_cuda, "shim", lambda: shim._replace(get_sizes=shim.get_strides))
    with pytest.raises(nvfp4.Error, match="cannot read the tensors of PyTorch"):
        find()


def test_whatever_watches_the_dispatcher_sees_a_repeated_call(device):
    x, weight = half(device, 2, K), fp4(device, N, K)

    def product(x):
        return nvfp4.linear(x, *weight, weight_scale_2=1.0)

    product(x)
    other = half(device, 2, K)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = [make_fx(product)(x)] + ([torch.jit.trace(product, x)] if hasattr(torch.jit, "trace") else [])
    assert all(same_bits(graph(other), product(other)) for graph in traced)
    assert same_bits(torch.func.functionalize(product)(other), product(other))
    assert nvfp4.linear(x.to("meta"), *(part.to("meta") for part in weight), weight_scale_2=1.0).shape == (2, N)


def test_planning_ahead_leaves_a_call_nothing_to_compile(device):
    nvfp4.configure(cache_dir="", max_tokens=8)
    x, weight = half(device, 3, K), fp4(device, N, K)
    shapes = [tensor.to("meta") for tensor in (x[:1], *weight)]
    assert nvfp4.supported(nvfp4.linear, *shapes, weight_scale_2=1, segments=(24, 16))
    assert nvfp4.counters() == (0, 0, 0)
    problem = nvfp4.plan(nvfp4.linear, *shapes, weight_scale_2=1, segments=(24, 16))
    assert problem == "gemm:m=1..8,n=40,k=80,input=bf16,segments=24+16"
    assert nvfp4.plan(nvfp4.linear, shapes[0], *weight, weight_scale_2=[1, 2], segments=(24, 16)) == problem
    planned = nvfp4.counters()
    assert planned.compiles > 0
    got = nvfp4.linear(x, *weight, weight_global_scale=2, segments=(24, 16))
    assert_close(got, x.double() @ weight.exact.T / 2, torch.bfloat16)
    assert nvfp4.counters() == planned


def test_constant_weights_are_promised_by_a_call_or_by_the_settings(device, cache_dir):
    x, weight = half(device, 3, K), fp4(device, N, K)
    run, given = every_operation(device), inputs(device, 3)
    expected = run(*given)
    assert "constant_weights" not in nvfp4.plan(nvfp4.linear, x, *weight, weight_scale_2=1)
    promised = nvfp4.plan(nvfp4.linear, x, *weight, weight_scale_2=1, constant_weights=True)
    assert "constant_weights=1" in promised
    got = nvfp4.linear(x, *weight, weight_scale_2=1, constant_weights=True)
    assert_close(got, x.double() @ weight.exact.T, torch.bfloat16)
    nvfp4.configure(cache_dir=cache_dir, max_tokens=8, constant_weights=True)
    assert nvfp4.plan(nvfp4.linear, x, *weight, weight_scale_2=1) == promised
    for got, right in zip(run(*given), expected, strict=True):
        torch.testing.assert_close(got, right)


def test_fp8_arithmetic_is_chosen_by_a_call_or_by_the_settings(device, cache_dir):
    nvfp4.configure(cache_dir=cache_dir, max_tokens=512)
    size = 4 if torch.cuda.is_available() else 1  # a whole GPU gains from FP8 only on a larger layer
    x, weight = half(device, 512, 1024 * size), fp4(device, 256 * size**2, 1024 * size)
    product = functools.partial(nvfp4.linear, x, *weight, weight_scale_2=1.0)
    exact, rounded = product(), product(compute="fp8")
    assert 0.005 < (rounded - exact).float().norm() / exact.float().norm() < 0.06
    nvfp4.configure(cache_dir=cache_dir, max_tokens=512, compute="fp8")
    assert same_bits(product(), rounded)
    assert same_bits(product(compute="exact"), exact)
    assert "compute" not in nvfp4.plan(nvfp4.gemv, x[0], *weight, weight_scale_2=1.0)
    with pytest.raises(ValueError, match="compute is 'int8'"):
        product(compute="int8")


def test_fp4_arithmetic_needs_an_input_scale_and_no_other_takes_one(device):
    x, weight, stack = half(device, 3, K), fp4(device, N, K), fp4(device, 2, K, K)
    layer = functools.partial(
        nvfp4.moe, x, torch.zeros(3, 1, dtype=torch.int32, device=device), torch.ones(3, 1, device=device), None, None
    )
    with pytest.raises(TypeError, match="checkpoint's input scale; give exactly one of x_scale_2"):
        nvfp4.linear(x, *weight, weight_scale_2=1, compute="fp4")
    with pytest.raises(TypeError, match="give exactly one of down_x_scale_2"):
        layer(*stack, *stack, up_scale_2=1, down_scale_2=1, x_scale_2=1, compute="fp4")
    with pytest.raises(TypeError, match="only with compute='fp4'"):
        nvfp4.linear(x, *weight, weight_scale_2=1, x_global_scale=2)
    for scale in (0, float("inf")):
        with pytest.raises(ValueError, match="input_global_scale"):
            nvfp4.linear(x, *weight, weight_scale_2=1, x_scale_2=scale, compute="fp4")


def test_the_support_query_says_why_not(device):
    x, weight = half(device, 3, K), fp4(device, N, K)
    tall = [tensor[:1].expand(2**24 + 1, -1).to("meta").contiguous() for tensor in weight]
    answers = {
        "x is torch.float64": nvfp4.supported(nvfp4.linear, x.double(), *weight, weight_scale_2=1),
        "activation is 'situ'": nvfp4.supported(nvfp4.gemm, x, *weight, weight_scale_2=1, activation="situ"),
        "16777216": nvfp4.supported(nvfp4.linear, x, *tall, weight_scale_2=1),
    }
    for reason, answer in answers.items():
        assert not answer
        assert reason in answer.reason
    with pytest.raises(TypeError, match=r"one of nvfp4\.linear"):
        nvfp4.supported(print, x)


@pytest.mark.parametrize(("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_during_a_first_call_reaches_the_caller(device, tmp_path, number, raised):
    class Signalling(logging.Handler):
        def emit(self, record):
            logger.removeHandler(self)
            os.kill(os.getpid(), number)

    (tmp_path / "file").touch()
    nvfp4.configure(cache_dir=tmp_path / "file/cache", max_tokens=1)  # which the library warns of
    x, weight, logger = half(device, K), fp4(device, N, K), logging.getLogger("nvfp4")
    before = signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: sys.exit(1))
    logger.addHandler(Signalling(logging.WARNING))
    try:
        with pytest.raises(raised):
            nvfp4.linear(x, *weight, weight_scale_2=1)
    finally:
        signal.signal(number, before)
    assert_close(nvfp4.linear(x, *weight, weight_scale_2=1), x.double() @ weight.exact.T, torch.bfloat16)


def test_a_call_asks_pytorch_for_the_workspace_of_its_own_size(simulator, device):
    nvfp4.configure(cache_dir="", max_tokens=64)
    up, down = fp4(device, 2, 256, 256), fp4(device, 2, 256, 256)
    sizes = []
    for tokens in (1, 64):
        _, ids, route = inputs(device, tokens)
        nvfp4.moe(half(device, tokens, 256), ids, route, None, None, *up, *down, up_scale_2=1, down_scale_2=1)
        sizes.append(simulator.allocated[-1])
    assert sizes[1] - sizes[0] >= 63 * 256 * 2


def test_a_workspace_is_freed_after_a_refusal_and_its_lack_is_pytorchs_error(simulator, device, monkeypatch):
    stack, (x, ids, route) = fp4(device, 2, 32, 32), inputs(device, 3)
    layer = functools.partial(nvfp4.moe, x, ids, route, None, None, *stack, *stack, up_scale_2=0.5)
    expected = layer(down_scale_2=0.5)
    with pytest.raises(ValueError, match="down_global_scale"):
        layer(down_scale_2=float("nan"))
    assert len(simulator.allocated) > 1
    assert not simulator.held
    with monkeypatch.context() as patch:
        patch.setattr(simulator, "room", 0)
        with pytest.raises(torch.OutOfMemoryError):
            layer(down_scale_2=0.5)
    assert same_bits(layer(down_scale_2=0.5), expected)


def test_a_one_token_layer_of_experts_holds_no_memory_on_four_streams(gpu):
    nvfp4.configure(cache_dir="")
    up, down = ([part.expand(256, -1, -1) for part in fp4(gpu, 1, *shape)] for shape in ((2048, 7168), (7168, 2048)))
    ids, route = torch.arange(8, dtype=torch.int32, device=gpu)[None], torch.ones(1, 8, device=gpu)
    arguments = half(gpu, 1, 7168), ids, route, *up, *up, *down
    scales = {"gate_scale_2": 0.01, "up_scale_2": 0.01, "down_scale_2": 0.01}
    nvfp4.plan(nvfp4.moe, *arguments, **scales)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before, counters = torch.cuda.memory_allocated(), len(_runtime._workspace_counters)
    for _ in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            nvfp4.moe(*arguments, **scales)
    assert 2 * 7168 < torch.cuda.max_memory_allocated() - before < 32 << 20
    assert torch.cuda.memory_allocated() == before
    assert len(_runtime._workspace_counters) - counters <= 4


def test_each_simulated_capture_has_counters_of_its_own_that_are_ready(simulator, device, monkeypatch):
    call, x = moe_call(device)
    expected = call(x)
    stream, captured = ctypes.c_void_p(), []
    with _cuda.setting_up(0):
        _cuda._call("cuStreamCreate", ctypes.byref(stream), 1)
    monkeypatch.setattr(simulator, "stream", stream.value)
    _cuda._call("cuCtxPushCurrent_v2", _cuda._primary_context(0))
    for number in (1, 2):
        graph, runnable = ctypes.c_void_p(), ctypes.c_void_p()
        nvfp4.configure(cache_dir="", max_tokens=8)
        _runtime._workspace_counters._spare.clear()
        _cuda._call("cuStreamBeginCapture_v2", stream, 0)
        simulator.capture = number
        try:
            captured.append((runnable, call(x)))
            nvfp4.configure(cache_dir="", max_tokens=8, effort="measure")
            with pytest.raises(nvfp4.Error, match="while a graph is being captured"):
                call(x)
        finally:
            simulator.capture = 0
            _cuda._call("cuStreamEndCapture", stream, ctypes.byref(graph))
        _cuda._call("cuGraphInstantiateWithFlags", ctypes.byref(runnable), graph, ctypes.c_uint64(0))

    keys = (0, 0, 0), (0, stream.value, 1), (0, stream.value, 2)
    assert len({_runtime._workspace_counters.get(key) for key in keys} - {None}) == 3
    for runnable, _ in captured:
        _cuda._call("cuGraphLaunch", runnable, stream)
    _cuda._call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
    simulator.fresh |= {got.untyped_storage().data_ptr() for _, got in captured}
    simulator.copy_back()
    assert all(same_bits(got, expected) for _, got in captured)


def test_graphs_captured_the_usual_way_replay_at_the_same_time(gpu):
    nvfp4.configure(cache_dir="", max_tokens=256)
    weight, stack = fp4(gpu, 1024, 8192), fp4(gpu, 8, 512, 512)

    def run(x, ids, route):
        y = nvfp4.linear(x, *weight, weight_scale_2=0.1)[:, :512]
        return nvfp4.moe(y, ids, route, *stack, *stack, *stack, gate_scale_2=0.1, up_scale_2=0.1, down_scale_2=0.1)

    replays = []
    for tokens in (24, 24, 200, 200):
        given = half(gpu, tokens, 8192), torch.randint(0, 8, (tokens, 2), device=gpu), torch.rand(tokens, 2, device=gpu)
        graph, expected = torch.cuda.CUDAGraph(), run(*given)
        with torch.cuda.graph(graph):
            outputs = [run(*given) for _ in range(8)]
        replays.append((torch.cuda.Stream(), graph, given, outputs, expected))
    for _ in range(60):
        torch.cuda.synchronize()
        for stream, graph, *_ in replays:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        assert all(same_bits(got, expected) for *_, outputs, expected in replays for got in outputs)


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
