"""Reads the cases from the header comments of the programs."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from .compilers import LANGUAGES, MODELS
from .targets import TAGS, Target

DIRECTIVE = re.compile(r"[\s!]*([a-z-]+)([?*+]?)(?:@([a-z0-9-]+))?:(?: +(.*))?")
PORTABLE = ["no", "yes", "fails", "may-fail"]


@dataclass(frozen=True)
class Directive:
    key: str
    repeat: str
    tag: str | None
    value: str


@dataclass
class Case:
    """One run of a program on one target, and what must come of it."""

    name: str
    program: "Program"
    target: Target
    args: list[str]
    env: dict[str, str] = field(default_factory=dict)
    status: int = 0
    # A regular expression for each line, with how often the line may come: "", "?", "*" or "+".
    stdout: list[tuple[str, str]] = field(default_factory=list)
    stderr: list[tuple[str, str]] = field(default_factory=list)
    report: list[str] = field(default_factory=list)
    launches: bool = True
    exits_within: float | None = None
    most_repeats: int | None = None
    alone: bool = False
    passes_on_stock: bool = False
    selected: bool = True
    # One of PORTABLE: whether any runtime must pass the case, and if it must or may end in an error.
    portable: str = "no"
    # Whether to judge only what any runtime owes, and none of offmap's own promises.
    owed_only: bool = False
    # Whether the run has offmap's report on.
    reported: bool = True

    def apply(self, directive: Directive) -> None:
        value = directive.value
        if directive.tag and not tags_of(directive.tag) & self.target.tags:
            return
        match directive.key:
            case "args":
                self.args = value.split()
            case "env":
                self.env.update(setting.partition("=")[::2] for setting in value.split())
            case "status":
                self.status = int(value)
            case "stdout":
                self.stdout.append((value, directive.repeat))
            case "stderr":
                self.stderr.append((value, directive.repeat))
            case "report":
                self.report.append(value)
            case "launches":
                self.launches = value != "none"
            case "exits-within":
                self.exits_within = float(value)
            case "most-repeats":
                self.most_repeats = int(value)
            case "alone":
                self.alone = True
            case "stock":
                self.passes_on_stock = value == "passes"
            case "portable":
                if value not in PORTABLE:
                    raise ValueError(f"portable is one of {', '.join(PORTABLE)}, not {value!r}")
                self.portable = value
            case "only":
                self.selected &= bool(tags_of(value) & self.target.tags)
            case "except":
                self.selected &= not tags_of(value) & self.target.tags
            case "flags" | "library" | "links":
                pass
            case unknown:
                raise ValueError(f"unknown directive {unknown}")


def tags_of(text: str) -> set[str]:
    tags = set(text.split())
    if not tags <= TAGS:
        raise ValueError(f"unknown tag in {text!r}")
    return tags


class Program:
    def __init__(self, source: Path) -> None:
        self.source = source
        self.name = source.stem
        self.common: list[Directive] = []
        self.sections: dict[str, list[Directive]] = {}
        section = self.common
        for line in header(source):
            if match := DIRECTIVE.fullmatch(line):
                key, repeat, tag, value = match.groups()
                if key == "case":
                    section = self.sections[value] = []
                else:
                    section.append(Directive(key, repeat, tag, value or ""))

    def words(self, key: str) -> list[str]:
        return [word for each in self.common if each.key == key for word in each.value.split()]

    @property
    def kind(self) -> str:
        """The programming model and the language, as in "OpenMP in C"."""
        models = [MODELS[flag] for flag in self.words("flags") if flag in MODELS]
        return f"{' and '.join(models)} in {LANGUAGES[self.source.suffix]}"

    def cases(self, target: Target, portable_only: bool = False) -> list[Case]:
        owed_only = portable_only or not target.device
        if owed_only:
            target = replace(target, tags=target.tags | {"portable"})
        cases = []
        for name, own in (self.sections or {"": []}).items():
            case = Case(f"{self.name}/{name}".rstrip("/"), self, target, [name.partition(".")[0]])
            try:
                for directive in self.common + own:
                    case.apply(directive)
            except ValueError as error:
                raise SystemExit(f"{self.source}: {error}") from None
            # A variant differs only in offmap's settings or messages.
            is_portable = case.portable != "no" and "." not in name
            if not owed_only:
                wanted = case.selected
            else:
                on_stock = case.selected and case.passes_on_stock and "stock" in target.tags
                wanted = is_portable or (on_stock and not portable_only)
                case.owed_only, case.reported = True, False
                case.env = {k: v for k, v in case.env.items() if not k.startswith("OFFMAP_")}
            if wanted:
                cases.append(case)
        return cases


def header(source: Path) -> list[str]:
    text = source.read_text()
    end = "\n\n" if source.suffix == ".f90" else "*/"
    return [line.rstrip() for line in text.partition(end)[0].splitlines()]


def programs(folder: Path) -> list[Program]:
    sources = sorted(folder.resolve().iterdir())
    return [Program(source) for source in sources if source.suffix in LANGUAGES]
