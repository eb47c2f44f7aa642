"""Checks the CUDA plugin on a real GPU, and times it beside CuPy, torch and Triton.

Exits with 0 if every step that could run passed, 1 if one failed, and 2 if there is no GPU.
A missed speed target is reported, and is not a failure.
"""

# Each step is a process, and this one loads no CUDA library, so it outlives any crash.

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import gpu_timings_table

ROOT = Path(__file__).resolve().parent.parent
ACCEL = [sys.executable, "-c", "from accel_sdk.cli import main; main()"]
# The machine's own pytest plugins are left out.
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider"]
PYTEST += ["--disable-plugin-autoload", "-p", "pytest_timeout"]
TESTS = {
    "driver": 15,
    "schedule": 25,
    "blas": 10,
    "calls": 5,
    "interop_exchange": 10,
    "interop_build": 10,
    "bindings": 15,
    "processes": 30,
}
ROWS = 1 << 16  # 256 MiB an array, which no GPU's cache holds
SANITIZER_REFUSALS = "Device not supported|Unable to find injection library"


def by_status(status: int, output: str) -> str:
    return f"FAILED: exit status {status}" if status else "passed"


def by_tests(status: int, output: str) -> str:
    """pytest succeeds when it has skipped every test, which is no pass."""
    counts = re.findall(r"^(\d+ (?:passed|failed|skipped|error).*) in \d", output, re.MULTILINE)
    if not counts:
        return f"FAILED: pytest did not finish, with exit status {status}"
    if not re.search("passed|failed|error", counts[-1]):
        reasons = re.findall(r"^SKIPPED \S+ \S+ (.*)", output, re.MULTILINE)
        return f"not run: {'; '.join(dict.fromkeys(reasons))}"
    return f"{'FAILED' if status else 'passed'}: {counts[-1]}"


def by_sanitizer(status: int, output: str) -> str:
    if refusal := re.search(SANITIZER_REFUSALS, output):
        return f"not run: it says {refusal[0]!r}"
    return by_status(status, output)


@dataclass
class Step:
    name: str
    command: list[str]
    seconds: float
    """Its share of the time."""
    judge: Callable[[int, str], str] = by_status
    obstacle: str = ""
    """Why it cannot run."""
    verdict: str = "not reached"


@dataclass
class Check:
    options: argparse.Namespace
    heading: str
    bindings: list[str]
    """The default one first."""
    steps: list[Step] = field(default_factory=list)
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)

    def tests(self) -> Iterator[Step]:
        """A process for each file, since a fault spoils the rest of its process."""
        for name, seconds in TESTS.items():
            command = [*PYTEST, f"tests/cuda/test_{name}.py"]
            yield Step(f"tests of {name}", command, seconds, by_tests)

    def conformance(self) -> Iterator[Step]:
        options = ["--level", self.options.level, "--jobs", str(self.options.jobs)]
        # The second finds its kernels in the cache.
        for name, seconds in zip(self.bindings, (130, 50), strict=False):
            command = [*ACCEL, "conform", "--device", f"cuda:0,binding={name}", *options]
            yield Step(f"conformance through {name}", command, seconds)

    def exchange(self) -> Iterator[Step]:
        for name in ("torch", "cupy"):
            command = [*PYTEST, f"tests/cuda/peers/test_{name}.py"]
            yield Step(f"exchange with {name}", command, 25, by_tests)

    def sanitizer(self) -> Iterator[Step]:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        name = "compute-sanitizer"
        program = shutil.which(name) or shutil.which(name, path=toolkit)
        # The plugin asks the driver questions whose answer is an error.
        flags = "--error-exitcode", "1", "--report-api-errors", "no"
        for tool in ("memcheck", "racecheck", "synccheck"):
            command = [program or name, "--tool", tool, *flags, *PYTEST]
            command.append("tests/cuda/test_schedule.py")
            obstacle = "" if program else "it is not installed"
            yield Step(f"{name} {tool}", command, 35, by_sanitizer, obstacle)

    def timings(self) -> Iterator[Step]:
        sizes = ["16", "0"] if self.options.emulated else [str(ROWS)]
        for name in ("accel", "cupy", "torch", "triton"):

            def judge(status: int, output: str, name: str = name) -> str:
                found = re.findall(r"^seconds of (.*): (\S+)$", output, re.MULTILINE)
                if found and not self.options.emulated:
                    self.seconds[name] = {workload: float(time) for workload, time in found}
                return by_status(status, output) if found or status else "not run: not installed"

            python = sys.executable if name == "accel" else self.options.peers
            command = [python, "tools/gpu_timings.py", name, *sizes]
            yield Step(f"workloads in {name}", command, 25, judge)

    def report(self) -> str:
        lines = [self.heading, *(f"  {step.name}: {step.verdict}" for step in self.steps)]
        if "accel" in self.seconds:
            title = f"Median milliseconds, on float32 arrays of {ROWS} rows"
            lines += ["", title, gpu_timings_table.table(self.seconds)]
        return "\n".join(lines) + "\n"

    def save(self) -> None:
        (partial := self.options.out / "report.partial").write_text(self.report())
        partial.replace(self.options.out / "report.txt")

    def run(self, deadline: float) -> None:
        """A step may take three times its share, if that leaves the later ones half of theirs."""
        runnable = [step for step in self.steps if not step.obstacle]
        for step in self.steps:
            step.verdict = f"not run: {step.obstacle}" if step.obstacle else step.verdict
        scale = (deadline - time.monotonic()) / (sum(step.seconds for step in runnable) or 1)
        for done, step in enumerate(runnable, 1):
            step.verdict, start = "started, and not finished", time.monotonic()
            self.save()
            reserve = scale * sum(later.seconds for later in runnable[done:]) / 2
            limit = min(3 * scale * step.seconds, deadline - start - reserve)
            status, output = run(step.command, limit, self.options.out / "log.txt")
            verdict = step.judge(status or 0, output)  # which keeps the timings so far
            step.verdict = f"FAILED: not done in {limit:.0f} s" if status is None else verdict
            print(f"{step.name}: {step.verdict} ({time.monotonic() - start:.0f} s)", flush=True)
        self.save()


PARTS = ("tests", "conformance", "exchange", "sanitizer", "timings")  # the most important first


def run(command: list[str], seconds: float, log: Path) -> tuple[int | None, str]:
    """The exit status, or None if it was stopped, and the output, which is added to `log`."""
    with log.open("ab", buffering=0) as file:
        file.write(f"\n$ {shlex.join(command)}\n".encode())
        start, environment = file.tell(), os.environ | {"PYTHONUNBUFFERED": "1"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, process_group=0, **streams
            )
        except OSError as error:
            file.write(f"{error}\n".encode())
            return 127, str(error)
        try:
            status: int | None = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            # Its workers too. One that is stuck in the driver may never end, so do not insist.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(2)
    return status, log.read_bytes()[start:].decode(errors="replace")


def find_gpu(options: argparse.Namespace) -> Check | str:
    """The check of the first GPU, or why there is none."""
    status, output = run([*ACCEL, "devices", "--json"], 60, options.out / "log.txt")
    if status != 0 or not (text := re.search(r"^\{$.*^\}$", output, re.MULTILINE | re.DOTALL)):
        return f"`accel devices` failed. It needs NumPy 2.1 or later.\n{output}"
    listing = json.loads(text[0])
    gpu = next((device for device in listing["devices"] if device["spec"] == "cuda:0"), None)
    if gpu is None:
        return f"This check needs an NVIDIA GPU: {listing['unavailable'].get('cuda')}"
    if "emulated" in gpu["name"] and not options.emulated:
        return f"This check needs a real GPU, and found {gpu['name']}."
    bindings = ["pycuda"] * ("binding=pycuda" in gpu["driver"]) + ["cuda-bindings"]
    python = "Python {}.{}".format(*sys.version_info)
    return Check(options, f"{gpu['name']}, {gpu['driver']}, {python}", bindings)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, jobs = parser.add_argument, min(len(os.sched_getaffinity(0)), 8)
    add("--only", action="append", choices=PARTS, help="run just this part; repeatable")
    add("--out", type=Path, default="gpu-report", help="the folder for report.txt and log.txt")
    add("--seconds", type=float, default=570, help="for all parts together (default: 570)")
    add("--level", choices=("quick", "full"), default="quick", help="of conformance")
    add("--jobs", type=int, default=jobs, help=f"conformance's processes (default: {jobs})")
    add("--peers", default=sys.executable, help="a Python in which to time the other libraries")
    add("--emulated", action="store_true", help="accept the emulator; time nothing")
    options = parser.parse_args()
    options.peers = os.path.abspath(shutil.which(options.peers) or options.peers)
    return options


def main() -> int:
    options = parse()
    deadline = time.monotonic() + options.seconds
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # which stops the step too
    options.out.mkdir(parents=True, exist_ok=True)
    for name in ("log.txt", "report.txt"):
        (options.out / name).write_text("")
    if isinstance(check := find_gpu(options), str):
        (options.out / "report.txt").write_text(f"{check}\n")
        print(check, file=sys.stderr)
        return 2
    for part in PARTS:
        if part in (options.only or PARTS):
            check.steps += getattr(check, part)()
    check.run(deadline)
    print(f"\n{check.report()}\nThe output of each step is in {options.out / 'log.txt'}")
    return int(any(step.verdict.startswith("FAILED") for step in check.steps))


if __name__ == "__main__":
    sys.exit(main())
