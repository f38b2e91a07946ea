"""Layers that hold NVFP4 weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ._functions import Scale, linear, one_factor
from ._operands import require_dtype, require_fp4

_BITS = {torch.float4_e2m1fn_x2: torch.uint8, torch.float8_e4m3fn: torch.uint8, torch.float32: torch.int32}


class Quantized(nn.Module):
    """Its buffers follow the module from device to device, but keep their dtypes through .half() or .to(dtype)."""

    def _hold(
        self, name: str, values: Tensor, scales: Tensor, scale_2: Scale | None, global_scale: Scale | None
    ) -> None:
        require_fp4(name, values, scales)
        factor = one_factor(name, scale_2, global_scale)
        scale = torch.tensor(factor.number, dtype=torch.float32) if factor.tensor is None else factor.tensor
        require_dtype(factor.keyword(name), scale.dtype, (torch.float32,))
        scale = scale.detach().to(values.device)
        self.register_buffer(name, values.detach())
        self.register_buffer(f"{name}_scale", scales.detach())
        self.register_buffer(f"{name}_scale_2", None if factor.divides else scale)
        self.register_buffer(f"{name}_global_scale", scale if factor.divides else None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def keeping_bits(tensor: Tensor) -> Tensor:
            if tensor.dtype in _BITS and any(tensor is buffer for buffer in self._buffers.values()):
                bits = tensor.view(_BITS[tensor.dtype])
                return tensor if (moved := fn(bits)) is bits else moved.view(tensor.dtype)
            return fn(tensor)

        return super()._apply(keeping_bits, recurse)  # type: ignore[no-untyped-call]


class Linear(Quantized):
    """`nvfp4.linear` as a layer. It holds the given tensors, uncopied, under the same names."""

    weight: Tensor
    weight_scale: Tensor
    weight_scale_2: Tensor | None
    weight_global_scale: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        weight_scale: Tensor,
        *,
        weight_scale_2: Scale | None = None,
        weight_global_scale: Scale | None = None,
        bias: Tensor | None = None,
    ) -> None:
        nn.Module.__init__(self)  # the loader's layers are nn.Linear too, and must not run its __init__
        if weight.dim() != 2:
            raise ValueError(f"weight has shape {list(weight.shape)}; it must be [N, K/2]")
        self.out_features, self.in_features = weight.shape[0], weight.shape[1] * 2
        self._hold("weight", weight, weight_scale, weight_scale_2, weight_global_scale)
        self.register_parameter("bias", None if bias is None else nn.Parameter(bias.detach(), requires_grad=False))

    def forward(self, x: Tensor) -> Tensor:
        held: dict[str, Any] = self._buffers  # as attributes, they would cost a microsecond each
        return linear(
            x.contiguous(),
            held["weight"],
            held["weight_scale"],
            weight_scale_2=held["weight_scale_2"],
            weight_global_scale=held["weight_global_scale"],
            bias=self.bias,
        )

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
