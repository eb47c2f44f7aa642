"""One NVIDIA GPU, with one stream."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import accel_sdk as accel
from accel_cuda import blas, native
from accel_cuda.bindings.interface import Module
from accel_cuda.context import Buffer, Context
from accel_cuda.dialect import CUDA, OPTIONS
from accel_cuda.exchange import Addresses, ordered
from accel_cuda.launches import Queued, Updatable, capture, in_order, kernel_launch
from accel_cuda.staging import staging
from accel_cuda.textures import Images
from accel_sdk import ir
from accel_sdk.codegen import GpuSchedule, Scheduled
from accel_sdk.protocols import Bytes, Launch, Update, View

Executable: TypeAlias = tuple[Module, Scheduled]


class CudaDriver(Addresses, Images):
    """All that touches a buffer keeps its turn on the stream of whoever owns that buffer."""

    type_name = staticmethod(native.type_name)
    filter_bits = 8  # of a texture's weights

    def __init__(self, context: Context, cublas: str | None = None, graphs: bool = True) -> None:
        self.context, self._cublas, self._graphs = context, cublas, graphs
        self.binding, self._staging = context.binding.name, staging(context)
        self.allocated, limit = 0, context.attribute
        self.schedule = GpuSchedule(
            dialect=CUDA,
            cores=limit("MULTIPROCESSOR_COUNT"),
            max_group_size=min(limit("MAX_THREADS_PER_BLOCK"), limit("MAX_BLOCK_DIM_X")),
            local_bytes=limit("MAX_SHARED_MEMORY_PER_BLOCK"),
            warp_size=limit("WARP_SIZE"),
        )
        if cublas == "on" and self.blas is None:
            raise accel.DeviceError("cuBLAS cannot be loaded: pip install nvidia-cublas")

    @functools.cached_property
    def blas(self) -> blas.Blas | None:
        return None if self._cublas == "off" else blas.installed(self.context)

    def allocate(self, nbytes: int) -> Buffer:
        buffer = self.context.allocate(nbytes)
        self.allocated += nbytes
        return buffer

    def trim(self) -> None:
        """Gives the memory of dropped arrays back to the GPU, for other libraries to use."""
        self.context.trim()

    def upload(self, buffer: Buffer, offset: int, data: Bytes) -> None:
        address = buffer.address + offset
        ordered(self.context, [buffer], lambda: self._staging.upload(address, data))()

    def download(self, buffer: Buffer, offset: int, out: Bytes) -> None:
        address = buffer.address + offset
        ordered(self.context, [buffer], lambda: self._staging.download(address, out))()

    def copy(
        self, source: Buffer, source_offset: int, target: Buffer, offset: int, nbytes: int
    ) -> None:
        context, addresses = self.context, (target.address + offset, source.address + source_offset)
        queue = functools.partial(context.binding.copy, *addresses, nbytes)
        launch = Queued(context, queue, cost=context.backlog.cost(nbytes))
        ordered(context, [source, target], launch)()

    def build(self, source: str, options: Sequence[str]) -> native.CudaModule:
        return native.CudaModule(self.context, source, options)

    def source(self, program: ir.Program) -> str:
        return self.schedule.generate([program]).source

    def compile(self, programs: Sequence[ir.Program]) -> list[Executable]:
        generated = self.schedule.generate(programs)
        module = self.context.load(generated.source, OPTIONS)
        return [(module, scheduled) for scheduled in generated.programs]

    def bind(
        self, executable: Executable, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        module, scheduled = executable

        def launcher(entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
            grid, block = (groups, 1, 1), (size, 1, 1)
            return kernel_launch(self.context, module, entry, arguments, grid, block)

        launch = scheduled.bind(self, launcher, views, uniforms)
        return ordered(self.context, [view.buffer for view in views], launch)

    def prepare(
        self, executable: Executable, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> tuple[Launch, Update]:
        (module, scheduled), context, parts = executable, self.context, list[Updatable]()

        def launcher(entry: str, arguments: Sequence[Any], groups: int, size: int) -> Launch:
            parts.append(Updatable(context, module, entry, arguments, groups, size))
            return parts[-1]

        bare = scheduled.bind(self, launcher, views, uniforms)
        fixed = [view.buffer for view in views]
        latest = bare

        def update(buffers: Sequence[Any], numbers: Sequence[Any]) -> None:
            nonlocal latest
            for part in parts:
                part.update(buffers, numbers)
            latest = ordered(context, [*fixed, *buffers], bare)

        return lambda: latest(), update

    def capture(self, launches: Sequence[Launch]) -> Launch:
        return capture(self.context, launches) if self._graphs else in_order(launches)

    def synchronize(self) -> None:
        self.context.backlog.finish()

    def close(self) -> None:
        with contextlib.suppress(accel.DeviceError):  # a fault has spoilt the context
            if self.context.backlog.drain():
                self.trim()
