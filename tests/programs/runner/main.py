"""Builds the selected cases, makes sure that a device runs them, runs them and prints the results."""

import argparse
import resource
import shlex
import shutil
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import options
from .build import build, build_double
from .cases import Case
from .compilers import Compiler
from .execute import Setup, execute
from .judge import HANG, faults
from .probe import probe_for, why_no_device
from .results import Result, table, write_junit
from .schedule import plan

CANNOT_JUDGE = 2
# The compilers' complaints about the programs that they refused, by the programs' names.
Refusals = dict[Compiler, dict[str, str]]


def build_all(cases: list[Case], chosen: argparse.Namespace) -> Refusals:
    folder, flags = chosen.programs.resolve(), shlex.split(chosen.flags)
    refusals = {}
    for compiler in dict.fromkeys(case.target.compiler for case in cases):
        own = [case for case in cases if case.target.compiler == compiler]
        probes = {case.program.kind: probe_for(case.program) for case in own if case.owed_only}
        refused = build(compiler, list(probes.values()), folder, flags) if probes else {}
        programs = [case.program for case in own if probe_for(case.program).name not in refused]
        refusals[compiler] = refused | build(compiler, list(dict.fromkeys(programs)), folder, flags)
    return refusals


def reasons_to_skip(cases: list[Case], setup: Setup, refusals: Refusals) -> list[str | None]:
    """For each case, why it can get no verdict."""

    def unbuilt(case: Case, name: str) -> str | None:
        if (setup.programs / case.target.compiler.folder / name).exists():
            return None
        if not case.owed_only:
            raise SystemExit(f"{name} is not built in {setup.programs}")
        return "it is not built\n" + refusals.get(case.target.compiler, {}).get(name, "")

    def try_kind(case: Case) -> str | None:
        probe = probe_for(case.program)
        why = unbuilt(case, probe.name) or why_no_device(probe, case.target, setup)
        return why and f"{case.program.kind}: {why}"

    kinds = {(case.target, case.program.kind): case for case in cases if case.owed_only}
    with ThreadPoolExecutor() as pool:
        no_device = dict(zip(kinds, pool.map(try_kind, kinds.values())))
    return [
        no_device.get((case.target, case.program.kind))
        or ((why := unbuilt(case, case.program.name)) and f"{case.program.name}: {why}")
        for case in cases
    ]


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


def main() -> int:
    chosen = options.parse()
    cases = options.select(chosen)
    if chosen.list:
        print(*dict.fromkeys(case.name for case in cases), sep="\n")
        return 0
    refusals = {} if chosen.no_build else build_all(cases, chosen)
    if chosen.build_only:
        for compiler, refused in refusals.items():
            if refused:
                print(f"{compiler.folder} does not build {', '.join(refused)}", file=sys.stderr)
        return 0
    setup = prepare(cases, chosen)
    started = time.monotonic()
    reasons = reasons_to_skip(cases, setup, refusals)
    skipped = [Result(case, skipped=why) for case, why in zip(cases, reasons) if why]
    cases = [case for case, why in zip(cases, reasons) if not why]
    explain(skipped)
    targets = list(dict.fromkeys(result.case.target.name for result in skipped))
    if idle := [name for name in targets if not any(case.target.name == name for case in cases)]:
        print(f"No verdicts: nothing ran on a device under {', '.join(idle)}.", file=sys.stderr)
        if chosen.junit:
            write_junit(skipped, chosen.junit)
        return CANNOT_JUDGE

    results = run_all(plan(cases, chosen.repeat, chosen.report), setup, chosen)
    if chosen.junit:
        write_junit(results + skipped, chosen.junit)
    if any(case.owed_only for case in cases):
        print(table(results, [target.name for target in options.targets(chosen)]))
    passed, took = sum(result.passed for result in results), time.monotonic() - started
    print(f"{passed} of {len(results)} runs of {len(cases)} cases passed in {took:.0f} s")
    return 0 if results and passed == len(results) else 1
