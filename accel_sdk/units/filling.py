"""The first values of weights."""

from typing import Literal, TypeAlias

import numpy as np

from accel_sdk.units.common import Host, Shape

Filling: TypeAlias = Literal["uniform", "gaussian", "constant"]


def fill(filling: Filling, scale: float, shape: Shape, rng: np.random.Generator) -> Host:
    """Uniform within ±`scale`, normal with that deviation and clipped at 5, or all `scale`."""
    if filling == "uniform":
        return scale * rng.uniform(-1, 1, shape)
    if filling == "gaussian":
        return np.asarray(scale * rng.standard_normal(shape).clip(-5, 5))
    return np.full(shape, scale)


def gabor(scale: float, shape: Shape, rng: np.random.Generator) -> Host:
    """Filters (N, ky, kx, C) that are waves under a bell, at N angles and alike in each channel."""
    count, height, width, _ = shape
    side = max(height, width, 3)
    rows, columns = np.ogrid[(1 - height) / 2 : height / 2, (1 - width) / 2 : width / 2]
    angle = np.linspace(0, np.pi, count, endpoint=False).reshape(-1, 1, 1)
    wavelength, phase = rng.uniform(3, side, angle.shape), rng.uniform(0, 2 * np.pi, angle.shape)
    along = columns * np.cos(angle) + rows * np.sin(angle)
    bell = np.exp(-(rows**2 + columns**2) / (2 * (side / 3) ** 2))
    waves = scale * bell * np.cos(2 * np.pi * along / wavelength + phase)
    return np.broadcast_to(waves[..., None], shape)
