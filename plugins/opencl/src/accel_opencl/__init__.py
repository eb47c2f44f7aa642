"""The OpenCL backend, for CPUs and GPUs with OpenCL 1.2 or later."""

from accel_opencl.backend import accel_backends
from accel_opencl.exchange import from_queue, to_pyopencl

__all__ = ["accel_backends", "from_queue", "to_pyopencl"]
