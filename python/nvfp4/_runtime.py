"""Settings, contexts, plans and workspaces. None is ever destroyed, because a captured graph may refer to it."""

import dataclasses
import logging
import operator
import os
import threading
from collections.abc import Callable
from ctypes import c_void_p
from typing import Literal, NamedTuple

import torch

import _nvfp4

from . import _abi, _cuda

_LOG_LEVELS = {1: logging.WARNING, 2: logging.INFO}
_logger = logging.getLogger("nvfp4")


def _log(_user: int | None, level: int, message: bytes) -> None:
    _logger.log(_LOG_LEVELS.get(level, logging.DEBUG), "%s", message.decode(errors="replace"))


_log_callback = _abi.LogCallback(_log)


@dataclasses.dataclass(frozen=True)
class _Settings:
    cache_dir: bytes | None
    effort: str
    max_tokens: int
    budget_seconds: float | None
    compiler: str
    trust_shared_cache: bool


class Counters(NamedTuple):
    """Where the kernels of the plans made so far came from."""

    memory_hits: int
    disk_hits: int
    compiles: int


class _Plan(NamedTuple):
    handle: c_void_p
    run: Callable[[c_void_p, _abi.Sized, int], int]
    workspace_size: int


@dataclasses.dataclass
class _Workspace:
    address: int = 0
    size: int = 0
    # Held while launching, so that two threads on one stream cannot interleave their kernels.
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


_workspaces: dict[tuple[int, int], _Workspace] = {}  # by GPU and stream


class Context:
    def __init__(self, gpu: int, settings: _Settings) -> None:
        self.max_tokens = settings.max_tokens
        self._gpu = gpu
        self._settings = settings
        self._plans: dict[str, _Plan] = {}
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
        with _cuda.setting_up(gpu):
            _abi.check(_abi.library().nvfp4_context_create(options, self._handle))

    def run(self, problem: str, args: _abi.Sized) -> None:
        """Launches on the current stream. The first call for a problem plans it."""
        stream = _cuda.current_stream(self._gpu)
        plan = self._plans.get(problem) or self._plan(problem, stream)
        if not plan.workspace_size:
            self._launch(plan, args, stream)
            return
        key = (self._gpu, stream)
        workspace = _workspaces.get(key) or _workspaces.setdefault(key, _Workspace())
        with workspace.lock:
            if workspace.size < plan.workspace_size:
                self._grow(workspace, plan.workspace_size, stream)
            args.workspace, args.workspace_size = workspace.address, workspace.size
            self._launch(plan, args, stream)

    def counters(self) -> Counters:
        info = _abi.new(_abi.ContextInfo)
        _abi.check(_abi.library().nvfp4_context_get_info(self._handle, info))
        return Counters(info.memory_hits, info.disk_hits, info.compiles)

    def _launch(self, plan: _Plan, args: _abi.Sized, stream: int) -> None:
        status = plan.run(plan.handle, args, stream)
        # The default stream is refused while another GPU is current. Nothing was launched, so try again on this one.
        if status == _abi.STATUSES["invalid_argument"]:
            with _cuda.setting_up(self._gpu):
                status = plan.run(plan.handle, args, stream)
        _abi.check(status)

    def _plan(self, text: str, stream: int) -> _Plan:
        library = _abi.library()
        with self._planning, _cuda.setting_up(self._gpu):
            if text in self._plans:
                return self._plans[text]
            if self._settings.effort == "measure" and _cuda.is_capturing(stream):
                raise _abi.Error(f"cannot tune {text} while a graph is being captured; make the call once before")
            options = _abi.new(_abi.PlanOptions)
            if self._settings.budget_seconds is not None:
                options.budget_seconds = self._settings.budget_seconds
            problem, handle = c_void_p(), c_void_p()
            _abi.check(library.nvfp4_problem_parse(text.encode(), problem))
            try:
                _abi.check(library.nvfp4_plan_create(self._handle, problem, options, handle))
            finally:
                library.nvfp4_problem_destroy(problem)
            _logger.debug("planned %s", text)
            run = getattr(library, "nvfp4_run_" + text.partition(":")[0])
            self._plans[text] = _Plan(handle, run, library.nvfp4_plan_workspace_size(handle))
            return self._plans[text]

    def _grow(self, workspace: _Workspace, needed: int, stream: int) -> None:
        # The old memory is left to the graphs that hold it. Doubling keeps all of that smaller than the new.
        size = max(needed, 2 * workspace.size)
        with _cuda.setting_up(self._gpu):
            address = _cuda.allocate(size, stream)
            # On the caller's stream, a capture would only record this, for a graph that may never be replayed.
            with _cuda.side_stream() as side:
                _abi.check(_abi.library().nvfp4_workspace_init(self._handle, address, size, side))
        workspace.address, workspace.size = address, size


_settings: _Settings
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
) -> None:
    """Replaces all the settings, for every GPU. Later calls plan afresh; captured graphs stay valid.

    cache_dir: None is $NVFP4_CACHE_DIR, else the XDG cache folder. "" keeps kernels in memory only.
    effort: "estimate" takes a tuning record or the cost model, "measure" tunes within `budget_seconds` a problem,
        and "cache-only" raises CacheMissError rather than compile.
    max_tokens: one plan serves 1 to this many tokens, and longer inputs run in pieces. It is part of each problem,
        so give the value that `nvfp4-tune --model` had.
    """
    global _settings
    for name, value, choices in (("effort", effort, _abi.EFFORTS), ("compiler", compiler, _abi.COMPILERS)):
        if value not in choices:
            raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    if operator.index(max_tokens) < 1:
        raise ValueError(f"max_tokens is {max_tokens}; it must be at least 1")
    if budget_seconds is not None and not budget_seconds > 0:
        raise ValueError(f"budget_seconds is {budget_seconds}; it must be above 0")
    folder = None if cache_dir is None else os.fsencode(cache_dir)
    with _configuring:
        _settings = _Settings(folder, effort, int(max_tokens), budget_seconds, compiler, bool(trust_shared_cache))
        _contexts.clear()


def counters() -> Counters:
    """Sums over all GPUs, since the last `configure`."""
    with _configuring:
        each = [found.counters() for found in _contexts.values()]
    return Counters(*map(sum, zip(Counters(0, 0, 0), *each, strict=True)))


configure()
