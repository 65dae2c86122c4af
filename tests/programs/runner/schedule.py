"""Decides which runs there are, and which of them have offmap's report on.

A report turns on code that a user's run does not have, so both configurations need testing. To
spare a second pass, the runs that a case has anyway, on several targets or by `--repeat`, take
turns. Only a case with claims about the report and a single run gets one more.
"""

import zlib
from collections import defaultdict
from dataclasses import replace

from .cases import Case

REPORT_MODES = ["mixed", "on", "off"]


def plan(cases: list[Case], repeat: int, mode: str) -> list[Case]:
    # Round by round, so that the repeats of a long case do not all share the GPU at once.
    runs = [
        (turn, case)
        for turn in range(repeat)
        for case in cases
        if case.most_repeats is None or turn < case.most_repeats
    ]
    targets: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for case in cases:
        targets[case.name, *case.report].append(case.target.name)
    planned = []
    for turn, case in runs:
        alike = targets[case.name, *case.report]
        if case.owed_only or mode != "mixed":
            reports = [mode == "on" and not case.owed_only]
        elif len(alike) > 1 or min(repeat, case.most_repeats or repeat) > 1:
            # The checksum spreads the reports evenly over the targets.
            reports = [(zlib.crc32(case.name.encode()) + alike.index(case.target.name) + turn) % 2 == 0]
        else:
            reports = [False, True] if case.report else [False]
        planned += [replace(case, reported=reported) for reported in reports]
    return planned
