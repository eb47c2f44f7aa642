"""Copies to and from the host, through two pinned blocks: one fills while the other is sent."""

import functools
import itertools
import threading
from collections.abc import Iterator

import numpy as np
import pycuda.driver as cuda

from accel_cuda.context import Context, leak
from accel_sdk.protocols import Bytes

BLOCK_BYTES = 4 << 20
_SMALL = 64 << 10  # the driver stages this much itself, without waiting for queued work


class _Block:
    def __init__(self) -> None:
        self.memory: Bytes = leak(cuda.pagelocked_empty(BLOCK_BYTES, np.uint8))
        self.copied = leak(cuda.Event(cuda.event_flags.DISABLE_TIMING))


class Staging:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()

    @functools.cached_property
    def _blocks(self) -> Iterator[_Block]:
        with self._context:
            return itertools.cycle([_Block(), _Block()])

    def upload(self, address: int, data: Bytes) -> None:
        context, stream, backlog = self._context, self._context.stream, self._context.backlog
        if data.size <= _SMALL:
            with context:
                # A copy, since the driver reads pinned memory later, and the caller's may be.
                cuda.memcpy_htod_async(address, data.copy(), stream)
            return backlog.queued(backlog.cost(data.size))
        with self._lock:
            for start in range(0, data.size, BLOCK_BYTES):
                block, part = next(self._blocks), data[start : start + BLOCK_BYTES]
                backlog.wait(block.copied)
                block.memory[: part.size] = part
                with context:
                    try:
                        cuda.memcpy_htod_async(address + start, block.memory[: part.size], stream)
                    finally:  # after Ctrl-C too, the block is not free until it has been copied
                        block.copied.record(stream)

    def download(self, address: int, out: Bytes) -> None:
        context, stream = self._context, self._context.stream
        if out.size <= _SMALL:
            context.backlog.finish()  # a copy to pageable memory would wait inside the driver
            with context:
                cuda.memcpy_dtoh_async(out, address, stream)
                stream.synchronize()
            return
        with self._lock:
            in_flight: list[tuple[_Block, Bytes]] = []
            for start in range(0, out.size, BLOCK_BYTES):
                block, part = next(self._blocks), out[start : start + BLOCK_BYTES]
                with context:
                    try:
                        cuda.memcpy_dtoh_async(block.memory[: part.size], address + start, stream)
                    finally:
                        block.copied.record(stream)
                in_flight.append((block, part))
                if len(in_flight) == 2:
                    self._finish_download(*in_flight.pop(0))
            self._finish_download(*in_flight.pop())

    def _finish_download(self, block: _Block, part: Bytes) -> None:
        self._context.backlog.wait(block.copied)
        part[:] = block.memory[: part.size]


staging = functools.cache(Staging)  # one for each context
