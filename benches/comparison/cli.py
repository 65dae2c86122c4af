"""The `compare` command."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from . import builds, render
from .bench import Bench, first_gpu
from .groups import GROUPS
from .rows import Row

_REPO = Path(__file__).resolve().parents[2]
_SKIPPED = 77


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description="Measure the stock plugin, offmap and the bare driver on the first GPU. "
        "The status is 1 if a program failed; a missed target only shows in the table.",
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    add("--quick", action="store_true", help="the micro group alone")
    add("--prefix", type=Path, default=_REPO / "build/prefix", metavar="DIR", help="offmap's installed tree")
    add("--programs", type=Path, metavar="DIR", help="the built programs (default: build them)")
    add("--libgomp", type=Path, metavar="DIR", help="a folder with libgomp and the stock plugin (default: the system's)")
    add("--llvm", type=Path, metavar="DIR", help="a folder with LLVM's run-time libraries, for the programs built by clang")
    add("--fill", type=float, default=0.6, metavar="SHARE", help="how much of the card the large sizes take (default: 0.6)")
    add("--starts", type=int, default=5, metavar="N", help="starts of each program in the startup group (default: 5)")
    add("--against", type=Path, metavar="DIR", help=f"compare with the build installed in DIR; the groups are then {', '.join(builds.GROUPS)}")
    add("--runs", type=int, default=11, metavar="N", help="runs of each build with --against (default: 11)")
    add("--load", type=Path, metavar="FILE", help="show a stored JSON result instead of measuring")
    for kind in ("json", "markdown", "svg"):
        add(f"--{kind}", type=Path, metavar="FILE", help=f"write the result as {kind}")
    return parser


def _save(options: argparse.Namespace, gpu: str, rows: list[Row]) -> None:
    if options.json:
        options.json.write_text(json.dumps({"version": 1, "gpu": gpu, "rows": list(map(asdict, rows))}, indent=1) + "\n")
    if options.markdown:
        options.markdown.write_text("\n".join([render.table_head(), *map(render.table_line, rows), ""]))
    if options.svg:
        options.svg.write_text(render.chart(rows, gpu))


def _show_stored(options: argparse.Namespace) -> int:
    stored = json.loads(options.load.read_text())
    rows = [Row(**row) for row in stored["rows"]]
    print(stored["gpu"], render.table_head(), *map(render.table_line, rows), sep="\n")
    _save(options, stored["gpu"], rows)
    return 0


def _run_groups(options: argparse.Namespace, gpu: str, bench: Bench) -> None:
    rows: list[Row] = []
    print(render.table_head(), flush=True)
    for group in options.groups or (["micro"] if options.quick else GROUPS):
        for row in GROUPS[group](bench):
            rows.append(row)
            print(render.table_line(row), flush=True)
        _save(options, gpu, rows)


def _measure(options: argparse.Namespace) -> int:
    gpu = first_gpu()
    if not gpu:
        print("No NVIDIA GPU: nothing measured.")
        return _SKIPPED
    name, memory = gpu
    if not options.programs:
        subprocess.run([_REPO / "tests/gpu/stage", "--prefix", options.prefix, "speed"], check=True)
    programs = options.programs or _REPO / "build/gpu-work/checks/speed"
    libgomp = options.libgomp and options.libgomp.resolve()
    llvm = options.llvm and options.llvm.resolve()
    print(name, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(programs, options.prefix.resolve(), libgomp, Path(scratch), int(memory * options.fill), options.starts, llvm)
        if options.against:
            for line in builds.table(bench, options.against.resolve(), options.groups or builds.GROUPS, options.runs):
                print(line, flush=True)
        else:
            _run_groups(options, name, bench)
    return 1 if bench.problems else 0


def _check_against(options: argparse.Namespace) -> None:
    if not (options.against / "bin/offmap").is_file():
        sys.exit(f"--against needs an installed tree, and there is no {options.against / 'bin/offmap'}")
    if options.runs < 2:
        sys.exit("--runs must be at least 2")
    for other in ("quick", "load", "json", "markdown", "svg"):
        if getattr(options, other):
            sys.exit(f"--against cannot be combined with --{other}")


def main() -> int:
    options = _parser().parse_args()
    groups = list(builds.GROUPS) if options.against else list(GROUPS)
    for group in options.groups:
        if group not in groups:
            sys.exit(f"no group is named {group}: the groups are {', '.join(groups)}")
    if options.against:
        _check_against(options)
    return _show_stored(options) if options.load else _measure(options)
