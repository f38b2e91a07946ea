"""Everything that the package asks of CUDA, through PyTorch or the driver, and how the launcher reads a tensor."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import torch

from ._abi import Error

_OUT_OF_MEMORY = 2
_CAPTURE_MODE_RELAXED = 2
_STREAM_NON_BLOCKING = 1

address: Callable[[torch.Tensor], int] = torch.Tensor.data_ptr


class Shim(NamedTuple):
    """The functions of PyTorch's stable C interface that the launcher calls, less their prefix `aoti_torch_`."""

    get_data_ptr: Any
    get_dim: Any
    get_sizes: Any
    get_strides: Any
    get_dtype: Any
    get_device_type: Any
    get_device_index: Any
    grad_mode_is_enabled: Any


def shim() -> Shim:
    loaded = ctypes.PyDLL(torch._C.__file__)  # the search for a name goes on in the libraries that it needs
    return Shim(*(getattr(loaded, f"aoti_torch_{name}") for name in Shim._fields))


def _holds_itself_at(tensor: torch.Tensor, offset: int) -> bool:
    if c_void_p.from_address(id(tensor) + offset).value != tensor._cdata:
        return False
    handle, functions = c_void_p(id(tensor) + offset), shim()
    dimensions, sizes, strides = c_int64(), POINTER(c_int64)(), POINTER(c_int64)()
    questions = (functions.get_dim, dimensions), (functions.get_sizes, sizes), (functions.get_strides, strides)
    if any(ask(handle, byref(answer)) for ask, answer in questions) or dimensions.value != tensor.dim():
        return False
    return sizes[: tensor.dim()] == list(tensor.shape) and strides[: tensor.dim()] == list(tensor.stride())


@functools.cache
def handle_offset() -> int:
    """Where a tensor's Python object keeps the at::Tensor, whose address is the handle that `Shim` takes.

    That differs between versions of PyTorch, and the oldest have no function that tells. So it is found by trial.
    """
    empty = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]  # which no mode intercepts
    probes = [empty((2, 3, 5), (1, 14, 2), torch.uint8), empty((7,), (3,), torch.float32)]
    offsets = range(object.__basicsize__, torch._C.TensorBase.__basicsize__, ctypes.sizeof(c_void_p))
    with torch._C.DisableTorchFunction():
        found = [offset for offset in offsets if all(_holds_itself_at(probe, offset) for probe in probes)]
    if len(found) != 1:
        raise Error(f"cannot read the tensors of PyTorch {torch.__version__}; use a newer nvfp4, or an older PyTorch")
    return found[0]


class Hooks(NamedTuple):
    """What the launcher calls for each launch."""

    empty: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
    allocate: Callable[[int, int], int]  # from a size and a stream, to an address
    free: Callable[[int], None]
    current_stream: Callable[[int], int]
    enter_gpu: Callable[[int], int]
    leave_gpu: Callable[[int], int]
    capture_info: object  # a C function


def hooks() -> Hooks:
    # Their public forms take microseconds each. The C shim has some, but would turn running out of memory into a code.
    private: Any = torch._C
    return Hooks(
        private._dynamo.guards._empty_strided_cuda,
        private._cuda_cudaCachingAllocator_raw_alloc,
        private._cuda_cudaCachingAllocator_raw_delete,
        private._cuda_getCurrentRawStream,
        private._cuda_exchangeDevice,
        private._cuda_maybeExchangeDevice,
        _driver().cuStreamGetCaptureInfo,
    )


def ordinal(device: torch.device) -> int:
    """A call that is planned with tensors on meta is for the current GPU."""
    if device.type not in ("cuda", "meta"):
        raise ValueError(f"the tensors are on {device}; this operation needs them on a CUDA device")
    return torch.cuda.current_device() if device.index is None else device.index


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


def allocate_zeros(size: int) -> int:
    """Memory for good, from the driver: PyTorch's allocator would take it from the pool of a graph in the making."""
    memory, stream = c_uint64(), c_void_p()
    result = _driver().cuMemAlloc_v2(byref(memory), c_size_t(size))
    if result == _OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(f"the GPU has no room for {size} bytes; torch.cuda.empty_cache() may make some")
    _check("cuMemAlloc", result)
    # On the caller's stream, a capture would only record this, for a graph that may never be replayed.
    _call("cuStreamCreate", byref(stream), _STREAM_NON_BLOCKING)
    try:
        _call("cuMemsetD8Async", memory, 0, c_size_t(size), stream)
        _call("cuStreamSynchronize", stream)
    finally:
        _call("cuStreamDestroy_v2", stream)
    return memory.value
