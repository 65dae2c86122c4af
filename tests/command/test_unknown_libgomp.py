"""A program whose libgomp offmap does not know stays on GCC's own plugin."""

import subprocess
from pathlib import Path

from support import OFFMAP, PREFIX, Case, build, driver_double

NOTICE = "so the program stays on GCC's own plugin"


def installed(name):
    return Path(subprocess.check_output(["gcc-12", f"-print-file-name={name}"], text=True).strip()).read_bytes()


class UnknownLibgomp(Case):
    def setUp(self):
        """Makes a libgomp with a symbol version from the future, which no program here asks for."""
        super().setUp()
        (self.folder / "libgomp.so.1").write_bytes(installed("libgomp.so.1").replace(b"\0OMP_5.0.2\0", b"\0OMP_9.0.2\0"))
        (self.folder / "libgomp-plugin-nvptx.so.1").write_bytes(installed("libgomp-plugin-nvptx.so.1"))
        self.program = build("examples/demo/pipeline.c")
        self.variables = {
            "LD_LIBRARY_PATH": f"{self.folder}:{driver_double()}",
            "DOUBLE_ALLOW": "all",
            "DOUBLE_LOG": "calls",
            "HSA_RUNTIME_LIB": "/dev/null",
        }

    def launches(self):
        calls = self.folder / "calls"
        return calls.read_text().count("cuLaunchKernel") if calls.exists() else 0

    def test_run(self):
        lines = self.offmap("run", self.program, "1", **self.variables).stderr.splitlines()
        self.assertEqual([NOTICE in line and "OMP_9.0.2" in line for line in lines], [True], lines)
        self.assertEqual(self.launches(), 12)

    def test_a_module_file(self):
        result = self.execute("sh", "-c", 'eval "$("$0" env)" && "$1" 1', OFFMAP, self.program, **self.variables)
        self.assertEqual((result.stderr.count(NOTICE), self.launches()), (1, 12))

    def test_only_the_first_rank_says_so(self):
        result = self.offmap("run", self.program, "1", OMPI_COMM_WORLD_RANK="1", **self.variables)
        self.assertEqual((result.stderr, self.launches()), ("", 12))

    def test_the_layer_that_an_amd_machine_gets(self):
        # The layer knows a release by its functions, and this one came with GCC 12.
        (self.folder / "libgomp.so.1").write_bytes(installed("libgomp.so.1").replace(b"GOMP_teams4\0", b"GOMP_teamsX\0"))
        self.variables["LD_LIBRARY_PATH"] = f"{PREFIX}/lib/offmap/layer/auto:{self.variables['LD_LIBRARY_PATH']}"
        ranks = [self.execute(self.program, "1", PMI_RANK=rank, **self.variables) for rank in "01"]
        self.assertEqual(([rank.stderr.count(NOTICE) for rank in ranks], self.launches()), ([1, 0], 24))

    def test_a_named_device_is_not_swapped_for_gccs_plugin(self):
        result = self.execute("sh", "-c", '"$0" run --device cuda "$1" 1; true', OFFMAP, self.program, **self.variables)
        self.assertIn("so it offers no device", result.stderr)
        self.assertEqual(self.launches(), 0)
