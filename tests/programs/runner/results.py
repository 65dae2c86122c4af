"""The results of the runs, as lines, as a table and as JUnit XML."""

import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from typing import BinaryIO
from xml.etree import ElementTree

from .cases import Case
from .judge import Fault


@dataclass(frozen=True)
class Result:
    case: Case
    seconds: float = 0
    faults: list[Fault] = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""
    # Why the case did not run, if it did not.
    skipped: str | None = None

    @property
    def passed(self) -> bool:
        return not self.faults and not self.skipped

    @property
    def title(self) -> str:
        return self.case.name + (" with a report" if self.case.reported else "")

    def details(self) -> str:
        lines = [fault.detail for fault in self.faults]
        for name, text in ("stdout", self.stdout), ("stderr", self.stderr):
            lines += [f"{name}| {line[:400]}" for line in text.splitlines() if line][:30]
        return "\n".join(lines)

    def __str__(self) -> str:
        title = f"{self.title} on {self.case.target.name} ({self.seconds:.1f} s)"
        if self.faults:
            return f"FAIL {title}\n{textwrap.indent(self.details(), '    ')}"
        return f"ok   {title}"


def cell(runs: list[Result]) -> str:
    """The verdict on one case. With several runs, a failure says how often it came."""
    failed = [run for run in runs if run.faults]
    if not failed:
        return "pass" if any(run.passed for run in runs) else "-"
    return failed[0].faults[0].brief + (f" ({len(failed)} of {len(runs)})" if len(runs) > 1 else "")


def table(results: list[Result], targets: list[str]) -> str:
    """A Markdown table with a row for each case and a column for each target."""
    runs: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        runs[result.case.name][result.case.target.name].append(result)
    rows = [[name, *(cell(runs[name][target]) for target in targets)] for name in sorted(runs)]
    rows = [row for row in rows if set(row[1:]) != {"-"}]
    columns = list(zip(*rows))[1:]
    totals = [f"{column.count('pass')} of {len(column) - column.count('-')}" for column in columns]
    rows = [["Case", *targets], *rows, ["Passed", *totals]]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def printable(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return re.sub("[\x00-\x08\x0b-\x1f\ufffe\uffff]", "\ufffd", text)


def write_junit(results: list[Result], file: BinaryIO) -> None:
    root = ElementTree.Element("testsuites")
    for target in dict.fromkeys(result.case.target.name for result in results):
        own = [result for result in results if result.case.target.name == target]
        suite = ElementTree.SubElement(root, "testsuite", name=target, tests=str(len(own)), errors="0")
        suite.set("failures", str(sum(bool(result.faults) for result in own)))
        suite.set("skipped", str(sum(bool(result.skipped) for result in own)))
        for result in own:
            test = ElementTree.SubElement(suite, "testcase", classname=target, name=result.title)
            test.set("time", f"{result.seconds:.3f}")
            if result.skipped:
                ElementTree.SubElement(test, "skipped", message=printable(result.skipped))
            elif result.faults:
                failure = ElementTree.SubElement(test, "failure", message=printable(result.faults[0].detail))
                failure.text = printable(result.details())
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
    file.flush()
