"""Measures data-parallel training on one and two ranks, and models it on 8 and 64.

Each rank has one core to itself, standing for one device. Run it on an idle Linux machine.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIZES = 784, 256, 128, 100, 10
SHARES = 100, 1000  # samples for each rank in a step
SMALL_EXCHANGES = 3  # in a step: the metrics, and a roll call before each all-reduce
ONE_THREAD = "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "OPENBLAS_NUM_THREADS"


def seconds(work: Callable[[], object], calls: int) -> float:
    """The median time of a call over seven rounds, after one round to warm up."""
    rounds = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        rounds.append((time.perf_counter() - start) / calls)
    return statistics.median(rounds[1:])


def time_a_step(spec: str | None, batch: int, steps: int) -> dict[str, Any]:
    """What each rank runs."""
    cores = sorted(os.sched_getaffinity(0))
    rank = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", 0))
    os.sched_setaffinity(0, [cores[rank]])  # before any library starts its threads
    import numpy as np
    from mpi4py import MPI

    import accel_sdk as accel
    from accel_sdk import units

    rng = np.random.default_rng(0)
    data = rng.standard_normal((4 * max(SHARES), SIZES[0]), np.float32)
    loader = units.BatchLoader(data=data, targets=rng.integers(0, 10, len(data)), batch_size=batch)
    layers: list[Any] = []
    for size in SIZES[1:]:
        x, activation = (layers or [loader])[-1].y, None if size == SIZES[-1] else "relu"
        layers.append(units.Dense(x=x, features=size, activation=activation))
    layers.append(units.Softmax(x=layers[-1].y))
    loss = units.CrossEntropy(x=layers[-1].y, labels=loader.labels)
    learn = units.backpropagate(layers, loss, rate=0.001, momentum=0.9)
    flow = accel.DataParallel([loader, *layers, loss, *learn]).init(spec)

    def train() -> None:
        flow.run(steps)
        flow.device.synchronize()

    gradients = np.zeros(sum(array.size for array in flow.parameters().values()), np.float32)
    return {
        "rank": rank,
        "device": f"{flow.device.spec} ({flow.device.info.name})",
        "bytes": gradients.nbytes,
        "step": seconds(train, steps),
        "reduce": seconds(
            lambda: [MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, gradients) for _ in range(steps)], steps
        ),
    }


def launch(ranks: int, batch: int, options: argparse.Namespace) -> dict[str, Any]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, f"--worker={batch}"]
    command += [f"--steps={options.steps}", *[f"--device={options.device}"] * bool(options.device)]
    environment = os.environ | dict.fromkeys(ONE_THREAD, "1")
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def modelled(ranks: int, two: dict[str, Any], options: argparse.Namespace) -> float:
    """The two-rank step, with its all-reduce replaced by exchanges over a network."""
    latency = (2 + SMALL_EXCHANGES) * math.log2(ranks) * options.latency * 1e-6
    transfer = 2 * (ranks - 1) / ranks * two["bytes"] * 8 / (options.gbits * 1e9)
    return float(two["step"] - two["reduce"] + latency + transfer)


def main(options: argparse.Namespace) -> None:
    one = {share: launch(1, share, options) for share in SHARES}
    two = {share: launch(2, 2 * share, options) for share in SHARES}
    split = {share: launch(2, share, options) for share in SHARES}
    print(f"{one[SHARES[0]]['device']}, {one[SHARES[0]]['bytes']:,} bytes of gradients")
    print(f"The model's network: {options.gbits:g} Gbit/s, {options.latency:g} µs\n")
    rows: dict[str, Callable[[int], str]] = {
        "Measured: a step of `b` on 1 rank": lambda b: f"{one[b]['step'] * 1e3:.2f} ms",
        "Measured: a step of `2b` on 2 ranks": lambda b: f"{two[b]['step'] * 1e3:.2f} ms",
        "Measured: its all-reduce alone": lambda b: f"{two[b]['reduce'] * 1e3:.2f} ms",
        "Measured: efficiency of 2 ranks, `b` each": (
            lambda b: f"{one[b]['step'] / two[b]['step']:.0%}"
        ),
        "Measured: efficiency of 2 ranks, `b` in all": (
            lambda b: f"{one[b]['step'] / split[b]['step'] / 2:.0%}"
        ),
        "Model: efficiency of 8 ranks, `b` each": (
            lambda b: f"{one[b]['step'] / modelled(8, two[b], options):.0%}"
        ),
        "Model: efficiency of 64 ranks, `b` each": (
            lambda b: f"{one[b]['step'] / modelled(64, two[b], options):.0%}"
        ),
    }
    print("| | " + " | ".join(f"`b` = {share}" for share in SHARES) + " |")
    print("|---" * (len(SHARES) + 1) + "|")
    for title, cell in rows.items():
        print(f"| {title} | " + " | ".join(map(cell, SHARES)) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", metavar="SPEC")
    parser.add_argument("--steps", type=int, default=40, help="in each round")
    parser.add_argument("--gbits", type=float, default=25, help="the model's bandwidth, in Gbit/s")
    parser.add_argument("--latency", type=float, default=10, help="the model's latency, in µs")
    parser.add_argument("--worker", metavar="BATCH", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        if (result := time_a_step(options.device, options.worker, options.steps))["rank"] == 0:
            print(json.dumps(result))
    elif len(os.sched_getaffinity(0)) < 2:
        parser.error("two ranks need two cores")
    else:
        main(options)
