"""The `suite` command."""

import argparse
import math
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from . import bundle, catalogue, results
from .build import Builder
from .execute import Launcher
from .results import Journal, Kind, Result
from .schedule import Schedule


def read_reasons(path: Path | None) -> list[str]:
    """Reads the patterns of a list in which each entry is `PATTERN...: reason`."""
    patterns = []
    for line in path.read_text().splitlines() if path else []:
        if line.strip() and not line.startswith("#"):
            names, _, reason = line.partition(": ")
            if not reason.strip():
                sys.exit(f"{path}: no reason is given in {line!r}")
            patterns += names.split()
    return patterns


def select(names: Sequence[str], wanted: Sequence[str], left_out: Sequence[str] = ()) -> set[str]:
    """The names that match `wanted`, or all if it is empty. A pattern that matches nothing is an error."""
    for pattern in (*wanted, *left_out):
        if not any(bundle.matches(name, [pattern]) for name in names):
            sys.exit(f"no test matches {pattern}")
    return {name for name in names if bundle.matches(name, wanted or ["*"]) and not bundle.matches(name, left_out)}


def build(options: argparse.Namespace) -> int:
    builder = Builder(options.gcc)
    tests = list(catalogue.offloading_tests(builder.tree / "libgomp" / "testsuite"))
    chosen = select([test.name for test in tests], options.tests, read_reasons(options.leave_out))
    tests = [test for test in tests if test.name in chosen and (test.openacc or not options.openacc)]
    entries = builder.build(tests, options.bundle, options.jobs)
    built = sum(not entry.not_built for entry in entries)
    unsupported = sum(bool(test.recipe.unsupported) for test in tests)
    refused = len(tests) - built - unsupported
    print(f"GCC {options.gcc}: {built} tests built, {unsupported} are not run tests here, {refused} do not compile")
    return 1 if not built or (refused and options.strict) else 0


def run(options: argparse.Namespace) -> int:
    offmap = shutil.which(options.offmap) or sys.exit(f"{options.offmap} not found: give its path with --offmap")
    if not (options.bundle / "manifest.json").exists():
        sys.exit(f"{options.bundle} is not a bundle: make one with `suite build`")
    entries = bundle.load(options.bundle)
    chosen = select([entry.name for entry in entries], options.tests)
    exceptions = read_reasons(options.exceptions)
    outcomes = [
        Result(entry, bundle.matches(entry.name, exceptions))
        for entry in entries
        if entry.name in chosen and (entry.openacc or not options.openacc)
    ]
    launcher = Launcher(options.bundle.resolve(), options.libgomp and options.libgomp.resolve(), os.path.abspath(offmap), options.device, options.report_every)
    Schedule(launcher, Journal(options.results), options.stock, options.jobs, options.timeout, options.budget).run(outcomes)

    unsettled = [result.entry.name for result in outcomes if result.kind in (*results.BAD, Kind.NOT_RUN)]
    (options.results / "rerun.txt").write_text("".join(f"{name}\n" for name in unsettled))
    summary = results.summary(outcomes)
    (options.results / "summary.txt").write_text(summary + "\n")
    print(summary)
    runs = [result.offmap for result in outcomes if result.offmap]
    # The default configuration must reach a device by itself.
    if not any(run.device_use for run in [run for run in runs if not run.reported] or runs):
        print("No test used offmap's device: they all ran on the host.")
        return 1
    return 1 if unsettled else 0


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="suite", description="Build and run libgomp's offloading tests.", fromfile_prefix_chars="@")
    commands = top.add_subparsers(required=True)
    building = commands.add_parser("build", help="compile tests from Debian's gcc-N-source into a bundle")
    running = commands.add_parser("run", help="run a bundle under offmap and compare with the stock plugin")
    building.set_defaults(command=build)
    running.set_defaults(command=run)
    for command in (building, running):
        add = command.add_argument
        add("--bundle", type=Path, required=True, metavar="DIR", help="the folder of built tests")
        add("--openacc", action="store_true", help="only the OpenACC tests")
        add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="tests at a time (default: one per core)")
        add("tests", nargs="*", metavar="TEST", help="a name or shell pattern such as 'lib-*.c', or @FILE (default: all)")

    add = building.add_argument
    add("--gcc", choices=["12", "13", "14", "15", "16"], default="12", help="the release (default: 12)")
    add("--strict", action="store_true", help="fail if a test does not compile")
    add("--leave-out", type=Path, metavar="FILE", help="tests not to build, as lines of 'PATTERN...: reason'")

    add = running.add_argument
    add("--offmap", default="offmap", metavar="PATH", help="the offmap command")
    add("--device", choices=["cuda", "host", "layer"], default="cuda", help="offmap's device (default: cuda)")
    add("--report-every", type=int, default=4, metavar="N", help="one test in N has a report on, and none with 0 (default: 4)")
    add("--libgomp", type=Path, metavar="DIR", help="a folder with libgomp and the stock plugin (default: the system's)")
    add("--stock", choices=["failed", "always", "never"], default="failed", help="when to run stock too (default: failed)")
    add("--timeout", type=float, default=25, metavar="SECONDS", help="per test; up to 4 times that for large programs (default: 25)")
    add("--budget", type=float, default=math.inf, metavar="SECONDS", help="in all; tests left over are reported as not run")
    add("--exceptions", type=Path, metavar="FILE", help="tests allowed to fail, as lines of 'PATTERN...: reason'")
    add("--results", type=Path, default=Path("build/libgomp-results"), metavar="DIR", help="where results go")
    return top


def main() -> int:
    options = parser().parse_args()
    status: int = options.command(options)
    return status
