"""NVFP4 matrix products for PyTorch, on libnvfp4.

An NVFP4 operand `w` is three arguments: the packed values `w`, the block scales `w_scale`, and exactly one global
scale, either `w_scale_2` (ModelOpt; it multiplies) or `w_global_scale` (compressed-tensors; it divides).
"""

from . import contest
from ._abi import CacheMissError, Error
from ._format import compute_scale_2, dequantize, quantize, shard, swizzle
from ._functions import dual, gemm, gemv, grouped, linear, moe
from ._loader import from_pretrained, load_checkpoint
from ._modules import Linear
from ._planning import Support, plan, supported
from ._runtime import Counters, configure, counters

__version__ = "0.2.0"

__all__ = [
    "CacheMissError",
    "Counters",
    "Error",
    "Linear",
    "Support",
    "compute_scale_2",
    "configure",
    "contest",
    "counters",
    "dequantize",
    "dual",
    "from_pretrained",
    "gemm",
    "gemv",
    "grouped",
    "linear",
    "load_checkpoint",
    "moe",
    "plan",
    "quantize",
    "shard",
    "supported",
    "swizzle",
]
