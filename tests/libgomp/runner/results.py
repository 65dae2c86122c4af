"""Classifies each test by its two verdicts, and writes the results out."""

import json
import textwrap
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .bundle import Entry
from .execute import LAUNCH, START, Outcome

_OUTPUT_KEPT = 4000


class Kind(Enum):
    PASSED = "passed"
    PASSED_ALONE = "failed among other tests and passed alone"
    ONLY_OFFMAP_PASSES = "passed, and failed under stock"
    BOTH_FAIL = "failed under stock too"
    KNOWN_TO_FAIL = "failed, as their directives expect"
    EXCEPTED = "failed, and listed as exceptions"
    ONLY_STOCK_PASSES = "FAILED, and passed under stock"
    FAILED = "FAILED, with no verdict from stock"
    NOT_RUN = "not run within the time budget"
    NOT_BUILT = "not built (no run test here, or refused by the compiler)"


BAD = (Kind.ONLY_STOCK_PASSES, Kind.FAILED)


@dataclass
class Result:
    entry: Entry
    excepted: bool = False
    offmap: Outcome | None = None
    stock: Outcome | None = None
    alone: Outcome | None = None

    @property
    def kind(self) -> Kind:
        if self.entry.not_built:
            return Kind.NOT_BUILT
        if not self.offmap:
            return Kind.NOT_RUN
        stock_fails = self.stock is not None and not self.stock.passed
        if self.offmap.passed:
            return Kind.ONLY_OFFMAP_PASSES if stock_fails else Kind.PASSED
        if self.alone and self.alone.passed:
            return Kind.PASSED_ALONE
        if stock_fails:
            return Kind.BOTH_FAIL
        if self.excepted:
            return Kind.EXCEPTED
        if self.stock:
            return Kind.ONLY_STOCK_PASSES
        return Kind.KNOWN_TO_FAIL if self.entry.expectation.known_to_fail else Kind.FAILED

    def outcomes(self) -> dict[str, Outcome]:
        runs = {"offmap": self.offmap, "stock": self.stock, "alone": self.alone}
        return {name: outcome for name, outcome in runs.items() if outcome}

    def line(self) -> str:
        verdicts = (f"{name} {outcome.verdict} ({outcome.seconds:.1f} s)" for name, outcome in self.outcomes().items())
        return f"{self.entry.name}: {', '.join(verdicts)}"


class Journal:
    """Appends each result to `results.jsonl` as it arrives, and the output of failures to `failures.txt`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.records, self.failures = folder / "results.jsonl", folder / "failures.txt"
        self.records.write_text("")
        self.failures.write_text("")
        self.lock = threading.Lock()

    def add(self, result: Result) -> None:
        outcomes = result.outcomes()
        record: dict[str, object] = {"name": result.entry.name, "kind": result.kind.name.lower()}
        for name, outcome in outcomes.items():
            record[name] = {"verdict": outcome.verdict, "seconds": round(outcome.seconds, 2), "device_use": outcome.device_use, "reported": outcome.reported}
        if result.entry.not_built:
            record["reason"] = result.entry.not_built
        with self.lock, self.records.open("a") as records, self.failures.open("a") as failures:
            print(json.dumps(record), file=records)
            for name, outcome in outcomes.items():
                if not outcome.passed:
                    print(f"== {result.entry.name}, {name}: {outcome.verdict}\n{outcome.output[-_OUTPUT_KEPT:]}", file=failures)
            if result.kind in BAD:
                print(result.line(), flush=True)


def _names(results: Iterable[Result]) -> str:
    names = " ".join(sorted(result.entry.name for result in results))
    return textwrap.fill(names, 120, initial_indent="      ", subsequent_indent="      ", break_on_hyphens=False)


def summary(results: Sequence[Result]) -> str:
    lines = []
    for kind in Kind:
        group = [result for result in results if result.kind is kind]
        if not group:
            continue
        lines.append(f"{len(group):5} {kind.value}")
        if kind is Kind.PASSED:
            outcomes = [result.offmap for result in group if result.offmap]
            uses = [outcome.device_use for outcome in outcomes]
            lines.append(
                f"      {uses.count(LAUNCH)} launched kernels, {uses.count(START)} used a device without a launch, and"
                f" {uses.count(None)} used none; {sum(outcome.reported for outcome in outcomes)} had a report on"
            )
        elif kind not in (Kind.NOT_RUN, Kind.NOT_BUILT):
            lines.append(_names(group))
    return "\n".join(lines)
