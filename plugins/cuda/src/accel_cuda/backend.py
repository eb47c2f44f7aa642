"""Finds NVIDIA GPUs, and hands arrays to pycuda. No CUDA library is loaded until it is needed."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

import accel_sdk as accel
from accel_cuda import bindings
from accel_sdk.protocols import DeviceInfo, Driver

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OPTIONS = {"binding": bindings.NAMES, "cublas": ("on", "off"), "graphs": ("on", "off")}


class CudaBackend:
    name = "cuda"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        api = _initialised()
        from accel_cuda import nvrtc
        from accel_cuda.errors import checked

        version = divmod(checked(api.cuDriverGetVersion()) // 10, 100)
        if version[0] < nvrtc.version()[0]:
            raise accel.DeviceError(
                "the NVIDIA driver has CUDA {}.{}, and cannot run what NVRTC {}.{} compiles: "
                "update the driver".format(*version, *nvrtc.version())
            )
        driver = "CUDA {}.{}, binding={} by default{}".format(*version, *bindings.default())
        devices = [checked(api.cuDeviceGet(n)) for n in range(checked(api.cuDeviceGetCount()))]
        return [
            DeviceInfo(
                name=checked(api.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
                kind="gpu",
                driver=driver,
                memory=checked(api.cuDeviceTotalMem(device)),
                max_allocation=checked(api.cuDeviceTotalMem(device)),
                priority=20,  # the same GPU may also be an OpenCL device
                fetching_atomics=True,
            )
            for device in devices
        ]

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        from accel_cuda.context import primary
        from accel_cuda.driver import CudaDriver

        for key, value in options.items():
            if value not in _OPTIONS.get(key, ()):
                known = (" or ".join(f"{k}={v}" for v in values) for k, values in _OPTIONS.items())
                raise accel.UsageError(
                    f"the cuda backend's options are {', '.join(known)}, not {key}={value}"
                )
        context = primary(index, options.get("binding") or bindings.default()[0])
        return CudaDriver(context, options.get("cublas"), graphs=options.get("graphs") != "off")


def _initialised() -> Any:
    """cuda.bindings.driver. Each thing that may be missing has a remedy of its own."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise accel.DeviceError(
            f"no NVIDIA driver is installed ({error}): install one, or in a container pass the "
            "GPU through, as `docker run --gpus all` does"
        ) from None
    try:
        from cuda.bindings import driver as api

        from accel_cuda.errors import describe
    except ImportError as error:
        raise accel.DeviceError(
            f"cuda-bindings cannot be imported ({error}): pip install cuda-bindings"
        ) from None
    (status,) = api.cuInit(0)
    if status == api.CUresult.CUDA_ERROR_NO_DEVICE:
        raise accel.DeviceError(
            "the NVIDIA driver sees no GPU: check `nvidia-smi` and $CUDA_VISIBLE_DEVICES"
        )
    if status:
        raise accel.DeviceError(
            f"the NVIDIA driver does not start: {describe(status)}: check `nvidia-smi`"
        )
    return api


def to_pycuda(array: accel.Array) -> Any:
    """The same memory as a pycuda GPUArray, for use in the GPU's primary context."""
    # The other way needs no help: a GPUArray has the CUDA array interface.
    if not isinstance(array, accel.Array) or array.device.backend != "cuda":
        raise accel.ArgumentError(f"expected an Array on a CUDA device, not {array!r}")
    if array.readonly:
        raise accel.UsageError("a GPUArray cannot be read-only: pass this array's clone()")
    bindings.load("pycuda")  # which says how to get it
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
