"""The layers that stand in for a model's own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .. import _modules
from .._format import dequantize
from .._functions import linear, moe
from .._runtime import Compute

Operand = tuple[Tensor, Tensor, Tensor | None, Tensor | None]  # values, scales, scale_2 and global_scale


class Arithmetic(NamedTuple):
    compute: Compute | None = None
    x_scale_2: float | None = None
    x_global_scale: float | None = None


def product(
    x: Tensor, operand: Operand, bias: Tensor | None, segments: tuple[int, ...], arithmetic: Arithmetic
) -> Tensor:
    values, scales, scale_2, global_scale = operand
    compute, x_scale_2, x_global_scale = arithmetic
    return linear(
        x.contiguous(),
        values,
        scales,
        weight_scale_2=scale_2,
        weight_global_scale=global_scale,
        x_scale_2=x_scale_2,
        x_global_scale=x_global_scale,
        bias=bias,
        segments=segments,
        compute=compute,
        constant_weights=True,
    )


class Linear(_modules.Linear, nn.Linear):  # type: ignore[misc]
    """An nn.Linear too, so that PEFT adapts it."""

    values_name = "weight"
    arithmetic = Arithmetic()
    _is_hf_initialized = True

    def __init__(self, operand: Operand, bias: Any, segments: tuple[int, ...], compute_dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = len(operand[0]), operand[0].shape[1] * 2
        self.segments, self.compute_dtype = segments, compute_dtype
        self.joint: Any = None  # where its result may come from, with those of its siblings
        self.place = 0
        self.hold(operand)
        self.register_parameter("bias", bias)

    def hold(self, operand: Operand) -> None:
        names = (self.values_name, "weight_scale", "weight_scale_2", "weight_global_scale")
        self._buffers.update(zip(names, operand, strict=True))

    def operand(self) -> Operand:
        held: dict[str, Any] = self._buffers  # as attributes, they would cost a microsecond each
        return held[self.values_name], held["weight_scale"], held["weight_scale_2"], held["weight_global_scale"]

    def forward(self, x: Tensor) -> Tensor:
        operand, bias = self.operand(), self._parameters["bias"]
        shared: Tensor | None = self.joint and self.joint.result(self.place, x, operand, bias, self.arithmetic)
        return product(x, operand, bias, self.segments, self.arithmetic) if shared is None else shared

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.compute_dtype = fn(torch.empty(0, dtype=self.compute_dtype)).dtype
        return super()._apply(fn, recurse)

    def decode(self) -> Tensor:
        values, scales, scale_2, global_scale = self.operand()
        weight = dequantize(values, scales, weight_scale_2=1.0)
        for index, rows in enumerate(weight.split(self.segments or len(weight))):
            if scale_2 is not None:
                rows *= scale_2.flatten()[index]
            elif global_scale is not None:
                rows /= global_scale.flatten()[index]
        return weight.to(self.compute_dtype)


class _Decoded(Tensor):
    """A layer's weight in 16 bits, which is computed only if more than its type, shape or device is used."""

    layer: Linear
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, layer: Linear) -> Tensor:
        shape, device = (layer.out_features, layer.in_features), layer.operand()[0].device
        weight = Tensor._make_wrapper_subclass(cls, shape, dtype=layer.compute_dtype, device=device)
        weight.layer = layer
        return weight

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if function is torch.ops.aten.detach.default:
            return cls.of(args[0].layer)
        if function._schema.is_mutable and isinstance(args[0], cls):
            raise RuntimeError("this weight is NVFP4, and cannot be changed in place")
        args, kwargs = tree_map_only(cls, lambda weight: weight.layer.decode(), (args, kwargs or {}))
        return function(*args, **kwargs)


class ReadableLinear(Linear):
    """For a layer whose `weight` the model's own code uses. The packed values are `weight_packed`."""

    values_name = "weight_packed"

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.decode() if torch.compiler.is_compiling() else _Decoded.of(self)


class Experts(_modules.Quantized):
    """`nvfp4.moe`, called as transformers calls a block of experts. Biases keep transformers' names."""

    compute: Compute | None = None
    _is_hf_initialized = True

    def __init__(self, operands: dict[str, Operand], biases: dict[str, Any], epilogue: dict[str, Any]) -> None:
        """If gate and up rows alternate, both operands have the same values and scales, which are held once."""
        super().__init__()
        self.num_experts, self.epilogue, self.activation = len(operands["up"][0]), epilogue, epilogue["activation"]
        for role, operand in operands.items():
            self._hold(role, *operand)
        if epilogue.get("interleaved") or "gate" not in operands:
            self._buffers.update(gate=None, gate_scale=None)
        for name, bias in biases.items():
            self.register_parameter(name, bias)

    def _biases(self) -> dict[str, Tensor]:
        first, down = (bias for bias in self._parameters.values() if bias is not None)
        if self._buffers["gate"] is None:
            return {"up_bias": first, "down_bias": down}
        gate, up = first.chunk(2, -1)
        return {"gate_bias": gate.contiguous(), "up_bias": up.contiguous(), "down_bias": down}

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        arguments: dict[str, Any] = self._buffers | self.epilogue | (self._biases() if self._parameters else {})
        ids, route_weights = top_k_index.int().contiguous(), top_k_weights.float().contiguous()
        x = hidden_states.contiguous()
        return moe(x, ids, route_weights, compute=self.compute, constant_weights=True, **arguments)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in ({"num_experts": self.num_experts} | self.epilogue).items())
