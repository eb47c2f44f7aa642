"""Times one library on the GPU: python gpu_timings.py accel|cupy|torch ROWS

Prints JSON, with the median seconds of each workload, or null if the library is not installed.
Every result is compared with NumPy's before it is timed.
"""

import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

COLUMNS = 1024
ROUNDS, CALLS = 7, 20
PASSES = {"copy": 2, "add": 3, "tanh chain": 2, "softmax": 2, "sum": 1}
"""How many arrays of ROWS by COLUMNS each workload must move at least."""


class Library(NamedTuple):
    """Each workload is a call that queues it, and the array that it fills."""

    workloads: dict[str, tuple[Callable[[], object], Any]]
    wait: Callable[[], object]
    to_host: Callable[[Any], Any]


def with_accel(*host: Any) -> Library:
    import accel_sdk as accel
    from accel_sdk import units
    from accel_sdk.lang import kernel, parallel, tanh

    @kernel
    def chain(x, y):  # type: ignore[no-untyped-def]
        for i in parallel(x.shape):
            y[i] = tanh((x[i] * 1.5 + 0.25) * x[i] - 0.5)

    @kernel
    def add_up(x, total):  # type: ignore[no-untyped-def]
        total[()] = sum(x[i, k] for i in range(x.shape[0]) for k in range(x.shape[1]))

    device, tiled = accel.device("cuda"), accel.device("cuda:0,cublas=off")
    a, b, w = map(device.array, host)
    y, total, tiled_y = device.empty(a.shape), device.empty(()), tiled.empty(a.shape)
    add, softmax = units.Add(a=a, b=b).init(device), units.Softmax(x=a).init(device)
    workloads = {
        "copy": (lambda: y.__setitem__(..., a), y),
        "add": (add.run, add.y),
        "tanh chain": (chain.bind(a, y), y),
        "softmax": (softmax.run, softmax.y),
        "sum": (add_up.bind(a, total), total),
        "product": (accel.matmul.bind(a, w, y), y),
        "product, tiled": (accel.matmul.bind(tiled.array(a), tiled.array(w), tiled_y), tiled_y),
    }
    return Library(workloads, device.synchronize, np.asarray)


def with_cupy(*host: Any) -> Library:
    cupy = importlib.import_module("cupy")
    a, b, w = map(cupy.asarray, host)
    y, total = cupy.empty_like(a), cupy.empty((), np.float32)
    formula = "y = tanhf((x * 1.5f + 0.25f) * x - 0.5f)"
    chain = cupy.ElementwiseKernel("float32 x", "float32 y", formula, "chain")

    def softmax() -> None:
        cupy.exp(cupy.subtract(a, a.max(1, keepdims=True), out=y), out=y)
        cupy.divide(y, y.sum(1, keepdims=True), out=y)

    workloads = {
        "copy": (lambda: cupy.copyto(y, a), y),
        "add": (lambda: cupy.add(a, b, out=y), y),
        "tanh chain": (lambda: chain(a, y), y),
        "softmax": (softmax, y),
        "sum": (lambda: a.sum(out=total), total),
        "product": (lambda: cupy.matmul(a, w, out=y), y),
    }
    return Library(workloads, cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy)


def with_torch(*host: Any, device: str = "cuda") -> Library:
    torch = importlib.import_module("torch")
    a, b, w = (torch.from_numpy(array).to(device) for array in host)
    y, total = torch.empty_like(a), a.new_empty(())
    workloads = {
        "copy": (lambda: y.copy_(a), y),
        "add": (lambda: torch.add(a, b, out=y), y),
        "tanh chain": (lambda: torch.mul(a, 1.5, out=y).add_(0.25).mul_(a).sub_(0.5).tanh_(), y),
        "softmax": (lambda: torch.softmax(a, 1, out=y), y),
        "sum": (lambda: torch.sum(a, (0, 1), out=total), total),
        "product": (lambda: torch.mm(a, w, out=y), y),
    }
    return Library(workloads, getattr(torch, device).synchronize, lambda y: y.cpu().numpy())


def answers(a: Any, b: Any, w: Any) -> dict[str, Any]:
    rise = np.exp(a - a.max(1, keepdims=True))
    return {
        "copy": a,
        "add": a + b,
        "tanh chain": np.tanh((a * 1.5 + 0.25) * a - 0.5),
        "softmax": rise / rise.sum(1, keepdims=True),
        "sum": a.sum(dtype=np.float64),
    } | dict.fromkeys(("product", "product, tiled"), a @ w)


def measure(make: Callable[..., Library], rows: int, calls: int = CALLS) -> dict[str, float]:
    rng = np.random.default_rng(0)
    host = [rng.random((n, COLUMNS), np.float32) for n in (rows, rows, COLUMNS)]
    library, expected, medians = make(*host), answers(*host), {}
    for name, (queue, result) in library.workloads.items():
        queue()
        np.testing.assert_allclose(
            library.to_host(result), expected[name], 1e-4, 1e-6, err_msg=name
        )
        times = []
        for _ in range(ROUNDS):
            library.wait()
            start = time.perf_counter()
            for _ in range(calls):
                queue()
            library.wait()
            times.append((time.perf_counter() - start) / max(calls, 1))
        medians[name] = statistics.median(times)
    return medians


def main(name: str, rows: str, calls: str = str(CALLS)) -> None:
    make = {"accel": with_accel, "cupy": with_cupy, "torch": with_torch}[name]
    installed = name == "accel" or importlib.util.find_spec(name)
    print(json.dumps(measure(make, int(rows), int(calls)) if installed else None))


if __name__ == "__main__":
    main(*sys.argv[1:])
