"""Compiles the programs, skipping those that have not changed."""

import hashlib
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cases import Program
from .compilers import REPO, SUITE, Compiler, ProjectGcc
from .execute import WITNESS

INCLUDES = [SUITE / "support", REPO / "benches/programs", REPO / "tests/double"]


def compile_one(command: list[str], source: Path, output: Path) -> str | None:
    """Returns the compiler's complaint, if it fails."""
    stamp = output.with_name(output.name + ".built")
    inputs = [source, *sorted(source.parent.glob("*.h"))]
    inputs += sorted(path for folder in INCLUDES for path in folder.glob("*.[ch]"))
    driver = Path(command[0]).stat().st_mtime if command and Path(command[0]).exists() else None
    digest = hashlib.sha256(repr([command, driver, *map(Path.read_bytes, inputs)]).encode())
    if output.exists() and stamp.exists() and stamp.read_text() == digest.hexdigest():
        return None
    output.unlink(missing_ok=True)
    if not command:
        return "no compiler is given for this language"
    try:
        done = subprocess.run(command, cwd=output.parent, capture_output=True, check=False)
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    if done.returncode or not output.exists():
        return done.stderr.decode(errors="replace").strip() or f"{command[0]} made no program"
    stamp.write_text(digest.hexdigest())
    return None


def build(compiler: Compiler, programs: list[Program], folder: Path, extra: list[str]) -> dict[str, str]:
    """Returns the compiler's complaint about each program that it refuses, by name."""
    folder = folder / compiler.folder
    folder.mkdir(parents=True, exist_ok=True)
    compiler.provide({program.source.suffix for program in programs})

    def make(source: Path, flags: list[str], name: str) -> str | None:
        flags = ["-O2", "-pthread", *flags, *extra, *(f"-I{each}" for each in INCLUDES)]
        return compile_one(compiler.command(source, flags, folder / name), source, folder / name)

    def make_library(file: str, flags: list[str]) -> str | None:
        return make(SUITE / "support" / file, [*flags, "-shared", "-fPIC"], f"lib{Path(file).stem}.so")

    def make_program(program: Program) -> str | None:
        flags = program.words("flags")
        for file in program.words("library") + program.words("links"):
            if complaint := libraries[file].result():
                (folder / program.name).unlink(missing_ok=True)
                return complaint
        for file in program.words("links"):
            flags += [f"-L{folder}", f"-l{Path(file).stem}", "-Wl,-rpath,$ORIGIN"]
        return make(program.source, flags, program.name)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        needed = {
            file: program.words("flags")
            for program in programs
            for file in program.words("library") + program.words("links")
        }
        libraries = {file: pool.submit(make_library, file, flags) for file, flags in needed.items()}
        complaints = zip(programs, pool.map(make_program, programs))
        refused = {program.name: complaint for program, complaint in complaints if complaint}
    if isinstance(compiler, ProjectGcc):
        source, output = REPO / "tests/support/witness.c", folder / WITNESS
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        if complaint := compile_one([*command, str(source), "-o", str(output)], source, output):
            refused[WITNESS] = complaint
        if refused:
            raise SystemExit("\n".join(f"cannot build {name}:\n{why}" for name, why in refused.items()))
    return refused


def build_double() -> str:
    """Returns the folder that holds the CUDA driver's double."""
    return subprocess.check_output([REPO / "tests/double/build"], text=True).strip()
