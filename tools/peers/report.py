#!/usr/bin/env python3
"""Turns bench.py's JSON into Markdown tables, on standard output, and a chart."""

import argparse
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chart
import sweep_chart
import sweep_report
from cases import SUITES, SWEEP, shape_of
from tables import NAMES, ratio, setting, table

PEERS = ("cublas", "humming", "marlin")


@dataclass(frozen=True)
class Target:
    against: str  # a column, or "best peer"
    factor: float
    faster: bool  # at least `factor` times faster; otherwise at most `factor` times as long


TARGETS = {
    "gemv": [Target("floor", 1.05, faster=False)],
    "gemm": [Target("best peer", 1.15, faster=True)],
    "dual": [Target("best peer", 1.10, faster=True)],
    "grouped": [Target("best peer", 1.30, faster=True)],
    "decode": [Target("best peer", 1.30, faster=True)],
    "prefill": [Target("humming", 1.10, faster=True), Target("cublas", 1.05, faster=False)],
    "moe": [Target("floor", 1.50, faster=False), Target("humming", 1.20, faster=True)],
}


@dataclass
class Row:
    suite: str
    shape: str
    us: dict[str, float]

    @property
    def label(self) -> str:
        return self.shape.partition(":")[2].replace(",", ", ")

    def speedup(self, against: str) -> float | None:
        return self.us[against] / self.us["nvfp4"] if against in self.us and "nvfp4" in self.us else None


def read_rows(runs: list[dict[str, Any]], floors: list[dict[str, Any]], marlin: dict[str, Any]) -> list[Row]:
    """A later run's row replaces an earlier one's whole, so that a row's contenders come from one run."""
    floor_us = {shape_of(item["problem"]): item["floor_us"] for item in floors if item.get("floor_us")}
    marlin_us = {shape_of(problem): us for problem, us in marlin["us"].items() if marlin["gpu"] == runs[0]["gpu"]}
    rows: dict[tuple[str, str], Row] = {}
    for result in [result for run in runs for result in run["results"] + run["not_run"]]:
        shape = shape_of(result["problem"])
        us = {name: best["us"] for name, best in result.get("best", {}).items()}
        if not us and (result["suite"], shape) in rows:
            continue
        us |= {name: known[shape] for name, known in (("marlin", marlin_us), ("floor", floor_us)) if shape in known}
        if peers := [us[name] for name in PEERS if name in us]:
            us["best peer"] = min(peers)
        rows[result["suite"], shape] = Row(result["suite"], shape, us)
    return sorted(rows.values(), key=lambda row: SUITES.index(row.suite))


def _mean_speedup(rows: list[Row], against: str) -> float | None:
    speedups = [speedup for row in rows if (speedup := row.speedup(against))]
    return statistics.geometric_mean(speedups) if speedups else None


def _inverse(value: float | None) -> float | None:
    return value and 1 / value


def suite_table(rows: list[Row]) -> str:
    columns = [name for name in NAMES if name == "nvfp4" or any(name in row.us for row in rows)]
    lines = []
    for row in rows:
        fastest = min((row.us[name] for name in ("nvfp4", *PEERS) if name in row.us), default=None)
        cells = [f"{row.us[name]:.1f}" if name in row.us else "no time" for name in columns]
        cells = [
            f"**{cell}**" if name != "floor" and fastest and row.us.get(name) == fastest else cell
            for name, cell in zip(columns, cells, strict=True)
        ]
        lines.append([row.label, *cells, ratio(row.speedup("best peer")), ratio(_inverse(row.speedup("floor")))])
    means = [ratio(_mean_speedup(rows, "best peer")), ratio(_inverse(_mean_speedup(rows, "floor")))]
    lines.append(["Geometric mean", *[""] * len(columns), *means])
    return table(["Shape", *(NAMES[name] for name in columns), "Speed-up over best peer", "Time / floor"], lines, 1)


def target_line(rows: list[Row], target: Target) -> list[str]:
    against = NAMES[target.against] if target.against in PEERS else f"the {target.against}"
    wording = f"{target.factor:.2f} x faster than" if target.faster else f"at most {target.factor:.2f} x the time of"
    speedup = _mean_speedup(rows, target.against)
    # A peer that has no time on a shape might have been the best.
    needed = {"nvfp4", "cublas", "humming"} if target.against == "best peer" else {"nvfp4", target.against}
    count = sum(needed <= row.us.keys() for row in rows)
    reached = speedup if target.faster else _inverse(speedup)
    if reached is None:
        verdict = "not measured"
    elif count < len(rows):
        verdict = f"only {count} of {len(rows)} shapes fully measured"
    else:
        verdict = "met" if (reached >= target.factor if target.faster else reached <= target.factor) else "**missed**"
    return [f"`{rows[0].suite}`", f"{wording} {against}", verdict, ratio(reached, target.factor)]


def losses(rows: list[Row]) -> str:
    lines = [
        [f"`{row.suite}`", row.label, NAMES[peer], f"{1 / speedup:.3f}"]
        for row in rows
        for peer in ("humming", "marlin")
        if (speedup := row.speedup(peer)) and speedup < 1
    ]
    if not lines:
        return "No shape that was measured is slower than Humming or Marlin."
    listing = table(["Suite", "Shape", "Peer", "Time / peer's"], lines, 3)
    return f"These shapes are slower than Humming or Marlin:\n\n{listing}"


def markdown(rows: list[Row], run: dict[str, Any], marlin: dict[str, Any]) -> str:
    suites = {suite: [row for row in rows if row.suite == suite] for suite in dict.fromkeys(row.suite for row in rows)}
    notes = [f"{setting(run)} Times are in microseconds, and the fastest is bold."]
    if any("marlin" in row.us for row in rows):
        notes.append(marlin["source"])
    notes += [f"{NAMES[name]} was not run." for name in ("cublas", "humming") if name not in run["versions"]]
    targets = [target_line(own, target) for suite, own in suites.items() for target in TARGETS[suite.split("-")[0]]]
    parts = [" ".join(notes), table(["Suite", "Target", "Result", "Geometric mean"], targets, 3), losses(rows)]
    parts += [f"### `{suite}`\n\n{suite_table(own)}" for suite, own in suites.items()]
    return "\n\n".join(parts)


def draw(rows: list[Row], gpu: str) -> str:
    # A layout or a type that is timed a second time is left to the tables.
    shown = [row for row in rows if row.suite in TARGETS]
    bars = [chart.Bar(row.suite, row.label, speedup) for row in shown if (speedup := row.speedup("best peer"))]
    if not bars:
        raise ValueError("no shape has both this library's time and a peer's, so there is nothing to draw")
    peers = ", ".join(NAMES[name] for name in PEERS if any(name in row.us for row in shown))
    return chart.svg(bars, "Speed-up over the fastest peer on each shape", f"{gpu}. Peers: {peers}.")


def _items(paths: list[Path]) -> list[dict[str, Any]]:
    return [item for path in paths for item in json.loads(path.read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE", help="bench.py's output; later files win")
    parser.add_argument("--floors", action="append", default=[], type=Path, metavar="FILE", help="nvfp4-bench --json")
    parser.add_argument("--tuned", action="append", default=[], type=Path, metavar="FILE", help="nvfp4-tune --json")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="the SVG file to write")
    arguments = parser.parse_args()
    marlin = json.loads(Path(__file__).with_name("marlin.json").read_text())
    try:
        runs = [json.loads(path.read_text()) for path in arguments.runs]
        floors, tuned = _items(arguments.floors), _items(arguments.tuned)
        if len(gpus := {run["gpu"] for run in runs}) > 1:
            raise ValueError(f"the runs are from different GPUs: {', '.join(sorted(gpus))}")
        suites = {result["suite"] for run in runs for result in run["results"] + run["not_run"]}
        if suites == {SWEEP}:
            points = sweep_report.read_points(runs, floors)
            if arguments.chart:
                arguments.chart.write_text(sweep_chart.svg(points, runs[0]["gpu"]))
            print(sweep_report.markdown(points, runs[-1], tuned))
            return
        if SWEEP in suites or tuned:
            raise ValueError("the sweep has a report of its own, and --tuned belongs to that one")
        rows = read_rows(runs, floors, marlin)
        if arguments.chart:
            arguments.chart.write_text(draw(rows, runs[0]["gpu"]))
        print(markdown(rows, runs[-1], marlin))
    except (OSError, ValueError) as error:
        sys.exit(f"report.py: {error}")
    except (KeyError, TypeError, AttributeError) as error:
        sys.exit(f"report.py: FILE must come from bench.py, and the others from --json runs ({error!r})")


if __name__ == "__main__":
    main()
