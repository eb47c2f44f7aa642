"""Chooses the Python binding through which the plugin calls the CUDA driver."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec

import accel_sdk as accel
from accel_cuda.bindings.interface import Binding

NAMES = ("pycuda", "cuda-bindings")


def load(name: str) -> Callable[[int], Binding]:
    """The binding's class, which takes a GPU's index."""
    if name == "cuda-bindings":
        from accel_cuda.bindings.cuda_bindings import CudaBindings

        return CudaBindings
    try:
        with warnings.catch_warnings(action="ignore"):  # it looks for a toolkit that we do not need
            from accel_cuda.bindings.pycuda import PyCuda
    except ImportError as error:
        raise accel.DeviceError(
            f"pycuda cannot be imported ({error}): pip install pycuda, which needs the CUDA "
            "toolkit to build, or run tools/build_pycuda.py from accel-sdk, which does not"
        ) from None
    return PyCuda


def default() -> tuple[str, str]:
    """pycuda where it is installed. The second is a remark, if it is there and does not work."""
    if find_spec("pycuda") is None:
        return "cuda-bindings", ""
    try:
        load("pycuda")
    except accel.DeviceError:
        return "cuda-bindings", ", as the installed pycuda cannot be imported"
    return "pycuda", ""
