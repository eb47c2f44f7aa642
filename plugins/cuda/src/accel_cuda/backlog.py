"""Waits on a CUDA stream, whose markers are events, or the stream itself for all of its work."""

from __future__ import annotations

import itertools
from contextlib import AbstractContextManager
from typing import Any

import pycuda.driver as cuda

import accel_sdk as accel

_DEPTH = 256  # a launch blocks inside the driver once about a thousand are queued


class StreamBacklog(accel.Backlog):
    def __init__(
        self, context: AbstractContextManager[None], stream: cuda.Stream, events: list[cuda.Event]
    ) -> None:
        super().__init__(_DEPTH)
        self._context, self._stream = context, stream
        self._events = itertools.cycle(events)  # recording one again only marks a later place

    def mark(self) -> cuda.Event:
        with self._context:
            return next(self._events).record(self._stream)

    def poll(self, marker: Any) -> bool:
        with self._context:
            return bool(marker.is_done() if marker is self._stream else marker.query())

    def block(self, marker: Any) -> None:
        with self._context:
            marker.synchronize()

    def finish(self) -> None:
        self.wait(self._stream)
