"""Work whose arguments, settings or sizes change as it goes, for overheads.py."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], object]
rng = np.random.default_rng(0)


def axpy(a, x, y, out):
    for i in parallel(len(x)):  # noqa: F821
        out[i] = a * x[i] + y[i]


@functools.cache
def _compiled(contender: str = "accel") -> Any:
    if contender == "numba":
        import numba

        globals()["parallel"] = numba.prange
        return numba.njit(parallel=True)(axpy)
    from accel_sdk import lang

    globals()["parallel"] = lang.parallel
    return lang.kernel(axpy)


def calls(on_host: bool) -> tuple[Work, Work, Work]:
    """256 calls of the kernel, of the NumPy expression, and of one bound step."""
    from with_accel import device

    kernel, hosts = _compiled(), [[*rng.random((3, 1000), np.float32)] for _ in range(16)]
    arrays = hosts if on_host else [[*map(device.array, each)] for each in hosts]
    scalars, step = rng.random(256).tolist(), kernel.bind(0.5, *arrays[0])

    def ours() -> None:
        for a, (x, y, out) in zip(scalars, itertools.cycle(arrays)):
            kernel(a, x, y, out)
        device.synchronize()

    def numpy() -> None:
        for a, (x, y, _) in zip(scalars, itertools.cycle(hosts)):
            a * x + y

    def bound() -> None:
        for _ in scalars:
            step()
        device.synchronize()

    return ours, numpy, bound


def large_call(contender: str) -> Work:
    kernel, (x, y, out) = _compiled(contender), rng.random((3, 1 << 24), np.float32)
    return lambda: kernel(np.float32(0.5), x, y, out)


def mixed_calls(count: int) -> None:
    """Every other one is on device arrays, and every tenth has another of 5,000 sizes."""
    from with_accel import device

    kernel, hosts = _compiled(), rng.random((3, 5000), np.float32)
    both = [*hosts], [*map(device.array, hosts)]
    for n in range(count):
        if n % 10 == 0:
            size = rng.integers(1, 5001)
            views = [[array[:size] for array in each] for each in both]
        kernel(n / count, *views[n % 2])


def rates() -> tuple[Work, Work]:
    """20 steps of a 784-256-128-100-10 network, with a new rate at each and without."""
    from with_accel import device, training, units

    layers = []
    for features in (256, 128, 100, 10):
        x = layers[-1].y if layers else rng.random((64, 784), np.float32)
        layers.append(units.Dense(x=x, features=features, activation="relu"))
    flow = training(layers, rng.integers(10, size=64, dtype=np.int32), 0.01)
    optimisers = [unit for unit in flow.units if isinstance(unit, units.GradientDescent)]
    schedule = (0.01 / n for n in itertools.count(1))

    def steps(changing: list[Any]) -> None:
        for rate in itertools.islice(schedule, 20):
            for optimiser in changing:
                optimiser.rate = rate
            flow.run()
        device.synchronize()

    return lambda: steps(optimisers), lambda: steps([])


def batches() -> tuple[Callable[[int], None], list[int]]:
    """A run of 20 dense layers of 256 on so many rows, and 80 numbers of rows new to it."""
    from with_accel import accel, device, units

    data, layers = device.array(rng.random((240, 256), np.float32)), []
    for _ in range(20):
        x = layers[-1].y if layers else data[:200]
        layers.append(units.Dense(x=x, features=256, activation="relu"))
    flow = accel.Workflow(layers).init(device)

    def run(rows: int) -> None:
        if rows != len(layers[0].x):
            layers[0].x = data[:rows]
        flow.run()
        device.synchronize()

    return run, [int(n) for n in rng.permutation(range(160, 241)) if n != 200]
