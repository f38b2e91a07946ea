#!/usr/bin/env python3
"""Times the products of a decode step of Qwen3-8B, one after another in one graph, with this library and its peers.

Everything runs at its defaults. Each product keeps an input of its own, so that its result can be checked; the stream
orders the calls all the same. `nvfp4-bench --chain 36` adds the norms, and gives the floor.
"""

import argparse
import functools
import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench import defaults, import_contenders
from cases import SWEEP, Case
from contest import SWEEP_REPLAYS
from operands import Entry, Operands
from session import DEVICE, Session

PRODUCTS = [("gemm", 6144, 4096), ("gemm", 4096, 4096), ("dual", 12288, 4096), ("gemm", 4096, 12288)]
LAYERS = 36
CONTENDERS = ["nvfp4", "cublas", "humming"]
EARLY = ("nvfp4", {"constant_weights": True})

Links = list[tuple[Operands, Entry]]


def run_layer(links: Links, index: int) -> None:
    for _, entry in links:
        entry.call(index)


class ChainSession(Session):
    _links: dict[str, Links]

    def _check(self, key: str) -> float:
        graph = self._capture(key)
        for _, entry in self._links[key]:
            entry.output.fill_(float("nan"))
        graph.replay()
        return max(operands.check(entry) for operands, entry in self._links[key])

    def time_chain(self, cases: list[Case], names: list[str], humming: dict[Case, Any]) -> dict[str, float]:
        """Microseconds for a layer."""
        self._links, self._entries, self._graphs = {}, {}, {}
        choices = {name: (name, None) for name in names} | {"nvfp4, constant_weights": EARLY}
        for case in cases:
            operands, configs = Operands(case, DEVICE), defaults(case, names, humming)
            for name, config in choices.values():
                entry = importlib.import_module(f"with_{name}").Contender(operands).entry(config or configs[name])
                self._links.setdefault(json.dumps((name, config)), []).append((operands, entry))
        for key, links in self._links.items():
            self._entries[key] = Entry(functools.partial(run_layer, links), LAYERS, links[-1][1].output)
        times = self.measure(list(choices.values()), SWEEP_REPLAYS)
        return {label: time["us"] for label, time in zip(choices, times, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, action="append", metavar="N", help="may be repeated (default: 1, 8, 32)")
    parser.add_argument("--cubins", type=Path, metavar="DIR", help="keep the compiled kernels here")
    arguments = parser.parse_args()
    counts = arguments.tokens or [1, 8, 32]
    if min(counts) < 1:
        parser.error(f"--tokens is {min(counts)}; it must be above 0")
    missing = import_contenders(CONTENDERS)
    for name, reason in missing.items():
        print(f"without {name}: {reason}", file=sys.stderr)
    if "nvfp4" in missing:
        sys.exit("run `pip install .` first")
    names = [name for name in CONTENDERS if name not in missing]
    chains = {count: [Case(SWEEP, op, (count,), n, k, "bf16") for op, n, k in PRODUCTS] for count in counts}
    with tempfile.TemporaryDirectory() as scratch:
        session = ChainSession(arguments.cubins or Path(scratch), names, sweeps=True)
        every_case = [case for cases in chains.values() for case in cases]
        humming = session.compile_humming(every_case, 1, 0) if "humming" in names else {}
        for count, cases in chains.items():
            print(json.dumps({"tokens": count, "us": session.time_chain(cases, names, humming)}), flush=True)


if __name__ == "__main__":
    main()
