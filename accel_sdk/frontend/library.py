"""The part of the language that is written in the language."""

import numpy as np

from accel_sdk.frontend import callees
from accel_sdk.frontend.vocabulary import Function, Intrinsic

random_bits = Intrinsic("random_bits")
clip = Function(callees.clip)


@Function
def square(value):
    return np.square(value)


@Function
def rsqrt(value):
    return 1 / np.sqrt(value)


@Function
def where(condition, then, otherwise):
    return np.where(condition, then, otherwise)


@Function
def random_uniform(seed, counter):
    """A float32 in [0, 1), from the top 24 of `random_bits(seed, counter)`."""
    return np.float32(random_bits(seed, counter) >> 8) * 2.0**-24


@Function
def random_normal(seed, counter):
    """A standard normal float32, by Box and Muller from uniforms `2 * counter` and the next."""
    first = np.uint64(counter) * 2
    radius = np.sqrt(-2 * np.log(1 - random_uniform(seed, first)))
    return radius * np.cos(2 * np.pi * random_uniform(seed, first + 1))
