"""The benchmarks' inputs and right answers. Each contender's module has a function for each kind.

Such a function takes the inputs, and returns a callable that does the work and waits for it, and
one that fetches the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

RATE, MOMENTUM = 0.05, 0.9


@dataclass(frozen=True)
class Workload:
    kind: str
    inputs: Callable[[], tuple[Any, ...]]
    answer: Callable[..., Any]
    tolerance: float = 1e-5  # of the largest value: enough to show that the work was done


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _softmax(x: Any) -> Any:
    rise = np.exp(x - x.max(1, keepdims=True))
    return rise / rise.sum(1, keepdims=True)


def _network(sizes: tuple[int, ...], batch: int, samples: int) -> tuple[Any, ...]:
    pairs = zip(sizes, sizes[1:], strict=False)
    weights = [normal(n, d, seed=n) * np.float32(d**-0.5) for d, n in pairs]
    data = normal(samples, sizes[0])
    labels = (data @ normal(sizes[0], sizes[-1], seed=1)).argmax(1).astype(np.int32)
    return data, labels, weights, batch


def _trained(data: Any, labels: Any, weights: Any, batch: int) -> Any:
    """The share of the samples that one epoch learns. Contenders shuffle in their own ways."""
    import with_numpy

    run, result = with_numpy.epoch(data, labels, weights, batch)
    run()
    return result()


def accuracy(data: Any, labels: Any, layers: list[tuple[Any, Any]]) -> Any:
    for weights, bias in layers:
        scores = data @ weights.T + bias
        data = np.maximum(scores, 0)
    return np.mean(scores.argmax(1) == labels)


WORKLOADS = {
    "tanh chain, 2^24": Workload(
        "chain", lambda: (normal(1 << 24),), lambda x: np.tanh((x * 1.5 + 0.25) * x - 0.5)
    ),
    "softmax, 16384 x 1024": Workload("softmax", lambda: (normal(16384, 1024),), _softmax),
    "product, 1024^3": Workload(
        "matmul", lambda: (normal(1024, 1024), normal(1024, 1024, seed=1)), np.matmul
    ),
    "epoch, 784-256-128-100-10": Workload(
        "epoch", lambda: _network((784, 256, 128, 100, 10), 100, 60_000), _trained, 0.08
    ),
}
