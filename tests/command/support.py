"""Builds programs and runs the installed command on them."""

import functools
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ["OFFMAP_PREFIX"])
OFFMAP = str(PREFIX / "bin/offmap")
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("OFFMAP_", "ACC_", "OMP_", "GOMP_"))
} | {"LC_ALL": "C"}

# A recent ptxas on PATH would refuse to verify code for GCC 12's default GPU.
NVPTX = ["-foffload=nvptx-none", "-foffload-options=nvptx-none=-Wa,--no-verify"]

_programs = tempfile.TemporaryDirectory()
Result = subprocess.CompletedProcess[str]


@functools.cache
def build(source: str, *flags: str) -> str:
    """Compiles a file of the repository for nvptx, unless `flags` name another target."""
    path = REPO / source
    compiler = {".c": "gcc-12", ".cpp": "g++-12", ".F90": "gfortran-12"}[path.suffix]
    model = "-fopenmp" if "#pragma omp" in path.read_text() else "-fopenacc"
    target = [] if any(flag.startswith("-foffload=") for flag in flags) else NVPTX
    output = Path(tempfile.mkdtemp(dir=_programs.name)) / path.stem
    warnings = ["-Wall", "-Wextra", "-Werror"]
    position = [] if "-shared" in flags else ["-no-pie"]
    subprocess.run([compiler, "-O2", *position, *warnings, model, *target, path, *flags, "-o", output], cwd=output.parent, check=True)
    return str(output)


@functools.cache
def driver_double() -> str:
    """Returns the folder of the test double of the CUDA driver."""
    return subprocess.check_output(REPO / "tests/double/build", text=True).strip()


class Case(unittest.TestCase):
    """A test with a working folder of its own."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def execute(self, *command: str, status: int = 0, **variables: str) -> Result:
        result = subprocess.run(
            command, cwd=self.folder, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=120
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def offmap(self, *arguments: str, status: int = 0, **variables: str) -> Result:
        return self.execute(OFFMAP, *arguments, status=status, **variables)

    def on_host(self, *arguments: str, status: int = 0, **variables: str) -> Result:
        return self.offmap("run", "--device", "host", *arguments, status=status, **variables)

    def on_cuda(self, *arguments: str, status: int = 0, **variables: str) -> Result:
        variables["LD_LIBRARY_PATH"] = driver_double()
        return self.offmap("run", "--device", "cuda", *arguments, status=status, **variables)

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def files(self) -> list[str]:
        return sorted(path.name for path in self.folder.iterdir())
