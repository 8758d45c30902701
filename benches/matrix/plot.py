"""Every figure that has a goal, as a bar against that goal."""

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


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(content)}</text>'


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
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"',
            '  font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            _text(12, 20, f"{caption}."),
            _text(12, 38, "The rows ack, cost, librdkafka and memory are on a model of S3."),
            *parts,
            _text(LEFT + GOAL, TOP - 12, "goal", 'text-anchor="middle"'),
            f'<path d="M{LEFT + GOAL} {TOP - 6}V{y - 12}" stroke="#222" stroke-dasharray="4 3"/>',
            "</svg>\n",
        ]
    )
