"""Finds NVIDIA GPUs, and hands arrays to pycuda. No CUDA library is loaded until it is needed."""

import ctypes
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import accel_sdk as accel
from accel_sdk.protocols import DeviceInfo, Driver

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


class CudaBackend:
    name = "cuda"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        cuda = _initialised()
        from accel_cuda import nvrtc

        version = divmod(cuda.get_driver_version() // 10, 100)
        if version[0] < nvrtc.version()[0]:
            raise accel.DeviceError(
                "the NVIDIA driver has CUDA {}.{}, and cannot run what NVRTC {}.{} compiles: "
                "update the driver".format(*version, *nvrtc.version())
            )
        return [
            DeviceInfo(
                name=device.name(),
                kind="gpu",
                driver="CUDA {}.{}".format(*version),
                memory=device.total_memory(),
                max_allocation=device.total_memory(),
                priority=20,  # the same GPU may also be an OpenCL device
                fetching_atomics=True,
            )
            for device in map(cuda.Device, range(cuda.Device.count()))
        ]

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        from accel_cuda.context import primary
        from accel_cuda.driver import CudaDriver

        if options and options not in ({"cublas": "on"}, {"cublas": "off"}):
            given = ",".join(f"{key}={value}" for key, value in options.items())
            raise accel.UsageError(
                f"the cuda backend's only option is cublas=on or cublas=off, not {given}"
            )
        return CudaDriver(primary(index), options.get("cublas"))


def _initialised() -> Any:
    """pycuda's driver module. Each thing that may be missing has a remedy of its own."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise accel.DeviceError(
            f"no NVIDIA driver is installed ({error}): install one, or in a container pass the "
            "GPU through, as `docker run --gpus all` does"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):  # it looks for a toolkit that we do not need
            import pycuda.driver as cuda
    except ImportError as error:
        raise accel.DeviceError(
            f"pycuda cannot be imported ({error}): pip install pycuda, which needs the CUDA "
            "toolkit to build, or run tools/build_pycuda.py from accel-sdk, which does not"
        ) from None
    try:
        cuda.init()
    except cuda.Error as error:
        if "no CUDA-capable device" in str(error):
            raise accel.DeviceError(
                "the NVIDIA driver sees no GPU: check `nvidia-smi` and $CUDA_VISIBLE_DEVICES"
            ) from None
        raise accel.DeviceError(
            f"the NVIDIA driver does not start ({error}): check `nvidia-smi`"
        ) from None
    return cuda


def to_pycuda(array: accel.Array) -> Any:
    """The same memory as a pycuda GPUArray, for use in the GPU's primary context."""
    # The other way needs no help: a GPUArray has the CUDA array interface.
    if not isinstance(array, accel.Array) or array.device.backend != "cuda":
        raise accel.ArgumentError(f"expected an Array on a CUDA device, not {array!r}")
    if array.readonly:
        raise accel.UsageError("a GPUArray cannot be read-only: pass this array's clone()")
    from pycuda.gpuarray import GPUArray

    view = array.pin()
    address = view.buffer.address + view.offset * view.dtype.itemsize
    return GPUArray(
        view.shape, view.dtype, base=view.buffer, gpudata=address, strides=array.strides
    )


@accel.matmul.implement("cuda", when=lambda device: device.driver.blas is not None)
def _(device: accel.Device, *arguments: Any, **named: Any) -> Any:
    return device.driver.blas.matmul(*arguments, **named)


@accel.hookimpl
def accel_backends() -> list[CudaBackend]:
    """The hook by which the SDK finds this backend."""
    return [CudaBackend()]
