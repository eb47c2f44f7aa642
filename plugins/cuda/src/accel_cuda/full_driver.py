"""The driver with its optional parts: hand-written source, textures, and others' memory."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from accel_cuda import native
from accel_cuda.context import Buffer
from accel_cuda.driver import CudaDriver
from accel_cuda.exchange import Addresses, ordered
from accel_cuda.textures import Images
from accel_sdk.protocols import Bytes, Launch, View


class FullDriver(Addresses, Images, CudaDriver):
    """All that touches a buffer keeps its turn on the stream of whoever owns that buffer."""

    type_name = staticmethod(native.type_name)

    def build(self, source: str, options: Sequence[str]) -> native.CudaModule:
        return native.CudaModule(self.context, source, options)

    def upload(self, buffer: Buffer, offset: int, data: Bytes) -> None:
        ordered(self.context, [buffer], functools.partial(super().upload, buffer, offset, data))()

    def download(self, buffer: Buffer, offset: int, out: Bytes) -> None:
        ordered(self.context, [buffer], functools.partial(super().download, buffer, offset, out))()

    def copy(
        self, source: Buffer, source_offset: int, target: Buffer, offset: int, nbytes: int
    ) -> None:
        copy = functools.partial(super().copy, source, source_offset, target, offset, nbytes)
        ordered(self.context, [source, target], copy)()

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        launch = super().bind(executable, views, uniforms)
        return ordered(self.context, [view.buffer for view in views], launch)
