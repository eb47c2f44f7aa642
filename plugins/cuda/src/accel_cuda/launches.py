"""Work that is ready to queue: single kernels, and graphs of them."""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda.bindings.interface import Extent, Module, Stream
from accel_cuda.context import Buffer, Context, recording
from accel_cuda.errors import checked
from accel_sdk.protocols import Launch, Slot

# Building a graph takes longer than launching its kernels, and many plans run only once or twice.
_CALLS_BEFORE_GRAPH = 2


class Queued:
    """A launch that a graph can record: `queue` puts work on the stream that it is given."""

    def __init__(
        self,
        context: Context,
        queue: Callable[[Stream], object],
        holds: object = None,
        cost: Any = None,
    ) -> None:
        self.context, self.queue, self._holds = context, queue, holds
        self.cost = cost or context.backlog.cost(object())

    def __call__(self) -> None:
        with self.context:
            self.queue(self.context.stream)
        self.context.backlog.queued(self.cost)


def pack(arguments: Sequence[Any], places: list[tuple[int, Slot]] | None = None) -> bytes:
    """A kernel's arguments, laid out like the members of a struct. `places` gets each slot's."""
    packed = bytearray()
    for argument in arguments:
        value = argument
        if type(argument) is Slot:
            value = np.dtype(argument.code or "Q").type(0)
        elif argument is None or isinstance(argument, Buffer):
            value = np.uint64(argument.address if argument else 0)
        packed += bytes(-len(packed) % value.dtype.alignment)
        if type(argument) is Slot and places is not None:
            places.append((len(packed), argument))
        packed += value.tobytes()
    return bytes(packed)


def kernel_launch(
    context: Context,
    module: Module,
    entry: str,
    arguments: Sequence[Any],
    grid: Extent,
    block: Extent,
    shared_bytes: int = 0,
) -> Queued:
    """`arguments` are buffers, None for a null pointer, and NumPy scalars."""
    with context:
        queue = module.kernel(entry).launcher(grid, block, shared_bytes, bytearray(pack(arguments)))
    scalars = (each.tobytes() for each in arguments if isinstance(each, np.generic | np.ndarray))
    cost = context.backlog.cost((id(module), entry, grid, *scalars))
    return Queued(context, queue, arguments, cost)


class Updatable:
    """A kernel's launch with slots. It is no `Queued`, as a graph would keep its old arguments."""

    def __init__(
        self,
        context: Context,
        module: Module,
        entry: str,
        arguments: Sequence[Any],
        groups: int,
        size: int,
    ) -> None:
        self._places: list[tuple[int, Slot]] = []
        self._packed = packed = bytearray(pack(arguments, self._places))
        grid, block = (groups, 1, 1), (size, 1, 1)
        with context:
            queue = module.kernel(entry).launcher(grid, block, 0, packed)
        cost = context.backlog.cost((id(module), entry, grid, bytes(packed)))
        self._launch = Queued(context, queue, arguments, cost)

    def update(self, buffers: Sequence[Buffer], numbers: Sequence[Any]) -> None:
        for at, slot in self._places:
            value = numbers[slot.number] if slot.code else buffers[slot.number].address
            struct.pack_into(slot.code or "Q", self._packed, at, value)

    def __call__(self) -> None:
        self._launch()


class Graph(Queued):
    """Several launches, which go to the driver as one once they have been called a few times."""

    def __init__(self, context: Context, launches: Sequence[Queued]) -> None:
        def queue(stream: Stream) -> None:
            for launch in launches:
                launch.queue(stream)

        super().__init__(context, queue)
        self._launches = launches
        self._calls = itertools.count()
        self._executable: Any = None

    def __call__(self) -> None:
        if next(self._calls) == _CALLS_BEFORE_GRAPH:
            with self.context:
                self._record()
        if self._executable is None:
            return self.launch_each()
        with self.context:
            checked(api.cuGraphLaunch(self._executable, self.context.stream.handle))
        self.context.backlog.queued(self.cost)

    def launch_each(self) -> None:
        for launch in self._launches:
            if isinstance(launch, Graph):
                launch.launch_each()
            else:
                launch()

    def _record(self) -> None:
        stream = self.context.recorder
        relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        with recording:
            checked(api.cuStreamBeginCapture(stream.handle, relaxed))
            try:
                with self.context:
                    self.queue(stream)
            except accel.DeviceError:
                recorded = False
            else:
                recorded = True
            finally:
                status, graph = api.cuStreamEndCapture(stream.handle)
        # Another thread spoils a recording by waiting for the whole device. The launches still run
        # one by one, which also reports any error that is their own.
        if status:
            return
        try:
            if recorded:
                self._executable = checked(api.cuGraphInstantiate(graph, 0))
                # The driver lets queued launches finish first.
                destroy = functools.partial(api.cuGraphExecDestroy, self._executable)
                self._holds = self.context.backlog.on_drop(destroy)
        finally:
            api.cuGraphDestroy(graph)


def capture(context: Context, launches: Sequence[Launch]) -> Launch:
    """A graph for each run of this context's launches, with other callables in their turn."""
    steps: list[Launch] = []
    for ours, group in itertools.groupby(
        launches, lambda launch: isinstance(launch, Queued) and launch.context is context
    ):
        run: list[Any] = list(group)
        steps += [Graph(context, run)] if ours and len(run) > 1 else run
    return in_order(steps) if steps else Queued(context, lambda stream: None)


def in_order(launches: Sequence[Launch]) -> Launch:
    steps = tuple(launches)

    def run_in_order() -> None:
        for step in steps:
            step()

    return steps[0] if len(steps) == 1 else run_in_order
