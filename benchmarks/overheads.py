"""What the SDK costs beside its kernels: starting, launching, planning, memory and scaling.

Each figure is taken in a fresh process, on `$ACCEL_DEVICE`.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial

TYPE_CHECKING = False  # not typing's, whose import is part of what is timed
if TYPE_CHECKING:
    from workloads import Array

    from accel_sdk import Unit

Measure = Callable[[str], str]  # from the peers' Python to a line of the report
MEASURES: dict[str, Measure] = {}


def measure(function: Measure) -> Measure:
    MEASURES[function.__name__] = function
    return function


def seconds(work: Callable[[], object], rounds: int = 1) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def apart(
    function: Callable[..., float],
    *arguments: object,
    python: str = sys.executable,
    **environment: str,
) -> float:
    command = [python, __file__, "--call", function.__name__, *map(str, arguments)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def time_import() -> float:
    return seconds(lambda: __import__("accel_sdk"))


@measure
def importing(_: str) -> str:
    return f"{statistics.median(apart(time_import) for _ in range(9)):.3f} s"


def time_launch() -> float:
    """Microseconds over the driver's own call, which is timed through a twin of the same launch."""
    import pyopencl as cl
    from with_accel import accel, device

    step, calls = accel.copy.bind(device.zeros(1), device.zeros(1)), []
    enqueue = cl.enqueue_nd_range_kernel
    cl.enqueue_nd_range_kernel = lambda *arguments: calls.append(arguments) or enqueue(*arguments)
    (spy := accel.copy.bind(device.zeros(1), device.zeros(1)))()
    cl.enqueue_nd_range_kernel = enqueue

    def each(launch: Callable[[], object]) -> float:
        device.synchronize()
        return seconds(lambda: [launch() for _ in range(500)]) / 500

    gaps = [each(step) - each(partial(enqueue, *calls[0])) for _ in range(201)]
    del spy
    return statistics.median(gaps) * 1e6


@measure
def launching(_: str) -> str:
    return f"{apart(time_launch, ACCEL_DEVICE='opencl'):.2f} µs over pyopencl's own call"


def time_small_step() -> float:
    """As a multiple of the time that NumPy takes to add as many."""
    from with_accel import accel, device, np

    x, y = np.ones((2, 1000), np.float32)
    step = accel.copy.bind(device.array(x), device.array(y))

    def each(work: Callable[[], object]) -> float:
        return timeit.timeit(work, number=500)

    ours, numpy = (lambda: (step(), device.synchronize())), (lambda: np.add(x, y))
    return statistics.median(each(ours) / each(numpy) for _ in range(201))


@measure
def waiting(_: str) -> str:
    return f"a bound step on 1,000 elements, waited for: {apart(time_small_step):.1f} times np.add"


def ratio(work: Callable[[], object], baseline: Callable[[], object], rounds: int) -> float:
    return statistics.median(seconds(work) / seconds(baseline) for _ in range(rounds))


def time_call(kind: str) -> float:
    """1,000 elements, and other arguments each time. "bound" gives µs over a bound step."""
    from changing import calls

    from_calls, numpy, bound = calls(kind == "ndarrays")
    if kind == "bound":
        return (
            statistics.median(seconds(from_calls) - seconds(bound) for _ in range(51)) * 1e6 / 256
        )
    return ratio(from_calls, numpy, 201)


def time_large_call(contender: str) -> float:
    from changing import large_call

    return seconds(large_call(contender), 31)


@measure
def calling(peers: str) -> str:
    arrays, hosts = (apart(time_call, kind) for kind in ("arrays", "ndarrays"))
    opencl = apart(time_call, "bound", ACCEL_DEVICE="opencl")
    large = statistics.median(
        apart(time_large_call, "accel") / apart(time_large_call, "numba", python=peers)
        for _ in range(5)
    )
    return (
        f"{arrays:.1f} times the NumPy expression, and {hosts:.1f} with ndarrays; "
        f"{opencl:.0f} µs over a bound step on OpenCL; 2^24 elements: {large:.2f} times Numba"
    )


def time_new_rates() -> float:
    from changing import rates

    return ratio(*rates(), 101)


def time_new_sizes() -> float:
    from changing import batches

    run, sizes = batches()
    new = [seconds(partial(run, size)) for size in sizes]
    return statistics.median(new) / statistics.median(seconds(partial(run, 200)) for _ in sizes)


@measure
def changing(_: str) -> str:
    rate = apart(time_new_rates)
    size = statistics.median(apart(time_new_sizes) for _ in range(5))
    return f"a new rate: {rate:.2f} times a constant one; a new batch size: {size:.1f} times"


def megabytes_gained() -> float:
    from changing import mixed_calls

    mixed_calls(100_000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    mixed_calls(1_000_000)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


@measure
def enduring(_: str) -> str:
    return f"a million calls with changing shapes add {apart(megabytes_gained):.1f} MiB"


def _chain(count: int, x: "Array") -> list["Unit"]:
    from with_accel import Affine, units

    listed = []
    for n in range(count):
        kind = partial(units.Activation, function="relu") if n * n % 7 == 2 else Affine
        listed.append(kind(x=listed[-1].y if listed else x))
    return listed


def time_planning(count: str) -> float:
    """On the numpy backend, which has next to nothing to compile."""
    from with_accel import accel, np

    listed = _chain(int(count), np.zeros((4, 4), np.float32))
    return seconds(lambda: accel.Workflow(listed).init("numpy"))


@measure
def planning(_: str) -> str:
    few, many = (min(apart(time_planning, n) for _ in range(3)) for n in (1000, 10_000))
    return f"{few:.2f} s for 1,000 units, and {many / few:.1f} times that for 10,000"


def time_chain(mode: str, count: str) -> float:
    from with_accel import accel, device, np

    flow = accel.Workflow(_chain(10, np.ones(int(count), np.float32)), mode=mode).init(device)
    return seconds(lambda: (flow.run(), device.synchronize()), 15)


@measure
def fusing(_: str) -> str:
    slow, fast = (apart(time_chain, mode, 1 << 24) for mode in ("fast_compile", "fast_run"))
    return f"ten units on 2^24 elements: {slow / fast:.1f} times as fast as fast_compile"


@measure
def scaling(_: str) -> str:
    small, large = (apart(time_chain, "fast_run", n) for n in (1 << 25, 10 << 25))
    few, many = (apart(time_epoch, n) for n in (6000, 60_000))
    return f"ten times the data: a chain {large / small:.1f}x as long, an epoch {many / few:.1f}x"


def time_epoch(samples: str) -> float:
    import with_accel
    from workloads import WORKLOADS

    data, labels, *rest = WORKLOADS["epoch 784-256-128-100-10"].inputs()
    return seconds(with_accel.epoch(data[: int(samples)], labels[: int(samples)], *rest)[0], 7)


def time_first_step() -> float:
    """From before the import to the end of the first step."""

    def first() -> None:
        import with_accel

        with_accel.step(*inputs, 1)[0]()

    from workloads import WORKLOADS

    *inputs, _ = WORKLOADS["step 784-100-10, batch 64"].inputs()
    return seconds(first)


@measure
def starting(_: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"ACCEL_CACHE_DIR": f"{folder}/accel", "POCL_CACHE_DIR": f"{folder}/pocl"}
        cold, *warm = (apart(time_first_step, XDG_CACHE_HOME=folder, **caches) for _ in range(6))
    return f"the first training step: {cold:.2f} s cold, {statistics.median(warm):.2f} s warm"


def peak_megabytes(contender: str, workload: str) -> float:
    from workloads import WORKLOADS

    chosen = next(each for name, each in WORKLOADS.items() if workload in name)
    run, _ = getattr(__import__(f"with_{contender}"), chosen.kind)(*chosen.inputs())
    seconds(run, 10)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@measure
def memory(peers: str) -> str:
    parts = []
    for workload in ("784-1024-10", "convnet"):
        cold, warm = (apart(peak_megabytes, "accel", workload) for _ in range(2))
        torch = apart(peak_megabytes, "torch", workload, python=peers)
        parts.append(f"{workload} {warm:.0f} MiB ({cold:.0f} the first time), torch {torch:.0f}")
    return f"peak of the process in training: {'; '.join(parts)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has torch")
    parser.add_argument("-k", nargs="+", default=MEASURES, choices=MEASURES)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        print(globals()[options.call[0]](*options.call[1:]))
    else:
        for name in options.k:
            print(f"{name}: {MEASURES[name](options.peers)}", flush=True)
