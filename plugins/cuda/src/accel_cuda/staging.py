"""Copies to and from the host, through two pinned blocks: one fills while the other is sent."""

from __future__ import annotations

import functools
import itertools
import threading

import numpy as np
import pycuda.driver as cuda

from accel_cuda.context import Context, keep
from accel_sdk.protocols import Bytes

BLOCK_BYTES = 4 << 20
_SMALL = 64 << 10  # the driver stages this much itself, without waiting for queued work


class _Block:
    def __init__(self) -> None:
        self.memory: Bytes = keep(cuda.pagelocked_empty(BLOCK_BYTES, np.uint8))
        self.copied = keep(cuda.Event(cuda.event_flags.DISABLE_TIMING))


class Staging:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()

    @functools.cached_property
    def _blocks(self) -> itertools.cycle[_Block]:
        return itertools.cycle([_Block(), _Block()])

    def upload(self, address: int, data: Bytes) -> None:
        stream = self._context.stream
        if data.size <= _SMALL:
            with self._context:
                # A copy, since the driver reads pinned memory later, and the caller's may be.
                cuda.memcpy_htod_async(address, data.copy(), stream)
            return
        with self._lock, self._context:
            for start in range(0, data.size, BLOCK_BYTES):
                block, part = next(self._blocks), data[start : start + BLOCK_BYTES]
                block.copied.synchronize()
                block.memory[: part.size] = part
                cuda.memcpy_htod_async(address + start, block.memory[: part.size], stream)
                block.copied.record(stream)

    def download(self, address: int, out: Bytes) -> None:
        stream = self._context.stream
        if out.size <= _SMALL:
            with self._context:
                cuda.memcpy_dtoh_async(out, address, stream)
                stream.synchronize()
            return
        with self._lock, self._context:
            flying: list[tuple[_Block, Bytes]] = []
            for start in range(0, out.size, BLOCK_BYTES):
                block, part = next(self._blocks), out[start : start + BLOCK_BYTES]
                cuda.memcpy_dtoh_async(block.memory[: part.size], address + start, stream)
                block.copied.record(stream)
                flying.append((block, part))
                if len(flying) == 2:
                    _land(*flying.pop(0))
            _land(*flying.pop())


def _land(block: _Block, part: Bytes) -> None:
    block.copied.synchronize()
    part[:] = block.memory[: part.size]


@functools.cache
def staging(context: Context) -> Staging:
    return Staging(context)
