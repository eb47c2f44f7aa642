"""The native backend: kernels as C, built by the system's compiler and run on a pool of threads."""

from accel_cpu.backend import accel_backends

__all__ = ["accel_backends"]
