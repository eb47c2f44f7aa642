"""The reference backend: kernels as whole-array NumPy operations."""

from accel_numpy.arithmetic import Arithmetic
from accel_numpy.backend import NumpyBackend, NumpyDriver, accel_backends
from accel_numpy.evaluator import Evaluator
from accel_numpy.memory import Memory

__all__ = ["Arithmetic", "Evaluator", "Memory", "NumpyBackend", "NumpyDriver", "accel_backends"]
