"""The first values of weights."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Filling: TypeAlias = Literal["uniform", "gaussian", "constant"]


def fill(
    filling: Filling, scale: float, shape: tuple[int, ...], rng: np.random.Generator
) -> NDArray[Any]:
    """Uniform within ±`scale`, normal with that deviation and clipped at 5, or all `scale`."""
    if filling == "uniform":
        return scale * rng.uniform(-1, 1, shape)
    if filling == "gaussian":
        return scale * rng.standard_normal(shape).clip(-5, 5)
    return np.full(shape, scale)
