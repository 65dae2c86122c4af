"""Runs one built test under one plugin and judges it."""

import os
import re
import signal
import subprocess
import tempfile
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import bundle, tcl
from .directives import Expectation

PASS = "pass"
TIMEOUT = "timeout"
LAUNCH = "launch"
START = "start"
# offmap explains libgomp's fatal error, which a few tests expect to be the last line.
_EXPLANATION = re.compile(r"^offmap: (to see the line that failed|libgomp ended the program at).*\n(offmap: .*\n)*\Z", re.MULTILINE)


@dataclass
class Outcome:
    """`verdict` is PASS, TIMEOUT or what went wrong. `device_use` is LAUNCH, START or None."""

    verdict: str
    seconds: float
    output: str
    device_use: str | None = None
    reported: bool = False

    @property
    def passed(self) -> bool:
        return self.verdict == PASS


def judge(expectation: Expectation, status: int, output: str) -> str:
    if (status != 0) != expectation.should_fail:
        return f"signal {-status}" if status < 0 else f"status {status}"
    output = _EXPLANATION.sub("", output)
    if expectation.output_pattern is not None and not tcl.regex(expectation.output_pattern).search(output):
        return "wrong output"
    if expectation.exact_output is not None and output.splitlines() != expectation.exact_output.splitlines():
        return "wrong output"
    return PASS


def _device_use(witness: Path, prefix: Path) -> str | None:
    """Reads what tests/support/witness.c saw of the plugins installed under `prefix`."""
    lines = [line.partition(" ") for line in witness.read_text().splitlines()] if witness.exists() else []
    events = {event for event, _, plugin in lines if Path(plugin).is_relative_to(prefix)}
    return next((event for event in (LAUNCH, START) if event in events), None)


@dataclass
class Launcher:
    """Starts the programs of a bundle, with the libraries in `libgomp` if that is given."""

    folder: Path
    libgomp: Path | None
    offmap: str
    device: str
    # One test in so many has offmap's report on. The others run in the default configuration.
    report_every: int

    def under_stock(self, entry: bundle.Entry, timeout: float) -> Outcome:
        return self._run([], {}, entry, timeout)

    def under_offmap(self, entry: bundle.Entry, timeout: float) -> Outcome:
        with tempfile.TemporaryDirectory() as scratch:
            reported = self.report_every > 0 and zlib.crc32(entry.name.encode()) % self.report_every == 0
            report = ["--report", str(Path(scratch, "report.json"))] if reported else []
            witness = Path(scratch, "witness")
            watch = {"LD_AUDIT": str(self.folder / bundle.WITNESS), "WITNESS_FILE": str(witness)}
            outcome = self._run([self.offmap, "run", "--device", self.device, *report, "--"], watch, entry, timeout)
            outcome.device_use = _device_use(witness, Path(self.offmap).resolve().parents[1])
            outcome.reported = reported
        return outcome

    def _run(self, wrapper: list[str], settings: dict[str, str], entry: bundle.Entry, timeout: float) -> Outcome:
        environment = os.environ | {"LC_ALL": "C"} | settings | entry.expectation.environment
        if self.libgomp:
            environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(self.libgomp), os.getenv("LD_LIBRARY_PATH")]))
        start = time.monotonic()
        with subprocess.Popen(
            [*wrapper, str(bundle.program(self.folder, entry.name))],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(timeout=timeout)[0].decode(errors="replace")
                verdict = judge(entry.expectation, process.returncode, output)
            except subprocess.TimeoutExpired as expired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                output, verdict = (expired.output or b"").decode(errors="replace"), TIMEOUT
        return Outcome(verdict, time.monotonic() - start, output)
