"""numexpr, on all cores, with preallocated outputs."""

import numexpr
import numpy as np
from workloads import Array, Job


def _evaluating(text: str, **values: Array | float) -> Job:
    values = {name: np.asarray(value, np.float32) for name, value in values.items()}
    y = np.empty_like(values["x"])
    return lambda: numexpr.evaluate(text, values, out=y), lambda: y


def add(a: Array, b: Array) -> Job:
    return _evaluating("x + z", x=a, z=b)


def chain(x: Array) -> Job:
    return _evaluating("tanh((x * a + b) * x - c)", x=x, a=1.5, b=0.25, c=0.5)
