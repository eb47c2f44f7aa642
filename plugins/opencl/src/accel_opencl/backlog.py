"""Waits on an OpenCL queue, whose markers are events."""

from __future__ import annotations

import pyopencl as cl

import accel_sdk as accel
from accel_opencl.errors import reporting, translated

_DEPTH = 1024


class EventBacklog(accel.Backlog):
    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(_DEPTH)
        self.queue = queue
        self.last: cl.Event | None = None  # of the driver's own commands
        self.shared = False  # whether other code may queue commands too

    def mark(self) -> cl.Event:
        """A marker takes the device as long as a launch, so an idle queue does without."""
        try:
            if self.shared or (last := self.last) is None or last.command_execution_status:
                return cl.enqueue_marker(self.queue)
            self.queue.finish()  # `last` may be out of date if two threads queued at once
        except cl.Error as error:
            raise translated(error) from error
        return last

    def poll(self, marker: cl.Event) -> bool:
        try:
            self.queue.flush()
            status = marker.command_execution_status
            if status < 0:
                marker.wait()  # which raises the command's error
        except cl.Error as error:
            raise translated(error) from error
        return status <= 0

    @reporting
    def block(self, marker: cl.Event) -> None:
        marker.wait()

    def finish(self) -> None:
        """Waits for all work, with no marker if it is all the driver's own."""
        last = None if self.shared else self.last
        self.wait(last)
        if last is None:
            return
        if last is not self.last:  # another thread has queued more, which `finish` would wait for
            return self.wait()
        try:
            self.queue.finish()
        except cl.Error as error:
            raise translated(error) from error
