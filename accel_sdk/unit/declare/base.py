"""What every part of the SDK knows of a unit: its hooks, its ports and its `UnitState`.

All ordinary names on a unit, private ones too, are its author's. So the SDK keeps its own data in
one attribute, and what workflows override has names of the form `__accel_walk__`.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

import attrs
import numpy as np

from accel_sdk.errors import StateError
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare.ports import Port, fields

_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}


class Clock:
    """Ticks whenever any unit or port changes, so that a run can see at a glance that none has."""

    now = 0
    structure = 0  # when last anything did but the value of a `varying` setting
    wired = 0  # when last a port was linked to another unit's

    @classmethod
    def tick(cls) -> None:
        cls.now = cls.structure = cls.now + 1


class Links(NamedTuple):
    """A unit's arrays, sorted by what planning asks of them."""

    all: list[tuple[str, Port, Array]]
    inputs: list[tuple[str, Array]]
    outputs: list[tuple[Array, bool]]  # and whether it owns each
    made: list[Array]  # by the unit itself, inputs aside
    given: list[Array]  # the others
    order: list[list[tuple[str, Port, Array]]]  # in which their shapes are found, once it is known


@attrs.define(eq=False)
class UnitState:
    """What the SDK keeps for a unit. Clones and pickles take the fields that `__init__` does."""

    built: bool = False  # its constructor has returned
    begun: bool = False  # `on_init` has returned
    named: bool = False  # by its user
    version: int = 0  # of its settings and ports
    path: str = ""  # its name within the outermost workflow
    own: dict[str, Array] = attrs.Factory(dict)  # the arrays that it made for its ports
    preset: set[str] = attrs.Factory(set)  # those of them that were given their contents
    numbers: dict[str, float] = attrs.Factory(dict)  # inputs that were given Python numbers
    resized: dict[str, tuple[int, ...]] = attrs.Factory(dict)
    device: Device | None = None
    varying: dict[str, None] = attrs.field(init=False, factory=dict)  # numbers that were changed
    structure: int = attrs.field(init=False, default=0)  # the version of all but their values
    scratch: list[Array] = attrs.field(init=False, factory=list)
    scratch_used: int = attrs.field(init=False, default=0)
    followers: weakref.WeakKeyDictionary[BaseUnit, tuple[str, ...]] = attrs.field(
        init=False, factory=weakref.WeakKeyDictionary
    )
    links: Links | None = attrs.field(init=False, default=None)  # until a port is assigned
    runner: Any = attrs.field(init=False, default=None)
    root: weakref.ref[BaseUnit] | None = attrs.field(init=False, default=None)  # last to plan it

    def changed(self) -> None:
        self.version += 1
        self.structure += 1
        Clock.tick()

    def assigned(self, name: str, old: Any, new: Any) -> None:
        """A setting or a port has been."""
        if type(old) is not type(new) or type(new) not in _NUMBERS:
            self.varying.pop(name, None)
            self.changed()
        elif name in self.varying:
            self.version += 1
            Clock.now += 1
        else:
            self.varying[name] = None
            self.changed()

    def linked_to(self, value: Any) -> None:
        """A port has been given this."""
        self.links = None
        Clock.tick()
        if not isinstance(value, Array) or value.label:
            Clock.wired = Clock.now

    def portable(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.init)


class BaseUnit:
    """The part of `Unit` that running and saving are built on. It knows of neither."""

    name: str
    __accel_state__: UnitState
    __accel_kind__: ClassVar[Literal["unit", "workflow", "unsaved"]] = "unit"
    __accel_inspects__: ClassVar[frozenset[str]] = frozenset()
    """Inputs that it only looks back at, so that they may still be a workflow's results."""

    def steps(self) -> Iterable[Step]:
        """Override it to yield the work of one run, as in `yield kernel.bind(self.x, self.y)`.

        It is called when a setting or an input has changed, and not at every run. So it must
        depend on nothing else, and change nothing. `accel.copy.bind`, `accel.matmul.bind` and
        `accel.repeat` give ready-made steps.
        """
        return ()

    def on_init(self) -> None:
        """Override it for work that is done once, when the ports have their shapes."""

    def on_run(self) -> None:
        """Override it for work on the host, at the unit's place in each run and before its steps.

        It cuts a workflow's plan in two, and no gradient is derived through it, so prefer a kernel.
        """

    def on_clone(self, twin: Self) -> None:
        """Override it to adjust a clone. It is called on the original, before `twin` is planned."""

    @property
    def device(self) -> Device:
        """The device that `init` put it on."""
        if (device := state_of(self).device) is None:
            raise StateError(f"{self.name} is on no device yet: call `init` first")
        return device

    @property
    def random_seed(self) -> int:
        """64 bits from the unit's setting `seed` if it has one, or else from its name.

        So two layers of one workflow differ, and a program gives the same results each time.
        """
        seed = getattr(self, "seed", None)
        if isinstance(seed, int | np.integer):
            return int(seed) % 2**64
        return int.from_bytes(hashlib.sha256(path_of(self).encode()).digest()[:8])

    @classmethod
    def ports(cls) -> Mapping[str, Port]:
        """Maps each port's name to its declaration: its `role`, `shape`, `dtype` and so on."""
        return fields(cls).ports

    def __accel_walk__(self) -> Iterator[BaseUnit]:
        yield self

    def __accel_members__(self) -> Iterator[tuple[str, BaseUnit]]:
        yield "", self

    def __accel_follow__(self, name: str, value: Any) -> None:
        """A field of the unit that it was derived from has been assigned."""
        setattr(self, name, value)


def state_of(unit: BaseUnit) -> UnitState:
    return unit.__accel_state__


def walk(unit: BaseUnit) -> Iterator[BaseUnit]:
    """All the units that run within this one, and then itself."""
    return unit.__accel_walk__()


def members(unit: BaseUnit) -> Iterator[tuple[str, BaseUnit]]:
    """Itself and the units that its user listed in it, each with the prefix of its keys."""
    return unit.__accel_members__()


def path_of(unit: BaseUnit) -> str:
    return state_of(unit).path or unit.name


def scratch_in_use(unit: BaseUnit) -> list[Array]:
    return state_of(unit).scratch[: state_of(unit).scratch_used]


def is_workflow(unit: BaseUnit) -> bool:
    return unit.__accel_kind__ == "workflow"


def works_on_host(unit: BaseUnit) -> bool:
    return getattr(unit.on_run, "__func__", None) is not BaseUnit.on_run


def has_own_backward(unit: BaseUnit) -> bool:
    """Whether its author wrote one, rather than leave it to be derived."""
    backward = getattr(unit, "backward", None)
    return callable(backward) and getattr(backward, "__module__", "") != "accel_sdk.unit.unit"


def initialised(unit: BaseUnit) -> BaseUnit:
    if not state_of(unit).begun:
        raise StateError(f"{unit.name} has no state yet: call `init` first")
    return unit


def home_device(unit: BaseUnit) -> Device | None:
    """Its device, or else that of the first of its arrays to have one."""
    arrays = (array for each in walk(unit) for _, _, array in linked(each) if array.placement)
    devices = (array.device for array in arrays if array.layout.storage.device)
    return state_of(unit).device or next(devices, None)


def linked(unit: BaseUnit) -> Iterator[tuple[str, Port, Array]]:
    """Every array at a port."""
    for name, port in fields(type(unit)).ports.items():
        value = getattr(unit, name)
        for array in value if isinstance(value, tuple) else () if value is None else (value,):
            yield name, port, array


def links_of(unit: BaseUnit) -> Links:
    if (links := unit.__accel_state__.links) is None:
        links = Links([*linked(unit)], [], [], [], [], [])
        for name, port, array in links.all:
            owned = port.role != "input" and owns(unit, name)
            (links.made if owned else links.given).append(array)
            if port.role == "input":
                links.inputs.append((name, array))
            elif port.role == "output":
                links.outputs.append((array, owned))
        state_of(unit).links = links
    return links


def owns(unit: BaseUnit, name: str) -> bool:
    own = state_of(unit).own
    return own.get(name) is getattr(unit, name) or f"{name}[0]" in own
