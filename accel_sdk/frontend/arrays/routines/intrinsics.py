"""What the routines need that NumPy does not name."""

import numpy as np

from accel_sdk.frontend.callees import Builtin

parallel = Builtin("parallel")


def count(a, axis=None):
    """How many elements each result of a reduction has. The translator works it out."""


def from_indices(a, axis, extent, mode, before):
    """`a`, continued past its ends along `axis`, as `np.pad` does. Likewise."""


def complex_of(real, imag):
    """The translator pairs them."""


def precedes(x, y):
    """In NumPy's order, where NaN is last."""
    return (x < y) | ((y != y) & (x == x)) if np.result_type(x, y).kind == "f" else x < y
