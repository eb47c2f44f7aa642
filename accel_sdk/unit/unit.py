"""The base class of units, and the decorator that defines one."""

import difflib
import functools
import inspect
import os
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar, dataclass_transform

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from accel_sdk.errors import ArgumentError, PlacementError, StateError, UsageError
from accel_sdk.runtime import discovery
from accel_sdk.runtime.backends import plugins
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import as_count
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import as_dtype, as_shape
from accel_sdk.unit.declare import assignment, base, description, typos
from accel_sdk.unit.declare.base import BaseUnit, UnitState, initialised, members, state_of, walk
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.execute.plan import Planner
from accel_sdk.unit.execute.runner import Controlled, Runner, begin
from accel_sdk.unit.gradients import derived
from accel_sdk.unit.persist import pickling, snapshot, state_dict
from accel_sdk.unit.persist.cloning import Cloner

U = TypeVar("U", bound="Unit")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(attrs.field,))
def define(cls: type[U]) -> type[U]:
    """A decorator that makes the annotated attributes of a `Unit` class its settings and ports.

    It is attrs underneath. The constructor takes them as keywords. A setting is checked against its
    annotation, and may be an `attrs.field(validator=...)`. A port is declared with `input`,
    `output`, `state` or `parameter`.
    """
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
    taken = {name for base in cls.__mro__[-3:-1] for name in vars(base)}  # by Unit and BaseUnit
    for name in set(fields(cls).all) & taken - {"name", "backward"}:
        raise UsageError(f"{cls.__name__}.{name} would hide Unit.{name}: choose another name")
    generated = "__attrs_init__" if own_init else "__init__"
    construct = getattr(cls, generated)
    known = {field.alias: field for field in fields(cls).all.values() if field.init}
    positional = [name for name, field in known.items() if not field.kw_only]
    required = [name for name, field in known.items() if field.default is attrs.NOTHING]

    @functools.wraps(construct)
    def checked(self: "Unit", *args: Any, **kwargs: Any) -> None:
        if len(args) > len(positional):
            raise assignment.not_by_position(cls)
        if unknown := kwargs.keys() - known:
            raise assignment.no_such_field(cls, min(unknown))
        given = *positional[: len(args)], *kwargs
        if missing := [name for name in required if name not in given]:
            listed = ", ".join(f"{name}=..." for name in missing)
            raise ArgumentError(f"{cls.__name__} has no default for `{missing[0]}`: pass {listed}")
        try:
            construct(self, *args, **kwargs)
        except (TypeError, ValueError) as error:
            raise assignment.as_sdk_error(cls, error) from None
        state_of(self).built = True
        assignment.label(self)

    checked.__doc__ = description.docstring(cls)
    checked.__signature__ = description.signature(construct)  # type: ignore[attr-defined]
    setattr(cls, generated, checked)
    return cls


@define
class Unit(BaseUnit):
    """Settings, ports, and the steps that compute its outputs. Subclass it under `@accel.define`.

    Construct it with keywords, call `init`, and then `run` as often as you like. Settings and
    inputs may be assigned at any time, and the next run uses them.

    A subclass overrides `steps`. Conformance also calls two methods if it has them:

    - `reference(**ports)` takes the inputs and state as ndarrays, and returns a dict of the
      outputs and the new state.
    - `example(cls, draw)` returns settings and inputs to check it with, where those cannot be
      drawn from its declarations.
    """

    name: str = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        inherited = {field.name for field in getattr(cls, "__attrs_attrs__", ())}
        for name in inherited & set(vars(cls)) - set(inspect.get_annotations(cls)):
            raise UsageError(
                f"{cls.__name__}.{name} needs an annotation to replace the field that it inherits: "
                f"write `{name}: <type> = ...`"
            )

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if "__attrs_attrs__" not in vars(cls) and vars(cls).get("__annotations__"):
            raise ArgumentError(f"{cls.__name__} declares fields, so it needs @accel.define")
        if len(args) > 1:
            assignment.check_listed(cls, args)
        self = super().__new__(cls)
        self.__accel_state__ = UnitState()
        return self

    def init(self, device: Device | str | None = None) -> Self:
        """Checks the ports, infers shapes, allocates and compiles. Returns the unit.

        `device` is a Device or a spec such as "cpu". The default is that of the unit's arrays, or
        else `accel.device()`.
        """
        device = discovery.device(base.home_device(self) if device is None else device)
        if state_of(self).runner is not None and device is not self.device:
            raise PlacementError(
                f"{self.name} is on {self.device.spec} already, and cannot move: "
                f"clone it to {device.spec} with .clone({device.spec!r})"
            )
        _start(self, device)
        _notify(self, "accel_on_init")
        return self

    def run(self, times: int = 1) -> None:
        """Queues the unit's work, `times` over. Reading an array waits for it."""
        launch = (self.__accel_state__.runner or runner_of(self, "run")).launch
        observed = plugins.manager().hook.accel_on_run.get_hookimpls()
        for _ in range(as_count(times)):
            launch()
            if observed:
                _notify(self, "accel_on_run")

    def clone(self, device: Device | str | None = None) -> Self:
        """Returns a unit with equal state and memory of its own, ready to run if this one is.

        `device` is where to put it. The default is this unit's.
        """
        target = state_of(self).device if device is None else discovery.device(device)
        units = list(walk(self))
        twins = Cloner(units, target).twins
        for unit in units:
            state_of(twins[id(unit)]).device = target
            unit.on_clone(twins[id(unit)])
        twin: Any = twins[id(self)]
        if target is not None:
            _start(twin, target)
        for unit in units:
            plugins.manager().hook.accel_on_clone(unit=unit, twin=twins[id(unit)])
        return twin  # type: ignore[no-any-return]

    def scratch(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """For use in `steps`: returns an Array whose contents matter only within one run."""
        state = state_of(self)
        if state.scratch_used == len(state.scratch):
            state.scratch.append(Array(None, label=f"{self.name}.scratch{state.scratch_used}"))
        array = state.scratch[state.scratch_used]
        state.scratch_used += 1
        allocation.resize(array, self.device, as_dtype(dtype), as_shape(shape))
        return array

    def resize(self, **shapes: Sequence[int]) -> None:
        """For use in `on_run`: gives outputs other shapes, as in `self.resize(y=(3, 4))`.

        The units that read them follow in the same run.
        """
        for name, shape in shapes.items():
            port = fields(type(self)).ports.get(name)
            if port is None or port.role != "output" or not base.owns(self, name):
                raise UsageError(f"{self.name} has no output of its own called `{name}`")
            array = state_of(self).own[name]
            state_of(self).resized[name] = shape = as_shape(shape)
            allocation.resize(array, self.device, array.dtype, shape)

    def derive(self, cls: type[U], **others: Any) -> U:
        """Returns a `cls` that shares this unit's settings and ports of the same names.

        It follows when they are assigned later. Its outputs are its own, and `others` are further
        keywords for `cls`, which are not shared. This is how a `backward` makes a gradient unit,
        and how a trained layer is applied to other data.
        """
        outputs = (name for name, port in cls.ports().items() if port.role == "output")
        own = {"name", *outputs, *others}
        shared = tuple(set(fields(cls).all) & set(fields(type(self)).all) - own)
        follower = cls(**{name: getattr(self, name) for name in shared}, **others)
        state_of(self).followers[follower] = shared
        return follower

    def backward(self, *cotangents: Any, **named: Any) -> Any:
        """Returns the unit that computes this one's gradients, and that runs after it.

        It takes the gradient of some loss by each output, by position with `y` first or by name:
        `backward(dy)`, or `backward(dy, dmask=...)`. One that is left out counts as zero. The
        result has an output `dp` for each float input or parameter `p`, unless `need_dp=False`.

        By default it is derived from `steps`. Override this method to give one of your own, made
        with `derive`. `units.backpropagate` calls it for each layer of a network.
        """
        return derived.gradient_of(self, cotangents, named)

    def valid_range(self, name: str) -> tuple[Any, Any] | None:
        """The `within` of the port of this name, as two numbers, or None if it has none."""
        return allocation.resolve(self, self.device).bounds(self.ports()[name])

    def parameters(self) -> dict[str, Array]:
        """Returns the trainable Arrays, each once, under keys such as "fc1.weights"."""
        return state_dict.arrays(members(self), ("parameter",))

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Returns all parameters, state and counters as ndarrays, under keys like "fc1.bias"."""
        return state_dict.read(initialised(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave. If any of it does not fit, nothing changes."""
        state_dict.write(initialised(self), state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state and the scalar settings to one safetensors file, atomically."""
        snapshot.save(initialised(self), path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Restores what `save` wrote, on any backend. If any does not fit, nothing changes."""
        snapshot.restore(initialised(self), snapshot.read(path), path)

    def __reduce__(self) -> Any:
        return pickling.reduce(self)

    def __repr__(self) -> str:
        names = "name", *fields(type(self)).settings
        values = ", ".join(f"{name}={getattr(self, name, None)!r}" for name in names)
        return f"{type(self).__name__}({values})"

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            return super().__setattr__(name, value)
        declared = fields(type(self))
        if name not in declared.all:
            if not hasattr(self, name):
                if difflib.get_close_matches(name, declared.all, 1, 0.75):
                    raise assignment.no_such_field(type(self), name)
                if state_of(self).built:
                    typos.warn_if_meant_for_a_setting(self, name, value)
            return super().__setattr__(name, value)
        if name in declared.counters:
            return super().__setattr__(name, value)
        state = state_of(self)
        if name in declared.ports:
            value = assignment.connect(self, name, declared.ports[name], value)
        else:
            value = assignment.validated(self, declared.all[name], value)
            for follower, names in state.followers.items() if state.followers else ():
                if name in names:
                    assignment.check_follower(self, follower, name, value)
        if name == "name":
            state.named = bool(value)
            value = value or assignment.default_name(type(self).__name__)
        old = vars(self).get(name)
        super().__setattr__(name, value)
        if name in declared.ports:
            state.linked_to(value)
        if state.built:
            state.assigned(name, old, value)
            if name == "name" or name in declared.ports:
                assignment.label(self)
            for follower, names in state.followers.items() if state.followers else ():
                if name in names:
                    follower.__accel_follow__(name, value)

    def __accel_order__(self) -> Sequence[BaseUnit | Controlled]:
        """What one run of it runs."""
        return [self]

    def __accel_planner__(self) -> Planner:
        return Planner()

    @classmethod
    @functools.cache
    def __accel_gradient__(cls) -> "type[Unit]":
        bases = derived.DerivedGradient, Unit
        return define(type(f"{cls.__name__}Gradient", bases, derived.namespace(cls)))


def runner_of(unit: Unit, action: str) -> Runner:
    state = state_of(unit)
    if not state.begun:
        raise StateError(f"{unit.name} cannot {action} yet: call `init` first")
    # It has none if it was unpickled, or has run only as part of a workflow.
    return state.runner or _start(unit, unit.device)


def _start(root: Unit, device: Device) -> Runner:
    for prefix, unit in members(root):
        state_of(unit).path = state_of(unit).path or prefix.removesuffix(".")
    for unit in walk(root):
        state_of(unit).root = weakref.ref(root)
    runner = Runner(root.__accel_order__(), device, root.__accel_planner__())
    runner.prepare()
    for unit in walk(root):
        state_of(unit).device = device
        begin(unit)
    state_of(root).runner = runner
    return runner


def _notify(root: Unit, hook: str) -> None:
    call = getattr(plugins.manager().hook, hook)
    for unit in walk(root) if call.get_hookimpls() else ():
        call(unit=unit)
