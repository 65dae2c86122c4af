"""A signal reaches the program exactly once while the command is its parent."""

import os
import signal
import subprocess

from support import ENVIRONMENT, OFFMAP, Case, build

# Real-time signals are queued, so a second delivery cannot hide by merging with the first.
COUNTED = signal.SIGRTMIN + 1
LAST = signal.SIGRTMIN + 2
COUNTER = f"""
import os, signal, sys
awaited = [{COUNTED}, {LAST}]
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
exec(sys.argv[1])
print(os.getpid(), flush=True)
count = 0
while signal.sigwaitinfo(awaited).si_signo == {COUNTED}:
    count += 1
print(count)
"""


class Signals(Case):
    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        process = subprocess.Popen(["env", "--default-signal", *command], cwd=self.folder, env=ENVIRONMENT, process_group=0, **pipes)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def arrivals(self, send, prelude=""):
        """How many signals the program gets from `send(command's id, program's id)`."""
        command = self.start(OFFMAP, "run", "--check", "python3", "-S", "-c", COUNTER, prelude, self.folder.name)
        send(command.pid, int(command.stdout.readline()))
        # The command takes real-time signals in order of their numbers, so this one comes last.
        command.send_signal(LAST)
        return int(command.communicate(timeout=30)[0])

    def test_sent_to_the_command(self):
        self.assertEqual(self.arrivals(lambda command, _: os.kill(command, COUNTED)), 1)

    def test_sent_to_the_group(self):
        self.assertEqual(self.arrivals(lambda command, _: os.killpg(command, COUNTED)), 1)

    def test_sent_to_a_group_that_the_program_has_left(self):
        self.assertEqual(self.arrivals(lambda command, _: os.killpg(command, COUNTED), "os.setsid()"), 1)

    def test_sent_by_the_program_to_its_group(self):
        self.assertEqual(self.arrivals(lambda *_: None, f"os.kill(0, {COUNTED})"), 1)

    def test_sent_to_each_process_that_has_the_programs_words(self):
        self.assertEqual(self.arrivals(lambda *_: subprocess.run(["pkill", f"-{COUNTED}", "-f", self.folder.name])), 1)

    def test_sent_to_each_process_that_has_the_commands_name(self):
        def send(command, _):
            subprocess.run(["pkill", f"-{COUNTED}", "-g", str(command), "-f", "offmap run"])

        self.assertEqual(self.arrivals(send), 1)

    def test_a_mixture_loses_none(self):
        def send(command, program):
            for _ in range(3):
                os.killpg(command, COUNTED)
                os.kill(command, COUNTED)
                os.kill(program, COUNTED)

        self.assertEqual(self.arrivals(send), 9)

    def test_no_signal_that_the_program_handles_ends_the_command(self):
        kept = {signal.Signals[f"SIG{name}"] for name in "KILL CHLD STOP TSTP TTIN TTOU CONT".split()}
        numbers = [number for number in range(1, 32) if number not in kept]
        echo = f"import signal as s; s.pthread_sigmask(s.SIG_BLOCK, {numbers}); print(0, flush=True)\n"
        echo += f"for _ in {numbers}: print(s.sigtimedwait({numbers}, 30).si_signo, flush=True)"
        for send in os.kill, os.killpg:
            command = self.start(OFFMAP, "run", "--check", "python3", "-Sc", echo)
            self.assertEqual(command.stdout.readline(), "0\n")
            for number in numbers:
                send(command.pid, number)
                self.assertEqual(command.stdout.readline(), f"{number}\n")
            self.assertEqual(command.wait(30), 0)

    def test_a_checkpoint_is_written_under_mpirun(self):
        run = [OFFMAP, "run", "--device", "host", "--report", "r.json", build("tests/command/checkpoint.c")]
        for launcher, send in [
            (["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "1"], lambda id: os.kill(id, signal.SIGUSR1)),
            ([], lambda id: os.killpg(id, signal.SIGTERM)),
        ]:
            process = self.start(*launcher, *run)
            self.assertEqual(process.stdout.readline(), "running\n")
            send(process.pid)
            self.assertEqual(process.communicate(timeout=60)[0], "checkpoint written\n")
            self.assertGreater(self.read("r.json")["devices"][0]["launches"], 0)

    def test_the_group_is_empty_once_the_command_has_ended(self):
        process = self.start(OFFMAP, "run", "--check", "true")
        process.wait(30)
        self.assertRaises(ProcessLookupError, os.killpg, process.pid, 0)
