"""The ports, settings and steps of the unit that `Unit.backward` makes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import attrs
import numpy as np

from accel_sdk.errors import ArgumentError, ShapeError, StateError, UsageError
from accel_sdk.frontend.numbers import ARRAY_DTYPES
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.unit.declare import ports
from accel_sdk.unit.declare.base import BaseUnit, UnitState, is_workflow, state_of, works_on_host
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.gradients.reverse import reversed_steps
from accel_sdk.unit.gradients.trace import Trace, Variable
from accel_sdk.unit.persist import pickling


def float_ports(cls: type[BaseUnit], *roles: str) -> list[str]:
    """Those that may hold real floats, as far as their declarations say, with `y` first."""

    def may_be_float(dtype: Any) -> bool:
        if isinstance(dtype, str) and dtype in cls.ports():
            return may_be_float(cls.ports()[dtype].dtype)
        is_field = isinstance(dtype, str) and dtype in fields(cls).all
        if dtype is None or is_field or (callable(dtype) and not isinstance(dtype, type)):
            return True
        options = dtype if isinstance(dtype, tuple) else [dtype]
        return any(np.dtype(option).kind == "f" for option in options)

    names = (
        n for n, port in cls.ports().items() if port.role in roles and may_be_float(port.dtype)
    )
    return sorted(names, key=lambda name: name != "y")


def float_results(cls: type[BaseUnit]) -> list[str]:
    """The ports that can take a cotangent, in the order in which `backward` takes them."""
    names = float_ports(cls, "output", "state")
    return sorted(names, key=lambda name: name != "y" and cls.ports()[name].role == "state")


class DerivedGradient(BaseUnit):
    """Has a unit's settings, its ports as inputs, and an output `dp` for each float port `p`."""

    __accel_forward__: Any
    __accel_source__: ClassVar[Any]  # the class of that unit
    __accel_names__: ClassVar[Mapping[str, str]]  # what it calls each of that unit's fields

    def steps(self) -> Iterator[Step]:
        if not state_of(forward := self.__accel_forward__).begun:
            raise StateError(f"`init` {forward.name} first, or list both in a Workflow")
        values = {theirs: getattr(self, own) for theirs, own in self.__accel_names__.items()}
        trace = Trace(forward, values, self.device)
        cotangents = dict(self._paired(trace, float_results(type(forward))))
        inputs = float_ports(type(forward), "input", "parameter")
        gradients = dict(self._paired(trace, [n for n in inputs if _shape(n, self) is not None]))

        def allocate(layout: Layout) -> Array:
            return self.scratch(layout.shape, layout.dtype)  # type: ignore[attr-defined, no-any-return]

        yield from reversed_steps(trace, cotangents, gradients, allocate)

    def _paired(self, trace: Trace, names: list[str]) -> Iterator[tuple[Variable, Array]]:
        """The variables at these ports, each with its array at the port `d<name>`."""
        for name in names:
            if (held := getattr(self, f"d{name}")) is None:
                continue
            variables, arrays = trace.ports[name], held if isinstance(held, tuple) else (held,)
            found, wanted = [a.shape for a in arrays], [v.layout.shape for v in variables]
            if not variables or any(v.layout.dtype.kind != "f" for v in variables):
                raise UsageError(f"`{name}` holds no floats, so it takes no `d{name}`")
            if found != wanted:
                shapes = (", ".join(map(str, each)) for each in (found, wanted))
                raise ShapeError("`d{}` has shape {}, but must have {}".format(name, *shapes))
            yield from zip(variables, arrays, strict=True)

    def __accel_follow__(self, name: str, value: Any) -> None:
        setattr(self, self.__accel_names__[name], value)

    def __reduce__(self) -> Any:
        """Its class has no name to import, and so is made again from the forward unit's."""
        _, (_, state), attributes = pickling.reduce(self)
        return _restored, (pickling.portable(self.__accel_source__), state), attributes


def _restored(forward: Any, state: dict[str, Any]) -> BaseUnit:
    cls = forward.__accel_gradient__()
    unit: BaseUnit = cls.__new__(cls)
    unit.__accel_state__ = UnitState(**state)
    return unit


def _shape(name: str, unit: DerivedGradient) -> Any:
    """That of the gradient by a port, or None if there is none."""
    held = getattr(unit, unit.__accel_names__[name])
    arrays = held if isinstance(held, tuple) else [held]
    are_floats = all(a is not None and a.placement and a.dtype.kind == "f" for a in arrays)
    if not (getattr(unit, f"need_d{name}") and arrays and are_floats):
        return None
    return [array.shape for array in arrays] if isinstance(held, tuple) else held.shape


def namespace(cls: type[BaseUnit]) -> dict[str, Any]:
    """The body of the class of a unit's gradient."""
    declared = fields(cls)
    inputs, results = float_ports(cls, "input", "parameter"), float_results(cls)
    needs = [f"need_d{name}" for name in inputs]
    taken = {f"d{name}" for name in inputs + results}.union(needs)
    names = {}
    for name in (*declared.settings, *declared.ports):
        own = name
        while own in taken or (own != name and own in declared.all):  # such as a grid's `dx`
            own += "_"
        if not name.startswith("_"):
            names[name] = own
            taken.add(own)
    body: dict[str, Any] = {names[n]: attrs.field() for n in declared.settings if n in names}
    body |= {name: attrs.field(default=True) for name in needs}
    for name, port in declared.ports.items():
        body[names[name]] = ports.input(
            ports.any_shape, ARRAY_DTYPES, optional=True, many=port.many
        )
    for name in results:
        many = declared.ports[name].many
        body[f"d{name}"] = ports.input(ports.any_shape, names[name], optional=True, many=many)
    for name in inputs:
        each = names[name] if declared.ports[name].many else None
        body[f"d{name}"] = ports.output(functools.partial(_shape, name), names[name], each=each)
    outputs = (names[name] for name, port in declared.ports.items() if port.role == "output")
    return body | {
        "__annotations__": dict.fromkeys(body, Any) | dict.fromkeys(needs, bool),
        "__doc__": f"The gradients of `{cls.__name__}`, derived from its steps.",
        "__module__": __name__,
        "__accel_inspects__": frozenset(outputs),
        "__accel_source__": cls,
        "__accel_names__": names,
    }


def gradient_of(unit: Any, cotangents: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
    cls = type(unit)
    if is_workflow(unit):
        raise UsageError(f"{unit.name} is a workflow: give it to `units.backpropagate`")
    if works_on_host(unit):
        raise UsageError(
            f"no gradient can follow what {cls.__name__}.on_run does on the host: "
            "write a `backward`, or move that work to a unit of its own"
        )
    results = [f"d{name}" for name in float_results(cls)]
    if not (results and float_ports(cls, "input", "parameter")):
        raise UsageError(
            f"{unit.name} has no gradient: that needs both an input and an output of floats"
        )
    given = dict(zip(results, cotangents, strict=False), **named)
    needs = {f"need_d{name}" for name in float_ports(cls, "input", "parameter")}
    is_known = len(given) == len(cotangents) + len(named) and given.keys() <= {*results, *needs}
    if not is_known or all(given.get(name) is None for name in results):
        raise ArgumentError(
            f"{cls.__name__}.backward takes at least one of {', '.join(results)} (the gradient of "
            f"the loss by that output), and may take {', '.join(sorted(needs))}"
        )
    derived = cls.__accel_gradient__()
    shared = {own: getattr(unit, theirs) for theirs, own in derived.__accel_names__.items()}
    gradient = derived(**shared, **given)
    gradient.__accel_forward__ = unit
    state_of(unit).followers[gradient] = tuple(derived.__accel_names__)
    return gradient
