"""Small line charts as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 720, 230  # of one panel
LEFT, RIGHT, TOP, BOTTOM = 56, 20, 56, 40
COLOURS = ("#0072b2", "#d55e00", "#777777", "#009e73")

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: dict[str, Points]
    logarithmic: bool = False  # its x axis


def latency(title: str, sides: dict[str, list[float]]) -> Panel:
    lines: dict[str, Points] = {
        side: [(1000 * value, 100 * rank / len(seconds)) for rank, value in enumerate(sorted(seconds), 1)]
        for side, seconds in sides.items()
    }
    return Panel(title, "milliseconds", "% answered", lines, logarithmic=True)


def svg(panels: Sequence[Panel]) -> str:
    size = f'width="{WIDTH}" height="{HEIGHT * len(panels)}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append(f'<rect {size} fill="white"/>')
    for index, panel in enumerate(panels):
        parts += [f'<g transform="translate(0 {index * HEIGHT})">', *_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>", ""])


def _panel(panel: Panel) -> list[str]:
    xs, ys = zip(*(point for line in panel.lines.values() for point in line), strict=True)
    x_ticks = (_decades if panel.logarithmic else _steps)(min(xs), max(xs))
    y_ticks = _steps(min(0, *ys), max(ys))
    warp = math.log if panel.logarithmic else float

    def x(value: float) -> int:
        first, last = warp(x_ticks[0]), warp(x_ticks[-1])
        return round(LEFT + (warp(value) - first) / (last - first) * (WIDTH - LEFT - RIGHT))

    def y(value: float) -> int:
        return round(TOP + (y_ticks[-1] - value) / (y_ticks[-1] - y_ticks[0]) * (HEIGHT - TOP - BOTTOM))

    parts = [_text(LEFT, 20, panel.title, 'font-weight="bold"', "start")]
    for tick in x_ticks:
        parts.append(f'<path d="M{x(tick)} {TOP}V{HEIGHT - BOTTOM}" stroke="#e5e5e5"/>')
        parts.append(_text(x(tick), HEIGHT - BOTTOM + 15, f"{tick:g}"))
    for tick in y_ticks:
        parts.append(
            f'<path d="M{LEFT} {y(tick)}H{WIDTH - RIGHT}" stroke="{"#e5e5e5" if tick else "#444"}"/>'
        )
        parts.append(_text(LEFT - 6, y(tick) + 4, f"{tick:g}", anchor="end"))
    parts.append(_text((LEFT + WIDTH) // 2, HEIGHT - 8, panel.x_label))
    parts.append(_text(-(TOP + HEIGHT - BOTTOM) // 2, 16, panel.y_label, 'transform="rotate(-90)"'))
    left = LEFT
    for (label, line), colour in zip(panel.lines.items(), COLOURS, strict=False):
        points = " ".join(dict.fromkeys(f"{x(across)},{y(up)}" for across, up in line))
        stroke = f'fill="none" stroke="{colour}" stroke-width="1.5" stroke-linejoin="round"'
        parts += [f'<polyline points="{points}" {stroke}/>', f'<path d="M{left} 38h16" {stroke}/>']
        parts.append(_text(left + 21, 42, label, anchor="start"))
        left += 45 + round(6.4 * len(label))
    return parts


def _text(x: int, y: int, text: str, style: str = "", anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {style}>{escape(text)}</text>'


def _round_numbers(around: float) -> list[float]:
    power = math.floor(math.log10(around))
    return [digit * 10.0**exponent for exponent in range(power, power + 6) for digit in (1, 2, 5)]


def _steps(low: float, high: float) -> list[float]:
    least = (high - low or 1) / 6
    step = next(number for number in _round_numbers(least) if number >= least)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _decades(low: float, high: float) -> list[float]:
    numbers = _round_numbers(low)
    first, last = max(n for n in numbers if n <= low), min(n for n in numbers if n > high)
    return [number for number in numbers if first <= number <= last]
