"""The base class of units, and the decorator that defines one."""

from __future__ import annotations

import difflib
import functools
import hashlib
import inspect
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from accel_sdk.errors import ArgumentError, Error, PlacementError, StateError, UsageError
from accel_sdk.runtime import discovery
from accel_sdk.runtime.backends import plugins
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import Step, as_count
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout, as_dtype, as_shape
from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare import naming, settings, typos
from accel_sdk.unit.declare.ports import Port, fields
from accel_sdk.unit.declare.shapes import Dimensions
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.allocation import Clock
from accel_sdk.unit.execute.plan import Planner
from accel_sdk.unit.execute.runner import Controlled, Runner
from accel_sdk.unit.persist import state_dict
from accel_sdk.unit.persist.cloning import Cloner

U = TypeVar("U", bound="Unit")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(attrs.field,))
def define(cls: type[U]) -> type[U]:
    """Makes a unit's annotated attributes its keyword-only, validated settings and ports."""
    if cls.__name__ != "Unit" and not issubclass(cls, Unit):
        raise ArgumentError(f"{cls.__name__} must derive from accel.Unit")
    own_init = "__init__" in vars(cls) or hasattr(cls, "__attrs_init__")
    cls = attrs.define(
        cls,
        slots=False,
        kw_only=True,
        eq=False,
        repr=False,
        init=not own_init,
        on_setattr=attrs.setters.NO_OP,
    )
    for name in set(fields(cls).all) & set(vars(cls.__mro__[-2])) - {"name"}:
        raise UsageError(f"{cls.__name__}.{name} would hide Unit.{name}: choose another name")
    generated = "__attrs_init__" if own_init else "__init__"
    construct = getattr(cls, generated)
    known = {field.alias for field in fields(cls).all.values() if field.init}

    @functools.wraps(construct)
    def checked(self: Unit, *args: Any, **kwargs: Any) -> None:
        if unknown := kwargs.keys() - known:
            raise _no_such(cls, min(unknown))
        try:
            construct(self, *args, **kwargs)
        except (TypeError, ValueError) as error:
            raise _as_ours(cls, error) from None
        self._built = True
        self._label()

    setattr(cls, generated, checked)
    return cls


def _no_such(cls: type, name: str) -> ArgumentError:
    names = [each for each, field in fields(cls).all.items() if field.init]
    closeness, meant = typos.nearest(cls, name, names)
    near = (
        [meant]
        if closeness
        else difflib.get_close_matches(name, fields(cls).all.keys() - {name}, 1)
    )
    hint = f"did you mean `{near[0]}`?" if near else f"it takes {', '.join(names)}"
    return ArgumentError(f"{cls.__name__} has no `{name}`: {hint}")


def _as_ours(cls: type, error: Exception) -> Exception:
    if isinstance(error, Error):
        return error
    kind = ArgumentError if isinstance(error, TypeError) else UsageError
    return kind(f"{cls.__name__}: {error.args[0] if error.args else error}")


@define
class Unit:
    """Settings, ports, and the steps that compute its outputs. Subclass it under `define`."""

    name: str = ""
    _is_workflow: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("accel_sdk.workflow."):
            naming.check_private(cls, Unit)
        inherited = {field.name for field in getattr(cls, "__attrs_attrs__", ())}
        for name in inherited & set(vars(cls)) - set(inspect.get_annotations(cls)):
            raise UsageError(f"{cls.__name__}.{name} needs an annotation to replace the field")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "__attrs_attrs__" not in vars(cls) and vars(cls).get("__annotations__"):
            raise ArgumentError(f"{cls.__name__} declares fields, so it needs @accel.define")
        self = super().__new__(cls)
        self._blank()
        return self

    def _blank(self) -> None:
        self._built = self._begun = self._named = False
        self._version = self._scratch_used = 0
        self._path = ""  # its name within the outermost workflow
        self._own: dict[str, Array] = {}  # the arrays that it made for its ports
        self._preset: set[str] = set()  # those of them that were given their contents
        self._resized: dict[str, tuple[int, ...]] = {}
        self._scratch: list[Array] = []
        self._followers: weakref.WeakKeyDictionary[Unit, tuple[str, ...]] = (
            weakref.WeakKeyDictionary()
        )
        self._device: Device | None = None
        self._runner: Runner | None = None
        self._root: weakref.ref[Unit] | None = None  # the workflow that last planned it

    def steps(self) -> Iterable[Step]:
        """The work of one run. It must depend on nothing but the unit's settings and ports."""
        return ()

    def on_init(self) -> None:
        """Called once, when the ports have their shapes."""

    def on_run(self) -> None:
        """Host work at the unit's place in the order, before its steps."""

    def on_clone(self, twin: Self) -> None:
        """Called on the original, before `twin` is planned."""

    @property
    def device(self) -> Device:
        if self._device is None:
            raise StateError(f"{self.name} is on no device yet: call `init` first")
        return self._device

    @property
    def random_seed(self) -> int:
        """64 bits from the unit's `seed` setting if it has one, or else from its name."""
        seed = getattr(self, "seed", None)
        if isinstance(seed, int | np.integer):
            return int(seed) % 2**64
        return int.from_bytes(hashlib.sha256((self._path or self.name).encode()).digest()[:8])

    def init(self, device: Device | str | None = None) -> Self:
        """Checks the ports, infers shapes, allocates and compiles.

        The default device is that of the unit's arrays, or else `accel.device()`.
        """
        home = self._device or next(self._devices(), None)
        device = discovery.device(home if device is None else device)
        if self._runner is not None and device is not self._device:
            raise PlacementError(f"{self.name} is on {self.device.spec}: clone it to {device.spec}")
        self._start(device)
        self._notify("accel_on_init")
        return self

    def run(self, times: int = 1) -> None:
        """Queues the unit's work. Reading an array waits for it."""
        launch = (self._runner or self._started("run")).launch
        observed = plugins.manager().hook.accel_on_run.get_hookimpls()
        for _ in range(as_count(times)):
            launch()
            if observed:
                self._notify("accel_on_run")

    def clone(self, device: Device | str | None = None) -> Self:
        """A unit with equal state and independent storage, ready to run if this one is."""
        target = self._device if device is None else discovery.device(device)
        units = list(self._tree())
        twins = Cloner(units, target).twins
        for unit in units:
            twins[id(unit)]._device = target
            unit.on_clone(twins[id(unit)])
        twin: Any = twins[id(self)]
        if target is not None:
            twin._start(target)
        for unit in units:
            plugins.manager().hook.accel_on_clone(unit=unit, twin=twins[id(unit)])
        return twin  # type: ignore[no-any-return]

    def scratch(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """In `steps`, an array whose contents matter only within one run."""
        if self._scratch_used == len(self._scratch):
            self._scratch.append(Array(None, label=f"{self.name}.scratch{self._scratch_used}"))
        array = self._scratch[self._scratch_used]
        self._scratch_used += 1
        allocation.resize(array, self.device, as_dtype(dtype), as_shape(shape))
        return array

    def resize(self, **shapes: Sequence[int]) -> None:
        """In `on_run`, gives outputs other shapes. Their consumers follow in the same run."""
        for name, shape in shapes.items():
            port = fields(type(self)).ports.get(name)
            if port is None or port.role != "output" or not allocation.owns(self, name):
                raise UsageError(f"{self.name} has no output of its own called `{name}`")
            self._resized[name] = as_shape(shape)
            allocation.resize(
                self._own[name], self.device, self._own[name].dtype, self._resized[name]
            )

    def derive(self, cls: type[U], **others: Any) -> U:
        """A `cls` that takes every field that both have from this unit, now and when reassigned.

        Its outputs are its own. This is how `backward` makes a gradient unit, and how a trained
        layer is applied to other data.
        """
        outputs = (name for name, port in cls.ports().items() if port.role == "output")
        own = {"name", *outputs, *others}
        shared = tuple(set(fields(cls).all) & set(fields(type(self)).all) - own)
        derived = cls(**{name: getattr(self, name) for name in shared}, **others)
        self._followers[derived] = shared
        return derived

    @classmethod
    def ports(cls) -> Mapping[str, Port]:
        """What the class declares of each port."""
        return fields(cls).ports

    def valid_range(self, name: str) -> tuple[Any, Any] | None:
        """A port's `within`, with its names resolved."""
        dimensions: Dimensions = allocation.resolve(self, self.device)
        return dimensions.bounds(self.ports()[name])

    def parameters(self) -> dict[str, Array]:
        """The trainable arrays, each once, under keys such as "fc1.weights"."""
        return state_dict.arrays(self._members(), ("parameter",))

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Host copies of all parameters, state and counters."""
        return state_dict.read(self._initialised()._members())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes what `state_dict` gave. If any of it does not fit, nothing changes."""
        state_dict.write(self._initialised()._members(), state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state and the scalar settings to one safetensors file, atomically."""
        from accel_sdk.unit.persist import snapshot

        snapshot.save(self._initialised(), path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Takes what `save` wrote, on any backend. If any of it does not fit, nothing changes."""
        from accel_sdk.unit.persist import snapshot

        snapshot.load(self._initialised(), path)

    def __reduce__(self) -> Any:
        from accel_sdk.unit.persist import pickling

        return pickling.reduce(self)

    def __repr__(self) -> str:
        values = (
            (name, getattr(self, name, None)) for name in ("name", *fields(type(self)).settings)
        )
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in values)})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            return super().__setattr__(name, value)
        declared = fields(type(self))
        if name not in declared.all:
            if not hasattr(self, name):
                if difflib.get_close_matches(name, declared.all, 1, 0.75):
                    raise _no_such(type(self), name)
                if self._built:
                    typos.warn_if_meant_for_a_setting(self, name, value)
            return super().__setattr__(name, value)
        if name in declared.counters:
            return super().__setattr__(name, value)
        if name in declared.ports:
            value = self._connect(name, declared.ports[name], value)
        else:
            value = self._validated(declared.all[name], value)
        if name == "name":
            self._named = bool(value)
            value = value or naming.default(type(self))
        super().__setattr__(name, value)
        if self._built:
            self._version += 1
            Clock.now += 1
            self._label()
            for follower, names in self._followers.items():
                if name in names:
                    setattr(follower, name, value)

    def _validated(self, field: attrs.Attribute[Any], value: Any) -> Any:
        if field.init and not field.converter:
            settings.check(type(self), field.name, value)
        try:
            if self._built:  # until then, attrs does this
                value = attrs.setters.validate(
                    self, field, attrs.setters.convert(self, field, value)
                )
        except (TypeError, ValueError) as error:
            raise _as_ours(type(self), error) from None
        return value

    def _connect(self, name: str, port: Port, value: Any) -> Any:
        """What a port holds once it has been given `value`."""
        if port.each and value is None and not self._built:
            count = len(getattr(self, port.each) or ())
            return tuple(self._own.setdefault(f"{name}[{n}]", Array(None)) for n in range(count))
        if port.many and value is not None and port.role == "input":
            if not isinstance(value, list | tuple):
                raise ArgumentError(f"{type(self).__name__}: `{name}` takes a list of arrays")
            return tuple(
                item if isinstance(item, Array) else self._copied(name, item) for item in value
            )
        if port.role == "output" and (self._built or not isinstance(value, Array | None)):
            raise ArgumentError(
                f"{type(self).__name__}: the output `{name}` is an Array that keeps its identity: "
                f"write to {name}[...], or construct the unit with an Array for it"
            )
        if isinstance(value, Array) or (value is None and port.role == "input"):
            return value
        if port.role == "input":
            self._own[name] = self._copied(name, value)
            return self._own[name]
        held: Array | None = getattr(self, name, None)
        if value is not None and held is not None and held.placement and held.layout.storage.device:
            state_dict.overwrite(held, value)
            return held
        array = self._own.setdefault(name, Array(None))
        if value is not None:
            array.placement = self._copied(name, value).layout
            self._preset.add(name)
        return array

    def _copied(self, name: str, value: Any) -> Array:
        try:
            host = transfer.to_host(value, None)
            storage = Storage(None, transfer.as_bytes(host.copy()))
            return Array(Layout.dense(storage, host.dtype, as_shape(host.shape)))
        except Error as error:
            hint = ": pass one of its outputs" if isinstance(value, Unit) else f": {error}"
            raise type(error)(
                f"{type(self).__name__}: `{name}` is a {type(value).__name__}{hint}"
            ) from None

    def _label(self) -> None:
        for name, array in self._own.items():
            array.label = f"{self.name}.{name}"

    def _tree(self) -> Iterator[Unit]:
        """The units within this one, and then itself."""
        yield self

    def _members(self) -> Iterator[tuple[str, Unit]]:
        """The units with ports, each with the prefix of its keys."""
        yield "", self

    def _order(self) -> Sequence[Unit | Controlled]:
        return [self]

    def _planner(self) -> Planner:
        return Planner()

    def _works_on_host(self) -> bool:
        return getattr(self.on_run, "__func__", None) is not Unit.on_run

    def _devices(self) -> Iterator[Any]:
        layouts = (a.placement for unit in self._tree() for _, _, a in allocation.linked(unit))
        return (layout.storage.device for layout in layouts if layout and layout.storage.device)

    def _initialised(self) -> Self:
        if not self._begun:
            raise StateError(f"{self.name} has no state yet: call `init` first")
        return self

    def _started(self, wish: str) -> Runner:
        if not self._begun:
            raise StateError(f"{self.name} cannot {wish} yet: call `init` first")
        if self._runner is None:  # it was unpickled, or has run only as part of a workflow
            self._start(self.device)
        assert self._runner is not None
        return self._runner

    def _start(self, device: Device) -> None:
        for unit in self._tree():
            unit._root = weakref.ref(self)
        runner = Runner(self._order(), device, self._planner())
        runner.prepare()
        for unit in self._tree():
            unit._device = device
            unit._begin()
        self._runner = runner

    def _begin(self) -> bool:
        """Calls `on_init` if that is still due, and says whether it changed anything."""
        version = self._version
        if not self._begun:
            self.on_init()
            self._begun = True
        return version != self._version

    def _notify(self, hook: str) -> None:
        call = getattr(plugins.manager().hook, hook)
        for unit in self._tree() if call.get_hookimpls() else ():
            call(unit=unit)
