"""Copies to and from the host, through two pinned blocks: one fills while the other is sent.

Small copies go this way too. CUDA does not say when an asynchronous copy reads pageable memory.
"""

import functools
import threading

from accel_cuda.context import Context
from accel_sdk.protocols import Bytes

BLOCK_BYTES = 4 << 20
_ALIGNMENT = 256


class _Block:
    def __init__(self, context: Context) -> None:
        with context:
            self.memory, self.copied = context.binding.pinned(BLOCK_BYTES), context.binding.event()


class Staging:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self._used = 0  # bytes of the first block

    @functools.cached_property
    def _blocks(self) -> list[_Block]:
        return [_Block(self._context), _Block(self._context)]

    def _reserve(self, nbytes: int) -> tuple[_Block, Bytes]:
        """Room that no queued copy uses. Small copies share a block, so they seldom wait."""
        if self._used + nbytes > BLOCK_BYTES:
            self._context.backlog.wait(self._blocks[1].copied)
            self._blocks.reverse()
            self._used = 0
        block, start = self._blocks[0], self._used
        self._used += nbytes + -nbytes % _ALIGNMENT
        return block, block.memory[start : start + nbytes]

    def upload(self, address: int, data: Bytes) -> None:
        context, stream = self._context, self._context.stream
        with self._lock:
            for start in range(0, data.size, BLOCK_BYTES):
                part = data[start : start + BLOCK_BYTES]
                block, room = self._reserve(part.size)
                room[:] = part
                with context:
                    try:
                        context.binding.upload(address + start, room, stream)
                    finally:  # after Ctrl-C too, the block is not free until it has been copied
                        block.copied.record(stream)
        context.backlog.queued(context.backlog.cost("upload"))

    def download(self, address: int, out: Bytes) -> None:
        context, stream = self._context, self._context.stream
        context.backlog.finish()  # before the lock, so that other threads can upload meanwhile
        with self._lock:
            in_flight: list[tuple[_Block, Bytes, Bytes]] = []
            for start in range(0, out.size, BLOCK_BYTES):
                part = out[start : start + BLOCK_BYTES]
                block, room = self._reserve(part.size)
                with context:
                    try:
                        context.binding.download(room, address + start, stream)
                    finally:
                        block.copied.record(stream)
                in_flight.append((block, room, part))
                if len(in_flight) == 2:
                    self._finish_download(*in_flight.pop(0))
            self._finish_download(*in_flight.pop())

    def _finish_download(self, block: _Block, room: Bytes, part: Bytes) -> None:
        self._context.backlog.wait(block.copied)
        part[:] = room


staging = functools.cache(Staging)  # one for each context
