"""Turns rows into a Markdown table or an SVG chart."""

import math
from collections.abc import Sequence
from html import escape

from .rows import Row

HEADER = ("Pattern", "Unit", "GCC", "offmap", "LLVM", "Driver", "Speedup", "Target", "Met")
_WIDTHS = (40, 4, 7, 7, 7, 6, 7, 26, 3)
_NUMERIC = range(2, 7)
_CHARTED = ("micro", "small", "loops", "production")


def number(value: float | None) -> str:
    """Three significant digits, with no exponent."""
    if value is None:
        return ""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def _line(cells: Sequence[str]) -> str:
    padded = (cell.rjust(width) if i in _NUMERIC else cell.ljust(width) for i, (cell, width) in enumerate(zip(cells, _WIDTHS)))
    return f"| {' | '.join(padded)} |"


def table_head() -> str:
    rule = ["-" * (width - 1) + (":" if i in _NUMERIC else "-") for i, width in enumerate(_WIDTHS)]
    return f"{_line(HEADER)}\n{_line(rule)}"


def table_line(row: Row) -> str:
    speedup = f"{number(row.speedup)}x" if row.speedup else ""
    met = {True: "yes", False: "no", None: ""}[row.met]
    figures = map(number, (row.stock, row.offmap, row.llvm, row.driver))
    return _line([row.name, row.unit, *figures, speedup, row.target, met])


def chart(rows: Sequence[Row], gpu: str) -> str:
    """Bars of speedup over stock on a logarithmic axis. A slowdown points left of 1x."""
    bars = sorted(((row.speedup, row) for row in rows if row.speedup and row.stock and row.group in _CHARTED), key=lambda bar: -bar[0])
    speedups = [1.0, 10.0, *(speedup for speedup, _ in bars)]
    low, high = math.log10(min(speedups)), math.log10(max(speedups))
    width, left, right, top, pitch = 720, 170, 660, 64, 22
    bottom = top + pitch * len(bars)

    def x(speedup: float) -> float:
        return left + (right - left) * (math.log10(speedup) - low) / (high - low)

    def text(at: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{at:.1f}" y="{y}" {style}>{escape(content)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 32}" width="{width}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<title>Speedup of offmap over GCC's own plugin</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(16, 26, "Speedup over GCC's own plugin, same binary", 'font-size="16" font-weight="bold"'),
        text(16, 46, f"{gpu}; logarithmic scale", 'fill="#59636e"'),
    ]
    for tick in (step * 10**power for power in range(math.floor(high) + 1) for step in (1, 2, 5)):
        if tick <= max(speedups):
            parts.append(f'<path d="M{x(tick):.1f} {top - 4}V{bottom}" stroke="{"#59636e" if tick == 1 else "#e4e7eb"}"/>')
            parts.append(text(x(tick), bottom + 18, f"{tick}×", 'text-anchor="middle" fill="#59636e"'))
    for index, (speedup, row) in enumerate(bars):
        y, start, end = top + pitch * index, x(min(speedup, 1)), x(max(speedup, 1))
        parts.append(text(left - 8, y + 13, row.name, 'text-anchor="end"'))
        parts.append(f'<rect x="{start:.1f}" y="{y}" width="{end - start:.1f}" height="16" fill="#2f6fb7"/>')
        parts.append(text(end + 6, y + 13, f"{number(speedup)}×"))
    return "\n".join([*parts, "</svg>\n"])
