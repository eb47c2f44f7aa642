"""What the plugin needs of a Python binding of the CUDA driver.

Graphs, textures and NVRTC are not here: pycuda lacks them, so they always use cuda-bindings.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from accel_sdk.protocols import Bytes

Extent: TypeAlias = tuple[int, int, int]


class Stream(Protocol):
    @property
    def handle(self) -> int: ...

    def is_done(self) -> bool: ...

    def synchronize(self) -> object: ...


class Event(Protocol):
    def record(self, stream: Any) -> object: ...

    def query(self) -> bool: ...

    def synchronize(self) -> object: ...


class Kernel(Protocol):
    def attribute(self, name: str) -> int:
        """`name` is what follows CU_FUNC_ATTRIBUTE_."""

    def set_attribute(self, name: str, value: int) -> None: ...

    def launcher(
        self, grid: Extent, block: Extent, shared_bytes: int, arguments: bytearray
    ) -> Callable[[Stream], object]:
        """Each call queues the kernel with what the packed `arguments` then hold."""


class Module(Protocol):
    def kernel(self, symbol: str) -> Kernel: ...

    def address(self, symbol: str) -> int:
        """That of a variable."""


class Binding(Protocol):
    """One GPU's primary context. Everything else here may be called only inside `with`.

    A driver's error leaves the `with` as a `DeviceError` or an `AllocationError`. Streams, events,
    pinned memory and modules last until the process ends.
    """

    name: str

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    def stream(self, blocking: bool) -> Stream:
        """A `blocking` one keeps its order with the legacy default stream."""

    def event(self) -> Event: ...

    def module(self, cubin: bytes) -> Module: ...

    def pinned(self, nbytes: int) -> Bytes: ...

    def allocate(self, nbytes: int) -> int:
        """The address of a block from a pool."""

    def free(self, address: int) -> None:
        """Returns a block to the pool, which may hand it out again at once."""

    def trim(self) -> None:
        """Returns the pool's spare blocks to the GPU."""

    def upload(self, address: int, pinned: Bytes, stream: Any) -> None: ...

    def download(self, pinned: Bytes, address: int, stream: Any) -> None: ...

    def copy(self, target: int, source: int, nbytes: int, stream: Any) -> None: ...
