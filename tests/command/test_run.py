"""`offmap run`, `env` and `doctor` as a shell sees them."""

import os
import pty
import shutil
import signal
import subprocess

from support import ENVIRONMENT, OFFMAP, PREFIX, Case, build, driver_double

PIPELINE = "examples/demo/pipeline.c"


class Run(Case):
    def start(self, script, *flags):
        """Starts a shell script, and returns once it has printed its process id."""
        # A background job inherits ignored signals, which a shell cannot trap.
        command = ["env", "--default-signal", OFFMAP, "run", *flags, "sh", "-c", script]
        environment = ENVIRONMENT | {"TMPDIR": str(self.folder)}
        process = self.enterContext(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )
        self.addCleanup(process.kill)
        return process, int(process.stdout.readline())

    def test_it_becomes_the_program(self):
        process, pid = self.start("echo $$")
        self.assertEqual(pid, process.pid)

    def test_arguments_and_status_pass_through(self):
        script = 'printf "[%s]" "$@"; exit 7'
        for flags in [], ["--"], ["--check"], ["--report", "-", "--"]:
            result = self.on_host(*flags, "sh", "-c", script, "sh", "--check", "", "a b", "--", status=7)
            self.assertEqual(result.stdout, "[--check][][a b][--]")

    def test_the_plugin_comes_first_on_the_library_path(self):
        for before, after in ("", ""), ("/elsewhere", ":/elsewhere"):
            result = self.on_host("printenv", "LD_LIBRARY_PATH", LD_LIBRARY_PATH=before)
            self.assertEqual(result.stdout, f"{PREFIX}/lib/offmap{after}\n")

    def test_a_flag_beats_its_variable(self):
        result = self.on_host("--heap", "OFF", "printenv", "OFFMAP_HEAP", OFFMAP_HEAP="nonsense")
        self.assertEqual(result.stdout, "OFF\n")

    def test_signals_are_passed_on(self):
        for name in "TERM", "INT", "HUP", "USR1":
            process, _ = self.start(f"trap 'exit 42' {name}; echo $$; while sleep 0.02; do :; done", "--check")
            process.send_signal(signal.Signals[f"SIG{name}"])
            self.assertEqual(process.wait(20), 42)
        self.assertEqual(self.files(), [])

    def test_nowait_without_device_code_runs_on_the_host_and_says_why(self):
        amd = "-foffload=amdgcn-amdhsa", "-foffload-options=amdgcn-amdhsa=-march=gfx906"
        for target in ["-foffload=disable"], amd:
            program = build("examples/mistakes/missing_taskwait.c", "-DCORRECTED", *target)
            self.assertIn("holds no offload image", self.on_host(program).stderr)
            self.assertIn("launched no kernel", self.on_host("--check", program).stderr)
            self.assertEqual(self.on_cuda(program).stderr, "")

    def test_an_ignored_sigpipe_stays_ignored(self):
        for flags in [], ["--check"]:
            for option, status in ("--ignore-signal=PIPE", 0), ("--default-signal=PIPE", -signal.SIGPIPE):
                self.execute("env", option, OFFMAP, "run", *flags, "sh", "-c", "kill -PIPE $$", status=status)

    def test_a_report_to_a_pipe_that_nobody_reads_fails(self):
        os.mkfifo(self.folder / "pipe")
        self.assertIn("cannot write the report", self.on_host("--report", "pipe", "true", status=125).stderr)

    def test_a_check_does_not_pass_because_nothing_could_be_written(self):
        script = 'trap "" XFSZ; ulimit -f 0; "$0" run --device host --check "$1" 2>&1 | cat >&2; exit "${PIPESTATUS[0]}"'
        text = self.execute("bash", "-c", script, OFFMAP, build("examples/demo/never_waits.c"), status=125).stderr
        self.assertIn("could not leave its report", text)
        self.assertNotIn("never used a device", text)

    def test_a_trace_of_the_layer_is_refused(self):
        result = self.offmap("run", "--device", "layer", "--trace", "t.json", "true", status=125)
        self.assertIn("--trace needs", result.stderr)
        self.assertEqual(self.files(), [])

    def test_death_by_a_signal_is_passed_back(self):
        self.on_host("--report", "r.json", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
        self.assertEqual(self.read("r.json"), {"version": 1, "devices": []})

    def test_killing_the_command_kills_the_program(self):
        process, _ = self.start("echo $$; exec sleep 60", "--check")
        process.kill()
        # The pipe closes only when the program has gone too.
        self.assertEqual(process.communicate(timeout=20)[0], b"")

    def test_ctrl_c_arrives_once(self):
        counter = (
            "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2]); print(flush=True);"
            "s.sigwait([2]); exit(20 if s.sigtimedwait([2], 0.3) else 10)"
        )
        pid, terminal = pty.fork()
        if pid == 0:
            os.execve(OFFMAP, [OFFMAP, "run", "--check", "python3", "-c", counter], ENVIRONMENT)
        self.addCleanup(os.close, terminal)
        os.read(terminal, 1)
        os.write(terminal, b"\x03")
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 10)

    def test_bad_input_gets_one_line_and_starts_nothing(self):
        (self.folder / "old.json").write_text("kept")
        (self.folder / "wrapper").write_text("#!/bin/sh")
        touch = ["touch", "started"]
        for arguments, variables, status, words in [
            (["--trace", "old.json", "./absent"], {}, 127, "cannot run ./absent: No such file"),
            (["old.json"], {}, 127, "did you mean ./old.json?"),
            (["./old.json"], {}, 126, "Permission denied"),
            (["--report", "no/r.json", "--trace", "old.json", *touch], {}, 125, "cannot write the report to"),
            (["--report", ".", *touch], {}, 125, "Is a directory"),
            (["--trace", "no/t.json", *touch], {}, 125, "cannot write the trace to"),
            (["--trace", "./old.json", "--report", "old.json", *touch], {}, 125, "the same file"),
            (["--trace", "./wrapper", *touch], {}, 125, "wrapper is a program"),
            (["--reprot", "-", *touch], {}, 125, "'--report'"),
            (["--check"], {}, 125, "PROGRAM"),
            (["--device", "gpu", *touch], {}, 125, '--device="gpu": expected auto'),
            (["--cache-limit", "lots", *touch], {}, 125, '--cache-limit="lots"'),
            (touch, {"OFFMAP_FINI": "flush"}, 125, "drain or abandon"),
            (touch, {"OFFMAP_FINI_TIMEOUT": "soon\n"}, 125, "OFFMAP_FINI_TIMEOUT"),
            (touch, {"OFFMAP_POOL": "deep"}, 125, "OFFMAP_POOL"),
            (touch, {"OFFMAP_COPY_THREADS": "-1"}, 125, "OFFMAP_COPY_THREADS"),
            (touch, {"OFFMAP_REPROT": "-"}, 125, "the nearest is OFFMAP_REPORT"),
            (["--check", *touch], {"TMPDIR": "/nonexistent"}, 125, "set TMPDIR"),
        ]:
            with self.subTest(words):
                lines = self.offmap("run", *arguments, status=status, **variables).stderr.splitlines()
                self.assertEqual(len(lines), 1, lines)
                self.assertIn(words, lines[0])
        self.assertEqual(self.files(), ["old.json", "wrapper"])
        self.assertEqual((self.folder / "old.json").read_text(), "kept")

    def test_auto_takes_a_gpu_or_else_the_host_device_and_says_so(self):
        for gpus, backend, notices in ("1", "cuda", 0), ("0", "host", 1):
            run = ["run", "--report", "r.json", build(PIPELINE), "1"]
            result = self.offmap(*run, LD_LIBRARY_PATH=driver_double(), DOUBLE_DEVICES=gpus)
            self.assertEqual(self.read("r.json")["devices"][0]["backend"], backend)
            self.assertEqual(len(result.stderr.splitlines()), notices, result.stderr)

    def test_an_unused_device_gets_its_likely_cause(self):
        for command, variables, words in [
            (["true"], {}, "no offload regions"),
            ([build(PIPELINE), "1"], {"ACC_DEVICE_TYPE": "host"}, "ACC_DEVICE_TYPE=host"),
        ]:
            self.assertRegex(self.on_host("--report", "-", *command, **variables).stderr, f"never used a device: .*{words}")

    def test_a_failure_for_want_of_an_image_is_explained(self):
        text = self.on_host("--report", "-", build(PIPELINE, "-foffload=disable"), "1", status=1).stderr
        self.assertIn("launched no kernel: the program holds no offload image", text)


class Env(Case):
    def test_a_job_script_runs_on_the_device_from_a_moved_tree(self):
        moved = self.folder / "it's $moved"
        shutil.copytree(PREFIX, moved, symlinks=True, ignore=shutil.ignore_patterns("*.a"))
        (self.folder / "link").symlink_to(moved / "bin/offmap")
        script = 'eval "$(./link env --device host --report "r 1.json")" && echo "$LD_LIBRARY_PATH" && "$0" 1'
        result = self.execute("sh", "-c", script, build(PIPELINE), LD_LIBRARY_PATH="")
        self.assertEqual(result.stdout, f"{moved.resolve()}/lib/offmap\n")
        self.assertEqual(self.read("r 1.json")["devices"][0]["launches"], 12)

    def test_a_module_file(self):
        result = self.offmap("env", "--format", "tcl", "--device", "cuda", "--check")
        self.assertEqual(result.stdout.splitlines()[1:], ["setenv OFFMAP_DEVICE cuda", "setenv OFFMAP_CHECK on"])


class Doctor(Case):
    def doctor(self, *arguments, **variables):
        return self.offmap("doctor", *arguments, LD_LIBRARY_PATH=driver_double(), **variables).stdout

    def test_a_healthy_machine_and_program(self):
        text = self.doctor(build(PIPELINE), DOUBLE_DEVICES="2")
        for line in [
            r"driver +NVIDIA, for CUDA \d+\.\d+",
            r"GPUs +1 x .* \(4.0 GiB\), 1 x .*",
            r"libgomp +GCC 1[2-6], /.*",
            r"plugin +/.*/lib/offmap/libgomp-plugin-nvptx.so.1",
            r"program +.*: 1 region, an offload image for NVIDIA",
            r"ready +regions will run on the NVIDIA GPU",
        ]:
            self.assertRegex(text, f"(?m)^{line}$")

    def test_a_device_number_must_exist(self):
        for name in "OMP_DEFAULT_DEVICE", "ACC_DEVICE_NUM":
            self.assertIn("ready", self.doctor("--", build(PIPELINE), "--its-own", DOUBLE_DEVICES="2", **{name: "1"}))
            self.assertIn(f"{name}=2 is past the last device", self.doctor(DOUBLE_DEVICES="2", status=1, **{name: "2"}))

    def test_without_a_gpu(self):
        self.assertIn("on the host device", self.doctor("--device", "host", DOUBLE_DEVICES="0"))
        self.assertIn("found no GPU", self.doctor("--device", "cuda", DOUBLE_DEVICES="0", status=1))

    def test_each_fault_gets_its_fix(self):
        (self.folder / "libgomp-plugin-nvptx.so.1").touch()
        amd = ["-foffload=amdgcn-amdhsa", "-foffload-options=-march=gfx906"]
        for flags, words in [
            (["-foffload=disable"], "holds no offload image"),
            (amd, "AMD GPUs only"),
            ([f"-Wl,--disable-new-dtags,-rpath,{self.folder}"], "RPATH"),
        ]:
            self.assertRegex(self.doctor(build(PIPELINE, *flags), status=1), f"(?m)^fix .*{words}")
        self.assertRegex(self.doctor(status=1, OFFMAP_HEAP="maybe"), "(?m)^fix .*OFFMAP_HEAP")

    def test_an_image_in_a_linked_library_is_found(self):
        library = build(PIPELINE, "-shared", "-fPIC", "-Wl,-z,notext")
        self.execute("gcc-12", "-o", "program", library)
        self.assertIn("an offload image for NVIDIA", self.doctor("./program"))
