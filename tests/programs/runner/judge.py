"""Compares what a case did with what its header expects.

Any runtime owes a program its status and its output, an end in time, and no crash. offmap also
promises its messages, its deadline and its report.
"""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .cases import Case
from .execute import Outcome, Setup

HANG = "hang"
KILLED_BY_SIGNAL = 128
# These are no runtime's way to fail: a breach of the driver double's rules, an unknown case, and a
# wrong result.
OUR_STATUSES = {86, 98, 99}

# What offmap adds to a message to say where in the source it comes from. The command's tests cover it.
EXPLANATION = re.compile(
    r"^offmap: (.* is at |for source lines|to see the line|libgomp ended the|no device memory for"
    r"|mapped nearest|nothing is mapped|.* mapped, by line:|  ).*",
    re.MULTILINE,
)
# qemu-user announces a fatal signal, which the status shows anyway.
EMULATOR = re.compile(r"^qemu: uncaught target signal .*", re.MULTILINE)


@dataclass(frozen=True)
class Fault:
    # A word or two, for a cell of the table.
    brief: str
    detail: str


def faults(case: Case, setup: Setup, outcome: Outcome) -> list[Fault]:
    if outcome.status is None:
        return [Fault(HANG, f"it did not end within {setup.timeout:g} s")]
    found = list(owed_faults(case, outcome.status, outcome.stdout))
    if not case.owed_only:
        found += [Fault("promise", detail) for detail in broken_promises(case, outcome)]
    if outcome.witnessed is not None and not used_device(case, setup, outcome):
        found.append(Fault("no device", f"the plugin under test did not run it: {outcome.witnessed}"))
    return found


def owed_faults(case: Case, status: int, stdout: str) -> Iterator[Fault]:
    ending = case.portable if case.owed_only else "yes"
    # Runtimes end on an error with a status of their own choice, or with abort.
    is_error = 0 < status < KILLED_BY_SIGNAL or status == KILLED_BY_SIGNAL + signal.SIGABRT
    if ending in ("fails", "may-fail") and is_error and status not in OUR_STATUSES:
        if ending == "fails" or status != case.status:
            return
    if ending == "fails" or status != case.status:
        wanted = {"fails": "an error", "may-fail": f"{case.status} or an error"}.get(ending, case.status)
        yield Fault(describe(status), f"{describe(status)}, expected {wanted}")
    if not lines_match(stdout, case.stdout):
        yield Fault("wrong output", mismatch("stdout", case.stdout))


def describe(status: int) -> str:
    names = {KILLED_BY_SIGNAL + each.value: each.name for each in signal.Signals}
    return "wrong result" if status == 99 else names.get(status, f"status {status}")


def broken_promises(case: Case, outcome: Outcome) -> Iterator[str]:
    if not lines_match(EMULATOR.sub("", EXPLANATION.sub("", outcome.stderr)), case.stderr):
        yield mismatch("stderr", case.stderr)
    if case.exits_within is not None:
        if outcome.exit_seconds is None:
            yield "it never called mark_exit"
        elif outcome.exit_seconds > case.exits_within:
            yield f"exit took {outcome.exit_seconds:.1f} s, expected {case.exits_within} s at most"
    if case.reported and case.status < KILLED_BY_SIGNAL:
        yield from report_faults(case, outcome.devices)


def used_device(case: Case, setup: Setup, outcome: Outcome) -> bool:
    home = case.target.plugin or (setup.prefix if case.target.device else "/")
    wanted = "launch" if case.launches else "start"
    seen = outcome.witnessed or []
    return any(event == wanted and plugin.is_relative_to(home) for event, plugin in seen)


def lines_match(text: str, expected: list[tuple[str, str]]) -> bool:
    """Blank lines do not count, because libgomp starts each message with one."""
    lines = "".join(f"{line}\n" for line in text.splitlines() if line.strip())
    pattern = "".join(f"(?:(?:{line})\n){repeat}" for line, repeat in expected)
    return re.fullmatch(pattern, lines) is not None


def mismatch(stream: str, expected: list[tuple[str, str]]) -> str:
    return f"{stream} does not match {[line for line, _ in expected] or 'silence'}"


def report_faults(case: Case, devices: list[dict[str, Any]] | None) -> Iterator[str]:
    if not devices:
        yield "no report of any device"
        return
    if any(device["backend"] != case.target.backend for device in devices):
        yield f"the report has a back end other than {case.target.backend}"
    totals = {"devices": len(devices)}
    for device in devices:
        for name, value in (device | device["fini"]).items():
            if isinstance(value, int):
                totals[name] = totals.get(name, 0) + value
    launches = "launches > 0" if case.launches else "launches == 0"
    for claim in [launches, "active == drained + abandoned", *case.report]:
        if not eval(claim, {}, totals):
            seen = {name: totals[name] for name in re.findall(r"\w+", claim) if name in totals}
            yield f"the report breaks `{claim}` with {seen}"
