"""What `gpu_counts.py` counts: the large workloads, and more of the kinds that a GPU finds hard."""

from collections.abc import Callable
from functools import partial

import numpy as np
import with_accel
from workloads import ELEMENTS, WORKLOADS, Shape, Work, normal

import accel_sdk as accel
from accel_sdk.cli import probes
from accel_sdk.lang import atomic_add, kernel, parallel
from accel_sdk.units import layer, window

_SMALL = "product 64x", "step", "epoch"  # layers of a few hundred rows, which fill no GPU


@kernel
def total_of_rows(x, y):
    y[()] = sum(x[i, k] for i in range(x.shape[0]) for k in range(x.shape[1]))


@kernel
def batched_product(a, b, y):
    y[...] = a @ b


@kernel
def scan(x, y):
    y[...] = np.cumsum(x, -1)


@kernel
def sort(x, y):
    y[...] = np.sort(x)


@kernel
def compact(x, kept):
    taken = np.zeros(1, np.int32)
    for i in parallel(len(x)):
        if x[i] > 0:
            kept[atomic_add(taken, 0, 1)] = x[i]


@kernel
def normalise_rows(x, y):
    for i in parallel(len(x)):
        y[i] = x[i] / np.linalg.norm(x[i])


@kernel(fastmath=True)
def polynomial(x, y):
    for i in parallel(len(x)):
        total = x[i] * 0
        for _ in range(len(x) >> 14):
            total = total * x[i] + 0.5
        y[i] = total


@kernel
def dense(x, w, bias, y):
    y[...] = np.tanh(x @ w.T + bias)


def _bound(body: accel.Kernel, *arguments: Shape | int) -> Work:
    device = with_accel.device
    return body.bind(*(device.array(normal(*x)) if type(x) is tuple else x for x in arguments))


def _standard(name: str) -> Work:
    return getattr(with_accel, WORKLOADS[name].kind)(*WORKLOADS[name].inputs())[0]


def _of(body: accel.Kernel, *arguments: Shape | int) -> Callable[[], Work]:
    return partial(_bound, body, *arguments)


def _convolution(channels: int, is_gradient: bool = False) -> Work:
    """Its images have their padding already, as in `Conv2D`."""
    shapes = (32, 58, 58, channels), (channels, 3, 3, channels), (32, 56, 56, channels)
    images, filters, maps = (with_accel.device.array(normal(*shape)) for shape in shapes)
    if is_gradient:
        return window.correlate_batch.bind(images, maps, filters, (1, 1))
    return window.correlate.bind(images, filters, maps, (1, 1), (1, 1))


_ROWS, _LONG, _FEW = (ELEMENTS >> 10, 1024), (4, ELEMENTS >> 2), (1 << 22, 3)
_LAYER = (8192, 512), (512, 512), (512,), (8192, 512)

ALL = {
    **{name: partial(_standard, name) for name in WORKLOADS if not name.startswith(_SMALL)},
    "product 4096x4096x4096": _of(accel.matmul, *[(4096, 4096)] * 3),
    "64 products 512x64x512": _of(batched_product, (64, 512, 64), (64, 64, 512), (64, 512, 512)),
    "convolution 3x3, 128 channels": partial(_convolution, 128),
    "convolution 3x3, 64 channels": partial(_convolution, 64),
    "convolution's filter gradient": partial(_convolution, 128, is_gradient=True),
    "column sums, 401408x64": _of(layer.sum_columns, (401_408, 64), (64,)),
    "sum over two clauses, 4x4M": _of(total_of_rows, _LONG, ()),
    "softmax, 4 rows of 4M": _of(probes.softmax, _LONG, _LONG),
    "scan of 16M": _of(scan, (ELEMENTS,), (ELEMENTS,)),
    "scan, rows of 1024": _of(scan, _ROWS, _ROWS),
    "sort of 4M": _of(sort, (1 << 22,), (1 << 22,)),
    "compaction by a returning atomic": _of(compact, (ELEMENTS,), (ELEMENTS,)),
    "rows of 3 as values": _of(normalise_rows, _FEW, _FEW),
    "rows of 1024 as values": _of(normalise_rows, _ROWS, _ROWS),
    "polynomial with fastmath": _of(polynomial, (1 << 20,), (1 << 20,)),
    "gradient of softmax": _of(accel.vjp(probes.softmax, "x", "y"), _ROWS, _ROWS, _ROWS),
    "gradient of layer norm": _of(
        accel.vjp(with_accel._layer_norm, ("x", "gain", "bias"), "y"),  # noqa: SLF001
        *(_ROWS, (1024,), (1024,), _ROWS, _ROWS),
    ),
    "gradient of a dense layer": _of(
        accel.vjp(dense, ("x", "w", "bias"), "y"), *_LAYER, (8192, 512)
    ),
}
