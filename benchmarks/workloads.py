"""The benchmarks' inputs and right answers. A contender's module has a function for each `kind`.

Such a function takes the inputs. It returns a callable that does the work and waits for it, and one
that fetches the result.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

RATE, MOMENTUM = 0.05, 0.9
STEP_RATE = 1e-4  # low, so that no network learns its one batch while it is being timed
BINS, LOW, HIGH = 200, -4.0, 4.0
ELEMENTS = 1 << 24

Array = np.ndarray
Shape = tuple[int, ...]
Work = Callable[[], object]
Job = tuple[Work, Callable[[], Array | float]]  # what a contender's function returns


@dataclass(frozen=True)
class Workload:
    kind: str
    inputs: Callable[[], tuple]
    target: float | None = 1.0  # the ratio to the fastest peer that we aim for
    tolerance: float = 1e-5  # of the largest value: enough to show that the work was done
    summary: Callable = np.asarray  # what is compared of a result
    answer: str | Callable = "numpy"  # the contender that gives it, or a function of the inputs
    checked_with: Callable | None = None  # other inputs for the check, where the work is random
    repeats: int = 1  # how often one call does the work


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _arrays(*shapes: Shape) -> Callable[[], tuple[Array, ...]]:
    return lambda: tuple(normal(*shape, seed=n) for n, shape in enumerate(shapes))


def _factors(m: int, k: int, n: int, flips: str) -> tuple[Array, Array]:
    a = normal(k, m).T if flips[0] == "T" else normal(m, k)
    return a, normal(n, k, seed=1).T if flips[1] == "T" else normal(k, n, seed=1)


def _weights(*shapes: Shape) -> list[Array]:
    return [normal(*s, seed=s[0]) * np.float32(np.prod(s[1:]) ** -0.5) for s in shapes]


def _samples(sizes: Shape, count: int) -> tuple[Array, Array, list[Array]]:
    data = normal(count, sizes[0])
    labels = (data @ normal(sizes[0], sizes[-1], seed=1)).argmax(1).astype(np.int32)
    return data, labels, _weights(*((n, d) for d, n in itertools.pairwise(sizes)))


def _images(dropout: float) -> tuple[Array, Array, list[Array], float]:
    data, labels, _ = _samples((784, 10), 100)
    weights = _weights((20, 5, 5, 1), (50, 5, 5, 20), (500, 800), (10, 500))
    return data.reshape(100, 28, 28, 1), labels, weights, dropout


def _plane() -> tuple[Array, Array, int]:
    real, imaginary = (np.linspace(*ends, 1024, dtype="f4") for ends in ((-2, 0.6), (-1.3, 1.3)))
    return real, imaginary, 256


def _points() -> tuple[Array, Array, int]:
    points = normal(200_000, 16) + 2 * normal(100, 16, seed=1).repeat(2000, 0)
    return np.random.default_rng(0).permutation(points), points[::3125].copy(), 10


def _moments(values: Array) -> Array:
    return np.array([values.mean(dtype="f8"), values.std(dtype="f8")])


def accuracy(data: Array, labels: Array, layers: Iterable[Sequence[Array]]) -> float:
    for weights, bias in layers:
        scores = data @ weights.T + bias
        data = np.maximum(scores, 0)
    return np.mean(scores.argmax(1) == labels)


def _step(sizes: Shape, batch: int, repeats: int) -> Workload:
    return Workload(
        "step", lambda: (*_samples(sizes, batch), repeats), tolerance=1e-2, repeats=repeats
    )


_VECTOR = (ELEMENTS,)
_ROWS = [(ELEMENTS // cols, cols) for cols in (10, 1024, 50_000)]
_PRODUCTS = [(1024, 1024, 1024, 1), (1000, 999, 1001, 1), (64, 784, 100, 50)]

WORKLOADS = {
    "copy": Workload("copy", _arrays(_VECTOR), None),
    "add": Workload("add", _arrays(_VECTOR, _VECTOR)),
    "chain of five units": Workload("chain", _arrays(_VECTOR)),
    "sum": Workload("total", _arrays(_VECTOR), tolerance=1e-3),
    **{f"softmax, rows of {s[1]}": Workload("softmax", _arrays(s), tolerance=1e-4) for s in _ROWS},
    **{
        f"layer norm, rows of {s[1]}": Workload(
            "layer_norm", _arrays(s, s[1:], s[1:]), tolerance=1e-4
        )
        for s in _ROWS
    },
    "column sums": Workload("column_sums", _arrays((4096, 4096)), tolerance=1e-4),
    "transpose": Workload("transpose", _arrays((4096, 4096))),
    "histogram": Workload("histogram", _arrays(_VECTOR), tolerance=1e-4),
    "uniform": Workload(
        "uniform", lambda: _VECTOR, 1.0, 2e-3, _moments, lambda _: np.array([0.5, 12**-0.5])
    ),
    "normal": Workload("normal", lambda: _VECTOR, 1.0, 2e-3, _moments, lambda _: np.array([0, 1])),
    "rotation": Workload("rotation", lambda: (normal(2048, 2048), 30.0), 1.0, 1e-3, answer="scipy"),
    "k-means": Workload("kmeans", _points, tolerance=1e-3),
    "stencil": Workload("stencil", lambda: (normal(2048, 2048), 100)),
    "Mandelbrot": Workload("mandelbrot", _plane, tolerance=1e-3, summary=_moments),
    "n-body": Workload("gravity", lambda: (normal(3, 8192), abs(normal(8192))), tolerance=1e-3),
    **{
        f"product {m}x{k}x{n} {flips}": Workload(
            "matmul", partial(lambda r, *a: (*_factors(*a), r), r, m, k, n, flips), 0.9, repeats=r
        )
        for m, k, n, r in _PRODUCTS
        for flips in ("NN", "NT", "TN", "TT")
    },
    "step 784-100-10, batch 64": _step((784, 100, 10), 64, 50),
    "step 784-1024-10, batch 256": _step((784, 1024, 10), 256, 5),
    "step of the convnet, batch 100": Workload(
        "convnet",
        partial(_images, 0.4),
        0.8,
        1e-2,
        answer="accel",
        checked_with=partial(_images, 0.0),
    ),
    "epoch 784-256-128-100-10": Workload(
        "epoch", lambda: (*_samples((784, 256, 128, 100, 10), 60_000), 100), None, 0.08
    ),
}
