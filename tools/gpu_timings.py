"""Times one library on the GPU: python gpu_timings.py accel|cupy|torch|triton ROWS

Prints the median seconds of each workload as it goes, or nothing if the library is not installed.
Every result is compared with NumPy's before it is timed. ROWS is a multiple of 16.
"""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

COLUMNS = 1024
ROUNDS, CALLS = 7, 20
IMAGES, FILTERS = (-1, 16, 16, 64), (64, 3, 3, 64)  # the same values, for the convolution


class Library(NamedTuple):
    """Each workload is a call that queues it, and the array that it fills, if it returns none."""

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

    @kernel
    def column_sums(x, y):  # type: ignore[no-untyped-def]
        for k in parallel(len(y)):
            y[k] = sum(x[i, k] for i in range(len(x)))

    device, tiled = accel.device("cuda"), accel.device("cuda:0,cublas=off")
    a, b, w, filters = map(device.array, host)
    y, total, tiled_y = device.empty(a.shape), device.empty(()), tiled.empty(a.shape)
    add, softmax = units.Add(a=a, b=b).init(device), units.Softmax(x=a).init(device)
    sums = device.empty(IMAGES[-1])
    conv = units.Conv2D(x=a.reshape(IMAGES), filters=len(filters), size=3, padding=1).init(device)
    conv.weights[...], conv.bias[...] = filters, 0
    workloads = {
        "copy": (lambda: y.__setitem__(..., a), y),
        "add": (add.run, add.y),
        "tanh chain": (chain.bind(a, y), y),
        "softmax": (softmax.run, softmax.y),
        "sum": (add_up.bind(a, total), total),
        "column sums": (column_sums.bind(a.reshape((-1, len(sums))), sums), sums),
        "product": (accel.matmul.bind(a, w, y), y),
        "product, tiled": (accel.matmul.bind(tiled.array(a), tiled.array(w), tiled_y), tiled_y),
        "convolution": (conv.run, conv.y),
    }
    return Library(workloads, device.synchronize, np.asarray)


def with_cupy(*host: Any) -> Library:
    cupy = importlib.import_module("cupy")
    a, b, w, _ = map(cupy.asarray, host)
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
        "column sums": (lambda: a.reshape(-1, IMAGES[-1]).sum(0), None),
        "product": (lambda: cupy.matmul(a, w, out=y), y),
    }
    return Library(workloads, cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy)


def with_torch(*host: Any, device: str = "cuda") -> Library:
    torch = importlib.import_module("torch")
    torch.backends.cudnn.allow_tf32 = False  # as for its products, and all of ours
    a, b, w, filters = (torch.from_numpy(array).to(device) for array in host)
    y, total = torch.empty_like(a), a.new_empty(())
    images, filters = a.view(IMAGES).permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2)
    workloads = {
        "copy": (lambda: y.copy_(a), y),
        "add": (lambda: torch.add(a, b, out=y), y),
        "tanh chain": (lambda: torch.mul(a, 1.5, out=y).add_(0.25).mul_(a).sub_(0.5).tanh_(), y),
        "softmax": (lambda: torch.softmax(a, 1, out=y), y),
        "sum": (lambda: torch.sum(a, (0, 1), out=total), total),
        "column sums": (lambda: a.view(-1, IMAGES[-1]).sum(0), None),
        "product": (lambda: torch.mm(a, w, out=y), y),
        "convolution": (lambda: torch.conv2d(images, filters, padding=1).permute(0, 2, 3, 1), None),
    }
    return Library(workloads, getattr(torch, device).synchronize, lambda y: y.cpu().numpy())


def with_triton(*host: Any, device: str = "cuda") -> Library:
    torch, kernels = map(importlib.import_module, ("torch", "gpu_timings_triton"))
    a, b = (torch.from_numpy(array).to(device) for array in host[:2])
    y, sums, grid = torch.empty_like(a), a.new_empty(len(a)), (len(a),)

    def add_up() -> Any:
        kernels.row_sums[grid](a, sums, COLUMNS)
        return sums.sum()

    workloads = {
        "copy": (lambda: kernels.copy[grid](a, y, COLUMNS), y),
        "add": (lambda: kernels.add[grid](a, b, y, COLUMNS), y),
        "tanh chain": (lambda: kernels.chain[grid](a, y, COLUMNS), y),
        "softmax": (lambda: kernels.softmax[grid](a, y, COLUMNS), y),
        "sum": (add_up, None),
    }
    return Library(workloads, getattr(torch, device).synchronize, lambda y: y.cpu().numpy())


def ends(array: Any, count: int = 16) -> Any:
    """Its first and last rows, since NumPy takes longer over all of them than the timings do."""
    return np.concatenate([array[:count], array[-count:]])


def answers(whole: Any, b: Any, w: Any, filters: Any) -> dict[str, Any]:
    a = ends(whole)
    rise = np.exp(a - a.max(1, keepdims=True))
    padded = np.pad(a.reshape(IMAGES), [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return {
        "copy": a,
        "add": a + ends(b),
        "tanh chain": np.tanh((a * 1.5 + 0.25) * a - 0.5),
        "softmax": rise / rise.sum(1, keepdims=True),
        "sum": whole.sum(dtype=np.float64),
        "column sums": whole.reshape(-1, IMAGES[-1]).sum(0, np.float64),
        "convolution": np.einsum("bijcuv,fuvc->bijf", patches, filters).reshape(a.shape),
    } | dict.fromkeys(("product", "product, tiled"), a @ w)


def measure(make: Callable[..., Library], rows: int, calls: int = CALLS) -> bool:
    """Whether every result was right. A wrong one is not timed."""
    rng = np.random.default_rng(0)
    shapes = (rows, COLUMNS), (rows, COLUMNS), (COLUMNS, COLUMNS), FILTERS
    host = [rng.random(shape, np.float32) for shape in shapes]
    library, expected, right = make(*host), answers(*host), True
    for name, (queue, result) in library.workloads.items():
        returned = queue()
        got = library.to_host(returned if result is None else result)
        got = ends(got.reshape(rows, COLUMNS)) if got.ndim > 1 else got
        if not np.allclose(got, expected[name], 1e-4, 1e-6):
            print(f"{name} is wrong by up to {np.abs(got - expected[name]).max()}")
            right = False
            continue
        times = []
        for _ in range(ROUNDS):
            library.wait()
            start = time.perf_counter()
            for _ in range(calls):
                queue()
            library.wait()
            times.append((time.perf_counter() - start) / max(calls, 1))
        print(f"seconds of {name}: {statistics.median(times) if calls else np.nan}", flush=True)
    return right


def main(name: str, rows: str, calls: str = str(CALLS)) -> int:
    make = {"accel": with_accel, "cupy": with_cupy, "torch": with_torch, "triton": with_triton}
    needed = {"accel": [], "triton": ["triton", "torch"]}.get(name, [name])
    if not all(map(importlib.util.find_spec, needed)):
        return 0
    return int(not measure(make[name], int(rows), int(calls)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
