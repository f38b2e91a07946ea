"""Settings, contexts, plans and counters. None is ever destroyed, because a captured graph may refer to it."""

import contextlib
import ctypes
import dataclasses
import functools
import logging
import operator
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import torch

import _nvfp4

from . import _abi, _cuda
from ._operands import require_choice

Compute = Literal["exact", "fp8", "fp4"]

_LOG_LEVELS = {1: logging.WARNING, 2: logging.INFO}
_COUNTER_SLAB = 2 << 20  # the least that the driver maps
_Result = TypeVar("_Result")
_logger = logging.getLogger("nvfp4")


def _log(_user: int | None, level: int, message: bytes) -> None:
    _logger.log(_LOG_LEVELS.get(level, logging.DEBUG), "%s", message.decode(errors="replace"))


_log_callback = _abi.LogCallback(_log)


@dataclasses.dataclass(frozen=True)
class Settings:
    cache_dir: bytes | None
    effort: str
    max_tokens: int
    budget_seconds: float | None
    compiler: str
    trust_shared_cache: bool
    constant_weights: bool
    compute: str


class Counters(NamedTuple):
    """Where the kernels of the plans made so far came from."""

    memory_hits: int
    disk_hits: int
    compiles: int


class _WorkspaceCounters(dict[tuple[int, int, int], int]):
    """The one part of a workspace that must be clear, by GPU, stream and capture (0 for none).

    So each graph has its own, and graphs may replay at the same time, wherever they were captured.
    """

    def __init__(self) -> None:
        self._spare: dict[int, list[int]] = {}
        self._lock = threading.Lock()

    def __missing__(self, key: tuple[int, int, int]) -> int:
        with self._lock:
            return self.setdefault(key, self.spare(key[0]).pop())

    def spare(self, gpu: int) -> list[int]:
        if not self._spare.get(gpu):
            with _cuda.setting_up(gpu):
                start = _cuda.allocate_zeros(_COUNTER_SLAB)
            self._spare[gpu] = list(range(start, start + _COUNTER_SLAB, _abi.COUNTER_BYTES))
        return self._spare[gpu]


_workspace_counters = _WorkspaceCounters()


def _on_another_thread(gpu: int, work: Callable[[], _Result]) -> _Result:
    """For whatever may log. Python runs signal handlers on the main thread, and an exception that one raised within
    the log callback would be lost."""

    def set_up_and_work() -> _Result:
        with _cuda.setting_up(gpu):
            return work()

    pool = ThreadPoolExecutor(1, "nvfp4")
    try:
        return pool.submit(set_up_and_work).result()
    finally:
        pool.shutdown(wait=False)


@contextlib.contextmanager
def _parsed(text: str) -> Iterator[c_void_p]:
    problem = c_void_p()
    _abi.check(_abi.library().nvfp4_problem_parse(text.encode(), problem))
    try:
        yield problem
    finally:
        _abi.library().nvfp4_problem_destroy(problem)


@functools.lru_cache(maxsize=1024)
def operands(text: str) -> tuple[_abi.OperandInfo, ...]:
    """What a problem takes, for its most tokens."""
    library = _abi.library()
    with _parsed(text) as problem:
        infos = tuple(_abi.new(_abi.OperandInfo) for _ in range(library.nvfp4_problem_operand_count(problem)))
        for index, info in enumerate(infos):
            _abi.check(library.nvfp4_problem_get_operand(problem, index, _abi.PLANNED_M, info))
    return infos


def canonical(text: str) -> str:
    """As the tools write it."""
    with _parsed(text) as problem:
        written = ctypes.create_string_buffer(_abi.library().nvfp4_problem_format(problem, None, 0) + 1)
        _abi.library().nvfp4_problem_format(problem, written, len(written))
    return written.value.decode()


class Context:
    def __init__(self, gpu: int, settings: Settings) -> None:
        self.gpu = gpu
        self.settings = settings
        self._plans: dict[str, int] = {}
        self._planning = threading.Lock()

        options = _abi.new(_abi.ContextOptions)
        options.device = gpu
        options.compiler = _abi.COMPILERS[settings.compiler]
        options.effort = _abi.EFFORTS[settings.effort]
        options.trust_shared_cache = settings.trust_shared_cache
        options.cache_dir = settings.cache_dir
        options.compiler_path = os.fsencode(_nvfp4.compiler_path()) or None
        options.log = _log_callback
        self._handle = c_void_p()
        _on_another_thread(gpu, lambda: _abi.check(_abi.library().nvfp4_context_create(options, self._handle)))
        # Now, since PyTorch's allocator may hold all of the memory later.
        _workspace_counters.spare(gpu)

    def plan(self, text: str) -> int:
        """The plan's address. The first call for a problem makes it."""
        if text not in self._plans:
            with _cuda.setting_up(self.gpu):
                if self.settings.effort == "measure" and _cuda.is_capturing(_cuda.hooks().current_stream(self.gpu)):
                    raise _abi.Error(f"cannot tune {text} while a graph is being captured; use nvfp4.plan before")
            _on_another_thread(self.gpu, lambda: self._make_plan(text))
        return self._plans[text]

    def require_support(self, text: str) -> None:
        def ask() -> None:
            with _parsed(text) as problem:
                _abi.check(_abi.library().nvfp4_supported(self._handle, problem, None))

        _on_another_thread(self.gpu, ask)

    def counters(self) -> Counters:
        info = _abi.new(_abi.ContextInfo)
        _abi.check(_abi.library().nvfp4_context_get_info(self._handle, info))
        return Counters(info.memory_hits, info.disk_hits, info.compiles)

    def _make_plan(self, text: str) -> None:
        with self._planning:
            if text in self._plans:
                return
            try:
                self._plans[text] = self._create(text)
            except _abi.CacheMissError as miss:
                # A cache from 0.1.0 has only the plain problems, which serve as well.
                try:
                    self._plans[text] = self._create(text.replace(",constant_weights=1", ""))
                except _abi.CacheMissError:
                    raise miss from None

    def _create(self, text: str) -> int:
        options, handle = _abi.new(_abi.PlanOptions), c_void_p()
        if self.settings.budget_seconds is not None:
            options.budget_seconds = self.settings.budget_seconds
        with _parsed(text) as problem:
            _abi.check(_abi.library().nvfp4_plan_create(self._handle, problem, options, handle))
        _logger.debug("planned %s", canonical(text))
        return handle.value or 0


@functools.cache
def launcher() -> Any:
    """The native module, told what to call. The order is that of launcher.c's hooks."""
    global repeat
    module, hooks = _abi.launcher(), _cuda.hooks()
    private: Any = torch._C
    intercepted = [private._len_torch_dispatch_stack, private._are_functorch_transforms_active]
    if hasattr(torch.jit, "trace"):  # which PyTorch 2.16 no longer has
        intercepted.append(private._is_tracing)
    c_functions: tuple[Any, ...] = *_cuda.shim(), hooks.capture_info, _abi.library().nvfp4_run
    addresses = (c_void_p * len(c_functions))(*(ctypes.cast(function, c_void_p) for function in c_functions))
    module.connect(
        (
            *(torch.Tensor, torch.nn.Parameter, torch.dtype, _cuda.handle_offset()),
            *(hooks.empty, hooks.allocate, hooks.free, hooks.current_stream, hooks.enter_gpu, hooks.leave_gpu),
            *(tuple(intercepted), _workspace_counters, _abi.check, bytes(addresses)),
        )
    )
    repeat = module.repeat
    return module


def _before_any_launch(_launches: object, _arguments: object) -> Any:
    return None


repeat = _before_any_launch
launches: dict[object, Any] = {}  # by the form of their calls
_settings: Settings
_contexts: dict[int, Context] = {}
_configuring = threading.Lock()


def context(device: torch.device) -> Context:
    gpu = _cuda.ordinal(device)
    found = _contexts.get(gpu)
    if found is None:
        with _configuring:
            found = _contexts[gpu] = _contexts.get(gpu) or Context(gpu, _settings)
    return found


def configure(
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    effort: Literal["estimate", "measure", "cache-only"] = "estimate",
    max_tokens: int = 4096,
    budget_seconds: float | None = None,
    compiler: Literal["auto", "nvjitlink", "nvrtc"] = "auto",
    trust_shared_cache: bool = False,
    constant_weights: bool = False,
    compute: Compute = "exact",
) -> None:
    """Replaces all the settings, for every GPU. Later calls plan afresh; captured graphs stay valid.

    cache_dir: None is $NVFP4_CACHE_DIR, else the XDG cache folder. "" keeps kernels in memory only.
    effort: "estimate" takes a tuning record or the cost model, "measure" tunes within `budget_seconds` a problem,
        and "cache-only" raises CacheMissError rather than compile.
    max_tokens: one plan serves 1 to this many tokens, and longer inputs run in pieces. It is part of each problem,
        so give the value that `nvfp4-tune --model` had.
    constant_weights: promises, for every product, that no unfinished work on the stream writes its weights or block
        scales. It may then start on them early. Each product also takes this keyword.
    compute: "fp8" lets products of many tokens round both operands to FP8. "fp4" quantises x under the
        global scale that the call gives it. All but `gemv` also take this keyword.
    """
    global _settings, launches
    require_choice("effort", effort, _abi.EFFORTS)
    require_choice("compiler", compiler, _abi.COMPILERS)
    require_choice("compute", compute, get_args(Compute))
    if operator.index(max_tokens) < 1:
        raise ValueError(f"max_tokens is {max_tokens}; it must be at least 1")
    if budget_seconds is not None and not budget_seconds > 0:
        raise ValueError(f"budget_seconds is {budget_seconds}; it must be above 0")
    folder = None if cache_dir is None else os.fsencode(cache_dir)
    with _configuring:
        _settings = Settings(
            folder,
            effort,
            int(max_tokens),
            budget_seconds,
            compiler,
            bool(trust_shared_cache),
            bool(constant_weights),
            compute,
        )
        _contexts.clear()
        launches = {}


def settings() -> Settings:
    return _settings


def counters() -> Counters:
    """Sums over all GPUs, since the last `configure`."""
    with _configuring:
        each = [found.counters() for found in _contexts.values()]
    return Counters(*map(sum, zip(Counters(0, 0, 0), *each, strict=True)))


configure()
