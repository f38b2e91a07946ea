"""Time against tokens, on logarithmic scales, with a panel for each layer of one seed."""

import math

from chart import BOLD, GRID, INK, LOSS, WIN, document, text
from sweep_report import Point, layers
from tables import NAMES

COLUMNS, PANEL_WIDTH, PANEL_HEIGHT, TOP = 5, 200, 270, 84
LEFT, RIGHT, ABOVE, BELOW = 44, 10, 26, 30  # around a panel's plot
LEGEND_STEP = 130
TOKEN_TICKS = (1, 8, 64, 512, 4096)
MOST_TOKENS = 8192
TIME_TICKS = [step * 10**power for power in range(6) for step in (1, 3)]

# Drawn in this order, so that this library's line is on top.
STYLES = {
    "floor": f'stroke="{INK}" stroke-dasharray="2 3"',
    "fp8": 'stroke="#3f9b62" stroke-dasharray="6 3" stroke-width="1.3"',
    "cublas": 'stroke="#8c959f" stroke-width="1.3"',
    "humming": f'stroke="{LOSS}" stroke-width="1.5"',
    "nvfp4": f'stroke="{WIN}" stroke-width="2"',
}


def _line(name: str, corners: list[tuple[float, float]]) -> str:
    places = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'<polyline class="{name}" points="{places}" fill="none" stroke-linejoin="round" {STYLES[name]}/>'


def _panel(layer: list[Point], x: float, y: float) -> list[str]:
    left, right, top, bottom = x + LEFT, x + PANEL_WIDTH - RIGHT, y + ABOVE, y + PANEL_HEIGHT - BELOW
    times = [us for point in layer for us in point.us.values()]
    least, most = min(times) / 1.1, max(times) * 1.1

    def x_of(tokens: int) -> float:
        return left + math.log(tokens, MOST_TOKENS) * (right - left)

    def y_of(us: float) -> float:
        return bottom + math.log(us / least, most / least) * (top - bottom)

    marks = [text(x + 16, top - 8, layer[0].layer, style=BOLD)]
    for tokens in TOKEN_TICKS:
        marks.append(f'<path d="M{x_of(tokens):.1f} {top}V{bottom}" stroke="{GRID}"/>')
        marks.append(text(x_of(tokens), bottom + 14, str(tokens), "middle"))
    for us in (us for us in TIME_TICKS if least <= us <= most):
        marks.append(f'<path d="M{left} {y_of(us):.1f}H{right}" stroke="{GRID}"/>')
        marks.append(text(left - 6, y_of(us) + 4, str(us), "end"))
    for name in STYLES:
        if corners := [(x_of(point.tokens), y_of(point.us[name])) for point in layer if name in point.us]:
            marks.append(_line(name, corners))
    return marks


def svg(points: list[Point], gpu: str) -> str:
    """Of the first seed."""
    seed = points[0].case.seed
    timed = layers([point for point in points if point.case.seed == seed and point.us])
    if not timed:
        raise ValueError(f"no case of seed {seed} has a time, so there is nothing to draw")
    marks = []
    shown = [name for name in reversed(STYLES) if any(name in point.us for layer in timed for point in layer)]
    for i, name in enumerate(shown):
        x = 16 + i * LEGEND_STEP
        marks += [_line(name, [(x, TOP - 18), (x + 28, TOP - 18)]), text(x + 34, TOP - 14, NAMES[name])]
    for i, layer in enumerate(timed):
        marks += _panel(layer, i % COLUMNS * PANEL_WIDTH, TOP + i // COLUMNS * PANEL_HEIGHT)
    size = COLUMNS * PANEL_WIDTH, TOP + math.ceil(len(timed) / COLUMNS) * PANEL_HEIGHT
    subtitle = f"{gpu}, bf16, default settings, seed {seed}. Lower is better. Dense and gated layers are N x K."
    return document(size, "Microseconds against tokens, on layers that were never tuned", subtitle, marks)
