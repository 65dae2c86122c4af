"""`--report`, `--trace` and `--check`, on the host device and on CUDA through the driver double."""

import collections
import itertools
import re
import signal
import sys
import xml.dom.minidom

from support import OFFMAP, REPO, Case, build

PIPELINE = "examples/demo/pipeline.c"
CHUNKS, CHUNK_BYTES, OUTPUT_BYTES = 12, 2 << 20, 12 * 1024 * 4


def mistake(name, *flags):
    return build(f"examples/mistakes/{name}", *flags)


def endings(case):
    return [build("tests/command/endings.c"), case]


class Report(Case):
    def test_the_figures_are_those_of_the_program(self):
        for run, backend in (self.on_host, "host"), (self.on_cuda, "cuda"):
            with self.subTest(backend):
                self.assertEqual(run("--report", "r.json", build(PIPELINE), "1").stderr, "")
                [device] = self.read("r.json")["devices"]
                [kernel] = device["kernels"]
                self.assertEqual((device["backend"], device["launches"]), (backend, CHUNKS))
                self.assertEqual((kernel["name"], kernel["timed_launches"]), ("main [region 0]", CHUNKS))
                self.assertGreater(kernel["device_time_ns"], 0)
                # libgomp also uploads a pointer with each chunk.
                self.assertAlmostEqual(device["uploaded_bytes"], CHUNKS * CHUNK_BYTES, delta=CHUNKS * 64)
                self.assertEqual(device["downloaded_bytes"], OUTPUT_BYTES)
                self.assertGreaterEqual(device["allocations"], CHUNKS + 1)
                self.assertLess(device["cache_hits"], device["allocations"])
                self.assertTrue(CHUNK_BYTES <= device["peak_live_bytes"] <= device["peak_reserved_bytes"])
                self.assertEqual((device["unwaited"], device["unfreed"]["blocks"]), ([], 0))

    def test_the_demo_drains_and_then_abandons(self):
        folder = build("examples/demo/never_waits.c").rpartition("/")[0]
        text = self.execute(f"{REPO}/examples/demo/run", "-", OFFMAP, folder, OFFMAP_DEVICE="host").stderr
        drain, abandon = re.findall(r"maps? active: (\d+) drained, (\d+) abandoned", text)
        self.assertTrue(int(drain[0]) > 0 and int(drain[1]) == 0 and int(abandon[1]) > 0, text)
        self.assertRegex(text, r"\n +100 +~[\d.]+ [mu]?s +main \[region 0\] at \S+ \(estimated from 18 timed\)\n")

    def test_processes_share_a_file_or_get_their_own(self):
        script = ["sh", "-c", 'cd /; "$0" 1 & "$0" 1; wait', build(PIPELINE)]
        self.on_host("--report", "all.json", *script)
        self.assertEqual([d["launches"] for d in self.read("all.json")["devices"]], [CHUNKS] * 2)
        self.on_host("--report", "p%p.json", *script)
        pids = [self.read(name)["devices"][0]["process"]["pid"] for name in self.files()[1:]]
        self.assertEqual(self.files()[1:], [f"p{pid}.json" for pid in pids])
        self.assertEqual(len(pids), 2)

    def test_each_mpi_rank_gets_its_own_files(self):
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        offmap = [OFFMAP, "run", "--device", "host", "--report", "r%r.json", "--trace", "t%r.json", "--"]
        for command in mpirun + offmap, offmap + mpirun:
            self.execute(*command, build(PIPELINE), "1")
            self.assertEqual(self.files(), ["r0.json", "r1.json", "t0.json", "t1.json"])
            for rank in 0, 1:
                [device] = self.read(f"r{rank}.json")["devices"]
                self.assertEqual((device["process"]["rank"], device["launches"]), (rank, CHUNKS))
                events = self.read(f"t{rank}.json")["traceEvents"]
                self.assertEqual({event["pid"] for event in events}, {device["process"]["pid"]})

    def test_a_killed_program_leaves_whole_files(self):
        result = self.on_host("--report", "r.json", "--trace", "t.json", *endings("killed"), status=-signal.SIGKILL)
        self.assertEqual(result.stderr, "")
        self.assertTrue(self.read("r.json")["devices"][0]["incomplete"])
        self.assertIn("traceEvents", self.read("t.json"))

    def test_a_restarted_device_counts_both_lives(self):
        for run in self.on_host, self.on_cuda:
            self.assertEqual(run("--check", "--report", "r.json", *endings("restarted")).stderr, "")
            [device] = self.read("r.json")["devices"]
            self.assertEqual((device["launches"], device["kernels"][0]["timed_launches"]), (2, 2))

    def test_without_a_trace_launches_are_sampled_and_scaled(self):
        # The double makes each kernel last at least this long.
        self.on_cuda("--report", "r.json", *endings("hundred"), DOUBLE_KERNEL_US="1000")
        [kernel] = self.read("r.json")["devices"][0]["kernels"]
        self.assertEqual((kernel["launches"], kernel["timed_launches"]), (100, 18))
        self.assertGreaterEqual(kernel["estimated_time_ns"], 100 * 1_000_000)
        self.assertGreater(kernel["estimated_time_ns"], kernel["device_time_ns"])

    def test_each_device_has_its_own_entry_and_tracks(self):
        for run in self.on_host, self.on_cuda:
            arguments = ["--host-devices", "2", "--report", "r.json", "--trace", "t.json", *endings("two_devices")]
            run(*arguments, DOUBLE_DEVICES="2")
            self.assertEqual([(d["index"], d["launches"]) for d in self.read("r.json")["devices"]], [(0, 1), (1, 2)])
            self.assertIn("device 1, queue A: 2 kernel slices", self.execute(f"{REPO}/tests/command/perfetto", "t.json").stdout)

    def test_a_fault_is_reported_with_its_kernel(self):
        self.on_cuda("--report", "r.json", "--trace", "t.json", *endings("faulted"), status=1)
        [device] = self.read("r.json")["devices"]
        self.assertIn("faulted [region 0]", device["fault"])
        self.assertEqual((device["launches"], device["unwaited"]), (2, []))

    def test_a_forked_child_reports_nothing(self):
        self.on_host("--report", "r.json", "--trace", "t.json", *endings("forked"))
        self.assertEqual([device["launches"] for device in self.read("r.json")["devices"]], [2])
        self.assertEqual(sum(event.get("cat") == "kernel" for event in self.read("t.json")["traceEvents"]), 2)


class Trace(Case):
    def test_it_has_queues_maps_and_counters_and_loads_in_perfetto(self):
        for run in self.on_host, self.on_cuda:
            with self.subTest(run.__name__):
                run("--trace", "t.json", build(PIPELINE), "1")
                events = self.read("t.json")["traceEvents"]
                names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
                slices = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["tid"], e["ts"]))
                kernels = collections.Counter(names[e["tid"]] for e in slices if e["cat"] == "kernel")
                self.assertEqual(kernels, {f"queue {queue}": 3 for queue in "ABCD"})
                uploads = [e for e in slices if e["cat"] == "upload" and e["args"]["bytes"] == CHUNK_BYTES]
                self.assertEqual(len(uploads), CHUNKS)
                for first, second in itertools.pairwise(slices):
                    if first["tid"] == second["tid"]:
                        self.assertLessEqual(first["ts"] + first["dur"], second["ts"] + 0.001)
                begun, ended = ([e["id2"]["local"] for e in events if e["ph"] == phase] for phase in "be")
                self.assertGreaterEqual(len(begun), CHUNKS + 1)
                self.assertCountEqual(begun, ended)
                counters = [e["args"] for e in events if e["ph"] == "C"]
                self.assertEqual(set(counters[0]), {"live", "pending", "cached"})
                self.assertGreaterEqual(max(sample["live"] for sample in counters), CHUNK_BYTES)

                on_queues = [e for e in slices if names[e["tid"]] != "host"]
                found = self.execute(f"{REPO}/tests/command/perfetto", "t.json").stdout
                self.assertIn("queue D: 3 kernel slices", found)
                picture = self.execute(sys.executable, f"{REPO}/tests/command/draw_queues.py", "t.json").stdout
                self.assertEqual(len(xml.dom.minidom.parseString(picture).getElementsByTagName("title")), len(on_queues))

    def test_memory_stays_flat_on_a_long_run(self):
        for run in self.on_host, self.on_cuda:
            grown_kib = int(run("--trace", "t.json", "--report", "r.json", *endings("long")).stdout)
            self.assertGreater((self.folder / "t.json").stat().st_size, 16 << 20)
            self.assertLess(grown_kib, 4 << 10)
            self.assertEqual(self.read("r.json")["devices"][0]["kernels"][0]["timed_launches"], 40000)


class Check(Case):
    def test_work_never_waited_for_is_named_although_it_finished(self):
        for name, finding in [
            ("never_waited.cpp", r"queue B was never waited for: .* model::age \[region 0\]"),
            ("missing_taskwait.c", r"queue A was never waited for: .* main \[region 0\]"),
        ]:
            for run in self.on_host, self.on_cuda:
                with self.subTest(name, device=run.__name__):
                    run(mistake(name))
                    text = run("--check", mistake(name), status=120).stderr
                    self.assertRegex(text, finding)
                    self.assertEqual(text.count("never waited"), 1)

    def test_blocks_never_freed_are_listed(self):
        for run in self.on_host, self.on_cuda:
            text = run("--check", mistake("never_freed.c")).stderr
            self.assertIn("3 blocks never freed: 1.0 MiB, 1.0 MiB, 1.0 MiB\n", text)

    def test_forgiven_mistakes_give_wrong_answers_on_the_host_device(self):
        for name in "read_before_wait.F90", "missing_update.c", "use_after_free.c":
            with self.subTest(name):
                self.on_host(mistake(name))
                for _ in range(3):
                    self.assertIn("wrong answer", self.on_host("--check", mistake(name), status=1).stdout)

    def test_correct_programs_get_no_findings(self):
        for program in [build(f"benches/programs/{name}_costs.c") for name in ("acc", "omp")]:
            with self.subTest(program):
                self.assertEqual(self.on_host("--check", "--report", "r.json", program).stderr, "")
                self.assertGreater(self.read("r.json")["devices"][0]["launches"], 0)

    def test_every_way_of_waiting_counts(self):
        for case, run in itertools.product(["polled", "joined", "joined_twice"], [self.on_host, self.on_cuda]):
            with self.subTest(case, device=run.__name__):
                self.assertEqual(run("--check", *endings(case)).stderr, "")

    def test_a_wait_covers_only_what_came_before_it(self):
        for case, run in itertools.product(["work_after_join", "join_unwaited"], [self.on_host, self.on_cuda]):
            with self.subTest(case, device=run.__name__):
                text = run("--check", *endings(case), status=120).stderr
                self.assertEqual(re.findall(r"queue \w was never waited for: \d+", text), ["queue A was never waited for: 1"])

    def test_a_later_correct_process_does_not_hide_a_finding(self):
        bad, good = mistake("never_waited.cpp"), mistake("never_waited.cpp", "-DCORRECTED")
        self.on_host("--check", "sh", "-c", '"$0"; "$1"', bad, good, status=120)
        self.on_host("--check", "sh", "-c", '"$0" run --report r.json "$1"', OFFMAP, bad, status=120)
        self.on_host("--check", "sh", "-c", '"$0"; exit 3', bad, status=3)
