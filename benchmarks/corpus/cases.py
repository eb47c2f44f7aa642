"""What the corpus is written with. `$CORPUS_FOR` says whose `parallel` that is."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

if os.environ.get("CORPUS_FOR") == "numba":
    from numba import prange as parallel
else:
    from accel_sdk.lang import parallel

__all__ = ["CASES", "case", "f32", "parallel", "sparse"]

f32 = np.float32


class Case(NamedTuple):
    function: Callable[..., None]
    arguments: Callable[[np.random.Generator], tuple[Any, ...]]


CASES: dict[str, Case] = {}


def case(arguments):
    """Adds a kernel, whose result is its last argument. It can be run again and again."""

    def register(function):
        CASES[function.__name__] = Case(function, arguments)
        return function

    return register


def sparse(rng, rows, mean):
    """The row starts and the columns of a square matrix, with about `mean` entries in a row."""
    starts = np.concatenate([[0], np.cumsum(rng.poisson(mean, rows))]).astype(np.int32)
    return starts, rng.integers(0, rows, starts[-1], np.int32)
