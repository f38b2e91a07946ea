"""Quantises and dequantises with compressed-tensors. Nothing here uses libnvfp4."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import quantize_and_pack_fp4, unpack_fp4_from_uint8
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationStatus,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import dequantize as scale_values
from compressed_tensors.quantization.lifecycle.forward import forward_quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torch import Tensor

SCHEME = preset_name_to_scheme("NVFP4", ["Linear"])
PARTS = ("weight_packed", "weight_scale", "weight_global_scale")


def calibrate(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The block scales and the global scale, from minima and maxima."""
    global_scale = generate_gparam(weight.min(), weight.max())
    blocks = weight.unflatten(-1, (-1, 16))
    return calculate_qparams(blocks.amin(-1), blocks.amax(-1), SCHEME.weights, global_scale)[0], global_scale


def quantize(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scales, global_scale = calibrate(weight)
    return quantize_and_pack_fp4(weight, scales, global_scale), scales.to(torch.float8_e4m3fn), global_scale


def dequantize(values: Tensor, scales: Tensor, global_scale: Tensor) -> Tensor:
    """In fp32."""
    codes = unpack_fp4_from_uint8(values, values.shape[0], values.shape[1] * 2, torch.float32)
    result: Tensor = scale_values(codes, scales.float(), args=SCHEME.weights, global_scale=global_scale)
    return result


def simulate(x: Tensor, tensors: dict[str, Tensor], name: str) -> Tensor:
    """A checkpoint's layer with its input quantised too, in fp32."""
    layer = SimpleNamespace(
        quantization_status=QuantizationStatus.FROZEN, input_global_scale=tensors[f"{name}.input_global_scale"]
    )
    rounded: Tensor = forward_quantize(layer, x.float(), "input", SCHEME.input_activations)
    return rounded @ dequantize(*(tensors[f"{name}.{part}"] for part in PARTS)).T


def save_quantized(model: Any, ids: Tensor, folder: Path) -> None:
    inputs: dict[Any, Tensor] = {}
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, given: inputs.update({module: given[0].float()}) if isinstance(module, torch.nn.Linear) else None
    )
    with hook:
        model(ids)
    apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": SCHEME}, ignore=["lm_head"]))
    for module in model.modules():
        if hasattr(module, "weight_global_scale"):
            scales, global_scale = calibrate(module.weight.data)
            module.weight_scale.data.copy_(scales)
            module.weight_global_scale.data.copy_(global_scale)
            module.input_global_scale.data.copy_(generate_gparam(*inputs[module].aminmax()))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
