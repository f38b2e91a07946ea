"""The sweep's targets, means and losses, as Markdown."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

from cases import Case, shape_of, swept_case
from tables import NAMES, ratio, setting, table

PEERS = ("humming", "cublas", "fp8")
BANDS = ((1, 8), (9, 32), (33, 64), (65, 128), (129, 256), (257, 512), (513, 2048), (2049, 8192))
MANY_TOKENS = 256


@dataclass
class Point:
    case: Case
    us: dict[str, float]

    @property
    def tokens(self) -> int:
        return self.case.tokens[0]

    @property
    def layer(self) -> str:
        case = self.case
        if case.op == "moe":
            return f"MoE {case.k} x {case.n}, {case.topk} of {case.experts}"
        return f"{'Gated' if case.gated else 'Dense'} {case.n} x {case.k}"

    def speedup(self, peer: str) -> float | None:
        return self.us[peer] / self.us["nvfp4"] if peer in self.us and "nvfp4" in self.us else None


@dataclass(frozen=True)
class Target:
    measure: str
    bound: float
    is_least: bool  # otherwise the figure may be at most `bound`
    values: Callable[[list[Point]], list[float | None]]  # None for each that lacks a time
    summary: Callable[[list[float]], float] = statistics.geometric_mean


def read_points(runs: list[dict[str, Any]], floors: list[dict[str, Any]]) -> list[Point]:
    """A later run's case replaces an earlier one's whole."""
    floor_us = {shape_of(item["problem"]): item["floor_us"] for item in floors if item.get("floor_us")}
    points: dict[Case, Point] = {}
    for result in [result for run in runs for result in run["results"] + run["not_run"]]:
        case = swept_case(result["problem"], result["seed"])
        us = {name: best["us"] for name, best in result.get("best", {}).items()}
        if us or case not in points:
            floor = floor_us.get(shape_of(case.problem))
            points[case] = Point(case, us | ({"floor": floor} if floor else {}))
    return list(points.values())


def layers(points: list[Point]) -> list[list[Point]]:
    """The points of each seed's each layer, by rising tokens."""
    grouped: dict[object, list[Point]] = {}
    for point in points:
        grouped.setdefault((point.case.seed, point.layer), []).append(point)
    return [sorted(own, key=lambda point: point.tokens) for own in grouped.values()]


def _speedups(peer: str, chosen: Callable[[Point], bool]) -> Callable[[list[Point]], list[float | None]]:
    return lambda points: [point.speedup(peer) for point in points if chosen(point)]


def _over_longer_calls(points: list[Point]) -> list[float | None]:
    pairs = [(fewer.us, more.us) for layer in layers(points) for fewer, more in combinations(layer, 2)]
    return [a["nvfp4"] / b["nvfp4"] if "nvfp4" in a and "nvfp4" in b else None for a, b in pairs]


TARGETS = [
    Target("Dense and gated: speed-up over Humming", 1.30, True, _speedups("humming", lambda p: p.case.op != "moe")),
    Target("MoE: speed-up over Humming", 1.20, True, _speedups("humming", lambda p: p.case.op == "moe")),
    Target("The worst case against Humming", 0.97, True, _speedups("humming", lambda _: True), min),
    Target(
        f"From {MANY_TOKENS} tokens: speed-up over cuBLAS",
        0.97,
        True,
        _speedups("cublas", lambda p: p.case.op != "moe" and p.tokens >= MANY_TOKENS),
    ),
    Target("A call's time over that of any call with more tokens", 1.05, False, _over_longer_calls, max),
]


def _verdict(target: Target, points: list[Point]) -> str:
    values = target.values(points)
    known = [value for value in values if value is not None]
    if not known:
        return "not measured"
    reached = target.summary(known)
    figure = ratio(reached, target.bound)
    if len(known) < len(values):
        return f"{figure}, on only {len(known)} of {len(values)}"
    is_met = reached >= target.bound if target.is_least else reached <= target.bound
    return f"{figure}, met" if is_met else f"{figure}, **missed**"


def _wording(target: Target) -> list[str]:
    return [target.measure, f"at {'least' if target.is_least else 'most'} {target.bound:.2f}"]


def targets_table(seeds: dict[int | None, list[Point]]) -> str:
    lines = [[*_wording(target), *(_verdict(target, own) for own in seeds.values())] for target in TARGETS]
    return table(["Measure", "Target", *(f"Seed {seed}" for seed in seeds)], lines, 2)


def tuning_table(tuned: list[dict[str, Any]]) -> str:
    """From nvfp4-tune's JSON, where each shape's winner was timed in turns with the untuned choice."""
    shapes = [shape for row in tuned for shape in row.get("choices", [row])]
    gains = [shape["untuned_us"] / shape["us"] if shape["us"] and shape["untuned_us"] else None for shape in shapes]
    targets = [
        Target("Untuned over tuned", 1.05, False, lambda _: gains),
        Target("The same, at worst", 1.15, False, lambda _: gains, max),
    ]
    lines = [[*_wording(target), _verdict(target, [])] for target in targets]
    return table(["Measure", "Target", f"{len(shapes)} shapes"], lines, 2)


def bands_table(points: list[Point]) -> str:
    lines = []
    for kind, is_moe in (("Dense and gated", False), ("MoE", True)):
        for peer in PEERS:
            own = [(p.tokens, s) for p in points if (p.case.op == "moe") == is_moe and (s := p.speedup(peer))]
            bands = [[speedup for tokens, speedup in own if low <= tokens <= high] for low, high in BANDS]
            means = [statistics.geometric_mean(band) if band else None for band in [*bands, [s for _, s in own]]]
            if own:
                lines.append([kind, NAMES[peer], *map(ratio, means)])
    return table(["Layers", "Speed-up over", *(f"{low} to {high}" for low, high in BANDS), "All"], lines, 2)


def _lost_spans(layer: list[Point], peer: str) -> str:
    """Each run of counts at which the peer wins, with the worst speed-up in it."""
    spans = []
    timed = [(point.tokens, speedup) for point in layer if (speedup := point.speedup(peer))]
    for is_lost, run in groupby(timed, lambda pair: pair[1] < 1):
        tokens, speedups = zip(*run, strict=True)
        if is_lost:
            span = f"{tokens[0]} to {tokens[-1]}" if len(tokens) > 1 else f"{tokens[0]}"
            spans.append(f"{span} ({ratio(min(speedups), 1)})")
    return ", ".join(spans)


def losses(points: list[Point]) -> str:
    speedups = {peer: [speedup for point in points if (speedup := point.speedup(peer))] for peer in PEERS}
    peers = [peer for peer in PEERS if speedups[peer]]
    counts = [f"{NAMES[peer]} wins {sum(s < 1 for s in speedups[peer])} of {len(speedups[peer])}" for peer in peers]
    lines = [[own[0].layer, *(_lost_spans(own, peer) for peer in peers)] for own in layers(points)]
    lines = [line for line in lines if any(line[1:])]
    if not lines:
        return "No peer wins a case that was measured."
    spans = table(["Layer", *(NAMES[peer] for peer in peers)], lines, 1 + len(peers))
    return f"{', '.join(counts)} cases. These are the counts of tokens, with the worst speed-up among them:\n\n{spans}"


def layer_table(layer: list[Point]) -> str:
    names = [name for name in NAMES if name == "nvfp4" or any(name in point.us for point in layer)]
    lines = [[NAMES[name], *(f"{p.us[name]:.1f}" if name in p.us else "no time" for p in layer)] for name in names]
    return table(["Tokens", *(str(point.tokens) for point in layer)], lines, 1)


def markdown(points: list[Point], run: dict[str, Any], tuned: list[dict[str, Any]]) -> str:
    seeds: dict[int | None, list[Point]] = {}
    for point in points:
        seeds.setdefault(point.case.seed, []).append(point)
    notes = "A speed-up is the peer's time over this library's, and a mean is geometric. Times are in microseconds."
    parts = [f"{setting(run)} {notes}", targets_table(seeds)]
    parts += [tuning_table(tuned)] if tuned else []
    parts += [bands_table(points), losses(points)]
    parts += [f"### Seed {own[0].case.seed}: {own[0].layer}\n\n{layer_table(own)}" for own in layers(points)]
    return "\n\n".join(parts)
