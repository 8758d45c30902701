"""The plots: every figure against its goal, the cost of requests against the rate, and latency against that cost."""

import math
from collections.abc import Callable
from typing import NamedTuple
from xml.sax.saxutils import escape

from benches.rig import Figure

WIDTH = 930
LINE = 20
TOP = 76
#: Where the bars begin, and the length of one that is exactly at its goal.
LEFT = 420
GOAL = 130
#: A longer bar is cut off here.
GOALS_MAX = 2
MET = "#0072b2"
MISSED = "#d55e00"
#: The colour and the dashes of each line, so that they differ in grey too.
STROKES = [(MET, "none"), ("#009e73", "7 4"), (MISSED, "2 3"), ("#882255", "9 3 2 3")]
MODELLED = (
    "keeps-up, ack, zones, window, express, express-java, express-bill, cost, bill, restore-s3, queues, "
    "librdkafka and memory"
)
CENTRED = 'text-anchor="middle"'


class Point(NamedTuple):
    x: float
    y: float
    label: str = ""


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(content)}</text>'


def _svg(width: int, height: int, parts: list[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"',
            '  font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def targets(caption: str, rows: dict[str, list[Figure]]) -> str:
    parts = []
    y = TOP
    for row, figures in rows.items():
        # An indented figure checks that the one above it is valid, so it is shown only if it misses its goal.
        shown = [it for it in figures if it.goal and (it.is_missed or not it.name.startswith(" "))]
        if shown:
            parts.append(_text(12, y, row, 'font-weight="bold"'))
            y += LINE
        for figure in shown:
            length = GOAL * min(max(figure.value / (figure.goal or 1), 0), GOALS_MAX)
            colour = MISSED if figure.is_missed else MET
            goal = f"{'≥' if figure.at_least else '≤'} {figure.goal:g}"
            value = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
            parts += [
                _text(24, y, figure.name.strip()),
                f'<rect x="{LEFT}" y="{y - 11}" width="{length:.1f}" height="13" fill="{colour}"/>',
                _text(LEFT + GOAL * GOALS_MAX + 8, y, f"{value} {figure.unit} ({goal}){', missed' * figure.is_missed}"),
            ]
            y += LINE
    parts += [
        _text(12, 20, f"{caption}."),
        _text(12, 38, f"The rows {MODELLED} are on models of S3."),
        _text(LEFT + GOAL, TOP - 12, "goal", CENTRED),
        f'<path d="M{LEFT + GOAL} {TOP - 6}V{y - 12}" stroke="#222" stroke-dasharray="4 3"/>',
    ]
    return _svg(WIDTH, y, parts)


def _log_axis(values: list[float], start: int, end: int) -> tuple[Callable[[float], float], list[float]]:
    """Where a value lies between two pixels, and the ticks: 1, 2 and 5 times each power of ten, around the values."""
    steps = [digit * 10.0**power for power in range(-9, 9) for digit in (1, 2, 5)]
    low = max(step for step in steps if step <= min(values))
    high = min(step for step in steps if step >= max(values) and step > low)
    ticks = [step for step in steps if low <= step <= high]
    return lambda value: round(start + (end - start) * math.log(value / low, high / low), 1), ticks


def cost(caption: str, lines: dict[str, list[Point]]) -> str:
    """Each line's points are a rate in MiB/s and its dollars a GiB."""
    title = "The cost of store requests, by rate and brokers"
    return _chart(title, caption, "MiB/s produced to the whole cluster", "dollars for each GiB", lines)


def latency(caption: str, lines: dict[str, list[Point]]) -> str:
    """Each line's points are dollars a month and the median ack, labelled with their budget."""
    title = "The median ack against the bill, by store and --put-budget (the number at each point)"
    return _chart(title, caption, "dollars of requests a month", "median ack in the worst zone, in ms", lines)


def _chart(title: str, caption: str, x_name: str, y_name: str, lines: dict[str, list[Point]]) -> str:
    left, right, top, bottom = 84, 690, 60, 380
    x_of, x_ticks = _log_axis([point.x for line in lines.values() for point in line], left, right)
    y_of, y_ticks = _log_axis([point.y for line in lines.values() for point in line], bottom, top)
    parts = [
        _text(12, 20, title, 'font-weight="bold"'),
        _text(12, 38, f"{caption}."),
        _text((left + right) / 2, bottom + 40, f"{x_name} (log scale)", CENTRED),
        _text(-(top + bottom) / 2, 22, f"{y_name} (log scale)", f'{CENTRED} transform="rotate(-90)"'),
    ]
    for tick in x_ticks:
        parts.append(f'<path d="M{x_of(tick)} {top}V{bottom}" stroke="#ddd"/>')
        parts.append(_text(x_of(tick), bottom + 18, f"{tick:,g}", CENTRED))
    for tick in y_ticks:
        parts.append(f'<path d="M{left} {y_of(tick)}H{right}" stroke="#ddd"/>')
        parts.append(_text(left - 8, y_of(tick) + 4, f"{tick:,g}", 'text-anchor="end"'))
    for index, (name, line) in enumerate(lines.items()):
        colour, dashes = STROKES[index]
        stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        points = [Point(x_of(x), y_of(y), label) for x, y, label in line]
        path = "L".join(f"{x} {y}" for x, y, _ in points)
        # Lines that lie close together have their labels on opposite sides.
        right_by, down_by, anchor = (5, -6, "start") if index % 2 else (-5, 15, "end")
        style = f'fill="{colour}" text-anchor="{anchor}"'
        legend_y = top + 10 + index * LINE
        parts += [
            f'<path d="M{path}" {stroke}/>',
            *(f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y, _ in points),
            *(_text(x + right_by, y + down_by, label, style) for x, y, label in points if label),
            f'<path d="M{right + 20} {legend_y}h32" {stroke}/>',
            _text(right + 60, legend_y + 4, name),
        ]
    return _svg(WIDTH, bottom + 56, parts)
