"""The regression suite gives true verdicts on a runtime that is not offmap, and none without a device."""

import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
RUN = HERE.parent / "programs/run"


def run(*arguments):
    return subprocess.run([RUN, *map(str, arguments)], capture_output=True, text=True)


def verdicts(table):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")]
    return dict(rows[2:])


class Judge(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.junit = self.scratch / "junit.xml"

    def test_llvm_gets_a_verdict_on_every_openmp_case_in_c(self):
        listed = run("--on", "clang-host", "--list").stdout.split()
        done = run("--on", "clang-host", "--timeout", 3, "--jobs", 8, "--junit", self.junit)
        print(done.stdout)
        found = verdicts(done.stdout)
        total = found.pop("Passed")
        self.assertEqual(set(found), {name for name in listed if name.startswith("omp_")}, done.stderr)
        passed = sum(verdict == "pass" for verdict in found.values())
        self.assertEqual((total, done.returncode), (f"{passed} of {len(found)}", int(passed < len(found))))
        for name in "omp_exits/waited_region_prints_before_the_host", "omp_nowait/fault_in_a_region":
            self.assertEqual(found[name], "pass")
        suite = ElementTree.parse(self.junit).find("testsuite")
        self.assertEqual(len(suite.findall("testcase")), len(listed))
        self.assertEqual(len(suite.findall("testcase/failure")), len(found) - passed)
        self.assertEqual(len(suite.findall("testcase/skipped")), len(listed) - len(found))

    def test_each_way_to_go_wrong_has_its_verdict(self):
        flags = "--openmp=-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu -Wl,-rpath,/usr/lib/llvm-19/lib"
        done = run("--cc", "clang-19", flags, "--cases", HERE / "cases", "--programs", self.scratch,
                   "--timeout", 1.5, "--junit", self.junit)
        expected = {
            "verdicts/talks_on_stderr": "pass",
            "verdicts/fails_as_it_must": "pass",
            "verdicts/fails_as_it_may": "pass",
            "verdicts/hides_a_failure": "status 0",
            "verdicts/crashes_instead_of_failing": "SIGSEGV",
            "verdicts/loses_its_status": "status 0",
            "verdicts/prints_something_else": "wrong output",
            "verdicts/computes_wrongly": "wrong result",
            "verdicts/hangs": "hang",
            "Passed": "3 of 9",
        }
        self.assertEqual((verdicts(done.stdout), done.returncode), (expected, 1), done.stderr)
        self.assertEqual(len(ElementTree.parse(self.junit).findall(".//failure")), 6)

    def test_no_verdict_is_given_without_a_device(self):
        for compiler in "gcc-12 -foffload=disable", "no-such-compiler":
            done = run("--cc", compiler, "--cases", HERE / "cases", "--programs", self.scratch)
            self.assertEqual((done.returncode, done.stdout), (2, ""))
            self.assertIn("nothing ran on a device", done.stderr)
