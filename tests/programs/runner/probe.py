"""Finds out which kinds of program a runtime really runs on a device.

Runtimes fall back to the host in silence, and most cases pass there. So a verdict is given only
where a small program of the same model and language has shown that it ran on a device.
"""

from dataclasses import replace

from .cases import Case, Directive, Program
from .compilers import MODELS, SUITE
from .execute import Setup, execute
from .judge import describe
from .targets import Target

RAN_ON_THE_HOST = 3
# The first run may have to compile the runtime's device library.
TIMEOUT = 60


def probe_for(program: Program) -> Program:
    probe = Program(SUITE / "support" / f"probe{program.source.suffix}")
    flags = [flag for flag in program.words("flags") if flag in MODELS]
    probe.common = [Directive("flags", "", None, " ".join(flags))]
    probe.name = f"probe{''.join(flags)}-{program.source.suffix[1:]}"
    return probe


def why_no_device(probe: Program, target: Target, setup: Setup) -> str | None:
    case = Case(probe.name, probe, target, [], owed_only=True, reported=False)
    outcome = execute(case, replace(setup, timeout=max(setup.timeout, TIMEOUT)))
    if outcome.status == 0 and "device" in outcome.stdout.split():
        return None
    if outcome.status == RAN_ON_THE_HOST:
        return "it runs on the host"
    ending = "a hang" if outcome.status is None else describe(outcome.status)
    return f"a trivial region ends in {ending}\n{outcome.stderr.strip()}".strip()
