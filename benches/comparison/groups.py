"""The groups of measurements. Each yields its rows."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean, median

from .bench import Bench, Figures
from .rows import FLOORS, NEVER_SLOWER, TARGETS, Row, Target

_APPLICATIONS = ("cg", "stencil", "temporaries")
_MICRO = ("acc_costs", "omp_costs", "dot_acc", "dot_omp", "nowait_chain", "changing_sizes", "idle_queues")
_PRODUCTION = ("finite_volume", "conduction")
_PRODUCTION_BYTES = str(4 << 30)
_MIB = 1 << 20


def _value(figures: Figures, name: str | None) -> float | None:
    return figures[name].value if name in figures else None


def _side_by_side(
    group: str, stock: Figures, offmap: Figures, driver: Figures | None = None, llvm: Figures | None = None
) -> Iterator[Row]:
    for name, figure in (stock | offmap).items():
        floor = _value(driver or {}, FLOORS.get(name))
        yield Row(name, group, figure.unit, _value(offmap, name), _value(stock, name), floor, _value(llvm or {}, name))


def _beside_llvm(group: str, bench: Bench, *command: str) -> Iterator[Row]:
    return _side_by_side(group, bench.plain(*command), bench.offmap(*command), llvm=bench.llvm(*command))


def _median(runs: Sequence[Figures]) -> Figures:
    """The run with the median figure, of runs that print one each."""
    return sorted(runs, key=lambda figures: list(figures.values()))[len(runs) // 2]


def micro(bench: Bench) -> Iterator[Row]:
    for program in _MICRO:
        stock, offmap = bench.plain(program), bench.offmap(program)
        for row in _side_by_side("micro", stock, offmap, bench.driver, bench.llvm(program)):
            yield row.held_to(TARGETS.get(row.name), _value(offmap, "one_region") if row.name.endswith("_8") else None)


def loops(bench: Bench) -> Iterator[Row]:
    for row in _beside_llvm("loops", bench, "omp_loops"):
        yield row.held_to(Target(within=1.3, of="LLVM"))


def production(bench: Bench) -> Iterator[Row]:
    for program in _PRODUCTION:
        for row in _beside_llvm("production", bench, program, _PRODUCTION_BYTES):
            yield row.held_to(Target(speedup=8))


def settings(bench: Bench) -> Iterator[Row]:
    # A loop that is spread over the lanes uses neither the heap nor a team's barriers.
    for program, patterns, changes in [
        ("acc_costs", "pipeline", "OFFMAP_ASYNC_DOWNLOADS=on"),
        ("omp_loops", "collapse", "OFFMAP_LANES=off"),
        ("omp_costs", "teams_loop", "OFFMAP_LANES=off"),
        ("omp_costs", "teams_loop", "OFFMAP_LANES=off OFFMAP_HEAP=off"),
        ("omp_costs", "teams_loop", "OFFMAP_LANES=off OFFMAP_TUNING=off"),
        ("dot_acc", "dot", "OFFMAP_TUNING=off"),
    ]:
        stock, variables = bench.plain(program), dict(change.split("=") for change in changes.split())
        for pattern, figure in bench.offmap(program, patterns, **variables).items():
            yield Row(f"{pattern}, {changes}", "settings", figure.unit, figure.value, _value(stock, pattern))


def small(bench: Bench) -> Iterator[Row]:
    speedups = []
    for program in _APPLICATIONS:
        for row in _beside_llvm("small", bench, program):
            speedups += [row.speedup] if row.speedup else []
            yield row
    if len(speedups) == len(_APPLICATIONS):
        yield Row("small, geometric mean", "small", "", speedup=geometric_mean(speedups)).held_to(Target(speedup=6))


def large(bench: Bench) -> Iterator[Row]:
    for program in _APPLICATIONS:
        size = str(bench.large_bytes)
        stock, offmap = zip(*((bench.plain_again(program, size), bench.offmap(program, size)) for _ in range(3 if bench.cpu is None else 1)))
        for row in _side_by_side("large", _median(stock), _median(offmap)):
            yield row.held_to(NEVER_SLOWER)


def capi(bench: Bench) -> Iterator[Row]:
    figures = bench.plain("capi_alloc")
    for name, figure in figures.items():
        if not name.endswith("_driver"):
            row = Row(name, "capi", figure.unit, figure.value, driver=_value(figures, f"{name}_driver"))
            yield row.held_to(Target(speedup=8, text="8x driver") if row.driver else None)


def startup(bench: Bench) -> Iterator[Row]:
    for program in ("one_region_acc", "one_region_omp"):
        # These two runs fill the driver's JIT cache, and the second shows that the region is offloaded.
        bench.plain(program)
        if not bench.reported(program):
            continue
        pairs = [(bench.milliseconds(program, True), bench.milliseconds(program, False)) for _ in range(bench.starts)]
        good = [(offmap, stock) for offmap, stock in pairs if offmap and stock]
        if good:
            offmap, stock = median(pair[0] for pair in good), median(pair[1] for pair in good)
            name = program.replace("one_region", "start_to_exit")
            yield Row(name, "startup", "ms", offmap, stock).held_to(Target(speedup=1 / 1.05, text="at most 5% slower"))


def first_run(bench: Bench) -> Iterator[Row]:
    def with_empty_cache(under_offmap: bool) -> float | None:
        cache = bench.scratch / f"cache-{bench.cpu}-{under_offmap}"
        return bench.milliseconds("one_region_omp", under_offmap, CUDA_CACHE_PATH=str(cache))

    yield Row("first_run", "first_run", "ms", with_empty_cache(True), with_empty_cache(False)).held_to(Target(speedup=2))


def one_core(bench: Bench) -> Iterator[Row]:
    """The timed groups again, with each program bound to one CPU, as `mpirun` often binds a rank."""
    bound = replace(bench, cpu=max(os.sched_getaffinity(0)))
    for group in (micro, loops, small, production, large, startup, first_run):
        for row in group(bound):
            if row.stock:
                yield replace(row, name=f"{row.name}, one core", group="one_core").held_to(NEVER_SLOWER)


def memory(bench: Bench) -> Iterator[Row]:
    if run := bench.reported("mixed_sizes"):
        figures, device = run
        live = figures["peak_live"].value
        reserved, allowed = device["peak_reserved_bytes"] / _MIB, 1.25 * live + 64
        target = f"at most 1.25 x {live:.0f} + 64"
        yield Row("peak_reserved", "memory", "MiB", reserved, target=target, met=reserved <= allowed)


def idle(bench: Bench) -> Iterator[Row]:
    # The driver's own threads wake now and then under either plugin.
    for row in _side_by_side("idle", bench.plain("idle"), bench.offmap("idle")):
        row.target = "none (within 0.1 of stock)"
        row.met = None if row.offmap is None or row.stock is None else row.offmap <= row.stock + 0.1
        yield row


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    group.__name__: group
    for group in (micro, loops, small, production, large, settings, capi, startup, first_run, memory, idle, one_core)
}
