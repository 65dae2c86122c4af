#!/usr/bin/env python3
"""Runs programs of generate.py on a GPU with lanes on and off, and on the host, and compares their output.

Usage: compare.py RUNTIMES RESULTS SECONDS NAME-VERSION-ANYTHING...

RUNTIMES/VERSION holds the libgomp for a program. Reports go to RESULTS. All runs end within SECONDS. A loop that differs is also
run under GCC's own plugin. If it is wrong there too, and offmap gets it wrong only where it links
GCC's code, the fault is the compiler's. Such a loop is listed, and does not count as compared.
"""
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

RUNTIMES, RESULTS = map(Path, sys.argv[1:3])
STARTED, SECONDS = time.monotonic(), float(sys.argv[3])
PROGRAMS = sys.argv[4:]
LEAST_LOOPS = {"12": 1000, "16": 300}
# A process that waits for the GPU spins, so there are no more than cores. The driver starts one process at a time.
CORES = threading.Semaphore(len(os.sched_getaffinity(0)))
DRIVER, START_SECONDS = threading.Lock(), 0.35


def version(program: str) -> str:
    return program.split("-")[1]


def elapsed() -> float:
    return time.monotonic() - STARTED


def run(program: str, mode: str, first: int = 0) -> tuple[dict[int, str], list[dict[str, Any]]]:
    """Each loop's checksum from `first` on, and the kernels. A loop that ends the program is passed over."""
    libraries = f"{RUNTIMES / version(program)}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    variables = {"LD_LIBRARY_PATH": libraries, "OMP_TARGET_OFFLOAD": "mandatory"}
    if mode == "host":
        # Threads of the host would take the cores that the other runs need.
        variables |= {"OMP_TARGET_OFFLOAD": "disabled", "OMP_MAX_ACTIVE_LEVELS": "0"}
    checksums = [""] * first
    kernels: list[dict[str, Any]] = []
    for _ in range(8):
        report = RESULTS / f"{program}-{mode}-{len(checksums)}.json"
        offmap = ["offmap", "run", "--device", "cuda", "--lanes", mode, "--report", str(report), "--"] * (mode in ("on", "off"))
        with CORES:
            if mode != "host":
                with DRIVER:
                    time.sleep(START_SECONDS)
            began = elapsed()
            if began + 1 > SECONDS:
                break
            command = ["timeout", "-k", "1", f"{SECONDS - began:.1f}", *offmap, f"./{program}", str(len(checksums))]
            done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        checksums += re.findall(r"^loop\d+ (.*)", done.stdout, re.M)
        print(f"{program} {mode}: {began:.1f} to {elapsed():.1f} s, status {done.returncode} after {len(checksums)} loops", flush=True)
        if report.exists():
            kernels += [kernel for device in json.loads(report.read_text())["devices"] for kernel in device["kernels"]]
        if done.returncode == 0 or elapsed() > SECONDS - 1:
            break
        checksums.append(f"status {done.returncode} {done.stderr.strip()[:150]!r}")
    return dict(list(enumerate(checksums))[first:]), kernels


def compare(program: str) -> Counter[str]:
    """The numbers of loops that agree, of those that are spread too, and of failures."""
    with ThreadPoolExecutor(3) as pool:
        (off, untouched), (on, kernels), (host, _) = pool.map(lambda mode: run(program, mode), ("off", "on", "host"))
    different = [loop for loop in host if not host[loop] == on.get(loop) == off.get(loop) or "status" in host[loop]]
    stock = run(program, "stock", different[0])[0] if different else {}
    spread = {kernel["symbol"] for kernel in kernels if kernel["spread"]}
    numbers = {int(number) for symbol in spread for number in re.findall(r"loop(\d+)", symbol)}
    failures = 0
    missing = [loop for loop in different if loop not in on or loop not in off]
    if missing or not host:
        print(f"FAIL: {program} did not get through its loops {missing}")
        print(f"{program}: with lanes on, these differ from the host: {[n for n in missing if on.get(n, host[n]) != host[n]]}")
        failures += 1
    for loop in sorted(set(different) - set(missing)):
        is_gccs = "status" not in host[loop] and stock.get(loop) not in (None, host[loop])
        is_gccs &= on.get(loop) == host[loop] or loop not in numbers and program.startswith("random")
        failures += not is_gccs
        print(f"{'GCC is wrong' if is_gccs else 'FAIL'}: {program} loop{loop}: host {host[loop]}, "
              f"on {on.get(loop)}, off {off.get(loop)}, stock {stock.get(loop)}", flush=True)
    if len(spread) <= len(host) / 3 or not untouched or any(kernel["spread"] for kernel in untouched):
        print(f"FAIL: {program} has {len(host)} loops and {len(spread)} spread kernels, or --lanes off was ignored")
        failures += 1
    if not program.startswith("random"):
        reasons = {kernel["symbol"].split("$")[0]: kernel.get("one_lane") for kernel in kernels}
        if "`malloc`" not in str(reasons.get("memory_of_the_heap")) or reasons.get("uneven_work"):
            print(f"FAIL: the report of {program} gives the reasons {reasons}")
            failures += 1
        print(f"{program}: {len(host) - len(different)} cases agree, with {len(spread)} spread kernels")
        return Counter(failures=failures)
    return Counter(loops=len(host) - len(different), spread=len(numbers & set(host) - set(different)), failures=failures)


def main() -> None:
    totals: dict[str, Counter[str]] = {release: Counter() for release in LEAST_LOOPS}
    with ThreadPoolExecutor(len(PROGRAMS)) as pool:
        for program, counts in zip(PROGRAMS, pool.map(compare, PROGRAMS)):
            totals[version(program)] += counts
    for release, total in totals.items():
        print(f"GCC {release}: {total['loops']} generated loops agree, and {total['spread']} of them were spread")
    sys.exit(any(total["failures"] or total["loops"] < LEAST_LOOPS[release] for release, total in totals.items()))


if __name__ == "__main__":
    main()
