"""The part of nvfp4.h that the package uses. Descriptors are left out, because problems are passed as text."""

import ctypes
import functools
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
COMPILERS = {"auto": 0, "nvjitlink": 1, "nvrtc": 2}
EFFORTS = {"estimate": 1, "measure": 2, "cache-only": 3}
TYPES = {"fp16": 1, "bf16": 2, "fp32": 3}
STATUSES = {"invalid_argument": 1, "cache_miss": 6}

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


_WORKSPACE = (("workspace", c_void_p), ("workspace_size", c_size_t))
_CLAMP = (("clamp_limit", c_float), ("reserved", c_int32))


class GemvArgs(Sized):
    c_name = "nvfp4_gemv_args"
    _fields_ = (
        *_all(c_void_p, "weights weight_scales input input_scales output"),
        *_WORKSPACE,
        *_all(GlobalScale, "weight_global_scale input_global_scale"),
    )


class GemmArgs(Sized):
    c_name = "nvfp4_gemm_args"
    _fields_ = (
        ("m", c_int64),
        *_all(c_void_p, "weights weight_scales input input_scales bias output"),
        *_WORKSPACE,
        ("weight_global_scale", GlobalScale * MAX_SEGMENTS),
        ("input_global_scale", GlobalScale),
        *_CLAMP,
    )


class DualArgs(Sized):
    c_name = "nvfp4_dual_args"
    _fields_ = (
        ("m", c_int64),
        *_all(c_void_p, "gate_weights gate_scales up_weights up_scales input input_scales gate_bias up_bias output"),
        *_WORKSPACE,
        *_all(GlobalScale, "gate_global_scale up_global_scale input_global_scale"),
        *_CLAMP,
    )


class GroupArgs(Sized):
    c_name = "nvfp4_group_args"
    _fields_ = (
        ("m", c_int64),
        *_all(c_void_p, "weights weight_scales input input_scales output"),
        *_all(GlobalScale, "weight_global_scale input_global_scale"),
    )


class GroupedArgs(Sized):
    c_name = "nvfp4_grouped_args"
    _fields_ = (("group_count", c_int64), ("groups", POINTER(GroupArgs)), *_WORKSPACE)


class MoeArgs(Sized):
    c_name = "nvfp4_moe_args"
    _fields_ = (
        ("tokens", c_int64),
        *_all(c_void_p, "ids route_weights gate_weights gate_scales up_weights up_scales down_weights down_scales"),
        *_all(c_void_p, "input output"),
        *_WORKSPACE,
        *_all(GlobalScale, "gate_global_scale up_global_scale down_global_scale"),
        *_CLAMP,
    )


class QuantizeArgs(Sized):
    c_name = "nvfp4_quantize_args"
    _fields_ = (("m", c_int64), *_all(c_void_p, "input output output_scales"), ("output_global_scale", GlobalScale))


_HANDLE_OUT = POINTER(c_void_p)
# Name, without nvfp4_: the result, then the parameters. Every c_int result is a status.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "context_create": (c_int, POINTER(ContextOptions), _HANDLE_OUT),
    "context_get_info": (c_int, c_void_p, POINTER(ContextInfo)),
    "workspace_init": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
    "problem_parse": (c_int, c_char_p, _HANDLE_OUT),
    "problem_destroy": (None, c_void_p),
    "plan_create": (c_int, c_void_p, c_void_p, POINTER(PlanOptions), _HANDLE_OUT),
    "plan_workspace_size": (c_size_t, c_void_p),
    "run_gemv": (c_int, c_void_p, POINTER(GemvArgs), c_void_p),
    "run_gemm": (c_int, c_void_p, POINTER(GemmArgs), c_void_p),
    "run_dual": (c_int, c_void_p, POINTER(DualArgs), c_void_p),
    "run_grouped": (c_int, c_void_p, POINTER(GroupedArgs), c_void_p),
    "run_moe": (c_int, c_void_p, POINTER(MoeArgs), c_void_p),
    "run_quantize": (c_int, c_void_p, POINTER(QuantizeArgs), c_void_p),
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
