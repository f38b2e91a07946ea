"""The vLLM plug-in. vLLM finds `register` by its entry point, and nothing else in the package imports vLLM.

vLLM still reads the checkpoint's config, and creates, shards and loads the weights. Only what follows is replaced.
"""

import logging
import os
from typing import get_args

from .._operands import require_choice
from .._runtime import Compute

__all__ = ["register"]

VARIABLE = "NVFP4_VLLM"
COMPUTE_VARIABLE = "NVFP4_COMPUTE"
KNOWN_VERSIONS = ("0.36",)

logger = logging.getLogger("vllm.nvfp4")  # under vLLM's, which prints INFO


def mode() -> str:
    chosen = os.environ.get(VARIABLE, "").lower() or "auto"
    chosen = {"0": "off", "1": "on"}.get(chosen, chosen)
    if chosen not in ("auto", "on", "off"):
        raise ValueError(f"{VARIABLE} is {os.environ[VARIABLE]!r}; it must be auto, on (or 1), or off (or 0)")
    return chosen


def compute() -> str:
    chosen = os.environ.get(COMPUTE_VARIABLE, "").lower() or "exact"
    require_choice(COMPUTE_VARIABLE, chosen, get_args(Compute))
    return chosen


def register() -> None:
    import vllm

    if mode() == "off":
        logger.info("nvfp4 leaves every layer to vLLM: %s is off", VARIABLE)
        return
    if mode() == "auto" and ".".join(vllm.__version__.split(".")[:2]) not in KNOWN_VERSIONS:
        logger.warning(
            "nvfp4 leaves every layer to vLLM: it knows the hooks of vLLM %s, not %s. %s=on tries them anyway",
            *(", ".join(KNOWN_VERSIONS), vllm.__version__, VARIABLE),
        )
        return
    try:
        from . import _configs
    except ImportError as error:
        logger.warning("nvfp4 leaves every layer to vLLM: a hook is missing from vLLM %s (%s)", vllm.__version__, error)
        return
    _configs.register()
