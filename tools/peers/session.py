"""All that touches the GPU. It lives in a child process, and can be made again from nothing at any point."""

import gc
import importlib
import json
import statistics
from pathlib import Path
from typing import Any

import torch

from cases import Case
from operands import Entry, Operands

DEVICE = "cuda:0"

# A contender's name and one of its configurations.
Choice = tuple[str, Any]


class Session:
    def __init__(self, folder: Path, contenders: list[str], sweeps: bool) -> None:
        gc.freeze()  # a collection for each case then skips all that was imported
        torch.cuda.set_device(0)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.set_float32_matmul_precision("highest")
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        if "humming" in contenders:
            importlib.import_module("humming_kernels").keep_cubins_in(folder)
        if sweeps and "nvfp4" in contenders:
            # Nothing is ever tuned into this folder, so it holds no record.
            importlib.import_module("nvfp4").configure(cache_dir=folder / "sweep")
        self._flush = torch.ones(2 * torch.cuda.get_device_properties(0).L2_cache_size // 4, device=DEVICE)
        self._operands: Operands | None = None
        self._contenders: dict[str, Any] = {}
        self._entries: dict[str, Entry] = {}
        self._graphs: dict[str, torch.cuda.CUDAGraph] = {}

    def describe(self) -> dict[str, Any]:
        return {"gpu": torch.cuda.get_device_name(0), "torch": str(torch.__version__), "cuda": torch.version.cuda}

    def version(self, name: str) -> str:
        return str(importlib.import_module(f"with_{name}").version())

    def check_health(self) -> None:
        """Raises if an earlier fault has spoilt the CUDA context."""
        torch.cuda.synchronize()

    def compile_humming(self, cases: list[Case], limit: int, seconds: float) -> Any:
        return importlib.import_module("humming_kernels").compile_all(cases, limit, seconds, self._folder)

    def _load(self, case: Case) -> Operands:
        if self._operands is None or self._operands.case != case:
            self._operands = None
            for held in (self._graphs, self._entries, self._contenders):
                held.clear()
            gc.collect()
            # A graph's memory is not used again until it is given back.
            if torch.cuda.memory_reserved() > torch.cuda.get_device_properties(0).total_memory // 4:
                torch.cuda.empty_cache()
            self._operands = Operands(case, DEVICE)
        return self._operands

    def prepare(self, case: Case, choices: list[Choice]) -> None:
        """The slow steps that launch none of the kernels that a search tries."""
        operands = self._load(case)
        for name, config in choices:
            if name not in self._contenders:
                self._contenders[name] = importlib.import_module(f"with_{name}").Contender(operands)
            key = json.dumps((name, config))
            if key not in self._entries:
                self._entries[key] = self._contenders[name].entry(config)
        torch.cuda.synchronize()

    def _capture(self, key: str) -> torch.cuda.CUDAGraph:
        if key not in self._graphs:
            entry, graph = self._entries[key], torch.cuda.CUDAGraph()
            entry.call(0)  # plans, loads and allocates outside the graph
            torch.cuda.synchronize()
            graph.capture_begin()
            try:
                for index in range(entry.calls):
                    entry.call(index)
            finally:
                graph.capture_end()
            self._graphs[key] = graph
        return self._graphs[key]

    def _check(self, key: str) -> float:
        assert self._operands is not None
        graph, entry = self._capture(key), self._entries[key]
        entry.output.fill_(torch.nan)
        graph.replay()
        return self._operands.check(entry)

    def measure(self, choices: list[Choice], replays: int) -> list[dict[str, float]]:
        """Times prepared choices in turn, and checks each one's result both before and after."""
        keys = [json.dumps(choice) for choice in choices]
        for key in keys:
            self._check(key)
        events = {key: [[torch.cuda.Event(enable_timing=True) for _ in "se"] for _ in range(replays)] for key in keys}
        self._graphs[keys[-1]].replay()  # keeps the GPU busy while the first timed replay is queued
        for turn in range(replays):
            # The order turns, so that each contender follows the others' heat equally.
            for key in keys[turn % len(keys) :] + keys[: turn % len(keys)]:
                start, end = events[key][turn]
                self._flush.sum()  # L2 then holds nothing of any contender's
                start.record()
                self._graphs[key].replay()
                end.record()
        torch.cuda.synchronize()
        results = []
        for key in keys:
            times = [1000 * start.elapsed_time(end) / self._entries[key].calls for start, end in events[key]]
            spread = {"us": statistics.median(times), "fastest_us": min(times), "slowest_us": max(times)}
            results.append({name: round(us, 3) for name, us in spread.items()} | {"error": self._check(key)})
        return results
