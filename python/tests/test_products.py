import functools

import pytest
import torch
from reference import assert_close, decode, fp4, half, same_bits
from torch.nn.functional import gelu, silu

import nvfp4

N, K = 40, 80
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


@pytest.mark.parametrize("leading", [(), (1,), (0,), (2, 3), (2, 0, 3), (19,)])
def test_linear_takes_any_leading_dimensions(device, leading):
    x, weight, bias = half(device, *leading, K), fp4(device, N, K), half(device, N)
    got = nvfp4.linear(x, *weight, weight_scale_2=0.25, bias=bias)
    assert_close(got, x.double() @ weight.exact.T / 4 + bias, BF16)


@pytest.mark.parametrize("dtype", [FP16, BF16])
def test_one_global_scale_multiplies_and_the_other_divides(device, dtype):
    x, weight = half(device, 3, K, dtype=dtype), fp4(device, N, K)
    exact = x.double() @ weight.exact.T
    for scale in (3, 3.0, torch.tensor(3.0), torch.tensor(3.0, device=device), torch.tensor([3.0], device=device)):
        assert_close(nvfp4.linear(x, *weight, weight_scale_2=scale), exact * 3, dtype)
        assert_close(nvfp4.linear(x, *weight, weight_global_scale=scale), exact / 3, dtype)


def test_a_repeated_call_sees_every_change(device):
    x, weight, bias = half(device, 4, K), fp4(device, N, K), half(device, N)
    for scale in (torch.tensor(2.0), torch.tensor(2.0, device=device), 2.0):
        for tokens, rows, with_bias in ((4, N, True), (1, N, True), (3, N, False), (3, 8, False), (2, 8, False)):
            scale *= 0.5
            part = weight.values[:rows], weight.scales[:rows]
            got = nvfp4.linear(x[:tokens], *part, weight_scale_2=scale, bias=bias if with_bias else None)
            exact = x[:tokens].double() @ weight.exact[:rows].T * float(scale)
            assert_close(got, exact + bias if with_bias else exact, BF16)
    layer = nvfp4.Linear(*weight, weight_scale_2=1)
    for shape in ((4, K), (K,), (2, 3, K), (0, K)):
        x = half(device, *shape)
        assert_close(nvfp4.linear(x, *weight, weight_scale_2=1), x.double() @ weight.exact.T, BF16)
        assert same_bits(layer(x), nvfp4.linear(x, *weight, weight_scale_2=1))


def test_views_are_read_as_they_are(device):
    wide = fp4(device, N + 3, 3 * K)
    values, scales = wide.values[3:, K // 2 : K], wide.scales[3:, K // 16 : K // 8]
    for x in (half(device, 3, 5, K)[:, -1], half(device, 3, K + 1)[:, 1:], half(device, K + 1)[1:]):
        got = nvfp4.linear(x, values.view(torch.float4_e2m1fn_x2), scales.view(torch.uint8), weight_scale_2=1)
        assert_close(got, x.double() @ decode(values, scales).T, BF16)


@pytest.mark.parametrize(("batches", "swizzled"), [((), False), ((), True), ((2,), False), ((2,), True)])
def test_gemm_with_fp4_on_both_sides(device, batches, swizzled):
    x, weight = fp4(device, *batches, 11, K), fp4(device, *batches, N, K)
    arrange = nvfp4.swizzle if swizzled else lambda scales: scales
    got = nvfp4.gemm(
        x.values, weight.values, arrange(weight.scales), weight_scale_2=3, x_scale=arrange(x.scales), x_global_scale=4
    )
    assert_close(got, x.exact @ weight.exact.mT * 0.75, FP16)


def rounded(x, scale_2):
    return decode(*nvfp4.quantize(x.cpu(), weight_scale_2=scale_2)).to(x.device) * scale_2


def test_fp4_arithmetic_quantises_x_as_quantize_does(device):
    x, weight = half(device, 2, 5, K).requires_grad_(), fp4(device, N, K)
    for scale in ({"x_scale_2": 2**-7}, {"x_global_scale": torch.tensor(128.0, device=device)}):
        got = nvfp4.linear(x, *weight, weight_scale_2=0.5, compute="fp4", **scale)
        assert_close(got.detach(), rounded(x.detach(), 2**-7) @ weight.exact.T / 2, BF16)
    assert_close(torch.autograd.grad(got.sum(), x)[0], weight.exact.sum(0).expand(2, 5, K) / 2, BF16, roundings=1)
    got = nvfp4.grouped(
        list(x.detach()),
        [weight.values] * 2,
        [weight.scales] * 2,
        weight_scale_2=1,
        x_scale_2=[0.3, 0.7],
        compute="fp4",
    )
    for one, given, scale in zip(got, x.detach(), (0.3, 0.7), strict=True):
        assert_close(one, rounded(given, scale) @ weight.exact.T, BF16)


def test_fp4_arithmetic_takes_each_experts_own_input_scales(device):
    x, up, down = half(device, 3, K), fp4(device, 3, 32, K), fp4(device, 3, K, 32)
    scales = torch.tensor([[0.011, 0.3, 0.05], [0.7, 0.09, 0.2]], device=device)
    ids, route_weights = torch.tensor([[2], [0], [1]], device=device), torch.ones(3, 1, device=device)
    options = {"x_scale_2": scales[0], "down_x_scale_2": scales[1], "activation": "none", "compute": "fp4"}
    got = nvfp4.moe(x, ids, route_weights, None, None, *up, *down, up_scale_2=1, down_scale_2=1, **options)
    for token, (expert,) in enumerate(ids.tolist()):
        inner = rounded(x[token], scales[0, expert].item()) @ up.exact[expert].T
        assert_close(got[token], rounded(inner.float(), scales[1, expert].item()) @ down.exact[expert].T, BF16, 1)


def test_each_segment_has_its_own_global_scale(device):
    x, weight = half(device, 2, K), fp4(device, 80, K)
    factors = torch.tensor([1.0, 2.0, 4.0], device=device)
    columns = factors.repeat_interleave(torch.tensor([48, 16, 16], device=device))
    for scales in (factors, [1, factors[1], 4.0]):
        got = nvfp4.gemm(x, *weight, weight_scale_2=scales, segments=(48, 16, 16), activation="relu2", out_dtype=FP32)
        assert_close(got, (x.double() @ weight.exact.T * columns).relu().square(), FP32)
    for scales in (factors, factors.cpu(), factors.repeat_interleave(2)[::2], [1.0, 2.0, 4.0]):
        got = nvfp4.linear(x, *weight, weight_global_scale=scales, segments=[48, 16, 16])
        assert_close(got, x.double() @ weight.exact.T / columns, BF16)


@pytest.mark.parametrize("tokens", [3, 11])
def test_out_receives_the_result(device, tokens):
    x, weight, stack = half(device, tokens, K), fp4(device, K, K), fp4(device, 2, K, K)
    ids, route = torch.ones(tokens, 1, dtype=torch.int32, device=device), torch.ones(tokens, 1, device=device)
    calls = (
        functools.partial(nvfp4.linear, x, *weight, weight_scale_2=0.5),
        functools.partial(nvfp4.gemm, x, *weight, weight_scale_2=0.5, out_dtype=FP32),
        functools.partial(nvfp4.gemv, x, *weight, weight_scale_2=0.5),
        functools.partial(nvfp4.dual, x, *weight, *weight, gate_scale_2=0.5, up_scale_2=2.0),
        functools.partial(nvfp4.moe, x, ids, route, None, None, *stack, *stack, up_scale_2=0.5, down_scale_2=0.5),
    )
    for call in calls:
        expected = call()
        for _ in range(2):
            around = torch.zeros(tokens + 2, K, dtype=expected.dtype, device=device)
            out, version = around[1:-1], around._version
            assert call(out=out) is out
            assert same_bits(out, expected)
            assert not around[[0, -1]].any()
            assert around._version > version
    with pytest.raises(ValueError, match="out shares memory"):
        calls[0](out=x)
    out = torch.empty_like(x)
    torch.compile(lambda out: calls[0](out=out), backend="aot_eager", fullgraph=True)(out)
    assert same_bits(out, calls[0]())


@pytest.mark.parametrize("tokens", [1, 11])
def test_a_residual_is_added_before_the_rounding_and_may_be_the_output(device, tokens):
    x, weight, stack = half(device, tokens, K), fp4(device, K, K), fp4(device, 1, K, K)
    ids, route = torch.zeros(tokens, 1, dtype=torch.int32, device=device), torch.ones(tokens, 1, device=device)
    experts = {"up_scale_2": 1.0, "down_scale_2": 1.0, "activation": "none"}
    once = x.double() @ weight.exact.T
    twice = x.double() @ stack.exact[0].T @ stack.exact[0].T
    cases = (
        (functools.partial(nvfp4.linear, x, *weight, weight_scale_2=1.0), once, 0),
        (functools.partial(nvfp4.gemm, x, *weight, weight_scale_2=1.0, activation="silu"), silu(once), 0),
        (functools.partial(nvfp4.moe, x, ids, route, None, None, *stack, *stack, **experts), twice, 2),
    )
    for call, exact, roundings in cases:
        rows = half(device, tokens + 1, K)
        residual, exact = rows[1:], exact + rows[1:]
        assert_close(call(residual=residual), exact, BF16, roundings)
        with pytest.raises(ValueError, match="residual has shape"):
            call(residual=rows)
        if tokens > 1:
            with pytest.raises(ValueError, match="out shares memory"):
                call(residual=residual, out=rows[:-1])
        leaf = residual.clone().requires_grad_()
        call(residual=leaf).sum().backward()
        assert torch.equal(leaf.grad, torch.ones_like(leaf))
        call(residual=residual, out=residual)
        assert_close(residual, exact, BF16, roundings)


@pytest.mark.parametrize(("tokens", "plus_one"), [(1, True), (11, False)])
def test_rmsnorm_on_the_input(device, tokens, plus_one):
    x, weight, stack = half(device, tokens, K) * 8, fp4(device, K, K), fp4(device, 1, K, K)
    ids, route = torch.zeros(tokens, 1, dtype=torch.int32, device=device), torch.ones(tokens, 1, device=device)
    norm = {"norm_weight": half(device, K + 1)[1:], "norm_eps": 16.0, "norm_plus_one": plus_one}
    wide = x.double().requires_grad_()
    normed = wide * (wide.square().mean(-1, keepdim=True) + 16).rsqrt() * (norm["norm_weight"].double() + plus_one)
    exact = normed @ weight.exact.T
    assert_close(nvfp4.linear(x, *weight, weight_scale_2=1.0, **norm), exact.detach(), BF16, 1)
    got = nvfp4.dual(x, *weight, *weight, gate_scale_2=1.0, up_scale_2=1.0, **norm)
    assert_close(got, (silu(exact) * exact).detach(), BF16, 2)
    got = nvfp4.moe(x, ids, route, None, None, *stack, *stack, up_scale_2=1, down_scale_2=1, activation="none", **norm)
    assert_close(got, normed.detach() @ stack.exact[0].T @ stack.exact[0].T, BF16, 3)

    nvfp4.linear(x.requires_grad_(), *weight, weight_scale_2=1.0, **norm).sum().backward()
    exact.sum().backward()
    assert_close(x.grad, wide.grad, BF16, 2)
    with pytest.raises(TypeError, match="both norm_weight and norm_eps"):
        nvfp4.linear(x, *weight, weight_scale_2=1.0, norm_weight=norm["norm_weight"])


@pytest.mark.parametrize("dtype", [FP16, BF16])
def test_autocast_casts_as_it_does_for_pytorchs_linear(device, dtype):
    x, weight, bias = half(device, 3, K, dtype=FP32), fp4(device, N, K), half(device, N, dtype=FP32)

    def run(x):
        both = {"gate_scale_2": 1.0, "up_scale_2": 1.0, "gate_bias": bias, "up_bias": bias}
        return nvfp4.linear(x, *weight, weight_scale_2=1.0, bias=bias), nvfp4.dual(x, *weight, *weight, **both)

    exact = x.to(dtype).double() @ weight.exact.T + bias.to(dtype)
    torch._dynamo.reset()
    with torch.autocast(device.type, dtype):
        for got in (run(x), run(x.to(dtype)), torch.compile(run, backend="eager", fullgraph=True)(x)):
            assert_close(got[0], exact, dtype)
            assert_close(got[1], silu(exact) * exact, dtype)
    with pytest.raises(TypeError, match=r"x is torch\.float32"):
        run(x)


@pytest.mark.parametrize(("x_batches", "weight_batches"), [((), ()), ((3,), (3,)), ((3,), ()), ((), (3,))])
def test_gemv_shares_an_operand_that_has_no_batches(device, x_batches, weight_batches):
    x, weight = fp4(device, *x_batches, K), fp4(device, *weight_batches, N, K)
    exact = (weight.exact @ x.exact.unsqueeze(-1)).squeeze(-1)
    for scales in (x.scales, nvfp4.swizzle(x.scales.unsqueeze(-2))):
        assert_close(nvfp4.gemv(x.values, *weight, weight_scale_2=2, x_scale=scales, x_scale_2=3), exact * 6, FP16)
    assert_close(nvfp4.gemv(x.exact.to(BF16), *weight, weight_global_scale=2, out_dtype=FP32), exact / 2, FP32)


def test_dual_keeps_gate_and_up_apart(device):
    x, gate, up = half(device, 2, 5, K), fp4(device, N, K), fp4(device, N, K)
    gate_bias, up_bias = half(device, N), half(device, N)
    g, u = x.double() @ gate.exact.T * 2, x.double() @ up.exact.T / 4
    scales = {"gate_scale_2": 2, "up_global_scale": 4}
    assert_close(nvfp4.dual(x, *gate, *up, **scales), silu(g) * u, BF16)
    got = nvfp4.dual(x, *gate, *up, **scales, gate_bias=gate_bias, up_bias=up_bias, activation="gelu_tanh")
    assert_close(got, gelu(g + gate_bias, approximate="tanh") * (u + up_bias), BF16)
    got = nvfp4.dual(x, *gate, *up, **scales, activation="silu_clamp", clamp_limit=2)
    assert_close(got, silu(g.clamp(max=2)) * u.clamp(-2, 2), BF16)


EPILOGUES = [
    ({"activation": "gelu"}, lambda g, u: gelu(g) * u),
    ({"activation": "swiglustep", "clamp_limit": 1.5}, lambda g, u: silu(g).clamp(max=1.5) * u.clamp(-1.5, 1.5)),
    ({"activation": "swiglu_oai", "clamp_limit": 2.0}, lambda g, u: swiglu_oai(g, u, 1.702, 2)),
    ({"activation": "swiglu_oai", "clamp_limit": 1.0, "alpha": 0.5}, lambda g, u: swiglu_oai(g, u, 0.5, 1)),
]


def swiglu_oai(g, u, alpha, limit):
    g = g.clamp(max=limit)
    return g * torch.sigmoid(alpha * g) * (u.clamp(-limit, limit) + 1)


def test_dual_with_each_activation_and_with_alternating_rows(device):
    x, both, bias = half(device, 3, K), fp4(device, 2 * N, K), half(device, 2 * N)
    sums = x.double() @ both.exact.T
    g, u = sums[:, 0::2] * 2 + bias[0::2], sums[:, 1::2] / 4 + bias[1::2]
    scales = {"gate_scale_2": 2.0, "up_global_scale": 4.0}
    apart = [part[start::2] for start in (0, 1) for part in both]
    biases = {"gate_bias": bias[0::2].contiguous(), "up_bias": bias[1::2].contiguous()}
    for keywords, activate in EPILOGUES:
        assert_close(nvfp4.dual(x, *apart, **scales, **biases, **keywords), activate(g, u), BF16)
    for block_scales in (both.scales, nvfp4.swizzle(both.scales)):
        got = nvfp4.dual(x, None, None, both.values, block_scales, **scales, up_bias=bias, interleaved=True)
        assert_close(got, silu(g) * u, BF16)


@pytest.mark.parametrize(
    ("tokens", "interleaved", "route_on_input", "epilogue"),
    [(1, True, False, 2), (10, False, True, 0), (5, True, True, 1)],
)
def test_moe_with_biases_and_a_map_of_experts(device, tokens, interleaved, route_on_input, epilogue):
    experts, hidden, inter = 3, 32, 48
    both, down = fp4(device, experts, 2 * inter, hidden), fp4(device, experts, hidden, inter)
    bias, down_bias = half(device, experts, 2 * inter), half(device, experts, hidden)
    x, route = half(device, tokens, hidden), torch.rand(tokens, 4, device=device)
    ids = torch.stack([torch.randperm(6)[:4] - 1 for _ in range(tokens)]).to(device)
    expert_map = torch.tensor([2, -1, 0, -1, 1], dtype=torch.int32, device=device)
    keywords, activate = EPILOGUES[epilogue]
    keywords = keywords | {"gate_scale_2": 2.0, "up_scale_2": 0.5, "down_scale_2": 0.25, "down_bias": down_bias}
    keywords |= {"route_on_input": route_on_input, "expert_map": expert_map}
    if interleaved:
        gate, up = slice(0, None, 2), slice(1, None, 2)
        got = nvfp4.moe(x, ids, route, None, None, *both, *down, up_bias=bias, interleaved=True, **keywords)
    else:
        gate, up = slice(inter), slice(inter, None)
        biases = {"gate_bias": bias[:, gate].contiguous(), "up_bias": bias[:, up].contiguous()}
        halves = [part[:, rows] for rows in (gate, up) for part in both]
        got = nvfp4.moe(x, ids, route, *halves, *down, **biases, **keywords)

    exact = torch.zeros_like(x, dtype=torch.float64)
    for number, e in ((0, 2), (2, 0), (4, 1)):
        chosen, weight = (ids == number).any(-1, keepdim=True), (route * (ids == number)).sum(-1, keepdim=True)
        sums = x.double() @ both.exact[e].T * (weight if route_on_input else 1)
        middle = activate(sums[:, gate] * 2 + bias[e, gate], sums[:, up] / 2 + bias[e, up])
        exact += (middle @ down.exact[e].T / 4 + down_bias[e]) * (chosen if route_on_input else weight)
    assert_close(got, exact, BF16, roundings=2)


def test_grouped_sizes_change_without_a_new_plan(device):
    weights = [fp4(device, 16, 32), fp4(device, N, K), fp4(device, 24, 16)]
    after_first = None
    for sizes in ((5, 0, 1), (0, 9, 3), (0, 0, 0)):
        xs = [fp4(device, m, weight.values.shape[1] * 2) for m, weight in zip(sizes, weights, strict=True)]
        values, x_scales = zip(*xs, strict=True)
        outputs = nvfp4.grouped(
            values, *zip(*weights, strict=True), weight_scale_2=[1, 2, 3], x_scale=x_scales, x_global_scale=[4, 2, 1]
        )
        for got, x, weight, factor in zip(outputs, xs, weights, (0.25, 1, 3), strict=True):
            assert_close(got, x.exact @ weight.exact.T * factor, FP16)
        after_first = after_first or nvfp4.counters()
    assert nvfp4.counters() == after_first
    assert nvfp4.grouped([], [], [], weight_scale_2=1) == []


@pytest.mark.parametrize(("gated", "id_type"), [(True, torch.int32), (False, torch.int64)])
def test_moe(device, gated, id_type):
    experts, hidden, inter = 4, 32, 48
    gate, up, down = (
        fp4(device, experts, inter, hidden),
        fp4(device, experts, inter, hidden),
        fp4(device, experts, hidden, inter),
    )
    x, route_weights = half(device, 2, 5, hidden), torch.rand(2, 5, 2, device=device)
    ids = torch.randint(-1, experts, (2, 5, 2), dtype=id_type, device=device)
    factors = torch.tensor([1.0, 2.0, 3.0, 4.0], device=device)
    scales = {"up_scale_2": torch.tensor([0.5], device=device), "down_global_scale": factors}
    if gated:
        got = nvfp4.moe(x, ids, route_weights, *gate, *up, *down, gate_scale_2=0.25, **scales)
    else:
        got = nvfp4.moe(x, ids, route_weights, None, None, *up, *down, activation="relu2", **scales)

    exact = torch.zeros_like(x, dtype=torch.float64)
    for e in range(experts):
        u = x.double() @ up.exact[e].T / 2
        middle = silu(x.double() @ gate.exact[e].T / 4) * u if gated else u.relu().square()
        exact += middle @ down.exact[e].T / factors[e] * (route_weights * (ids == e)).sum(-1, keepdim=True)
    assert_close(got, exact, BF16, roundings=2)


@pytest.mark.parametrize("swizzled", [False, True])
def test_the_device_quantiser_gives_the_hosts_bits(device, swizzled):
    x = half(device, 11, K)
    expected = nvfp4.quantize(x.cpu(), weight_global_scale=700.0, swizzled=swizzled)
    if device.type == "cuda":
        got = nvfp4.quantize(x, weight_global_scale=torch.tensor(700.0, device=device), swizzled=swizzled)
    else:  # the simulator's tensors look like the host's
        got = [torch.empty_like(tensor) for tensor in expected]
        nvfp4._ops._device_quantize(x, nvfp4._operands.Factor(None, 700.0, True), *got, swizzled)
    assert all(same_bits(a.cpu(), b) for a, b in zip(got, expected, strict=True))


def test_the_layer_keeps_its_bytes_through_casts_and_state_dicts(device):
    weight, bias = fp4("cpu", N, K), half("cpu", N)
    layer = nvfp4.Linear(*weight, weight_global_scale=3.001, bias=bias).to(device).float().half()
    assert same_bits(layer.weight_scale.cpu(), weight.scales)
    assert layer.weight_global_scale.item() == torch.tensor(3.001).item()
    assert list(layer.state_dict()) == ["bias", "weight", "weight_scale", "weight_global_scale"]

    other = nvfp4.Linear(*fp4(device, N, K), weight_global_scale=1, bias=half(device, N, dtype=FP16))
    other.load_state_dict(layer.state_dict())
    x = half(device, K, 3, dtype=FP16).T
    assert_close(other(x).cpu(), x.double().cpu() @ weight.exact.T / 3.001 + bias.half(), FP16)
