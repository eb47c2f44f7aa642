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
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
from workloads import WORKLOADS, Array, Work, Workload

PEERS = ("numpy", "torch", "jax", "numba", "numexpr", "scipy", "tinygrad")
ROUND_SECONDS = 0.12
HOPELESS = 5  # a peer this many times slower than the fastest is timed for one round only


def outcome(module: ModuleType, workload: Workload) -> tuple[Work, Array]:
    run, result = getattr(module, workload.kind)(*(workload.checked_with or workload.inputs)())
    run()
    return run, workload.summary(result())


def median_seconds(run: Callable[..., object], *arguments: object) -> float:
    """Of as many calls as fit in a round."""
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        run(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(name: str) -> None:
    """Takes a workload and its answer's file to prepare it, or nothing to time it once more."""
    module, replies = importlib.import_module(f"with_{name}"), os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # whatever a peer prints is no reply
    for request in map(json.loads, sys.stdin):
        if request:
            workload, answer, run = WORKLOADS[request[0]], np.load(request[1]), None
            if hasattr(module, workload.kind):
                run, result = outcome(module, workload)
                error = np.abs(result - answer).max() / np.abs(answer).max()
                if not error <= workload.tolerance:
                    sys.exit(
                        f"{name} is wrong on {request[0]}, by {error:.2g} of the largest value"
                    )
                if workload.checked_with:
                    run, _ = getattr(module, workload.kind)(*workload.inputs())
                    run()
            print(json.dumps(run is not None), file=replies)
            continue
        print(median_seconds(run) / workload.repeats, file=replies)


class Contender:
    def __init__(
        self, python: str, module: str, script: str = __file__, **environment: str
    ) -> None:
        self.process = subprocess.Popen(
            [python, script, "--serve", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def ask(self, *request: str) -> bool | float:
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            sys.exit(f"{self.process.args[-1]} failed")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)

    def close(self) -> None:
        """It ends with its input, and so cleans up after itself."""
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


def measure(
    contenders: dict[str, Contender], name: str, rounds: int, folder: str
) -> dict[str, list[float]]:
    workload, path = WORKLOADS[name], str(Path(folder, "answer.npy"))
    if callable(workload.answer):
        np.save(path, workload.answer(*workload.inputs()))
    else:
        np.save(path, outcome(importlib.import_module(f"with_{workload.answer}"), workload)[1])
    time.sleep(0.2)  # until the threads that computed the answer have gone to sleep
    times = {who: [] for who, contender in contenders.items() if contender.ask(name, path)}
    for _ in range(rounds):
        best = min((min(t) for who, t in times.items() if t and who in PEERS), default=np.inf)
        for who, seconds in times.items():
            if not (who in PEERS and seconds and min(seconds) > HOPELESS * best):
                seconds.append(contenders[who].ask())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--device", default="cpu", metavar="SPEC", help="where ours runs")
    parser.add_argument("--beside", nargs="+", default=[], metavar="SPEC", help="and also there")
    parser.add_argument("-k", nargs="+", default=[""], help="only the workloads with such a name")
    parser.add_argument("--only", nargs="*", default=PEERS, choices=PEERS, help="only these peers")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="a folder for the times, as JSON")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    import report

    os.environ["ACCEL_DEVICE"] = "numpy"  # for the answers
    contenders = {"accel": Contender(sys.executable, "accel", ACCEL_DEVICE=options.device)}
    contenders |= {d: Contender(sys.executable, "accel", ACCEL_DEVICE=d) for d in options.beside}
    contenders |= {name: Contender(options.peers, name) for name in options.only}
    results = {}
    print(report.HEAD)
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name in WORKLOADS:
                if any(part in name for part in options.k):
                    results[name] = measure(contenders, name, options.rounds, folder)
                    print(report.line(name, results[name]), flush=True)
    finally:
        for contender in contenders.values():
            contender.close()
    print(report.summary(results))
    if options.out:
        report.write(results, options.device, options.out)


if __name__ == "__main__":
    main()
