"""The compilers that can build the programs, and the command line for each program."""

import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

SUITE = Path(__file__).resolve().parent.parent
REPO = SUITE.parent.parent
TOOLCHAIN = REPO / "tests/gpu/toolchain"
LANGUAGES = {".c": "C", ".cc": "C++", ".f90": "Fortran"}
# A header names its programming model by GCC's flag.
MODELS = {"-fopenacc": "OpenACC", "-fopenmp": "OpenMP"}
GCC_DRIVERS = {".c": "gcc", ".cc": "g++", ".f90": "gfortran"}


@dataclass(frozen=True)
class ProjectGcc:
    """A release of GCC from the project's toolchain scripts, with warnings as errors."""

    version: str
    # A script that takes the place of the toolchain's `compile`, and needs nothing installed.
    script: Path | None = None
    # The folder of its programs, within the folder of all built programs.
    folder = "."

    def provide(self, suffixes: set[str]) -> None:
        drivers = sorted(GCC_DRIVERS[suffix] for suffix in suffixes)
        if not self.script:
            subprocess.run([TOOLCHAIN / "provide", "compiler", self.version, *drivers], check=True)

    def command(self, source: Path, flags: list[str], output: Path) -> list[str]:
        strict = ["-Wall", "-Wextra", "-Werror", "-Wl,-z,noexecstack"]
        if source.suffix != ".f90":
            # GCC 12 does not count a use in an OpenACC clause.
            strict += ["-Wno-unused-but-set-parameter", "-Wno-unused-but-set-variable"]
        driver = [str(self.script or TOOLCHAIN / "compile"), self.version, GCC_DRIVERS[source.suffix]]
        return [*driver, str(output), str(source), *strict, *flags]


@dataclass(frozen=True)
class UserCompiler:
    """Any compiler that is already installed. Each field but the first is a command line."""

    folder: str
    cc: str
    cxx: str
    fc: str
    openacc: str = "-fopenacc"
    openmp: str = "-fopenmp"

    def provide(self, suffixes: set[str]) -> None:
        """Installs nothing, so that it needs no root."""

    def command(self, source: Path, flags: list[str], output: Path) -> list[str]:
        """The command is empty if there is no compiler for the language."""
        driver = shlex.split({".c": self.cc, ".cc": self.cxx, ".f90": self.fc}[source.suffix])
        if not driver:
            return []
        # The compiler runs in another folder.
        driver[0] = str(Path(found).absolute()) if (found := shutil.which(driver[0])) else driver[0]
        # The definition settles the model where the command line turns both on.
        own = {"-fopenacc": self.openacc, "-fopenmp": f"{self.openmp} -DCASE_OPENMP"}
        flags = [word for flag in flags for word in (shlex.split(own[flag]) if flag in own else [flag])]
        libraries = [] if source.suffix == ".f90" else ["-ldl"]
        return [*driver, str(source), *flags, *libraries, "-o", str(output)]


Compiler = ProjectGcc | UserCompiler


def installed_gcc() -> UserCompiler:
    return UserCompiler("gcc", *(f"{driver} -foffload=nvptx-none" for driver in GCC_DRIVERS.values()))


def installed_clang(name: str, offload: str) -> UserCompiler:
    """Takes the newest `clang-N` on the path, or else `clang`."""
    versions = (f"-{version}" for version in range(40, 14, -1))
    suffix = next((version for version in versions if shutil.which(f"clang{version}")), "")
    openmp = f"-fopenmp {offload}"
    if clang := shutil.which(f"clang{suffix}"):
        # clang links libomptarget from beside itself, and leaves the loader no way to find it.
        openmp += " " + shlex.quote(f"-Wl,-rpath,{Path(clang).resolve().parents[1] / 'lib'}")
    return UserCompiler(name, f"clang{suffix}", f"clang++{suffix}", "", openmp=openmp)
