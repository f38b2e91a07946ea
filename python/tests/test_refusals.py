import pytest
import torch
from reference import fp4, half

import nvfp4

N, K = 32, 64


def transposed(tensor):
    return tensor.view(torch.uint8).T.contiguous().T.view(tensor.dtype)


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("x", lambda x: x.float(), TypeError, "x.* is torch.float32"),
        ("x", lambda x: x[:, :48], ValueError, "x has K = 48 and weight has K = 64"),
        ("x", lambda x: x.T.contiguous().T, ValueError, "x has strides.*contiguous"),
        ("x", lambda x: x[0, 0], ValueError, r"x has shape \[\]"),
        ("weight", lambda w: w.view(torch.int8), TypeError, "weight is torch.int8"),
        ("weight", lambda w: w.to("meta"), ValueError, "is on meta"),
        ("weight", transposed, ValueError, "weight has shape.*contiguous"),
        ("weight", lambda w: w[:, :25], ValueError, "K a multiple of 16"),
        ("weight", lambda w: w[None], ValueError, r"must be \[N, K/2\]"),
        ("weight", lambda w: w.new_zeros(w.numel() + 1)[1:].view_as(w), ValueError, "alignment"),
        ("weight_scale", lambda s: s.float(), TypeError, "weight_scale is torch.float32"),
        ("weight_scale", lambda s: s.view(torch.float8_e5m2), TypeError, "weight_scale is torch.float8_e5m2"),
        ("weight_scale", transposed, ValueError, "weight_scale has shape.*contiguous"),
        ("weight_scale", lambda s: s[1:], ValueError, r"must be \[32, 4\], or swizzled \[1, 1, 32, 4, 4\]"),
        ("weight_scale_2", lambda _: None, TypeError, "exactly one of"),
        ("weight_global_scale", lambda _: 2.0, TypeError, "exactly one of"),
        ("weight_scale_2", lambda s: s.half(), TypeError, "weight_scale_2 is torch.float16"),
        ("weight_scale_2", lambda s: s.repeat(2), ValueError, "weight_scale_2 has shape.*one value"),
        ("weight_scale_2", lambda _: "2", TypeError, "number or a tensor"),
        ("weight_scale_2", lambda _: float("nan"), ValueError, "global_scale"),
        ("bias", lambda b: b.half(), TypeError, "bias is torch.float16"),
        ("bias", lambda b: b[1:], ValueError, r"bias has shape \[31\]"),
        ("bias", lambda b: b.repeat(2)[::2], ValueError, "bias has strides"),
    ],
)
def test_linear_names_the_bad_argument(device, name, change, error, message):
    weight = fp4(device, N, K)
    arguments = {"x": half(device, 2, K), "weight": weight.values, "weight_scale": weight.scales}
    arguments |= {"weight_scale_2": torch.ones((), device=device), "bias": half(device, N)}
    if name != "weight_scale_2":
        arguments["weight_scale_2"] = 1
    nvfp4.linear(**arguments)  # what passed before must not excuse the change
    arguments[name] = change(arguments.get(name))
    with pytest.raises(error, match=message):
        nvfp4.linear(**arguments)


@pytest.mark.parametrize("name", ["x", "weight", "weight_scale", "bias"])
def test_a_tensor_on_the_cpu_is_refused(gpu, name):
    weight = fp4(gpu, N, K)
    arguments = {"x": half(gpu, 2, K), "weight": weight.values, "weight_scale": weight.scales, "bias": half(gpu, N)}
    arguments[name] = arguments[name].cpu()
    with pytest.raises(ValueError, match="on cpu;"):
        nvfp4.linear(**arguments, weight_scale_2=1)


def test_products_need_a_cuda_device(monkeypatch):
    if real := getattr(nvfp4._cuda.ordinal, "__defaults__", None):
        monkeypatch.setattr(nvfp4._cuda, "ordinal", real[0])
    with pytest.raises(ValueError, match="on a CUDA device"):
        nvfp4.linear(half("cpu", 2, K), *fp4("cpu", N, K), weight_scale_2=1)


def test_operands_that_disagree_are_refused(device):
    x, weight, stack = half(device, 2, K), fp4(device, N, K), fp4(device, 3, N, K)
    one = {"weight_scale_2": 1}
    both = {"gate_scale_2": 1, "up_scale_2": 1}
    ids, route = torch.zeros(2, 1, dtype=torch.int32, device=device), torch.ones(2, 1, device=device)
    down = fp4(device, 3, K, N)

    def moe(ids=ids, route=route, down=down, scale=1, **more):
        return nvfp4.moe(x, ids, route, *stack, *stack, *down, **both, down_scale_2=scale, **more)

    def alternating(up):
        return nvfp4.dual(x, None, None, *up, **both, interleaved=True)

    biases = {"gate_bias": half(device, 3, N), "up_bias": half(device, 3, N)}

    cases = {
        "a 16-bit one takes it only with compute='fp4'": lambda: nvfp4.gemm(x, *weight, **one, x_scale_2=2),
        "without x_scale": lambda: nvfp4.gemm(weight.values, *weight, **one),
        "one of x_scale_2": lambda: nvfp4.gemm(weight.values, *weight, **one, x_scale=weight.scales),
        "for stacked weights": lambda: nvfp4.gemm(x, *stack, **one),
        "activation is 'silu,l=2'": lambda: nvfp4.gemm(x, *weight, **one, activation="silu,l=2"),
        "clamp_limit": lambda: nvfp4.gemm(x, *weight, **one, clamp_limit=3),
        "segment": lambda: nvfp4.gemm(x, *weight, **one, segments=(16, 8)),
        "3 global scales; it must have 2": lambda: nvfp4.gemm(x, *weight, weight_scale_2=[1, 2, 3], segments=(16, 16)),
        "out_dtype is torch.int8": lambda: nvfp4.gemm(x, *weight, **one, out_dtype=torch.int8),
        "2 batches and weight 3": lambda: nvfp4.gemv(x, *stack, **one),
        "same shapes and strides": lambda: nvfp4.dual(x, *weight, *fp4(device, 16, K), **both),
        "or neither": lambda: nvfp4.dual(x, *weight, *weight, **both, gate_bias=half(device, N)),
        "2 groups and weight has 1": lambda: nvfp4.grouped([x, x], [weight.values], [weight.scales], **one),
        "the groups differ": lambda: nvfp4.grouped([x, x.half()], [weight.values] * 2, [weight.scales] * 2, **one),
        "gaps between its rows": lambda: nvfp4.grouped([x], [weight.values[::2]], [weight.scales[::2]], **one),
        "from 0 to 1": lambda: nvfp4.grouped([x], [weight.values], [weight.scales], **one, max_m=[1]),
        "ids is torch.int16": lambda: moe(ids=ids.short()),
        "ids has shape": lambda: moe(ids=ids[:1]),
        "route_weights is torch.bfloat16": lambda: moe(route=route.bfloat16()),
        "down has shape": lambda: moe(down=stack),
        "down_bias together": lambda: moe(**biases),
        r"down_bias has shape \[3, 32\]": lambda: moe(**biases, down_bias=half(device, 3, N)),
        "expert_map is torch.int64": lambda: moe(expert_map=torch.zeros(4, dtype=torch.int64, device=device)),
        "alpha was given": lambda: moe(alpha=2.0),
        "clamp_limit is 0": lambda: moe(activation="swiglustep"),
        "up holds the gate too": lambda: moe(interleaved=True),
        "up has 31 rows": lambda: alternating(fp4(device, 31, K)),
        "gate is None": lambda: nvfp4.dual(x, None, None, *weight, up_scale_2=1),
        "weight is a str": lambda: nvfp4.linear(x, "weight", weight.scales, **one),
        "out is torch.float16": lambda: nvfp4.linear(x, *weight, **one, out=half(device, 2, N).half()),
        r"out has shape \[32, 2\]": lambda: nvfp4.linear(x, *weight, **one, out=half(device, N, 2)),
        "and contiguous": lambda: nvfp4.linear(x, *weight, **one, out=half(device, N, 2).T),
        "3 contiguous values": lambda: moe(scale=torch.ones(2, device=device)),
    }
    for message, call in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize(
    "bad", [{"effort": "high"}, {"compiler": "gcc"}, {"compute": "fp9"}, {"max_tokens": 0}, {"budget_seconds": -1}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        nvfp4.configure(**bad)
