"""Runs programs under `offmap run --check`, and compares its findings with their comments. See README.md."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
FOLDERS = REPO / "examples/mistakes", REPO / "tests/check/cases"
DRIVERS = {".c": "gcc", ".cpp": "g++", ".F90": "gfortran"}
MODELS = {"acc": "-fopenacc", "omp": "-fopenmp"}
FOUND = 120


@dataclass
class Case:
    name: str
    source: Path
    corrected: bool
    arguments: list[str]
    # The numbered lines of the source that say what to expect.
    lines: list[tuple[int, str]]

    def program(self, folder: Path) -> Path:
        return folder / (self.source.stem + ("-corrected" if self.corrected else ""))

    def comment(self, key: str) -> re.Match[str] | None:
        matches = (re.match(rf"\W*{key}(@host)?: (.*?)( +\*/)?$", text) for _, text in self.lines)
        return next(filter(None, matches), None)

    def runs_on(self, device: str) -> bool:
        finding = self.comment("check")
        if device == "host" or not finding:
            return True
        # The double runs the host versions of kernels, which record no accesses.
        return not finding[1] and not (device == "double" and finding[2].startswith("race"))


def cases_of(source: Path) -> Iterator[Case]:
    text = source.read_text()
    lines = list(enumerate(text.splitlines(), 1))
    if "CORRECTED" in text:
        if (mistaken := Case(source.stem, source, False, [], lines)).comment("check"):
            yield mistaken
        yield Case(f"{source.stem}/corrected", source, True, [], [])
    for name in re.findall(r"(?:CASE\(|case \(')(\w+)", text):
        start = next(number for number, line in lines if line.startswith((f"static void {name}(", f"subroutine {name}(")))
        end = next(number for number, line in lines[start:] if line in ("}", "end subroutine"))
        blank = max(number for number, line in lines[:start] if not line)
        yield Case(f"{source.stem}/{name}", source, False, [name], lines[blank:end])


def build(case: Case, folder: Path, gcc: str) -> None:
    program = case.program(folder)
    if program.exists() and program.stat().st_mtime > case.source.stat().st_mtime:
        return
    flags = [flag for word, flag in MODELS.items() if re.search(rf"(#pragma |!\$){word}", case.source.read_text())]
    flags += ["-O2", "-g", "-Wall", "-Wextra", "-Werror", *["-DCORRECTED"] * case.corrected]
    flags += [f"-J{folder}"] * (case.source.suffix == ".F90")
    # GCC does not count a clause as a use of a variable.
    flags += ["-Wno-unused-but-set-parameter", "-Wno-unused-but-set-variable", "-Wno-unused-variable"]
    flags += [f"-I{REPO}/tests/programs/support", *["-Wno-deprecated-openmp"] * (int(gcc) >= 16)]
    compiler = [str(REPO / "tests/gpu/toolchain/compile"), gcc, DRIVERS[case.source.suffix]]
    subprocess.run([*compiler, program, *flags, case.source], check=True)


def faults(case: Case, result: subprocess.CompletedProcess[str], report: Path) -> Iterator[str]:
    finding, output = case.comment("check"), case.comment("prints")
    if result.returncode != (FOUND if finding else 0):
        yield f"status {result.returncode}"
    if result.stdout.strip() != (output[2] if output else ""):
        yield "wrong output"
    devices = json.loads(report.read_text())["devices"] if report.exists() else []
    if not any(device["launches"] for device in devices):
        yield "no device launched a kernel"
    found = re.findall(r"^offmap: check: .*?, device 0: (?!not checked)(.*)", result.stderr, re.MULTILINE)
    if len(found) != bool(finding) or (finding and not re.match(finding[2], found[0])):
        yield f"expected {finding[2] if finding else 'no finding'}"
    for number, text in case.lines:
        for role in re.findall(r"\[(\w+)\](?=( \[\w+\])*$)", text):
            if not re.search(rf" {role[0]} +\S*{re.escape(case.source.name)}:{number} in ", result.stderr):
                yield f"line {number} is not named as `{role[0]}`"


def passes(case: Case, folder: Path, device: str) -> bool:
    offmap = Path(os.environ.get("OFFMAP_PREFIX", REPO / "build/prefix")) / "bin/offmap"
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        options = ["--device", "host" if device == "host" else "cuda", "--fail-on-leak", "--report", str(report)]
        options += more[2].split() if (more := case.comment("options")) else []
        command = [str(offmap), "run", *options, str(case.program(folder)), *case.arguments]
        environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
        limit = ["timeout", "-k", "2", "15" if device == "cuda" else "120"]
        result = subprocess.run([*limit, *command], env=environment, capture_output=True, text=True)
        wrong = list(faults(case, result, report))
    if wrong:
        print(f"FAIL {case.name} on {device}: {'; '.join(wrong)}\n{result.stdout}{result.stderr}", flush=True)
    elif device == "cuda":
        print(f"ok   {case.name}", flush=True)
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=["host", "double", "cuda"], help="where to run; by default, only build")
    parser.add_argument("--gcc", default="12", help="the release of GCC to build with")
    parser.add_argument("--no-build", action="store_true")
    parser.add_argument("--programs", type=Path, default=REPO / "build/check", metavar="DIR")
    parser.add_argument("patterns", nargs="*", default=["*"], help="shell patterns for the cases' names")
    options = parser.parse_args()
    folder = options.programs.resolve()
    sources = sorted(path for each in FOLDERS for path in each.iterdir() if path.suffix in DRIVERS)
    cases = [case for source in sources for case in cases_of(source)]
    cases = [case for case in cases if any(fnmatch(case.name, pattern) for pattern in options.patterns)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        if not options.no_build:
            folder.mkdir(parents=True, exist_ok=True)
            programs = {case.program(folder): case for case in cases}
            list(pool.map(lambda case: build(case, folder, options.gcc), programs.values()))
        if not options.on:
            return 0
        cases = [case for case in cases if case.runs_on(options.on)]
        passed = sum(pool.map(lambda case: passes(case, folder, options.on), cases))
    print(f"{passed} of {len(cases)} cases passed on {options.on}")
    return 0 if 0 < passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
