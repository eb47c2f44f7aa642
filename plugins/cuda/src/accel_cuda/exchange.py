"""Memory that other libraries own, and the order of work between their streams and ours."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda.context import Buffer, Context, recording
from accel_cuda.errors import checked
from accel_sdk.protocols import Launch

_DLPACK_CUDA = 2
_LEGACY_STREAM = 1  # which a blocking stream follows and holds back by itself
# The backlog waits after each 16 MiB that it holds. Borrowed memory counts as if the GPU had this
# much, so the wait comes after each sixteenth of the GPU's memory.
_NOMINAL_MEMORY = 256 << 20


@attrs.define(eq=False)
class _OnAnotherStream(Buffer):
    """Memory whose owner works on a stream that keeps no order with ours by itself."""


@contextlib.contextmanager
def _event(context: Context) -> Iterator[Any]:
    with context:
        event = checked(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            yield event
        finally:
            api.cuEventDestroy(event)


def join(context: Context, first: int, second: int) -> None:
    """Makes the stream `second` wait for what the stream `first` has queued."""
    with _event(context) as event:
        checked(api.cuEventRecord(event, first))
        checked(api.cuStreamWaitEvent(second, event, 0))


def ordered(context: Context, buffers: Iterable[object], launch: Launch) -> Launch:
    """`launch`, in its turn among the work of the buffers' owners.

    The stream that an owner named may be gone by now: CuPy's arrays do not keep theirs alive. So
    the launch takes its turn among all the streams of the context, which needs no handle.
    """
    if not any(isinstance(each, _OnAnotherStream) for each in buffers):
        return launch
    stream = context.stream.handle

    def run_in_order() -> None:
        with recording, _event(context) as event:
            checked(api.cuCtxRecordEvent(checked(api.cuCtxGetCurrent()), event))
            checked(api.cuStreamWaitEvent(stream, event, 0))
        launch()
        with recording, _event(context) as event:
            checked(api.cuEventRecord(event, stream))
            checked(api.cuCtxWaitEvent(checked(api.cuCtxGetCurrent()), event))

    return run_in_order


class Addresses:
    """The `Addressable` part of the driver."""

    context: Context

    @property
    def dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.context.index

    @property
    def stream_handle(self) -> int:
        return int(self.context.stream.handle)

    def address(self, buffer: Buffer) -> int:
        return buffer.address

    def wrap(self, address: int, nbytes: int, owner: object, stream: int | None) -> Buffer:
        context, attribute = self.context, api.CUpointer_attribute
        ask = api.cuPointerGetAttribute
        with context:
            ours = int(checked(api.cuCtxGetCurrent()))
            for byte in (address, address + nbytes - 1):
                status, gpu = ask(attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, byte)
                if status:
                    raise accel.UsageError(f"{byte:#x} is not an address in CUDA memory")
                if gpu != context.index:
                    raise accel.UsageError(f"it is on cuda:{gpu}")
            status, home = ask(attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address)
        if not status and int(home) not in (0, ours):
            raise accel.UsageError(
                "it is not in the GPU's primary context: with pycuda, import pycuda.autoprimaryctx "
                "instead of pycuda.autoinit"
            )
        # Dropping it does not wait for the GPU: the owner goes at a later wait or drop.
        held = context.backlog.hold(owner, nbytes * _NOMINAL_MEMORY // context.memory, False)
        if stream is None or stream in (_LEGACY_STREAM, self.stream_handle):
            return Buffer(address, held)
        join(context, stream, self.stream_handle)  # the only moment at which it is sure to exist
        return _OnAnotherStream(address, held)

    def hand_over(self, stream: int) -> None:
        if stream not in (_LEGACY_STREAM, self.stream_handle):
            join(self.context, self.stream_handle, stream)
