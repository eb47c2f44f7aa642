"""Turns pyopencl's errors into the SDK's."""

import contextlib

import pyopencl as cl

import accel_sdk as accel

_OUT_OF_MEMORY = {
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
}


def translated(error: cl.Error) -> accel.Error:
    kind = accel.AllocationError if error.code in _OUT_OF_MEMORY else accel.DeviceError
    return kind(f"OpenCL: {error}")


class _Reporting(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.Error):
            raise translated(error) from error


reporting = _Reporting()
