"""The CUDA backend, for NVIDIA GPUs."""

from accel_cuda.backend import accel_backends, to_pycuda

__all__ = ["accel_backends", "to_pycuda"]
