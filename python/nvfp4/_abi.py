"""The part of nvfp4.h that the package uses. Descriptors are left out, because problems are passed as text."""

import ctypes
import functools
import importlib.machinery
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar, TypeVar

import _nvfp4

MAX_SEGMENTS = 8
COUNTER_BYTES = 16384
PLANNED_M = -1
COMPILERS = {"auto": 0, "nvjitlink": 1, "nvrtc": 2}
EFFORTS = {"estimate": 1, "measure": 2, "cache-only": 3}
TYPES = {"fp16": 1, "bf16": 2, "fp32": 3}
STATUSES = {"invalid_argument": 1, "cache_miss": 6}
KINDS = {"global_scale": 1}
OPERANDS = {"workspace": 3, "counters": 32}

LogCallback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p)


class Error(RuntimeError):
    """libnvfp4 or the CUDA driver failed. Bad arguments raise ValueError or TypeError instead."""


class CacheMissError(Error):
    """A cache-only context lacks a kernel. The message has the nvfp4-tune command that supplies it."""


def _all(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class GlobalScale(Structure):
    c_name = "nvfp4_global_scale"
    _fields_ = (("device", c_void_p), ("value", c_float), ("reciprocal", c_int32))


class Sized(Structure):
    """A struct that begins with its size. Make one with `new`."""

    c_name: ClassVar[str]
    _fields_: ClassVar[Any] = (("size", c_size_t),)


class ContextOptions(Sized):
    c_name = "nvfp4_context_options"
    _fields_ = (
        *_all(c_int32, "device compiler effort trust_shared_cache"),
        *_all(c_char_p, "arch features cache_dir compiler_path"),
        ("log", LogCallback),
        ("log_user", c_void_p),
    )


class ContextInfo(Sized):
    c_name = "nvfp4_context_info"
    _fields_ = (*_all(c_char_p, "arch device_name cache_dir"), *_all(c_uint64, "memory_hits disk_hits compiles"))


class PlanOptions(Sized):
    c_name = "nvfp4_plan_options"
    _fields_ = (("variant", c_char_p), ("budget_seconds", c_double), *_all(c_int32, "effort reserved"))


class Operand(Structure):
    c_name = "nvfp4_operand"
    _fields_ = (
        *_all(c_int32, "name index"),
        ("device", c_void_p),
        ("size", c_size_t),
        ("value", c_double),
        *_all(c_int32, "reciprocal reserved"),
    )


class OperandInfo(Sized):
    c_name = "nvfp4_operand_info"
    _fields_ = (
        ("text", c_char_p),
        *_all(c_int32, "name index kind type"),
        *_all(c_int64, "batches rows columns batch_stride row_stride"),
        ("bytes", c_size_t),
        *_all(c_int32, "alignment has_tokens is_swizzled is_written"),
    )


_HANDLE_OUT = POINTER(c_void_p)
# Name, without nvfp4_: the result, then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "context_create": (c_int, POINTER(ContextOptions), _HANDLE_OUT),
    "context_get_info": (c_int, c_void_p, POINTER(ContextInfo)),
    "workspace_init": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
    "problem_parse": (c_int, c_char_p, _HANDLE_OUT),
    "problem_destroy": (None, c_void_p),
    "plan_create": (c_int, c_void_p, c_void_p, POINTER(PlanOptions), _HANDLE_OUT),
    "problem_format": (c_size_t, c_void_p, c_char_p, c_size_t),
    "problem_operand_count": (c_int32, c_void_p),
    "problem_get_operand": (c_int, c_void_p, c_int32, c_int64, POINTER(OperandInfo)),
    "supported": (c_int, c_void_p, c_void_p, POINTER(PlanOptions)),
    "plan_workspace_size_for": (c_size_t, c_void_p, c_int64),
    "host_quantize": (c_int, c_void_p, c_int, c_int64, c_int64, GlobalScale, c_int, c_void_p, c_void_p),
}


@functools.cache
def library() -> ctypes.CDLL:
    path = _nvfp4.library_path()
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"cannot load {path} ({error}); install the package, or set NVFP4_LIBRARY to a build") from None
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(loaded, f"nvfp4_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


@functools.cache
def launcher() -> Any:
    """The module that python/launcher.c makes."""
    path = _nvfp4.launcher_path()
    loader = importlib.machinery.ExtensionFileLoader("launcher", path)
    try:
        return loader.create_module(importlib.machinery.ModuleSpec("launcher", loader, origin=path))
    except ImportError as error:
        raise Error(f"cannot load {path} ({error}); build the library where Python's headers are installed") from None


def check(status: int) -> None:
    if status:
        kinds = {STATUSES["invalid_argument"]: ValueError, STATUSES["cache_miss"]: CacheMissError}
        raise kinds.get(status, Error)(library().nvfp4_last_error().decode(errors="replace"))


SizedT = TypeVar("SizedT", bound=Sized)


@functools.cache
def _defaults(kind: type[Sized]) -> bytes:
    struct = kind()
    init = getattr(library(), f"{kind.c_name}_init_sized")
    init.restype = None
    init(ctypes.byref(struct), c_size_t(ctypes.sizeof(struct)))
    return bytes(struct)


def new(kind: type[SizedT]) -> SizedT:
    return kind.from_buffer_copy(_defaults(kind))
