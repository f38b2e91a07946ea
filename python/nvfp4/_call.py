"""One description of a call to any operation. torch.compile traces this file, so it reads only shapes and dtypes."""

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._operands import BLOCK, HALF_TYPES, OUTPUT_TYPES, require_dtype, require_one_global_scale, swizzled_shape

MATRICES = ("x", "weight", "gate", "up", "down")
GLOBAL_SCALES = tuple(f"{name}_{kind}" for name in (*MATRICES, "down_x") for kind in ("scale_2", "global_scale"))
BIASES = ("bias", "gate_bias", "up_bias", "down_bias")
_NUMBERS = ("clamp_limit", "alpha", "norm_eps")
_FLAGS = ("interleaved", "route_on_input", "norm_plus_one", "constant_weights")
_OPTIONS = ("activation", "segments", "max_m", "out_dtype", "compute", *_FLAGS)
_LISTS = ("x", "x_scale", "weight", "weight_scale", "max_m")


class Options(NamedTuple):
    activation: str = "none"
    sizes: tuple[int, ...] = ()  # `segments`, or `max_m`
    out_dtype: torch.dtype | None = None
    compute: str | None = None  # the settings' by default
    interleaved: bool = False
    route_on_input: bool = False
    norm_plus_one: bool = False
    constant_weights: bool = False
    exact: bool = False  # the plan is for this count of tokens alone
    swizzled: bool = False  # of quantize's result


class Call(NamedTuple):
    """Its operands are tensors and floats, under their keywords. The items of a list are `x[0]`, `x[1]` and so on."""

    operation: str
    operands: dict[str, Any]
    options: Options = Options()

    def parts(self, name: str) -> list[str]:
        return [key for key in self.operands if key.startswith(f"{name}[")]

    @property
    def x(self) -> Tensor:
        x: Tensor = self.operands["x[0]" if self.operation == "grouped" else "x"]
        return x


def keyword(name: str) -> str:
    return name.split("[")[0]


def leaves(keywords: dict[str, Any]) -> dict[str, Any]:
    """Each list replaced by its items, in the launcher's order."""
    flat = {}
    for name, value in keywords.items():
        if isinstance(value, (Tensor, str)) or not isinstance(value, Sequence):
            flat[name] = value
        else:
            flat.update({f"{name}[{index}]": item for index, item in enumerate(value)})
    return flat


def _require_companions(operation: str, given: dict[str, Any]) -> None:
    """Which arguments must come with which."""
    interleaved = given.get("interleaved")
    if interleaved and any(name in given for name in ("gate", "gate_scale", "gate_bias")):
        raise TypeError("with interleaved=True, up holds the gate too; gate, gate_scale and gate_bias must be None")
    gate = ["gate" in given, "gate_scale" in given, "gate_scale_2" in given or "gate_global_scale" in given]
    if not interleaved and any(gate) != all(gate):
        raise TypeError("give gate, gate_scale and the gate's global scale together, or none of them")
    if ("norm_weight" in given) != ("norm_eps" in given) or (given.get("norm_plus_one") and "norm_eps" not in given):
        raise TypeError("a norm needs both norm_weight and norm_eps")

    matrices = {"dual": ["up"], "moe": ["up", "down"]}.get(operation, ["weight"])
    if "gate" in given or (operation == "dual" and not interleaved):
        matrices = ["gate", *matrices]
    for name in ("x", *matrices, *(f"{name}_scale" for name in matrices)):
        if name not in given:
            raise TypeError(f"{name} is None; it must be a tensor")
    for name in matrices + ["gate"] * bool(interleaved) + ["x"] * ("x_scale" in given):
        require_one_global_scale(name, given.get(f"{name}_scale_2"), given.get(f"{name}_global_scale"))
    biases = [f"{name}_bias" for name in matrices]
    if any(name in given for name in BIASES[1:]) and [name for name in BIASES if name in given] != biases:
        raise TypeError(f"give {' and '.join(biases)} together, or {'neither' if len(biases) == 2 else 'none'}")
    for name in _LISTS if operation == "grouped" else ():
        if name in given and len(given[name]) != len(given["x"]):
            raise ValueError(f"x has {len(given['x'])} groups and {name} has {len(given[name])}; they must be equal")


def _operand(name: str, value: object) -> Tensor | float:
    is_scale, is_number = keyword(name) in GLOBAL_SCALES, name in _NUMBERS
    if isinstance(value, Tensor) and not is_number:
        return value
    if (is_scale or is_number) and isinstance(value, (float, int, Real, Tensor)):
        return float(value)
    accepted = "a number or a tensor" if is_scale else "a number" if is_number else "a tensor"
    raise TypeError(f"{name} is a {type(value).__name__}; it must be {accepted}")


def from_keywords(operation: str, keywords: dict[str, Any]) -> Call:
    """For the arguments of one of the public functions."""
    given = {name: value for name, value in keywords.items() if value is not None}
    for name in _FLAGS:
        if not isinstance(given.get(name, False), int):
            raise TypeError(f"{name} is a {type(given[name]).__name__}; it must be True or False")
    _require_companions(operation, given)
    if "out_dtype" in given:
        require_dtype("out_dtype", given["out_dtype"], OUTPUT_TYPES)
    options = Options(
        given.get("activation", "none"),
        tuple(operator.index(size) for size in given.get("segments", given.get("max_m", ()))),
        given.get("out_dtype"),
        given.get("compute"),
        *[bool(given.get(name)) for name in _FLAGS],
    )
    flat = leaves({name: value for name, value in given.items() if name not in _OPTIONS})
    return Call(operation, {name: _operand(name, value) for name, value in flat.items()}, options)


def output_dtype(call: Call) -> torch.dtype:
    if call.options.out_dtype is not None:
        return call.options.out_dtype
    return call.x.dtype if call.x.dtype in HALF_TYPES else torch.float16


def _product_shape(x: Tensor, weight: Tensor, interleaved: bool = False) -> tuple[int, ...]:
    if not x.dim() or weight.dim() < 2:
        raise ValueError(
            f"x has shape {list(x.shape)} and the weight {list(weight.shape)}; they must be [..., K] and [N, K/2]"
        )
    return (*x.shape[:-1], weight.shape[-2] // 2 if interleaved else weight.shape[-2])


def _gemv_shape(x: Tensor, weight: Tensor) -> tuple[int, ...]:
    if x.dim() not in (1, 2) or weight.dim() not in (2, 3):
        raise ValueError(
            f"x has shape {list(x.shape)} and weight {list(weight.shape)};"
            " they must be [K] or [L, K], and [M, K/2] or [L, M, K/2]"
        )
    return (*(weight.shape[:-2] or x.shape[:-1]), weight.shape[-2])


def quantized_shapes(x: Tensor, swizzled: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if x.dim() < 1 + swizzled or x.shape[-1] % BLOCK:
        form = "[..., M, K]" if swizzled else "[..., K]"
        raise ValueError(f"x has shape {list(x.shape)}; it must be {form}, with K a multiple of {BLOCK}")
    *leading, k = x.shape
    scales = swizzled_shape(tuple(leading[:-1]), leading[-1], k) if swizzled else (*leading, k // BLOCK)
    return (*leading, k // 2), scales


def outputs(call: Call) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    """The shape and dtype of each result, under the name that it has as an operand."""
    operation, given, options = call
    if operation == "quantize":
        values, scales = quantized_shapes(call.x, options.swizzled)
        return {"out": (values, torch.uint8), "out_scale": (scales, torch.float8_e4m3fn)}
    if operation == "global_scale":
        return {"out": ((), torch.float32)}
    dtype = output_dtype(call)
    if operation == "grouped":
        groups = range(len(call.parts("x")))
        return {f"out[{i}]": (_product_shape(given[f"x[{i}]"], given[f"weight[{i}]"]), dtype) for i in groups}
    if operation == "moe":
        return {"out": (tuple(call.x.shape), dtype)}
    if operation == "gemv":
        return {"out": (_gemv_shape(call.x, given["weight"]), dtype)}
    return {
        "out": (_product_shape(call.x, given["up" if operation == "dual" else "weight"], options.interleaved), dtype)
    }


def require_fitting_output(name: str, out: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    require_dtype(name, out.dtype, (dtype,))
    if out.shape != shape or not out.is_contiguous():
        raise ValueError(
            f"{name} has shape {list(out.shape)} and strides {list(out.stride())};"
            f" it must be {list(shape)}, and contiguous"
        )
