"""Follows docs/porting.md: builds its program with CMake, makes its edits, and looks for its output."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
PAGE = (REPO / "docs/porting.md").read_text()
BIN = Path(os.environ.get("OFFMAP_PREFIX", REPO / "build/prefix")) / "bin"
ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "OMP_WAIT_POLICY": "passive"}


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def run(folder: Path, command: str, status: int = 0) -> str:
    result = subprocess.run(command.split(), cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, f"{command} ended with {result.returncode}\n{result.stdout}{result.stderr}"
    return result.stdout + result.stderr


def edit(source: Path, diff: str) -> None:
    for hunk in diff.split("@@\n"):
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != other) for other in "+-")
        assert old in source.read_text(), old
        source.write_text(source.read_text().replace(old, new))


def report(folder: Path, status: int) -> str:
    run(folder, "cmake --build .")
    return run(folder, "offmap run --device host --check --report - ./heat", status)


with tempfile.TemporaryDirectory() as scratch:
    project = shutil.copytree(REPO / "examples/porting", Path(scratch, "porting"))
    assert blocks("cmake")[0] in (project / "CMakeLists.txt").read_text()
    # A recent ptxas on PATH would refuse to verify code for GCC 12's default GPU.
    flags = "-DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_EXE_LINKER_FLAGS=-foffload-options=nvptx-none=-Wa,--no-verify"
    run(project, f"cmake -DCMAKE_CXX_COMPILER=g++-12 {flags} .")
    assert "heat.cpp:7 in relax maps afresh in a loop" in report(project, 0)
    run(project, "ctest --no-tests=error")
    mistaken, corrected = blocks("diff")
    edit(project / "heat.cpp", mistaken)
    assert re.search(r"race: a nowait region .* was never waited for", report(project, 120), re.DOTALL)
    edit(project / "heat.cpp", corrected)
    text = report(project, 0)
    assert "advice" not in text and all(line in text for line in blocks("text")[-1].splitlines()[1:]), text
print("docs/porting.md holds")
