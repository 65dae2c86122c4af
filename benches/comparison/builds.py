"""Compares two builds of offmap on the patterns that a small change can move.

These patterns take microseconds, and vary more from one process to the next than most changes move them.
So each build runs many times, the builds take turns, and the quartiles stand beside each median.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import quantiles

from .bench import Bench
from .render import number

# A program's argument is the start of the names of the patterns that it runs. All of these figures are times.
GROUPS: dict[str, tuple[str, ...]] = {
    **{start: ("acc_costs", start) for start in ("launch", "scratch", "reduction", "malloc_free")},
    **{start: ("omp_costs", start) for start in ("target_scalar", "teams")},
    **{program: (program,) for program in ("cg", "stencil", "temporaries")},
}


def _summary(times: list[float]) -> tuple[float, str]:
    """The median, and the text that shows it with the quartiles."""
    low, middle, high = quantiles(times, method="inclusive")
    return middle, f"{number(middle)} ({number(low)} to {number(high)})"


def table(bench: Bench, other_prefix: Path, groups: Iterable[str], runs: int) -> Iterator[str]:
    """The lines of a Markdown table. A pattern is left out if one of its runs failed."""
    # The copy shares the list of problems.
    builds = (replace(bench, prefix=other_prefix), bench)
    yield "| Pattern | Unit | GCC | Other build | This build | Change |"
    yield "|---|---|---:|---:|---:|---:|"
    for group in groups:
        command = GROUPS[group]
        times: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for run in range(runs):
            for side in (0, 1) if run % 2 else (1, 0):
                for name, figure in builds[side].offmap(*command).items():
                    times[name][side].append(figure.value)
        for name, stock in bench.plain(*command).items():
            if all(len(side) == runs for side in times[name]):
                (other, other_text), (this, this_text) = map(_summary, times[name])
                yield f"| {name} | {stock.unit} | {number(stock.value)} | {other_text} | {this_text} | {this / other - 1:+.0%} |"
