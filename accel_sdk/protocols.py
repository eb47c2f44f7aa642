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
"""Host memory, as an ndarray with one axis."""
Launch: TypeAlias = Callable[[], object]
"""Queues some work each time that it is called."""
MapMode: TypeAlias = Literal["r", "rw", "w"]
"""Whether mapped memory is read, updated, or overwritten without being read."""
Update: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], object]
"""Takes buffers and Python numbers, and puts each where its `Slot` is."""


@attrs.frozen(kw_only=True)
class DeviceInfo:
    """What a device is, and what it declares that it can do. `Backend.probe` makes these.

    Only the first five fields are required.
    """

    name: str
    """What people call it, such as the hardware's model."""
    kind: Literal["cpu", "gpu"]
    """A "cpu" works in the host's memory."""
    driver: str
    """The name and version of the software that runs it."""
    memory: int
    """How much it has, in bytes."""
    max_allocation: int
    """The size of the largest buffer that it can allocate, in bytes."""
    priority: int = 0
    """With no device asked for, GPUs come before CPUs, and then the highest priority wins."""
    float64: bool = True
    """Whether it has float64. If not, conformance counts the checks in float64 as unsupported."""
    flushes_subnormals: bool = False
    """Whether float32 subnormals may become zero. Conformance widens its bounds for them."""
    contracts: bool = False
    """Whether `a * b + c` may be one fused multiply-add anywhere, and not only in a sum.

    That is what `-ffp-contract=fast` does. Conformance allows for it, and the last bits may then
    differ from other devices', and between modes.
    """
    exact_division: bool = True
    """Whether float32 division and square root are correctly rounded. If not, bounds are wider."""
    survives_fork: bool = False
    """Whether a forked child can go on using a driver that its parent opened."""
    narrow_atomics: bool = False
    """Whether an `Atomic` may add to an array of 8 or 16 bits. If not, such a loop is serial."""
    unaligned: bool = False
    """Whether it can share host memory whose address is no multiple of an element's size."""
    fetching_atomics: bool = False
    """Whether it runs `ir.Fetch`. If not, a kernel that needs one raises `UnsupportedError`.

    A `Fetch` is an `Atomic` that declares a variable with the old value, and that may also be an
    exchange or a compare-and-swap. Match it before `Atomic`, its base class. Both schedules handle
    it, if the dialect's `atomics` give the old value.
    """

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)  # a field that an older pickle lacks gets its default


@attrs.frozen
class View:
    """Where an array lies in a driver's `buffer`, which is what `Driver.allocate` gave.

    `strides` and `offset` count elements, not bytes.
    """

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
        """The array as an ndarray over `memory`, which holds the buffer from byte `start` on."""
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.strides]
        offset = self.offset * size - start if all(self.shape) else 0
        return np.ndarray(self.shape, self.dtype, memory, offset, strides)


class Backend(Protocol):
    """A family of devices, which a plugin offers through the hook `accel_backends`.

    Creating one must not load the vendor's library: `probe` does that.
    """

    @property
    def name(self) -> str:
        """What its devices' specs begin with, such as "opencl"."""

    @property
    def contract(self) -> int:
        """The version of `CONTRACT` that it was written for."""

    def probe(self) -> Sequence[DeviceInfo]:
        """Lists the devices, or raises `DeviceError` with why there are none and the remedy."""

    def open(self, index: int, options: Mapping[str, str]) -> Driver:
        """Returns a driver for the device at `index` in what `probe` gave.

        `options` come from a spec such as "abacus:0,speed=low". An unknown one is a `UsageError`.
        """


class Driver(Protocol):
    """One open device. Work runs in the order it was queued, and any thread may queue it.

    A buffer is any object. It must outlive the work queued on it, and is freed when dropped.
    Offsets and sizes count bytes, and no size is zero.

    These eight methods are all that a driver needs. The other protocols here are optional: a
    driver has one by having its methods, and inherits from nothing. If it has an attribute
    `schedule`, one of `accel_sdk.codegen`'s, then `accel tune` can tune it.
    """

    def allocate(self, nbytes: int) -> Any:
        """A new buffer with undefined contents, or `MemoryError`."""

    def upload(self, buffer: Any, offset: int, data: Bytes) -> None:
        """Copies `data` into `buffer` at `offset`. The caller may then overwrite `data` at once."""

    def download(self, buffer: Any, offset: int, out: Bytes) -> None:
        """Waits for queued work, and fills `out` from `buffer` at `offset`."""

    def copy(self, source: Any, source_offset: int, target: Any, offset: int, nbytes: int) -> None:
        """Queues a copy between ranges that do not overlap."""

    def compile(self, programs: Sequence[ir.Program]) -> Sequence[Any]:
        """Returns an executable, which is any object, for each program. They come in batches."""

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        """Returns a callable that queues one launch of `executable`. All other work is done here.

        `views` match the program's `arrays`. `uniforms` are its scalars, by name.
        """

    def synchronize(self) -> None:
        """Waits for all queued work."""

    def close(self) -> None:
        """Waits for queued work, and releases the device. It is not used again."""


@runtime_checkable
class Mappable(Protocol):
    """A driver that can show its memory to the host, so that `Array.map` copies nothing."""

    def map(
        self, buffer: Any, offset: int, nbytes: int, mode: MapMode
    ) -> AbstractContextManager[Bytes]:
        """Waits for queued work, and gives these bytes of `buffer` for one `with` block.

        `mode` is "r", "rw" or "w". The memory stays addressable for as long as the array lives.
        """


@runtime_checkable
class Shareable(Protocol):
    """A driver that works on host memory in place, as `device.array(ndarray, copy=False)` needs.

    Its `map` shows a buffer itself, not a copy.
    """

    def share(self, memory: Bytes) -> Any:
        """A buffer that is `memory`, and keeps it alive."""


@runtime_checkable
class Addressable(Protocol):
    """A driver whose memory other libraries reach by address, and whose queue is a stream."""

    @property
    def dlpack_device(self) -> tuple[int, int]:
        """DLPack's device type, and the device's number."""

    @property
    def stream_handle(self) -> int:
        """The stream on which it queues its work, as DLPack names streams."""

    def address(self, buffer: Any) -> int:
        """Where `buffer` starts in the device's memory."""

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
    """Hand-written source, compiled. `Buildable.build` makes one."""

    @property
    def entries(self) -> Mapping[str, Entry]:
        """Its kernels, by name."""

    @property
    def constants(self) -> Mapping[str, Parameter]:
        """The constant memory that lies outside any kernel, and that the host may fill."""

    def bind(
        self, entry: str, grid: Grid, arguments: Sequence[Any], constants: Mapping[str, View]
    ) -> Launch:
        """Returns a callable that queues the kernel `entry` on `grid`. All has been checked.

        Each parameter but the shared ones has an argument: a contiguous `View`, a value's bytes, or
        what `Texturing.texture` gave. Every launch fills `constants`.
        """


@runtime_checkable
class Buildable(Protocol):
    """A driver that compiles source for `Device.build`, in a language that has C's `#line`."""

    def type_name(self, dtype: ir.DType) -> str:
        """How its language spells `dtype`, such as "float"."""

    def build(self, source: str, options: Sequence[str]) -> NativeModule:
        """Compiles `source` with these flags, or raises `CompileError` with the compiler's log."""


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
    """A driver that can record launches, such as a workflow's, and queue them again as one."""

    def capture(self, launches: Sequence[Launch]) -> Launch:
        """A launch that does what `launches` would. Nothing runs now.

        They may be any callables: those that it did not make itself, it calls in their turn.
        """


@runtime_checkable
class Looping(Capturable, Protocol):
    """A driver that can also run a time loop as one launch, with no return to Python."""

    def repeat(self, launch: Launch, times: int) -> Launch:
        """A launch that runs `launch`, which may be any callable, `times` over."""

    def repeat_while(self, launch: Launch, buffer: Any, offset: int) -> Launch:
        """A launch that runs `launch` for as long as the byte at `offset` in `buffer` is not zero.

        `launch` is one of the driver's own.
        """


@attrs.frozen
class Slot:
    """Stands for one of an `Update`'s numbers or, if it has no `code`, for one of its buffers."""

    number: int
    code: str = ""
    """The type, as `struct` spells it."""


@runtime_checkable
class Preparing(Protocol):
    """A driver whose launches can be given other arguments, which is quicker than binding anew.

    Calls and plans then give a launch new arrays and scalars, where they would `bind` again.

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
    """A driver that can show the code it generates, for `Kernel.source` and `Kernel.explain`."""

    def source(self, program: ir.Program) -> str:
        """The text that `compile` would build for `program`."""


@runtime_checkable
class ArrayProtocol(Protocol):
    """What code that only handles arrays may rely on."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> ir.DType:
        """The NumPy dtype of its elements."""

    def numpy(self) -> NDArray[Any]:
        """Waits for queued work, and returns a copy as an ndarray."""

    def clone(self) -> Self:
        """A copy on the same device."""


@runtime_checkable
class UnitProtocol(Protocol):
    """What code that only drives units may rely on."""

    def init(self, device: Any = None) -> Self:
        """Makes it ready to run on `device`, and returns it."""

    def run(self) -> None:
        """Queues one run."""

    def clone(self, device: Any = None) -> Self:
        """Returns a unit with equal state and memory of its own."""
