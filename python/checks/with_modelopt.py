"""Quantises and dequantises with NVIDIA ModelOpt. Nothing here uses libnvfp4."""

from pathlib import Path
from typing import Any

import torch
from modelopt.torch import quantization
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from torch import Tensor

PARTS = ("weight", "weight_scale", "weight_scale_2")


def dequantize(values: Tensor, scales: Tensor, scale_2: Tensor) -> Tensor:
    """In fp32."""
    packed = NVFP4QTensor(torch.Size((len(values), values.shape[1] * 2)), torch.float32, values)
    result: Tensor = packed.dequantize(scale=scales, double_scale=scale_2, block_sizes={-1: 16})
    return result


def save_quantized(model: Any, ids: Tensor, folder: Path) -> None:
    quantization.quantize(model, quantization.NVFP4_DEFAULT_CFG, lambda calibrating: calibrating(ids))
    export_hf_checkpoint(model, export_dir=folder)
