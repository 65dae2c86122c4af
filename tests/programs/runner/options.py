"""The command line, and the targets and cases that it selects."""

import argparse
import atexit
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from .cases import Case, programs
from .compilers import REPO, SUITE, UserCompiler
from .schedule import REPORT_MODES
from .targets import GCC_VERSIONS, TARGETS, Target, other_runtime


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return positive_number


def command_line(text: str) -> str:
    shlex.split(text)
    return text


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Judges a runtime on programs that end with device work outstanding.",
        epilog="The status is 0 if all passed, 1 if a case failed, and 2 if nothing could be judged.",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="a program, or PROGRAM/CASE; wildcards work")
    add("--skip", action="append", default=[], metavar="CASE", help="leave these out")
    add("--on", action="append", choices=TARGETS, help="where to run (default: host and double)")
    add("--portable", action="store_true", help="judge offmap too only by what any runtime owes")
    add("--repeat", type=positive(int), default=1, help="runs of each case")
    add("--jobs", type=positive(int), default=6, help="cases at a time")
    add("--timeout", type=positive(float), help="seconds for a run (default: 15 if portable, or 60)")
    add("--under", type=command_line, default="", metavar="COMMAND", help="run each program under this")
    add("--junit", type=argparse.FileType("wb"), metavar="FILE", help="write the results as JUnit XML")
    add("--verbose", action="store_true", help="list every run, and the output of each failure")
    add("--flags", type=command_line, default="", help="more flags for every compiler")
    add("--cases", type=Path, default=SUITE / "cases", help="the folder of sources")
    add("--programs", type=Path, help="the folder of built programs (default: build/programs)")
    phase = parser.add_mutually_exclusive_group().add_argument
    phase("--list", action="store_true", help="print the names of the cases, and run nothing")
    phase("--build-only", action="store_true", help="compile, and run nothing")
    phase("--no-build", action="store_true", help="run what was compiled before")

    add = parser.add_argument_group("any other compiler").add_argument
    for flag, language in ("--cc", "C"), ("--cxx", "C++"), ("--fc", "Fortran"):
        add(flag, type=command_line, default="", metavar="COMMAND", help=f"its command for {language}")
    for flag in "--openacc", "--openmp":
        default = f"-f{flag[2:]}"
        add(flag, type=command_line, default=default, metavar="FLAGS", help=f"in place of {default}")
    add("--name", default="other", help="its column in the table (default: other)")

    add = parser.add_argument_group("offmap").add_argument
    add("--prefix", type=Path, default=os.environ.get("OFFMAP_PREFIX", REPO / "build/prefix"))
    add("--gcc", choices=GCC_VERSIONS, default="12", help="the release to compile with")
    add("--compile", type=Path, metavar="SCRIPT", help="use this in place of tests/gpu/toolchain/compile")
    add("--report", choices=REPORT_MODES, default="mixed", help="which runs have the report on")
    add("--plugin", type=Path, metavar="DIR", help="run the layer's cases on the plugin in DIR")

    chosen = parser.parse_args()
    if not chosen.programs:
        chosen.programs = REPO / "build/programs"
        if not os.access(next(filter(Path.exists, [chosen.programs, *chosen.programs.parents])), os.W_OK):
            chosen.programs = Path(tempfile.mkdtemp(prefix="offmap-programs-"))
            atexit.register(shutil.rmtree, chosen.programs)
    chosen.other = bool(chosen.cc or chosen.cxx or chosen.fc)
    chosen.on = list(dict.fromkeys(chosen.on or ([] if chosen.other else ["host", "double"])))
    if chosen.name in TARGETS or Path(chosen.name).name != chosen.name or not chosen.name.strip("."):
        parser.error(f"--name {chosen.name!r} is taken, or cannot be a folder's name")
    if not chosen.cases.is_dir():
        parser.error(f"--cases: {chosen.cases} is not a folder")
    if chosen.plugin and {TARGETS[name].device for name in chosen.on} != {"layer"}:
        parser.error("--plugin goes with --on layer or --on layer-double")
    if chosen.plugin and not any(chosen.plugin.glob("libgomp-plugin-*.so.1")):
        parser.error(f"--plugin: {chosen.plugin} holds no libgomp-plugin-*.so.1")
    return chosen


def targets(chosen: argparse.Namespace) -> list[Target]:
    found = [TARGETS[name].with_gcc(chosen.gcc, chosen.compile and chosen.compile.resolve()) for name in chosen.on]
    if chosen.plugin:
        found = [target.with_plugin(chosen.plugin.resolve()) for target in found]
    if chosen.other:
        commands = chosen.cc, chosen.cxx, chosen.fc, chosen.openacc, chosen.openmp
        found.append(other_runtime(UserCompiler(chosen.name, *commands)))
    return found


def matches(case: Case, patterns: list[str]) -> bool:
    return any(fnmatch(case.name, each) or fnmatch(case.program.name, each) for each in patterns)


def select(chosen: argparse.Namespace) -> list[Case]:
    cases = [
        case
        for program in programs(chosen.cases)
        for target in targets(chosen)
        for case in program.cases(target, chosen.portable)
    ]
    patterns = chosen.patterns or ["*"]
    for pattern in patterns:
        if not any(matches(case, [pattern]) for case in cases):
            raise SystemExit(f"no case matches {pattern}")
    return [case for case in cases if matches(case, patterns) and not matches(case, chosen.skip)]
