"""Holds a gradient to central differences of the kernel's own results."""

import copy

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel


def on(device, args):
    return [device.array(x) if isinstance(x, np.ndarray) else x for x in args]


def slope(function, args, n, direction, step=1e-6):
    def moved(by):
        own = copy.deepcopy(list(args))
        own[n] = own[n] + by * direction
        return function(*own)

    return (moved(step) - moved(-step)) / (2 * step)


def check(device, function, *args, wrt=None, primal_on=None):
    """By every float argument, along a random direction. `function` returns a float."""
    own, rng = kernel(function), np.random.default_rng(1)
    names = list(own.signature.parameters)
    wrt = wrt or [k for k, x in zip(names, args, strict=False) if np.asarray(x).dtype.kind == "f"]
    given = on(device, args)
    value, gradients = accel.value_and_grad(own, tuple(wrt))(*given)

    def primal(*args):
        return own(*on(primal_on or accel.device("numpy"), args))

    np.testing.assert_allclose(value, primal(*args), rtol=1e-10)
    for before, after in zip(args, given, strict=True):
        np.testing.assert_array_equal(np.asarray(after), before)
    for name, gradient in zip(wrt, gradients, strict=True):
        n = names.index(name)
        assert np.shape(gradient) == np.shape(args[n])
        direction = rng.standard_normal(np.shape(args[n]))[()]
        direction = direction if np.ndim(direction) else float(direction)
        found, wanted = np.sum(np.asarray(gradient) * direction), slope(primal, args, n, direction)
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7, err_msg=name)
