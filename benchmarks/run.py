"""Times every contender on every workload, in interleaved rounds.

Each contender has a process of its own, which is suspended while another is timed: idle worker
threads spin, and would slow whoever runs next.
"""

import argparse
import importlib
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

OURS = {"accel opencl": "opencl", "accel numpy": "numpy"}
PEERS = ("numpy", "torch", "jax")
ROUND_SECONDS = 0.25


def serve(module: str) -> None:
    """Takes a workload's name to prepare it, or an empty line to time it once more."""
    contender = importlib.import_module(f"with_{module}")
    for line in sys.stdin:
        if name := line.strip():
            workload = WORKLOADS[name]
            if ready := hasattr(contender, workload.kind):
                inputs = workload.inputs()
                run, result = getattr(contender, workload.kind)(*inputs)
                run()
                answer = workload.answer(*inputs)
                np.testing.assert_allclose(
                    result(), answer, 0, workload.tolerance * np.abs(answer).max()
                )
                time.sleep(0.3)  # until the threads that computed the answer have gone to sleep
            print(json.dumps(ready), flush=True)
            continue
        times, end = [], time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < end:
            run()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


class Contender:
    def __init__(self, python: str, module: str, **environment: str) -> None:
        self.process = subprocess.Popen(
            [python, __file__, "--serve", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def ask(self, line: str) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(line, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.process.args[-1]} failed")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)


def measure(contenders: dict[str, Contender], workload: str, rounds: int) -> dict[str, list[float]]:
    times = {name: [] for name, contender in contenders.items() if contender.ask(workload)}
    for _ in range(rounds):
        for name, seconds in times.items():
            seconds.append(contenders[name].ask(""))
    return times


def report(workload: str, times: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    print(workload)
    for name, seconds in times.items():
        ratios = (
            f"{medians[peer] / medians[name]:.2f}x {peer}" for peer in PEERS if peer in medians
        )
        spread = f"({min(seconds) * 1e3:.3f} to {max(seconds) * 1e3:.3f})"
        print(
            f"  {name:13}{medians[name] * 1e3:9.3f} ms {spread:24}",
            *ratios if name in OURS else (),
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("-k", default="", help="only the workloads whose name contains this")
    parser.add_argument("--only", nargs="+", help="only these contenders")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, help="where to write every round's time")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    contenders = {
        name: Contender(sys.executable, "accel", ACCEL_DEVICE=OURS[name])
        if name in OURS
        else Contender(options.peers, name)
        for name in options.only or (*OURS, *PEERS)
    }
    results = {}
    try:
        for workload in WORKLOADS:
            if options.k in workload:
                results[workload] = measure(contenders, workload, options.rounds)
                report(workload, results[workload])
    finally:
        for contender in contenders.values():
            contender.process.kill()
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
