"""Steps: work that is described once and launched many times."""

from __future__ import annotations

import abc
import functools
import operator
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, PlacementError, UsageError
from accel_sdk.protocols import Launch
from accel_sdk.runtime.backends.faults import FaultWord
from accel_sdk.runtime.backends.out_of_memory import retry_allocation
from accel_sdk.runtime.memory.layout import Layout

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device


class Step(abc.ABC):
    """Work with its arguments, checked once and launched many times. `Kernel.bind` makes one.

    `step()` queues the work. The first call compiles, and later ones only launch. A unit's `steps`
    yields steps, and does not call them.

    Attributes:
        name: That of its kernel.
        device: Where it runs.
        arguments: What it was bound to, by name.
    """

    name: str
    device: Device
    arguments: Mapping[str, Any]
    _launch: Launch
    _epoch = -1

    def __call__(self) -> None:
        if self._epoch != self.device.epoch:
            for layout in self.reads:
                layout.storage.rely_on()
            for layout in self.writes:
                layout.storage.stale = layout.storage.unreadable
            (self._launch,), self._epoch = link([self]), self.device.epoch
        self._launch()

    def __repr__(self) -> str:
        return f"<Step {self.name} on {self.device.spec}>"

    @property
    def result(self) -> Any:
        """What its kernel returns. Every launch fills the same arrays, and numbers are read now."""
        return None

    @property
    @abc.abstractmethod
    def reads(self) -> Sequence[Layout]:
        """The arrays whose earlier contents it may use."""

    @property
    @abc.abstractmethod
    def writes(self) -> Sequence[Layout]:
        """The arrays that it may change."""

    @property
    @abc.abstractmethod
    def form(self) -> Hashable:
        """Equal for steps that differ at most in their arguments' values."""

    @abc.abstractmethod
    def given(self, changes: Mapping[str, Any]) -> Step:
        """The same step with other values, of the same kinds, for some arguments."""

    @abc.abstractmethod
    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        """Adds what it needs compiled to `programs`, and returns what then makes its launch."""


def link(steps: Sequence[Step]) -> list[Launch]:
    """The launch of each step, with all that they need compiled in one batch."""
    programs: list[ir.Program] = []
    finishers = [step.prepare(programs) for step in steps]
    if programs:
        steps[0].device.compile(programs)
    return [retry_allocation(s.device.driver, f) for s, f in zip(steps, finishers, strict=True)]


def chain(launches: Sequence[Launch], times: int = 1) -> Launch:
    def run() -> None:
        for _ in range(times):
            for launch in launches:
                launch()

    return launches[0] if len(launches) == 1 == times else run


class Guarded:
    """A launch that may fail a guard. `bind` makes it for the word of each thread that calls it."""

    def __init__(
        self, device: Device, bind: Callable[[FaultWord], Launch], writes: Sequence[Layout]
    ) -> None:
        self.writes, self._bind, self._faults = writes, bind, device.faults
        self._launches: dict[FaultWord, Launch] = {}
        self._places = [(layout.storage, layout[1:]) for layout in writes]
        self.bound_to(self._faults.word())

    def bound_to(self, word: FaultWord) -> Launch:
        if word not in self._launches:
            self._launches[word] = self._bind(word)
        return self._launches[word]

    def __call__(self) -> None:
        word = self._faults.own.word or self._faults.word()
        launch = self._launches.get(word) or self.bound_to(word)
        for storage, place in self._places:
            storage.guarded_write = word, place
        word.launch(launch)


def replay(device: Device, launches: Sequence[Launch], times: int = 1) -> Launch:
    """Like `chain`, but recorded as one launch where the driver can do that."""

    def record(bare: Sequence[Launch]) -> Launch:
        if len(bare) > 1 and hasattr(device.driver, "capture"):
            bare = [device.driver.capture(bare)]
        if len(bare) == 1 != times and hasattr(device.driver, "repeat_while"):
            return device.driver.repeat(*bare, times)  # type: ignore[no-any-return]
        return chain(bare, times)

    def bind(word: FaultWord) -> Launch:
        return record([e.bound_to(word) if isinstance(e, Guarded) else e for e in launches])

    if guarded := [each for each in launches if isinstance(each, Guarded)]:
        return Guarded(device, bind, [layout for each in guarded for layout in each.writes])
    return record(launches)


def common_device(what: str, devices: Iterable[tuple[str, Device]]) -> Device | None:
    first: tuple[str, Device] | None = None
    for name, device in devices:
        first = first or (name, device)
        if device is not first[1]:
            raise PlacementError(
                f"{what}: `{first[0]}` is on {first[1].spec} but `{name}` is on {device.spec}: "
                "move one with device.array(...)"
            )
    return first[1] if first else None


class Repeat(Step):
    def __init__(self, times: int, steps: Sequence[Step]) -> None:
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise ArgumentError("repeat takes a count and then steps, such as kernel.bind(...)")
        self.times, self.steps = times, tuple(steps)
        self.name = f"{times} x ({', '.join(step.name for step in steps)})"
        common_device("repeat", ((step.name, step.device) for step in steps))
        self.device = steps[0].device
        self.arguments = {
            f"{n}.{name}": value
            for n, step in enumerate(steps)
            for name, value in step.arguments.items()
        }

    @property
    def form(self) -> Hashable:
        return self.times, *(step.form for step in self.steps)

    def given(self, changes: Mapping[str, Any]) -> Step:
        merged = {**self.arguments, **changes}
        steps = [
            step.given({name: merged[f"{n}.{name}"] for name in step.arguments})
            for n, step in enumerate(self.steps)
        ]
        return Repeat(self.times, steps)

    @functools.cached_property
    def reads(self) -> Sequence[Layout]:
        return [layout for step in self.steps for layout in step.reads]

    @functools.cached_property
    def writes(self) -> Sequence[Layout]:
        return [layout for step in self.steps for layout in step.writes]

    def prepare(self, programs: list[ir.Program]) -> Callable[[], Launch]:
        finishers = [step.prepare(programs) for step in self.steps]
        return lambda: replay(self.device, [finish() for finish in finishers], self.times)


def repeat(times: int, *steps: Step) -> Step:
    """Returns one step that runs `steps` in order, `times` over.

    Where the device can, the whole loop is one launch.
    """
    return Repeat(as_count(times), steps)


def as_count(times: int) -> int:
    try:
        count = operator.index(times)
    except TypeError:
        raise ArgumentError(
            f"the number of times to run must be an integer, not {reprlib.repr(times)}"
        ) from None
    if count < 0:
        raise UsageError(f"the number of times to run cannot be negative, but it is {count}")
    return count
