"""The OpenCL backend, for CPUs and GPUs with OpenCL 1.2 or later."""

from accel_opencl.backend import accel_backends

__all__ = ["accel_backends"]
