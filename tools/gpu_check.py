"""Checks the CUDA plugin on a real GPU, and times it beside CuPy and torch.

Exits with 0 if every part that could run passed, 1 if one failed, and 2 if there is no GPU.
A missed speed target is reported, and is not a failure.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from gpu_timings import COLUMNS, PASSES

import accel_sdk as accel

ROOT = Path(__file__).resolve().parent.parent
PYTEST = [sys.executable, "-m", "pytest", "-q"]
ROWS = 1 << 16  # 256 MiB an array, which no GPU's cache holds
BANDWIDTH_TARGET, BANDWIDTH_BOUND = 0.9, ("add", "tanh chain", "softmax")
LIBRARIES = ("accel", "cupy", "torch")


def run(command: list[str], seconds: int, capture: bool = False) -> tuple[str, str]:
    """The verdict, and the output if it is captured. The limits add up to under ten minutes."""
    print("$", *command, flush=True)
    output = subprocess.PIPE if capture else None
    with subprocess.Popen(command, cwd=ROOT, stdout=output, text=True, process_group=0) as process:
        try:
            text = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            return f"FAILED: not done in {seconds} s", ""
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return "FAILED" if process.returncode else "passed", text


def tests(_: argparse.Namespace) -> dict[str, str]:
    files = [f"tests/cuda/test_{name}.py" for name in ("schedule", "driver", "blas", "processes")]
    return {"plugin tests": run([*PYTEST, *files], 90)[0]}


def conformance(_: argparse.Namespace) -> dict[str, str]:
    command = [str(Path(sys.executable).with_name("accel")), "conform", "--device", "cuda"]
    return {"conformance": run(command, 240)[0]}


def sanitizer(_: argparse.Namespace) -> dict[str, str]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if not (
        program := shutil.which("compute-sanitizer")
        or shutil.which("compute-sanitizer", path=toolkit)
    ):
        return {"compute-sanitizer": "not run: it is not installed"}
    cases = [*PYTEST, "tests/cuda/test_schedule.py"]
    return {
        f"compute-sanitizer {tool}": run(
            [program, "--tool", tool, "--error-exitcode", "1", *cases], 45
        )[0]
        for tool in ("memcheck", "racecheck", "synccheck")
    }


def timings(options: argparse.Namespace) -> dict[str, str]:
    verdicts, seconds = {}, {}
    sizes = ["8", "0"] if options.emulated else [str(ROWS)]
    for name in LIBRARIES:
        python = sys.executable if name == "accel" else options.peers
        verdict, text = run([python, "tools/gpu_timings.py", name, *sizes], 40, capture=True)
        if verdict == "passed" and (found := json.loads(text.splitlines()[-1])):
            seconds[name] = found
        elif verdict == "passed":
            verdict = "not run: it is not installed"
        verdicts[f"workloads in {name}"] = verdict
    if "accel" in seconds and not options.emulated:
        print(
            f"\nMedian milliseconds, on float32 arrays of {ROWS} by {COLUMNS}",
            table(seconds),
            sep="\n",
        )
    return verdicts


def table(seconds: dict[str, dict[str, float]]) -> str:
    ours = seconds["accel"]
    copy = min(found["copy"] for found in seconds.values()) / PASSES["copy"]
    rows = [["workload", *seconds, "of copy", "target"]]
    for name, time in ours.items():
        share = copy * PASSES.get(name, 0) / time
        missed = ["bandwidth"] * (name in BANDWIDTH_BOUND and share < BANDWIDTH_TARGET)
        rival = seconds.get("cupy", {}).get(name)
        missed += ["CuPy"] * (rival is not None and time > rival)
        judged = name in BANDWIDTH_BOUND or rival is not None
        cells = [f"{1e3 * found[name]:.3f}" if name in found else "" for found in seconds.values()]
        verdict = f"missed {', '.join(missed)}" if missed else "met" * judged
        rows.append([name, *cells, f"{share:.0%}" * bool(share), verdict])
    lines = (
        f"{name:<15}{''.join(f'{c:>9}' for c in cells)}  {last}" for name, *cells, last in rows
    )
    return "\n".join(line.rstrip() for line in lines)


PARTS = {part.__name__: part for part in (tests, conformance, sanitizer, timings)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run just this part")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has CuPy or torch")
    parser.add_argument("--emulated", action="store_true", help="accept the emulator; time nothing")
    options = parser.parse_args()
    try:
        info = accel.device("cuda").info
    except accel.DeviceError as error:
        print(f"This check needs an NVIDIA GPU: {error}", file=sys.stderr)
        return 2
    if "emulated" in info.name and not options.emulated:
        print(f"This check needs a real GPU, and found {info.name}.", file=sys.stderr)
        return 2
    verdicts: dict[str, str] = {}
    for name in options.only or PARTS:
        verdicts |= PARTS[name](options)
    print(f"\n{info.name}, {info.driver}")
    for name, verdict in verdicts.items():
        print(f"  {name}: {verdict}")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
