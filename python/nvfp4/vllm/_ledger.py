"""What became of each NVFP4 layer, for the log and for the key of vLLM's compile cache."""

import collections
import hashlib
import weakref

from torch import nn

from .. import __version__
from . import logger

_undecided: weakref.WeakSet[nn.Module] = weakref.WeakSet()
_unreported: collections.Counter[str] = collections.Counter()
_reasons: set[str] = set()
_taken = hashlib.sha256()


def expect(layer: nn.Module) -> None:
    """The layer will be taken or left once its weights have loaded."""
    _undecided.add(layer)


def leave(layer: nn.Module, name: str, reason: str) -> None:
    if reason not in _reasons:
        _reasons.add(reason)
        logger.warning("nvfp4 leaves %s and any layers like it to vLLM: %s", name, reason)
    _settle(layer, "left")


def take(layer: nn.Module, name: str, operation: str) -> None:
    _taken.update(f"{name}={operation};".encode())
    _settle(layer, operation)


def _settle(layer: nn.Module, outcome: str) -> None:
    _unreported[outcome] += 1
    if layer not in _undecided:
        return
    _undecided.remove(layer)
    if not _undecided:
        total, left = _unreported.total(), _unreported.pop("left", 0)
        kinds = ", ".join(f"{count} {operation}" for operation, count in sorted(_unreported.items()))
        logger.info("nvfp4 %s runs %d of %d NVFP4 layers (%s)", __version__, total - left, total, kinds or "none")
        _unreported.clear()


def compile_factor() -> str:
    return f"{__version__} {_taken.hexdigest()}"
