"""Builds the selected cases, makes sure that a device runs them, runs them and prints the results."""

import argparse
import resource
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import options
from .build import build, build_double
from .cases import Case, Program
from .execute import Setup, execute
from .judge import HANG, faults
from .probe import probe_for, why_no_device
from .results import Result, table, write_junit
from .schedule import plan

CANNOT_JUDGE = 2


def build_programs(
    cases: list[Case], program_of: Callable[[Case], Program], chosen: argparse.Namespace
) -> list[str | None]:
    """Builds a program for each case. Returns for each case why its program is missing, if it is."""
    folder, complaints = chosen.programs.resolve(), {}
    for compiler in dict.fromkeys(case.target.compiler for case in cases):
        own = [program_of(case) for case in cases if case.target.compiler == compiler]
        programs = list({program.name: program for program in own}.values())
        flags = shlex.split(chosen.flags)
        complaints[compiler] = {} if chosen.no_build else build(compiler, programs, folder, flags)

    def why_missing(case: Case) -> str | None:
        compiler, name = case.target.compiler, program_of(case).name
        if (folder / compiler.folder / name).exists():
            return None
        if not case.owed_only:
            raise SystemExit(f"{name} is not built in {folder}")
        return "it is not built\n" + complaints[compiler].get(name, "")

    return [why_missing(case) for case in cases]


def sift(cases: list[Case], setup: Setup | None, chosen: argparse.Namespace) -> tuple[list[Case], list[Result]]:
    """Builds the cases. Returns those that can get a verdict, and a result for each of the others.

    The probes come first, so that a refusal is quick. With no `setup` they are built and not run."""
    kinds = {(case.target, case.program.kind): case for case in cases if case.owed_only}
    samples = list(kinds.values())
    missing = build_programs(samples, lambda case: probe_for(case.program), chosen)

    def try_kind(case: Case, why: str | None) -> str | None:
        if setup and not why:
            why = why_no_device(probe_for(case.program), case.target, setup)
        return why and f"{case.program.kind}: {why}"

    with ThreadPoolExecutor() as pool:
        no_device = dict(zip(kinds, pool.map(try_kind, samples, missing)))
    reasons = [no_device.get((case.target, case.program.kind)) for case in cases]
    skipped = [Result(case, skipped=why) for case, why in zip(cases, reasons) if why]
    cases = [case for case, why in zip(cases, reasons) if not why]
    reasons = build_programs(cases, lambda case: case.program, chosen)
    skipped += [Result(case, skipped=f"{case.program.name}: {why}") for case, why in zip(cases, reasons) if why]
    return [case for case, why in zip(cases, reasons) if not why], skipped


def explain(skipped: list[Result]) -> None:
    for target, why in dict.fromkeys((result.case.target.name, result.skipped) for result in skipped):
        reason, *complaint = (why or "").strip().splitlines()
        print(f"{target} is not judged on {reason}", file=sys.stderr)
        errors = [line for line in complaint if "error" in line.lower()] or complaint
        if errors:
            print(textwrap.indent("\n".join(errors[:3]), "    "), file=sys.stderr)


def run_all(runs: list[Case], setup: Setup, chosen: argparse.Namespace) -> list[Result]:
    def run(case: Case) -> Result:
        own = replace(setup, timeout=chosen.timeout or (15 if case.owed_only else setup.timeout))
        started = time.monotonic()
        outcome = execute(case, own)
        found = faults(case, own, outcome)
        result = Result(case, time.monotonic() - started, found, outcome.stdout, outcome.stderr)
        if chosen.verbose or (found and not case.owed_only):
            print(f"{result}\n", end="", flush=True)
        return result

    def confirm(result: Result) -> Result:
        """Another runtime may only have been slow on a crowded device. offmap gets no second try."""
        timed_out = any(fault.brief == HANG for fault in result.faults)
        return run(result.case) if timed_out and not result.case.target.device else result

    with ThreadPoolExecutor(chosen.jobs) as pool:
        results = list(pool.map(run, [case for case in runs if not case.alone]))
        results = list(pool.map(confirm, results))
    return results + [run(case) for case in runs if case.alone]


def prepare(cases: list[Case], chosen: argparse.Namespace) -> Setup:
    prefix = chosen.prefix.resolve()
    needs_tree = any(case.target.device and not case.target.plugin for case in cases)
    if needs_tree and not (prefix / "bin/offmap").exists():
        raise SystemExit(f"{prefix} is not an installed tree: run `make build`")
    if wrapper := shlex.split(chosen.under):
        if not (found := shutil.which(wrapper[0])):
            raise SystemExit(f"--under: cannot find {wrapper[0]}")
        wrapper[0] = str(Path(found).absolute())
    # Some cases crash some runtimes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    double = build_double() if any("double" in case.target.tags for case in cases) else ""
    return Setup(prefix, chosen.programs.resolve(), double, wrapper, chosen.timeout or 60)


def judge(chosen: argparse.Namespace) -> int:
    cases = options.select(chosen)
    if chosen.list:
        print(*dict.fromkeys(case.name for case in cases), sep="\n")
        return 0
    setup = None if chosen.build_only else prepare(cases, chosen)
    cases, skipped = sift(cases, setup, chosen)
    explain(skipped)
    if not setup:
        return 0 if cases else CANNOT_JUDGE
    targets = list(dict.fromkeys(result.case.target.name for result in skipped))
    if idle := [name for name in targets if not any(case.target.name == name for case in cases)]:
        print(f"No verdicts: nothing ran on a device under {', '.join(idle)}.", file=sys.stderr)
        if chosen.junit:
            write_junit(skipped, chosen.junit)
        return CANNOT_JUDGE

    started = time.monotonic()
    results = run_all(plan(cases, chosen.repeat, chosen.report), setup, chosen)
    if chosen.junit:
        write_junit(results + skipped, chosen.junit)
    if any(case.owed_only for case in cases):
        print(table(results, [target.name for target in options.targets(chosen)]))
    passed, took = sum(result.passed for result in results), time.monotonic() - started
    print(f"{passed} of {len(results)} runs of {len(cases)} cases passed in {took:.0f} s")
    return 0 if results and passed == len(results) else 1


def main() -> int:
    chosen = options.parse()
    try:
        return judge(chosen)
    except (SystemExit, OSError) as problem:
        print(problem, file=sys.stderr)
        return CANNOT_JUDGE
