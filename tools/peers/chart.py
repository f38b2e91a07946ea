"""A bar for each shape, growing right from 1 for a win and left for a loss, on a logarithmic scale."""

import math
import statistics
from dataclasses import dataclass
from html import escape
from itertools import groupby

WIDTH, LEFT, RIGHT, TOP = 860, 440, 24, 84
LINE, SUITE_GAP, VALUE_ROOM = 17, 12, 1.12
WIN, LOSS, INK, FAINT, GRID = "#2b7bba", "#d9772b", "#1f2328", "#59636e", "#e4e7eb"
BOLD = f'fill="{INK}" font-weight="600"'
TICKS = (0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 8)


@dataclass(frozen=True)
class Bar:
    suite: str
    label: str
    speedup: float


def text(x: float, y: float, words: str, anchor: str = "start", style: str = f'fill="{FAINT}"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def document(size: tuple[int, int], title: str, subtitle: str, marks: list[str]) -> str:
    width, height = size
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" font-family="Helvetica, Arial, sans-serif" font-size="11">'
    )
    heading = [text(16, 28, title, style=f'{BOLD} font-size="16"'), text(16, 46, subtitle)]
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", background, *heading, *marks, "</svg>\n"])


def svg(bars: list[Bar], title: str, subtitle: str) -> str:
    low = math.log(min(0.9, *(bar.speedup for bar in bars)) / VALUE_ROOM)
    high = math.log(max(1.25, *(bar.speedup for bar in bars)) * VALUE_ROOM)

    def x_of(speedup: float) -> float:
        return LEFT + (math.log(speedup) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    marks, y = [], TOP
    for suite, group in groupby(bars, lambda bar: bar.suite):
        own = list(group)
        mean = statistics.geometric_mean(bar.speedup for bar in own)
        marks += [text(16, y + 11, suite, style=BOLD), text(16, y + 11 + LINE, f"mean {mean:.2f}")]
        for bar in own:
            start, end = sorted((x_of(1), x_of(bar.speedup)))
            colour, value_x, anchor = (WIN, end + 4, "start") if bar.speedup >= 1 else (LOSS, start - 4, "end")
            marks += [
                text(LEFT - 8, y + 11, bar.label, "end"),
                f'<rect x="{start:.1f}" y="{y + 1}" width="{end - start:.1f}" height="{LINE - 5}" fill="{colour}"/>',
                text(value_x, y + 11, f"{bar.speedup:.2f}", anchor, f'fill="{INK}"'),
            ]
            y += LINE
        y += SUITE_GAP + LINE * (len(own) == 1)

    grid = []
    for tick in (tick for tick in TICKS if low <= math.log(tick) <= high):
        colour = INK if tick == 1 else GRID
        grid.append(f'<path d="M{x_of(tick):.1f} {TOP - 6}V{y - SUITE_GAP}" stroke="{colour}"/>')
        grid.append(text(x_of(tick), TOP - 12, f"{tick:g}\N{MULTIPLICATION SIGN}", "middle"))
    return document((WIDTH, y), title, subtitle, grid + marks)
