"""Everything that the package asks of CUDA, through PyTorch or the driver."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import torch

from ._abi import Error

_OUT_OF_MEMORY = 2
_CAPTURE_MODE_RELAXED = 2
_STREAM_NON_BLOCKING = 1

address: Callable[[torch.Tensor], int] = torch.Tensor.data_ptr


def ordinal(device: torch.device) -> int:
    if device.type != "cuda":
        raise ValueError(f"the tensors are on {device}; this operation needs them on a CUDA device")
    return torch.cuda.current_device() if device.index is None else device.index


def current_stream(gpu: int) -> int:
    # What PyTorch's own generated code calls. torch.cuda.current_stream takes microseconds.
    return torch._C._cuda_getCurrentRawStream(gpu)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    _check(function, getattr(_driver(), function)(*arguments))


def _check(function: str, result: int) -> None:
    if result:
        name = c_char_p()
        _driver().cuGetErrorName(result, byref(name))
        raise Error(f"{function} failed: {name.value.decode() if name.value else result}")


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def setting_up(gpu: int) -> Iterator[None]:
    """Makes the GPU current, and lets this thread load and allocate even while a graph is being captured."""
    with contextlib.ExitStack() as undo:
        _call("cuCtxPushCurrent_v2", _primary_context(gpu))
        undo.callback(_call, "cuCtxPopCurrent_v2", byref(c_void_p()))
        mode = c_int(_CAPTURE_MODE_RELAXED)
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))
        undo.callback(_call, "cuThreadExchangeStreamCaptureMode", byref(mode))
        yield


def is_capturing(stream: int) -> bool:
    """Call it within `setting_up`, as the rest below."""
    status = c_int()
    _call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return status.value != 0


def allocate(size: int, stream: int) -> int:
    """Memory for good, from the driver: PyTorch's allocator would take it from the pool of a graph in the making."""
    memory = c_uint64()
    result = _driver().cuMemAlloc_v2(byref(memory), c_size_t(size))
    if result == _OUT_OF_MEMORY and not is_capturing(stream):
        torch.cuda.empty_cache()
        result = _driver().cuMemAlloc_v2(byref(memory), c_size_t(size))
    if result == _OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(f"no room for a workspace of {size} bytes; a lower max_tokens needs less")
    _check("cuMemAlloc", result)
    return memory.value


@contextlib.contextmanager
def side_stream() -> Iterator[c_void_p]:
    """A stream that no graph captures. Its work is done when the block ends."""
    stream = c_void_p()
    _call("cuStreamCreate", byref(stream), _STREAM_NON_BLOCKING)
    try:
        yield stream
        _call("cuStreamSynchronize", stream)
    finally:
        _call("cuStreamDestroy_v2", stream)
