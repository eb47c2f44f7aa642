"""Memory that other libraries own, and the order of work between their streams and ours."""

from collections.abc import Iterable

import attrs
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda.context import Buffer, Context, checked
from accel_sdk.protocols import Launch

_DLPACK_CUDA = 2
_LEGACY_STREAM = 1  # which a blocking stream follows and holds back by itself


@attrs.define(eq=False)
class _Foreign(Buffer):
    stream: int | None


def join(context: Context, first: int, second: int) -> None:
    """Makes the stream `second` wait for what the stream `first` has queued."""
    with context:
        event = checked(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            checked(api.cuEventRecord(event, first))
            checked(api.cuStreamWaitEvent(second, event, 0))
        finally:
            api.cuEventDestroy(event)


def ordered(context: Context, buffers: Iterable[object], launch: Launch) -> Launch:
    """`launch`, in its turn among the work on the streams that the buffers' owners named."""
    streams = {each.stream for each in buffers if isinstance(each, _Foreign) and each.stream}
    if not streams:
        return launch

    def run_in_order() -> None:
        for stream in streams:
            join(context, stream, context.stream.handle)
        launch()
        for stream in streams:
            join(context, context.stream.handle, stream)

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
                "it is not in the primary context, as it would be with pycuda.autoprimaryctx"
            )
        follows = stream in (_LEGACY_STREAM, self.stream_handle)
        return _Foreign(address, context.backlog.hold(owner, nbytes), None if follows else stream)

    def hand_over(self, stream: int) -> None:
        if stream not in (_LEGACY_STREAM, self.stream_handle):
            join(self.context, self.stream_handle, stream)
