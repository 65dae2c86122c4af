"""Compiles tests into a bundle. Programs, and failures to compile, are cached by their command line."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import bundle
from .catalogue import Test

_TOOLCHAIN = Path(__file__).resolve().parents[2] / "gpu" / "toolchain"
_WITNESS = _TOOLCHAIN.parents[1] / "support" / "witness.c"
_DRIVERS = {"c": "gcc", "c++": "g++", "fortran": "gfortran"}
_CUDA_LIBRARIES = {"-lcuda", "-lcudart", "-lcublas"}
_SHARED_ACC_FILES = "libgomp/testsuite/libgomp.oacc-c-c++-common"


def provide(*arguments: str) -> str:
    """Runs the toolchain's `provide`, which installs or fetches something and may print where it is."""
    return subprocess.run([_TOOLCHAIN / "provide", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Builder:
    """Builds tests with one GCC release."""

    def __init__(self, gcc: str) -> None:
        self.gcc = gcc
        self.tree = Path(provide("source", gcc))
        self.cache = self.tree.parents[1] / "testsuite" / gcc
        self.cache.mkdir(parents=True, exist_ok=True)
        self.cuda = Path()
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def arguments(self, test: Test) -> list[str]:
        sources = [test.source, *(test.source.parent / name for name in test.recipe.extra_sources)]
        includes = [self.tree / "include", self.tree / "libgomp", self.tree / _SHARED_ACC_FILES]
        arguments = [*map(str, sources), "-w", *test.flags, *(f"-I{folder}" for folder in includes)]
        arguments += [*test.recipe.options, "-lm", "-foffload-options=-lm", "-foffload-options=-latomic"]
        if test.language == "fortran":
            arguments.append("-foffload-options=-lgfortran")
        if _needs_cuda(test):
            arguments += [f"-I{self.cuda}/include", f"-L{self.cuda}/lib"]
        return arguments

    def compile(self, test: Test) -> Path | str:
        """Returns the program, or the compiler's complaint."""
        arguments = self.arguments(test)
        key = hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]
        program, failure = (self.cache / f"{test.name}.{key}.{suffix}" for suffix in ("exe", "failed"))
        if not program.exists() and not failure.exists():
            with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
                command = [str(_TOOLCHAIN / "compile"), self.gcc, _DRIVERS[test.language], "test.exe", *arguments]
                done = subprocess.run(command, cwd=scratch, env=self.environment, capture_output=True, text=True, errors="replace")
                if done.returncode == 0:
                    Path(scratch, "test.exe").rename(program)
                elif done.returncode == 1:
                    failure.write_text(done.stderr)
                else:
                    return f"does not compile: the compiler ended with status {done.returncode}"
        if program.exists():
            return program
        lines = failure.read_text().splitlines() or [""]
        complaint = next((line for line in lines if "rror" in line or "unresolved" in line or "undefined" in line), lines[0])
        return f"does not compile: {complaint.replace(str(self.tree), '')}"

    def add(self, test: Test, folder: Path) -> bundle.Entry:
        entry = bundle.Entry(test.name, test.openacc, test.recipe.expectation, test.recipe.unsupported)
        if not entry.not_built:
            outcome = self.compile(test)
            if isinstance(outcome, Path):
                _link_or_copy(outcome, bundle.program(folder, test.name))
            else:
                entry.not_built = outcome
                print(f"{test.name} {outcome}", flush=True)
        return entry

    def build(self, tests: Sequence[Test], folder: Path, jobs: int) -> list[bundle.Entry]:
        """Makes `folder` a bundle of `tests`."""
        runnable = [test for test in tests if not test.recipe.unsupported]
        provide("compiler", self.gcc, *{_DRIVERS[test.language] for test in runnable})
        if any(map(_needs_cuda, runnable)):
            self.cuda = Path(provide("cuda"))
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        shutil.copy2(self.tree / _SHARED_ACC_FILES / "subr.ptx", folder)
        witness = folder / bundle.WITNESS
        subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", _WITNESS, "-o", witness], check=True)
        # An unchanged time spares staging from packing the bundle again.
        os.utime(witness, (_WITNESS.stat().st_mtime,) * 2)
        with ThreadPoolExecutor(jobs) as pool:
            entries = list(pool.map(lambda test: self.add(test, folder), tests))
        bundle.save(folder, entries)
        return entries


def _needs_cuda(test: Test) -> bool:
    return bool(_CUDA_LIBRARIES & set(test.recipe.options))


def _link_or_copy(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)
