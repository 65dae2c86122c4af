"""A folder of built tests, which is all that travels to the machine that runs them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .directives import Expectation

# The library that shows whether a test used a device.
WITNESS = "libwitness.so"


@dataclass
class Entry:
    """A test in a bundle. `not_built` says why it has no program."""

    name: str
    openacc: bool
    expectation: Expectation
    not_built: str | None = None


def program(bundle: Path, name: str) -> Path:
    return bundle / "bin" / f"{name}.exe"


def save(bundle: Path, entries: Sequence[Entry]) -> None:
    write_if_changed(bundle / "manifest.json", json.dumps([asdict(entry) for entry in entries], indent=1))


def load(bundle: Path) -> list[Entry]:
    entries = json.loads((bundle / "manifest.json").read_text())
    return [Entry(expectation=Expectation(**entry.pop("expectation")), **entry) for entry in entries]


def write_if_changed(path: Path, text: str) -> None:
    """Leaves an unchanged file's time alone, so that staging does not pack the bundle again."""
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether a shell pattern matches the test's whole name, or the part after its folder."""
    return any(fnmatchcase(name, pattern) or fnmatchcase(name.partition(".")[2], pattern) for pattern in patterns)
