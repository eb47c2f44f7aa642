"""What the tests of the layers share."""

import numpy as np


def ran(unit, device="numpy", times=1):
    unit.init(device).run(times)
    return unit


def values(array):
    return array.numpy().tolist()


def image(rows):
    """A batch of one image with one channel."""
    return np.float32(rows)[None, ..., None]


def plane(array):
    """The rows of such a batch."""
    return array.numpy()[0, ..., 0].tolist()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
