"""Starts the benchmark programs and reads what they print."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

_SOURCES = Path(__file__).resolve().parents[1] / "programs"
_TIMEOUT = 60


class Figure(NamedTuple):
    value: float
    unit: str


Figures = dict[str, Figure]


def parse_figures(output: str) -> Figures:
    """Reads the lines of the form `name value unit`."""
    figures = {}
    for words in map(str.split, output.splitlines()):
        if len(words) == 3 and words[1].replace(".", "", 1).isdigit():
            figures[words[0]] = Figure(float(words[1]), words[2])
    return figures


def first_gpu() -> tuple[str, int] | None:
    """The name and memory size of the first GPU."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, size = ctypes.create_string_buffer(256), ctypes.c_size_t()
    if cuda.cuInit(0) or cuda.cuDeviceGetName(name, len(name), 0) or cuda.cuDeviceTotalMem_v2(ctypes.byref(size), 0):
        return None
    return name.value.decode(), size.value


@dataclass
class Bench:
    """A run that fails gives no figures and is noted in `problems`, so the other rows still get measured."""

    programs: Path
    prefix: Path
    libgomp: Path | None
    scratch: Path
    large_bytes: int
    starts: int
    # The folder of LLVM's run-time libraries, if there are programs built by clang.
    llvm_runtime: Path | None = None
    # The one CPU that programs may use, or None for all.
    cpu: int | None = None
    problems: list[str] = field(default_factory=list)
    stock_figures: dict[tuple[str, ...], Figures] = field(default_factory=dict)

    def _note(self, problem: str) -> None:
        self.problems.append(problem)
        print(f"PROBLEM: {problem}", file=sys.stderr)

    def _run(self, command: list[str], settings: dict[str, str] | None = None) -> str | None:
        libraries = [self.libgomp, self.prefix / "lib", os.getenv("LD_LIBRARY_PATH")]
        environment = os.environ | {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in libraries if folder)} | (settings or {})
        # `timeout` also stops the program that `offmap run` started.
        bound = [] if self.cpu is None else ["taskset", "-c", str(self.cpu)]
        limited = [*bound, "timeout", "-k", "2", str(_TIMEOUT), *command]
        done = subprocess.run(limited, cwd=self.programs, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return done.stdout
        self._note(f"{' '.join(command)} ended with status {done.returncode}: {(done.stdout + done.stderr)[-600:].strip()}")
        return None

    def _wrapper(self, *options: str) -> list[str]:
        return [str(self.prefix / "bin" / "offmap"), "run", "--device", "cuda", *options, "--"]

    def plain(self, program: str, *arguments: str) -> Figures:
        """Runs a program by itself, which gives it the stock plugin. Each command line is measured once."""
        key = (str(self.cpu), program, *arguments)
        if key not in self.stock_figures:
            self.stock_figures[key] = self.plain_again(program, *arguments)
        return self.stock_figures[key]

    def plain_again(self, program: str, *arguments: str) -> Figures:
        return parse_figures(self._run([f"./{program}", *arguments]) or "")

    def llvm(self, program: str, *arguments: str) -> Figures:
        """Runs the same source as built by clang, if there is such a build."""
        if self.cpu is not None or not self.llvm_runtime or not (self.programs / f"{program}-llvm").exists():
            return {}
        path = f"{self.llvm_runtime}:{os.getenv('LD_LIBRARY_PATH', '')}"
        return parse_figures(self._run([f"./{program}-llvm", *arguments], {"LD_LIBRARY_PATH": path}) or "")

    def offmap(self, program: str, *arguments: str, **settings: str) -> Figures:
        """Times a program under offmap. It gets no report, because a report times every kernel.

        A timed program fails if libgomp has no device, and `offloads` shows whose device that is.
        """
        if not self.offloads:
            return {}
        return parse_figures(self._run([*self._wrapper(), f"./{program}", *arguments], settings) or "")

    @cached_property
    def offloads(self) -> bool:
        return self.reported("one_region_acc") is not None

    def reported(self, program: str) -> tuple[Figures, dict[str, Any]] | None:
        """Runs a program under offmap. Gives its figures and its device's report, if it launched on the GPU."""
        report = self.scratch / "report.json"
        report.unlink(missing_ok=True)
        output = self._run([*self._wrapper("--report", str(report)), f"./{program}"])
        if output is None:
            return None
        devices = json.loads(report.read_text())["devices"] if report.exists() else []
        if not devices or devices[0]["backend"] != "cuda" or not devices[0]["launches"]:
            self._note(f"{program} launched nothing on the GPU under offmap")
            return None
        return parse_figures(output), devices[0]

    def milliseconds(self, program: str, under_offmap: bool, **settings: str) -> float | None:
        """The time from start to exit."""
        start = time.perf_counter()
        output = self._run([*(self._wrapper() if under_offmap else []), f"./{program}"], settings)
        return None if output is None else (time.perf_counter() - start) * 1e3

    @cached_property
    def driver(self) -> Figures:
        """The figures of driver_floor.cu, or none on a machine without nvcc."""
        if self.cpu is not None:
            return {}
        if not shutil.which("nvcc"):
            print("nvcc is not installed, so the driver's column is empty.", file=sys.stderr)
            return {}
        program = str(self.scratch / "driver_floor")
        if self._run(["nvcc", "-O2", "-arch=native", str(_SOURCES / "driver_floor.cu"), "-lcuda", "-o", program]) is None:
            return {}
        return parse_figures(self._run([program]) or "")
