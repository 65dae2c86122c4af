#!/usr/bin/env python3
"""Draws the queues of an offmap trace as an SVG picture on stdout."""

import argparse
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 900, 160, 24, 56, 28
COLOURS = {"kernel": "#0072b2", "upload": "#e69f00", "download": "#009e73", "copy": "#cc79a7"}


@dataclass
class Slice:
    """A kernel or a copy. Times are in microseconds."""

    kind: str
    name: str
    start: float
    end: float


def read_tracks(path: str) -> list[tuple[str, list[Slice]]]:
    """Returns each queue's name and slices, in the order of the trace's tracks."""
    with open(path, encoding="utf-8") as file:
        events = json.load(file)["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = defaultdict(list)
    for e in events:
        if e["ph"] == "X" and e["cat"] in COLOURS:
            tracks[e["pid"], e["tid"]].append(Slice(e["cat"], e["name"], e["ts"], e["ts"] + e["dur"]))
    return [(names[key], tracks[key]) for key in sorted(tracks)]


def most_at_once(slices: list[Slice]) -> int:
    """Returns the most slices that were running at one time."""
    running = most = 0
    for _, change in sorted([(s.start, 1) for s in slices] + [(s.end, -1) for s in slices]):
        running += change
        most = max(most, running)
    return most


def tick_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / 8))
    return next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 8)


def draw(tracks: list[tuple[str, list[Slice]]], title: str) -> str:
    slices = [s for _, track in tracks for s in track]
    start = min(s.start for s in slices)
    span = max(max(s.end for s in slices) - start, 1.0)
    scale = (WIDTH - LEFT - RIGHT) / span
    bottom = TOP + ROW * len(tracks)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for column, kind in enumerate(kind for kind in COLOURS if any(s.kind == kind for s in slices)):
        x = LEFT + 100 * column
        parts.append(f'<rect x="{x}" y="33" width="12" height="12" fill="{COLOURS[kind]}"/><text x="{x + 17}" y="44">{kind}</text>')
    step = tick_step(span)
    for tick in range(int(span / step) + 1):
        at = LEFT + tick * step * scale
        parts.append(f'<path d="M{at:.1f} {TOP}V{bottom + 4}" stroke="#ddd"/>')
        parts.append(f'<text x="{at:.1f}" y="{bottom + 19}" text-anchor="middle">{tick * step / 1000:g} ms</text>')
    for row, (name, track) in enumerate(tracks):
        y = TOP + ROW * row
        parts.append(f'<text x="{LEFT - 10}" y="{y + 19}" text-anchor="end">{escape(name)}</text>')
        for s in track:
            width = max((s.end - s.start) * scale - 0.5, 0.8)
            parts.append(
                f'<rect x="{LEFT + (s.start - start) * scale:.1f}" y="{y + 4}" width="{width:.1f}" height="{ROW - 8}"'
                f' fill="{COLOURS.get(s.kind, "grey")}"><title>{escape(s.name)}</title></rect>'
            )
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace")
    parser.add_argument("--title", default="Kernels and copies in device time")
    parser.add_argument("--overlap", type=int, default=0, metavar="N", help="fail unless N kernels ran at once")
    arguments = parser.parse_args()
    try:
        tracks = read_tracks(arguments.trace)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.exit(1, f"{arguments.trace} is not a trace: {error}\n")
    if not tracks:
        parser.exit(1, f"{arguments.trace} holds no kernel or copy\n")
    print(draw(tracks, arguments.title))
    overlap = most_at_once([s for _, track in tracks for s in track if s.kind == "kernel"])
    if overlap < arguments.overlap:
        parser.exit(1, f"at most {overlap} kernels ran at once\n")


if __name__ == "__main__":
    main()
