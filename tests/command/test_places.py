"""Source places in messages, reports and traces; the profile and its advice; `offmap report`."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

from support import ENVIRONMENT, NVPTX, OFFMAP, REPO, Case, build

FOLDER = "tests/command/places"
STEPS, ARRAY_BYTES = 40, 4 << 14


def profile(*arguments):
    return [build(f"{FOLDER}/profile.c", "-g"), *arguments]


def library(function):
    return profile("library", build(f"{FOLDER}/library.cpp", "-g", "-shared", "-fPIC", "-Wl,-z,notext"), function)


def line(mark, name="profile.c"):
    [number] = [n for n, text in enumerate((REPO / FOLDER / name).read_text().splitlines(), 1) if f"[{mark}]" in text]
    return number


def at(mark, name="profile.c"):
    return f"{name}:{line(mark, name)}"


class Places(Case):
    def device(self):
        [device] = self.read("r.json")["devices"]
        return device

    def figures(self, operation, mark, name="profile.c"):
        lines = [entry for entry in self.device()["lines"] if entry["operation"] == operation]
        [found] = [entry for entry in lines if entry["place"]["line"] == line(mark, name)]
        self.assertEqual(found["place"]["file"], str(REPO / FOLDER / name))
        return found

    def advice(self, run, *arguments):
        return re.findall(r"^  advice +\S+/(.*)", run("--report", "-", *arguments).stderr, re.M)


class Profile(Places):
    def test_kernels_maps_and_copies_have_their_lines(self):
        for run in self.on_host, self.on_cuda:
            with self.subTest(run.__name__):
                run("--report", "r.json", *profile("wasteful"))
                [kernel] = self.device()["kernels"]
                self.assertEqual((kernel["place"]["line"], kernel["place"]["function"]), (line("kernel"), "wasteful"))
                self.assertIn("#pragma acc parallel loop present(table, field)", kernel["place"]["directive"])
                self.assertEqual(self.figures("map", "enter")["bytes"] // ARRAY_BYTES, 2)
                self.assertEqual(self.figures("download", "exit")["bytes"], ARRAY_BYTES)
                upload = self.figures("upload", "changed")
                self.assertEqual((upload["count"], upload["bytes"]), (STEPS, STEPS * ARRAY_BYTES))
                self.assertEqual((upload["unchanged"], upload["mapped_at"]["line"]), (0, line("enter")))
                self.assertGreater(upload["time_ns"], 0)

    def test_the_parts_of_the_time_add_up_and_the_end_of_a_region_names_its_start(self):
        self.on_cuda("--report", "r.json", *profile("region"), DOUBLE_KERNEL_US="100000")
        spent = self.device()["time"]
        self.assertEqual(spent.pop("wall_ns"), sum(spent.values()))
        self.assertTrue(spent["host_ns"] >= 300e6 and spent["kernels_ns"] >= 100e6 and spent["linking_ns"] > 0, spent)
        self.assertRegex(self.offmap("report", "r.json").stdout, rf"mapped at \S*{at('region')} in region: .*copyout\(field\)")

    def test_each_wasteful_pattern_gets_advice(self):
        for run in self.on_host, self.on_cuda:
            for case, advice in [
                ("wasteful", f"{at('unchanged')} in wasteful uploads unchanged bytes again"),
                ("remaps", f"{at('remapped')} in remaps maps afresh in a loop: {STEPS - 1} times"),
                ("serialised", f"{at('serialising')} in queues serialises the queues: {3 * STEPS} downloads"),
            ]:
                with self.subTest(case, device=run.__name__):
                    [found] = self.advice(run, *profile(case))
                    self.assertIn(advice, found)

    def test_a_program_that_takes_the_advice_gets_none(self):
        self.assertEqual(self.advice(self.on_cuda, *profile("tidy")), [])
        self.assertEqual(self.advice(self.on_cuda, "--async-downloads", "on", *profile("serialised")), [])

    def test_a_library_that_has_been_unloaded_has_its_lines(self):
        for run in self.on_host, self.on_cuda:
            with self.subTest(run.__name__):
                run("--report", "r.json", *library("regions"))
                place = self.figures("kernel", "relax", "library.cpp")["place"]
                self.assertEqual(place["function"], "model::relax<double>")
                self.assertIn("map(tofrom : values[0 : count])", place["directive"])
                # libgomp maps and launches this region from the `taskwait`.
                self.assertEqual(self.figures("kernel", "nowait", "library.cpp")["count"], 1)
                for operation in "map", "upload", "download":
                    self.assertGreaterEqual(self.figures(operation, "nowait", "library.cpp")["bytes"], 8 << 14)

    def test_the_trace_has_places_and_a_host_track_with_the_waits(self):
        self.on_cuda("--trace", "t.json", *profile("serialised"))
        events = self.read("t.json")["traceEvents"]
        [host] = [e["tid"] for e in events if e["name"] == "thread_name" and e["args"]["name"] == "host"]
        waits = [e for e in events if e.get("cat") == "wait" and f"{at('wait')} in queues" in e["args"]["place"]]
        self.assertEqual(([e["tid"] for e in waits]), [host] * 4 * STEPS)
        self.assertTrue(all("profile.c:" in e["args"]["place"] for e in events if e["ph"] in "Xb"))

    def test_an_attached_tool_gets_nvtx_ranges(self):
        self.execute("gcc-12", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"{REPO}/{FOLDER}/nvtx_tool.c", "-o", "tool.so")
        for options, place in ([], ""), (["--report", "r.json"], rf" at \S*{at('kernel')}"):
            text = self.on_host(*options, *profile("wasteful"), NVTX_INJECTION64_PATH="./tool.so").stdout
            self.assertEqual(len(re.findall(rf"push wasteful \[region 0\]{place}\n", text)), STEPS)
            self.assertEqual((text.count("push upload 64.0 KiB"), text.count("push ")), (2 * STEPS, text.count("pop\n")))
        self.assertEqual(self.on_host(*profile("wasteful"), NVTX_INJECTION64_PATH="./absent.so").stderr, "")


class Stopped(Places):
    def assert_whole(self, report, trace, launches=STEPS):
        [device] = self.read(report)["devices"]
        self.assertEqual((device["incomplete"], device["launches"]), (True, launches))
        self.assertIn(line("kernel"), [kernel["place"]["line"] for kernel in device["kernels"] if kernel["timed_launches"]])
        self.assertEqual(device["downloaded_bytes"], ARRAY_BYTES)
        self.assertGreaterEqual(device["peak_reserved_bytes"], 2 * ARRAY_BYTES)
        self.assertEqual(sum(event.get("cat") == "kernel" for event in self.read(trace)["traceEvents"]), STEPS)

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def wait_for_the_standby(self):
        self.wait_until(lambda: not list(self.folder.glob("offmap-*")))

    def test_a_running_program_has_a_report_and_killing_its_whole_group_loses_nothing(self):
        command = [OFFMAP, "run", "--device", "host", "--report", "r.json", "--trace", "t.json"]
        command += profile("stopped", str(signal.SIGSTOP.value))
        with subprocess.Popen(command, cwd=self.folder, env=ENVIRONMENT | {"TMPDIR": str(self.folder)}, process_group=0) as job:
            try:
                self.wait_until(lambda: "r.json" in self.files() and self.device()["downloaded_bytes"])
                (self.folder / "r.json").unlink()
            finally:
                os.killpg(job.pid, signal.SIGKILL)
        self.wait_for_the_standby()
        self.assert_whole("r.json", "t.json")

    def test_the_figures_and_the_trace_survive_a_signal(self):
        for run, number in (self.on_host, signal.SIGINT), (self.on_cuda, signal.SIGTERM), (self.on_cuda, signal.SIGKILL):
            with self.subTest(number):
                run("--report", "r.json", "--trace", "t.json", *profile("stopped", str(number.value)), status=-number)
                self.assert_whole("r.json", "t.json")

    def test_a_crash_names_its_directive(self):
        self.on_host("--report", "r.json", "--trace", "t.json", *profile("stopped", "0"), status=-signal.SIGSEGV)
        self.assert_whole("r.json", "t.json", STEPS + 1)
        text = self.offmap("report", "r.json").stdout
        self.assertRegex(text, rf"stopped +at \S*{at('crash')} in stopped")
        self.assertIn("uploads unchanged bytes", text)

    def test_every_rank_of_an_aborted_job_has_its_figures_and_they_are_summed(self):
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "ompi-c"], text=True).split()
        program = build(f"{FOLDER}/profile.c", "-g", "-DWITH_MPI", *flags)
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
        offmap = [OFFMAP, "run", "--device", "host", "--report", "r%r.json", "--trace", "t%r.json"]
        self.execute(*mpirun, *offmap, program, status=3, TMPDIR=str(self.folder))
        self.wait_for_the_standby()
        for rank in range(3):
            self.assert_whole(f"r{rank}.json", f"t{rank}.json")
        text = self.offmap("report", "r0.json", "r1.json", "r2.json").stdout
        self.assertIn("the sum of 3 ranks\n", text)
        self.assertRegex(text, rf"\n +{3 * STEPS} .* 7.5 MiB  upload at \S*{at('changed')} ")


class Failures(Places):
    def mapped(self, text):
        return re.findall(r" from \S*/(\S+)", text)

    def test_an_array_that_is_not_present_in_fortran(self):
        name = "not_present.F90"
        for run in self.on_host, self.on_cuda:
            text = run("--check", build(f"{FOLDER}/{name}", "-g"), status=1).stderr
            directive = "!$acc parallel loop async(1) present(u, v, ice)"
            self.assertIn(f"{at('absent', name)} in ocean::pressure: {directive}\n", text)
            self.assertEqual(self.mapped(text), [at("enter", name)])
            self.assertNotIn("never", text)

    def test_the_ranges_nearest_the_address_come_first(self):
        for case, nearest, side in ("absent", "near", "ends 64.0 KiB before it"), ("overlaps", "created", "holds it"):
            with self.subTest(case):
                text = self.on_host("--check", "--report", "r.json", *profile(case), status=1).stderr
                self.assertRegex(text, rf"ended the program at \S*{at(case)} in mistaken: #pragma")
                self.assertRegex(text, rf"nearest to 0x\w+:\n.*, 128.0 KiB, {side}: \S*{at(nearest)} ")
                self.assertEqual(self.mapped(text), [at(nearest), at("far")])
                self.assertEqual(self.device()["failure"]["place"]["line"], line(case))

    def test_an_overlap_in_an_openmp_library(self):
        text = self.on_cuda("--check", *library("overlaps"), status=1).stderr
        self.assertRegex(text, rf"ended the program at \S*{at('relax', 'library.cpp')} in model::relax<double>: ")
        self.assertRegex(text, rf"holds it: \S*{at('half', 'library.cpp')} ")

    def test_running_out_of_memory_names_the_line_that_holds_it(self):
        text = self.on_host("--check", "--host-memory", "4M", *profile("leaks"), status=1).stderr
        self.assertRegex(text, rf"no device memory for 1.0 MiB at \S*{at('innocent')} in leaks")
        self.assertRegex(text, rf"\d\d+ blocks from \S*{at('halo')} in exchange_halo: .*create\(halo")
        self.assertEqual((text.count("by line"), text.count("never")), (1, 0))

    def test_without_check_one_line_suggests_it(self):
        for case in "absent", "leaks":
            text = self.on_host("--host-memory", "4M", *profile(case), status=1).stderr
            self.assertEqual((text.count("--check"), text.count("profile.c")), (1, 0))

    def test_a_program_that_fails_by_itself_is_left_alone(self):
        for options in [], ["--check"]:
            self.assertEqual(self.on_host(*options, *profile("fails"), status=1).stderr, "")

    def test_faults_and_abandoned_work_have_their_lines(self):
        program = build("tests/command/endings.c", "-g")
        text = self.on_cuda("--check", program, "faulted", status=1).stderr
        self.assertRegex(text, r"faulted \[region 0\] is at \S*endings.c:\d+ in faulted: #pragma")
        text = self.on_cuda("--fini", "abandon", "--report", "r.json", program, "join_unwaited", DOUBLE_KERNEL_US="2000000").stderr
        self.assertRegex(text, r"abandoned .* on queue A .*\n.* is at \S*endings.c:\d+ ")


class LittleToGoOn(Places):
    def test_without_debugging_information_there_is_one_hint(self):
        for strip, place in ("--strip-debug", r"bare\+0x\w+ in wasteful"), ("--strip-all", r"bare\+0x\w+"):
            self.execute("strip", strip, "-o", "bare", *profile())
            text = self.on_host("--report", "-", "./bare", "wasteful").stderr
            self.assertRegex(text, rf"download at {place}\n")
            self.assertEqual(text.count("build bare with -g"), 1)
        self.assertEqual(self.on_host("--check", "--report", "-", "./bare", "absent", status=1).stderr.count(" -g "), 1)

    def test_odd_names_stay_text_and_only_the_source_that_was_compiled_is_quoted(self):
        source = self.folder / 'a "b"\x1b[2J\n.c'
        directive = b"#pragma acc parallel copy(x) /* \xff\x1b[2J */"
        source.write_bytes(b"int main(void) {\n  int x = 0;\n" + directive + b"\n  x = 1;\n  return !x;\n}\n")
        self.execute("gcc-12", "-g", "-no-pie", "-fopenacc", *NVPTX, str(source), "-o", "program")
        shutil.move(self.folder / "program", self.folder / "p\x1b[2J")

        def quotes():
            text = self.on_host("--report", "-", "--trace", "t.json", "./p\x1b[2J").stderr
            self.assertIn(r'a "b"\u{1b}[2J\n.c:3 in main', text)
            self.assertNotIn("\x1b", text + json.dumps(self.read("t.json"), ensure_ascii=False))
            return "#pragma" in text

        self.assertTrue(quotes())
        os.utime(source, (2e9, 2e9))
        self.assertFalse(quotes())
        source.unlink()
        self.assertFalse(quotes())
        os.mkfifo(source)
        os.utime(source, (0, 0))
        self.assertFalse(quotes())


class Stored(Case):
    RELEASED = str(REPO / "tests/released/report-v1.json")

    def test_the_released_format_is_printed_and_summed(self):
        self.assertIn("kernels  102 launches", self.offmap("report", self.RELEASED).stdout)
        text = self.offmap("report", self.RELEASED, self.RELEASED).stdout
        self.assertIn("kernels  204 launches", text)
        self.assertIn("200.0 MiB to the device", text)
        self.assertEqual(self.offmap("report", "--each", self.RELEASED, self.RELEASED).stdout.count("102 launches"), 2)

    def test_a_file_that_is_no_report_is_named_and_the_others_are_printed(self):
        for name, text in ("empty", ""), ("other", "{}"), ("cut", '{"version": 1, "dev'), ("later", '{"version": 2, "devices": []}'):
            (self.folder / name).write_text(text)
        for name in "empty", "other", "cut", "later", "absent", ".", "/dev/zero", str(REPO / "tests/released/trace-v1.json"):
            result = self.offmap("report", name, self.RELEASED, status=125)
            self.assertTrue(result.stderr.startswith(f"offmap: cannot read {name}: "), result.stderr)
            self.assertIn("102 launches", result.stdout)

    def test_extreme_numbers_and_odd_text_are_harmless(self):
        self.on_host("--check", "--report", "r.json", *profile("absent"), status=1)
        odd = {"parse_int": lambda _: 2**32 - 1, "object_hook": lambda entry: {k: self.spoil(k, v) for k, v in entry.items()}}
        (self.folder / "odd.json").write_text(json.dumps(json.loads((self.folder / "r.json").read_text(), **odd) | {"version": 1}))
        self.assertNotIn("\x1b", self.offmap("report", "odd.json", "odd.json").stdout)

    @staticmethod
    def spoil(key, value):
        if isinstance(value, str) and key != "operation":
            return "\x1b[2J"
        return 2**64 - 1 if key.endswith(("bytes", "_ns", "count", "launches", "start", "address")) else value
