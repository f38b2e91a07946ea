"""Compares nvfp4.quantize with compressed-tensors on every linear layer of a real model. Needs no GPU."""

from collections import Counter

import real_model
import torch
import with_compressed_tensors as producer
from torch import Tensor

import nvfp4


def differences(weight: Tensor) -> Counter[str]:
    values, scales, global_scale = producer.quantize(weight)
    our_values, our_scales = nvfp4.quantize(weight, weight_global_scale=global_scale)
    same_scale = our_scales.view(torch.uint8) == scales.view(torch.uint8)
    steps = (our_scales.view(torch.uint8).int() - scales.view(torch.uint8).int()).abs()
    vanished = our_scales.view(torch.uint8) == 0
    changed = torch.stack(((our_values ^ values) & 0xF, (our_values ^ values) >> 4), -1).reshape(*scales.shape, 16)
    changed = (changed != 0) & same_scale.unsqueeze(-1)
    minus_zero = ((weight == 0) & weight.signbit()).view_as(changed)
    ours = nvfp4.dequantize(values, scales, weight_global_scale=global_scale)
    counts = {
        "blocks": torch.tensor(scales.numel()),
        "scales that round to zero": vanished.sum(),
        "other scales one step apart": ((steps == 1) & ~vanished).sum(),
        "other scales further apart": ((steps > 1) & ~vanished).sum(),
        "codes of -0 that differ": (changed & minus_zero).sum(),
        "other codes that differ under equal scales": (changed & ~minus_zero).sum(),
        "dequantised values that differ": (ours != producer.dequantize(values, scales, global_scale)).sum(),
    }
    return Counter({name: int(count) for name, count in counts.items()})


def main() -> None:
    weights = [layer.weight.data for layer in real_model.load().model.modules() if isinstance(layer, torch.nn.Linear)]
    passed = True
    for dtype in (torch.float32, torch.bfloat16):
        total: Counter[str] = Counter()
        for weight in weights:
            total.update(differences(weight.to(dtype)))
        print(
            f"{len(weights)} layers, given to both as {dtype}",
            *(f"{n:12,} {name}" for name, n in total.items()),
            sep="\n",
        )
        # The docs explain the rest.
        unexplained = ["other scales further apart", "other codes that differ under equal scales"]
        unexplained += ["dequantised values that differ"] + ["other scales one step apart"] * (dtype == torch.float32)
        passed &= not any(total[name] for name in unexplained)
    raise SystemExit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
