"""The contracts between the core, backends and units, as structural types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol, Self, TypeAlias, runtime_checkable

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk import ir

__all__ = [
    "CONTRACT",
    "Addressable",
    "Adopting",
    "ArrayProtocol",
    "Backend",
    "Buildable",
    "Bytes",
    "Capturable",
    "DeviceInfo",
    "Driver",
    "Entry",
    "Grid",
    "Launch",
    "Looping",
    "MapMode",
    "Mappable",
    "NativeModule",
    "Parameter",
    "Preparing",
    "Readable",
    "Sampling",
    "Shareable",
    "Slot",
    "Texturing",
    "UnitProtocol",
    "Update",
    "View",
]

CONTRACT = 1
"""The version of the driver contract. A backend states the one it was written for."""

Bytes: TypeAlias = NDArray[np.uint8]
Launch: TypeAlias = Callable[[], object]
MapMode: TypeAlias = Literal["r", "rw", "w"]
Update: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], object]
"""Takes buffers and Python numbers, and puts each where its `Slot` is."""


@attrs.frozen(kw_only=True)
class DeviceInfo:
    """What a device is, and what it declares that it can do."""

    name: str
    kind: Literal["cpu", "gpu"]
    driver: str
    memory: int
    max_allocation: int
    priority: int = 0
    """With no device asked for, GPUs come before CPUs, and then the highest priority wins."""
    float64: bool = True
    flushes_subnormals: bool = False
    contracts: bool = False
    """Whether `a * b + c` may be one fused multiply-add anywhere, and not only in a sum."""
    exact_division: bool = True
    """Whether float32 division and square root are correctly rounded."""
    survives_fork: bool = False
    narrow_atomics: bool = False
    """Whether an `Atomic` may add to an array of 8 or 16 bits. If not, such a loop is serial."""
    unaligned: bool = False
    """Whether it can share host memory whose address is no multiple of an element's size."""
    fetching_atomics: bool = False
    """Whether it runs `ir.Fetch`, an atomic that gives the old value. If not, it is given none."""

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)  # a field that an older pickle lacks gets its default


@attrs.frozen
class View:
    """Where an array lies in a driver's buffer. `strides` and `offset` count elements."""

    buffer: Any
    dtype: ir.DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def contiguous(self) -> bool:
        """Whether the elements lie side by side in C order."""
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != expected:
                return not all(self.shape)
            expected *= extent
        return True

    def over(self, memory: Bytes, start: int = 0) -> NDArray[Any]:
        """The array in host `memory`, which holds the buffer from byte `start` on."""
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.strides]
        offset = self.offset * size - start if all(self.shape) else 0
        return np.ndarray(self.shape, self.dtype, memory, offset, strides)


class Backend(Protocol):
    """A family of devices. Creating one must not load its driver."""

    @property
    def name(self) -> str: ...

    @property
    def contract(self) -> int: ...

    def probe(self) -> Sequence[DeviceInfo]:
        """Lists the devices, or raises `DeviceError` with why there are none and the remedy."""

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        """Opens a probed device. An unknown option is a `UsageError`."""


class Driver(Protocol):
    """One open device. Work runs in the order it was queued, and any thread may queue it.

    A buffer is any object. It must outlive the work queued on it, and is freed when dropped.
    Offsets and sizes count bytes, and no size is zero.
    """

    def allocate(self, nbytes: int) -> Any:
        """A new buffer with undefined contents, or `MemoryError`."""

    def upload(self, buffer: Any, offset: int, data: Bytes) -> None:
        """The caller may overwrite `data` as soon as this returns."""

    def download(self, buffer: Any, offset: int, out: Bytes) -> None:
        """Waits for queued work and fills `out`."""

    def copy(self, source: Any, source_offset: int, target: Any, offset: int, nbytes: int) -> None:
        """Queues a copy between ranges that do not overlap."""

    def compile(self, programs: Sequence[ir.Program]) -> Sequence[Any]:
        """One executable for each program. They come in batches, as builds have a fixed cost."""

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        """Does all the work of a launch but the queueing. `views` match `Program.arrays`."""

    def synchronize(self) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Mappable(Protocol):
    """A driver that can show its memory to the host."""

    def map(
        self, buffer: Any, offset: int, nbytes: int, mode: MapMode
    ) -> AbstractContextManager[Bytes]:
        """Waits for queued work. The memory stays addressable for as long as the array lives."""


@runtime_checkable
class Shareable(Protocol):
    """A driver that works on host memory in place. Its `map` shows a buffer itself, not a copy."""

    def share(self, memory: Bytes) -> Any:
        """A buffer that is `memory`, and keeps it alive."""


@runtime_checkable
class Addressable(Protocol):
    """A driver whose memory other libraries reach by address, and whose queue is a stream."""

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """DLPack's device type, and the device's number."""

    @property
    def stream_handle(self) -> int: ...

    def address(self, buffer: Any) -> int: ...

    def wrap(self, address: int, nbytes: int, owner: object, stream: int | None) -> Any:
        """A buffer over memory that `owner` keeps alive. Another device's is a `UsageError`.

        Work on the buffer waits for what `stream` has queued, and `stream` then waits for it.
        """

    def hand_over(self, stream: int) -> None:
        """Makes `stream` wait for the work queued so far."""


@runtime_checkable
class Adopting(Protocol):
    """A driver that knows the arrays of a library which has no exchange protocol."""

    def adopt(self, data: object) -> tuple[View, int] | None:
        """Where `data` lies and its buffer's address, or None if it is no such array.

        The address only has to tell which buffers overlap. A `UsageError` says why it cannot share.
        """


@attrs.frozen(kw_only=True)
class Parameter:
    """A parameter of a hand-written kernel, or a named constant, as its compiler saw it."""

    name: str
    spelling: str
    """Its type, for messages."""
    kind: Literal["value", "pointer", "constant", "shared", "texture"]
    dtype: ir.DType | None = None
    """Of the value or of what it points to: a vector's element, and None for a struct or void."""
    size: int = 0
    """In bytes: of the value, of what it points to, or of a whole named constant. 0 is unknown."""
    alignment: int = 1
    """That a pointer's address needs."""
    writable: bool = False
    texture: int | None = None
    """The dimensions of the textures that it takes, if it takes any. 0 stands for all."""


@attrs.frozen
class Entry:
    """A hand-written kernel's parameters, and the most that a work-group of it may have."""

    parameters: tuple[Parameter, ...]
    max_group_size: int
    max_shared: int


@attrs.frozen
class Grid:
    """How many work-groups, their size, and the bytes of each part of their shared memory."""

    groups: tuple[int, ...]
    group_size: tuple[int, ...]
    shared: tuple[int, ...]


class NativeModule(Protocol):
    """Hand-written source, compiled."""

    @property
    def entries(self) -> Mapping[str, Entry]: ...

    @property
    def constants(self) -> Mapping[str, Parameter]:
        """The constant memory that lies outside any kernel, and that the host may fill."""

    def bind(
        self, entry: str, grid: Grid, arguments: Sequence[Any], constants: Mapping[str, View]
    ) -> Launch:
        """All has been checked. Each parameter but the shared ones has an argument: a contiguous
        `View`, a value's bytes, or what `Texturing.texture` gave. Every launch fills `constants`.
        """


@runtime_checkable
class Buildable(Protocol):
    """A driver that compiles source in its own language, which has C's `#line`."""

    def type_name(self, dtype: ir.DType) -> str: ...

    def build(self, source: str, options: Sequence[str]) -> NativeModule:
        """Raises `CompileError` with the compiler's log."""


@attrs.frozen
class Sampling:
    """How an image is read. The meanings are those of `sample`, with an address for each axis."""

    filter: str
    address: tuple[str, ...]
    normalized: bool
    fill: float = 0.0


@runtime_checkable
class Texturing(Protocol):
    """A driver with texture hardware. What that cannot do is an `UnsupportedError`.

    It may have `filter_bits`, the precision of the weights, to which conformance then holds it.
    """

    def image(self, dtype: ir.DType, shape: tuple[int, ...]) -> Any:
        """Memory with 1 to 3 axes, then 1 or 4 channels: float32, or uint8 read as [0, 1]."""

    def fill_image(self, image: Any, texels: View) -> None:
        """Queues a copy from a contiguous view of the same dtype and shape."""

    def texture(self, image: Any, sampling: Sampling) -> tuple[Any, ...]:
        """The kernel arguments that read `image` in this way, and that keep it alive."""


@runtime_checkable
class Capturable(Protocol):
    """A driver that can record launches, and queue them again as one."""

    def capture(self, launches: Sequence[Launch]) -> Launch:
        """A launch that does what `launches` would. Nothing runs now.

        They may be any callables: those that it did not make itself, it calls in their turn.
        """


@runtime_checkable
class Looping(Capturable, Protocol):
    """A driver that can also run a loop of launches as one, with no return to Python."""

    def repeat(self, launch: Launch, times: int) -> Launch:
        """`launch` may be any callable."""

    def repeat_while(self, launch: Launch, buffer: Any, offset: int) -> Launch:
        """For as long as the byte at `offset` is not zero. `launch` is one of the driver's own."""


@attrs.frozen
class Slot:
    """Stands for one of an `Update`'s numbers or, if it has no `code`, for one of its buffers."""

    number: int
    code: str = ""
    """The type, as `struct` spells it."""


@runtime_checkable
class Preparing(Protocol):
    """A driver whose launches can be given other arguments, which is quicker than binding anew.

    If it has a true attribute `takes_ndarrays`, any ndarray in the host's memory will do for a
    buffer, which then starts at that array's first element. If its launches keep scratch memory,
    an attribute `allocated`, the bytes that it has allocated so far, lets the caller limit that.
    """

    def prepare(
        self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> tuple[Launch, Update]:
        """Like `bind`, with `Slot`s for some buffers, offsets and uniforms, but no loop's bound.

        The update holds for all later launches. It need not keep the buffers alive, nor be safe
        while another thread launches.
        """


@runtime_checkable
class Readable(Protocol):
    """A driver that can show the code it generates."""

    def source(self, program: ir.Program) -> str: ...


@runtime_checkable
class ArrayProtocol(Protocol):
    """What code that only handles arrays may rely on."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> ir.DType: ...

    def numpy(self) -> NDArray[Any]: ...

    def clone(self) -> Self: ...


@runtime_checkable
class UnitProtocol(Protocol):
    """What code that only drives units may rely on."""

    def init(self, device: Any = None) -> Self: ...

    def run(self) -> None: ...

    def clone(self, device: Any = None) -> Self: ...
