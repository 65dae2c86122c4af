"""Runs one case in a process of its own."""

import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cases import Case
from .compilers import ProjectGcc

WITNESS = "libwitness.so"


@dataclass(frozen=True)
class Setup:
    prefix: Path
    programs: Path
    double: str
    # A command that the program runs under, such as valgrind.
    wrapper: list[str]
    timeout: float


@dataclass(frozen=True)
class Outcome:
    # As a shell gives it, so 134 for SIGABRT. None if the case ran out of time.
    status: int | None
    stdout: str
    stderr: str
    # The devices in the report, if there is one.
    devices: list[dict[str, Any]] | None
    # The time from the program's call of `mark_exit` to the end of the process.
    exit_seconds: float | None
    # What tests/support/witness.c saw, as pairs of an event and a plugin. None if it did not watch.
    witnessed: list[tuple[str, Path]] | None


def is_witnessed(case: Case) -> bool:
    return not case.reported and isinstance(case.target.compiler, ProjectGcc)


def environment(case: Case, setup: Setup, scratch: Path) -> dict[str, str]:
    # The user of another runtime may need the standard variables to choose its device.
    standard = ("ACC_", "OMP_", "GOMP_") if case.target.device else ()
    ours = ("OFFMAP_", "DOUBLE_", *standard)
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # GCC's gcn plugin complains on stderr where HSA is installed and there is no AMD GPU.
    if isinstance(case.target.compiler, ProjectGcc):
        env["HSA_RUNTIME_LIB"] = "none"
    env["OMP_WAIT_POLICY"] = "passive"
    env["CASE_EXIT_MARK"] = str(scratch / "exit")
    if case.reported:
        env["OFFMAP_REPORT"] = str(scratch / "report.json")
    if is_witnessed(case):
        env["LD_AUDIT"] = str(setup.programs / WITNESS)
        env["WITNESS_FILE"] = str(scratch / "witness")
        # The witness has a C library of its own, which valgrind would clean up in place of the program's.
        env["VALGRIND_OPTS"] = f"--run-libc-freeres=no {env.get('VALGRIND_OPTS', '')}"
    on_double = "double" in case.target.tags
    libraries = [case.target.plugin, on_double and setup.double, env.get("LD_LIBRARY_PATH")]
    if any(libraries):
        env["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in libraries if folder)
    if on_double:
        # Otherwise a program's first run would make other driver calls than its later ones.
        env["CUDA_CACHE_DISABLE"] = "1"
    if on_double and case.target.device == "layer":
        # GCC's plugin breaks these rules in ways that the real driver puts up with.
        env["DOUBLE_ALLOW"] = "free,callback,context,leak"
    env |= case.env
    if on_double and not case.target.device:
        # Another runtime is judged by how the program ends, and not by how it treats the driver.
        env["DOUBLE_ALLOW"] = "all"
    return env


def execute(case: Case, setup: Setup) -> Outcome:
    folder = setup.programs / case.target.compiler.folder
    command = [*setup.wrapper, str(folder / case.program.name), *case.args]
    if (device := case.target.device) and not case.target.plugin:
        command = [str(setup.prefix / "bin/offmap"), "run", "--device", device, "--", *command]
    # After a kill, the command's standby process may still be writing the report.
    with tempfile.TemporaryDirectory(prefix="offmap-case-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        with (scratch / "stdout").open("w") as stdout, (scratch / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment(case, setup, scratch),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        status = None
        try:
            code = process.wait(setup.timeout)
            status = code if code >= 0 else 128 - code
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        ended = time.time()
        mark = scratch / "exit"
        return Outcome(
            status,
            (scratch / "stdout").read_text(errors="replace"),
            (scratch / "stderr").read_text(errors="replace"),
            read_report(scratch / "report.json"),
            ended - mark.stat().st_mtime if mark.exists() else None,
            read_witness(scratch / "witness") if is_witnessed(case) else None,
        )


def read_report(path: Path) -> list[dict[str, Any]] | None:
    try:
        devices: list[dict[str, Any]] = json.loads(path.read_text())["devices"]
    except (OSError, ValueError, KeyError):
        return None
    return devices


def read_witness(path: Path) -> list[tuple[str, Path]]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [(event, Path(plugin)) for event, _, plugin in (line.partition(" ") for line in lines)]
