"""Runs a kernel in plain Python and on a device, on arrays laid out in any way."""

import functools
import pickle

import numpy as np

from accel_sdk.runtime.launch.step import link

LAYOUTS = ("dense", "strided", "reversed", "transposed")


def place(device, host, layout="dense"):
    """A device array with the contents of `host`."""
    if layout == "dense" or not host.ndim:
        return device.array(host)
    if layout == "transposed":
        return device.array(np.ascontiguousarray(host.T)).T
    if layout == "reversed":
        backwards = (slice(None, None, -1),) * host.ndim
        return device.array(host[backwards].copy())[backwards]
    inner = (slice(1, None, 2),) * host.ndim
    padded = np.full([2 * n + 1 for n in host.shape], 77, host.dtype)
    padded[inner] = host
    return device.array(padded)[inner]


def arrays(args):
    return [arg for arg in args if hasattr(arg, "shape") and not isinstance(arg, np.generic)]


def in_python(kernel, *args):
    """The array arguments after `kernel.python`. Those given are left alone."""
    copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    kernel.python(*copies)
    return arrays(copies)


def _expected(kernel, *args):
    """Plain Python is slow, and gives the same for every device and layout."""
    if all(isinstance(arg, np.ndarray | np.generic | int | float) for arg in args):
        return _remembered(kernel, pickle.dumps(args))
    return in_python(kernel, *args)


@functools.cache
def _remembered(kernel, pickled):
    return in_python(kernel, *pickle.loads(pickled))


def together(device, calls, layout="dense"):
    """The array arguments after each `(kernel, *args)`, with all of them compiled in one batch."""
    placed = [
        [place(device, arg, layout) if isinstance(arg, np.ndarray) else arg for arg in args]
        for _, *args in calls
    ]
    for launch in link([call[0].bind(*args) for call, args in zip(calls, placed, strict=True)]):
        launch()
    return [[array.numpy() for array in arrays(args)] for args in placed]


def on_device(device, kernel, *args, layout="dense"):
    return together(device, [(kernel, *args)], layout)[0]


def assert_same(actual, expected, what=""):
    """Equal dtypes and bits, but for the payloads and signs of NaNs."""
    expected = np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, err_msg=what, strict=True)
    if expected.dtype.kind == "f":
        signs = (np.signbit(each) & ~np.isnan(each) for each in (actual, expected))
        np.testing.assert_array_equal(*signs, err_msg=f"signs of zero: {what}")


def agree(device, *calls, layout="dense"):
    """Checks that the device gives the bits that plain Python does, and returns its results."""
    results = together(device, calls, layout)
    for call, result in zip(calls, results, strict=True):
        for actual, expected in zip(result, _expected(*call), strict=True):
            assert_same(actual, expected, f"{call[0].name} on {layout} {call[1:]}")
    return results
