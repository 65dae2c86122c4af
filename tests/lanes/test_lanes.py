"""The edits to real programs, which need no GPU up to the point of running them."""
import os
import re
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
DRIVERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}
SUM = """
int main(int n, char **argv) {
  double sum = 0;
  SETUP
#pragma omp target teams distribute parallel for reduction(+: sum)
  for (int i = 0; i < n; i++) sum += i;
  return sum;
}
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


class Edits(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def compile(self, source, *flags):
        program = self.folder / source.name.replace(".", "-")
        run(f"{DRIVERS[source.suffix]}-12", "-fopenmp", "-no-pie", "-fno-pie", "-foffload=nvptx-none",
            "-foffload-options=-lm -lgfortran -latomic", *flags, source, "-lm", "-o", program, cwd=self.folder)
        return program

    def compile_sum(self, setup="", other=""):
        (self.folder / "sum.c").write_text("#include <omp.h>\n" + other + SUM.replace("SETUP", setup))
        return self.compile(self.folder / "sum.c", "-O2")

    def edit(self, program, **variables):
        """The verdict on each function's last region, and the objects that changed."""
        objects = Path(tempfile.mkdtemp(dir=self.folder))
        output = run(os.environ["EDIT"], program, objects, env=os.environ | variables)
        return dict(re.findall(r"^(\w+)\S* (.*)", output, re.M)), sorted(objects.glob("*.edited.ptx"))

    def assemble(self, objects):
        self.assertTrue(objects)
        for path in objects:
            # A lane has no soft stack, so neither GCC's code for one nor a later edit's check may be left.
            for function in path.read_text().split("// BEGIN"):
                if "%offmap_word" in function:
                    self.assertNotRegex(function, r"__nvptx_stacks|__nvptx_uni|__offmap_stack_overflow")
            run(os.environ["PTXAS"], "--compile-only", "-O0", "-arch=sm_90", path, "-o", path.with_suffix(".o"))

    def test_each_condition_refuses_its_region(self):
        source = HERE / "verdicts.c"
        wanted = re.findall(r"/\* (.*) \*/\nREGION\((\w+)\)", source.read_text())
        verdicts, objects = self.edit(self.compile(source, "-O2", "-Wall", "-Wextra", "-Werror"))
        self.assertEqual(sorted(verdicts), sorted(name for _, name in wanted))
        for words, name in wanted:
            with self.subTest(name):
                self.assertIn(words, verdicts[name])
        self.assemble(objects)

    def test_generated_loops_assemble_and_most_are_spread(self):
        def check(case):
            name, *flags = case
            run(HERE / "generate.py", 1, 15, self.folder / name)
            verdicts, objects = self.edit(self.compile(self.folder / name, *flags))
            self.assemble(objects)
            self.assertGreater(list(verdicts.values()).count("is spread"), len(verdicts) / 2, verdicts)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, [("a.c", "-O1"), ("b.cpp", "-O3", "-g"), ("c.f90", "-O2", "-ffree-line-length-none")]))

    def test_an_untested_version_of_ptx_is_linked_untouched(self):
        program = self.compile_sum()
        verdicts, objects = self.edit(program)
        self.assertEqual(verdicts, {"main": "is spread"})
        self.assertTrue(objects)
        tested = program.read_bytes()
        # GCC 11 writes 3.1. One such object is enough, whichever edits would have changed it.
        for version, count in [(b"3.1", 0), (b"3.1", 1), (b"9.9", 0)]:
            program.write_bytes(re.sub(rb"(?<=\n\.version )\d\.\d", version, tested, count=count))
            verdicts, objects = self.edit(program)
            self.assertIn("version of PTX", verdicts["main"])
            self.assertEqual(objects, [])

    def test_a_limit_on_teams_keeps_gccs_code(self):
        verdicts, _ = self.edit(self.compile_sum(), OMP_NUM_TEAMS_DEV="4")
        self.assertIn("teams limited", verdicts["main"])
        verdicts, _ = self.edit(self.compile_sum(other="void limit(void) {\n#pragma omp target\nomp_set_num_teams(4);\n}"))
        self.assertIn("teams limited", verdicts["main"])

    def test_doctor_names_the_regions_on_one_lane(self):
        program = self.compile_sum(setup="""
#pragma omp target parallel for map(tofrom: sum)
  for (int i = 0; i < n; i++) if (i == 7) sum = 1;
""")
        doctor = [Path(os.environ["OFFMAP_PREFIX"]) / "bin/offmap", "doctor", "--device", "host", "--lanes", "on"]
        self.assertEqual(re.findall(r"^lanes +(.*)", run(*doctor, program), re.M), [
            "1 of 2 OpenMP regions will be spread over the lanes of an NVIDIA GPU",
            "main [region 0] stays on one lane: it has no `teams` construct",
        ])
        self.assertNotIn("\nlanes ", run(*doctor[:-1], "off", program))
