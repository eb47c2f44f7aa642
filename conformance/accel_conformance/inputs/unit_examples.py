"""Draws instances of a unit class from its declarations, and from its `example` if it has one."""

from __future__ import annotations

import abc
import itertools
import math
import random
import shutil
import tempfile
import types
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

import accel_sdk as accel
from accel_conformance.inputs import long_values, values
from accel_conformance.inputs.context import SEEDS, Context
from accel_conformance.inputs.padded import PaddedArray
from accel_conformance.inputs.scripts import Script
from accel_conformance.inputs.values import Host, Range, Shape
from accel_sdk import ir

T = TypeVar("T")

_SIZE = 6
_LONG = 40  # past every vector's width
_REALS = (0.5, 0.25, 0.1, 0.9, 1.0, 2.0, 0.0)


class Draw(abc.ABC):
    """What a unit's `example` is given.

    A form is one set of the choices that may cost a build, and form 0 takes the first of each.
    Sizes and values change with every example.
    """

    def __init__(self, context: Context, form: int, kind: values.Kind, seed: int) -> None:
        self.form, self.kind, self.rng = form, kind, context.rng(form, seed)
        self._choices = random.Random(int(context.rng(form).integers(2**63)))
        self.folders: list[Path] = []
        floats = ["f4", "f2"] + ["f8"] * context.device.info.float64
        self.dtype = np.dtype(self.choice(*floats))

    def choice(self, *options: T) -> T:
        """One of `options`, the same throughout a form."""
        return self._choices.choice(options) if self.form else options[0]

    @abc.abstractmethod
    def size(self, low: int = 1, high: int | None = None) -> int:
        """An integer from `low` to `high`, both included."""

    def real(self, low: float, high: float) -> float:
        """A float from `low` up to `high`."""
        return low + (high - low) * self._percent() / 100

    @abc.abstractmethod
    def _percent(self) -> int: ...

    def array(
        self, shape: Shape, dtype: DTypeLike | None = None, within: Range | None = None
    ) -> Host:
        kind = np.dtype(self.dtype if dtype is None else dtype)
        return values.filled(self.kind, tuple(shape), kind, self.rng, within)

    def folder(self) -> Path:
        """A new folder. It is removed unless the example fails."""
        self.folders.append(Path(tempfile.mkdtemp(prefix="accel-conform-")))
        return self.folders[-1]

    def tidy(self) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)


class SmallDraw(Draw):
    """Hypothesis picks, and so can shrink a failure."""

    def __init__(self, context: Context, data: st.DataObject, form: int) -> None:
        self._data = data
        self._long = data.draw(st.booleans())  # whether one more size may be long
        kind: values.Kind = data.draw(st.sampled_from(("small", "normal", "sparse")))
        super().__init__(context, form, kind, data.draw(SEEDS))

    def size(self, low: int = 1, high: int | None = None) -> int:
        size = self._data.draw(st.integers(low, low + _SIZE if high is None else high))
        if high is None and self._long and size == low + _SIZE:
            self._long = False
            return self._data.draw(st.integers(size, low + _LONG))
        return size

    def _percent(self) -> int:
        return self._data.draw(st.integers(0, 99))


class StretchedDraw(Draw):
    """Gives the same small sizes for the same `start`, but for the `number`th, which is `long`.

    An `example` derives its other extents from these, so whatever ties them together still holds.
    """

    def __init__(
        self, context: Context, form: int, start: int, number: int | None, long: int
    ) -> None:
        super().__init__(context, form, "normal", start)
        self._small, self._spread = context.rng(form, start, 1), 2 + start
        self._numbers, self._number, self._long = itertools.count(), number, long
        self.stretchable: dict[int, tuple[int, float]] = {}  # by number: the size, and the most

    def size(self, low: int = 1, high: int | None = None) -> int:
        number, most = next(self._numbers), math.inf if high is None else high
        size = int(min(low + 1 + self._small.integers(self._spread), most))
        if most - low > _LONG:  # ordinary draws cover a shorter range
            self.stretchable[number] = size, most
        return int(min(max(self._long, low), most)) if number == self._number else size

    def _percent(self) -> int:
        return int(self._small.integers(100))

    def array(
        self, shape: Shape, dtype: DTypeLike | None = None, within: Range | None = None
    ) -> Host:
        kind = np.dtype(self.dtype if dtype is None else dtype)
        return long_values.spiked(tuple(shape), kind, self.rng, within)


def settings_of(cls: Any) -> dict[str, attrs.Attribute[Any]]:
    """The fields that are neither ports nor the name. Counters are among them."""
    fields = attrs.fields_dict(cls).items()
    return {n: f for n, f in fields if f.init and n != "name" and n not in cls.ports()}


def tokens_of(port: Any) -> list[str]:
    """The words of a port's shape, or none if that is a function."""
    return port.shape.split() if isinstance(port.shape, str) else []


def _annotation(cls: type, name: str) -> Any:
    owner = next(c for c in cls.__mro__ if name in getattr(c, "__annotations__", {}))
    holder = type("Holder", (), {"__annotations__": {name: owner.__annotations__[name]}})
    holder.__module__ = owner.__module__
    try:
        return typing.get_type_hints(holder)[name]
    except (NameError, TypeError):
        return Any


def _options(annotation: Any) -> list[Any]:
    """Values, and `float` where any float will do."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [option for part in parts for option in _options(part)]
    if origin is typing.Literal:
        return list(parts)
    known: dict[Any, list[Any]] = {bool: [False, True], int: [1, 2, 3], types.NoneType: [None]}
    return [float] if annotation is float else known.get(annotation, [])


def _valid(field: attrs.Attribute[Any], value: Any) -> bool:
    try:
        if field.validator is not None:
            field.validator(None, field, field.converter(value) if field.converter else value)  # type: ignore[operator]
    except (TypeError, ValueError):
        return False
    except AttributeError:
        pass  # it needs the unit, and will have its say at construction
    return True


class _Builder:
    def __init__(self, cls: Any, draw: Draw) -> None:
        self.cls, self.draw, self.ports = cls, draw, cls.ports()
        self.given = dict(cls.example(draw)) if hasattr(cls, "example") else {}
        self.fields = attrs.fields_dict(cls)
        settings = self.fields.keys() - self.ports.keys()
        self.keywords = {n: v for n, v in self.given.items() if n in settings}
        self.extents = {n: v for n, v in self.given.items() if n not in self.fields}
        self.named = {token for port in self.ports.values() for token in tokens_of(port)}
        if unknown := set(self.extents) - self.named:
            raise accel.ArgumentError(
                f"{cls.__name__}.example gives `{min(unknown)}`, which is not one of its settings, "
                "ports or dimensions"
            )

    def setting(self, name: str, field: attrs.Attribute[Any]) -> Any:
        draw, annotation = self.draw, _annotation(self.cls, name)
        if annotation is int and name in self.named:
            return draw.size()
        reals = [real for real in _REALS if _valid(field, real)]
        options = [o for o in _options(annotation) if (reals if o is float else _valid(field, o))]
        if field.default is not attrs.NOTHING:
            options.insert(0, attrs.NOTHING)
        if not options:
            raise self.stuck(f"values for `{name}`")
        option = draw.choice(*options)
        return reals[draw.size(0, len(reals) - 1)] if option is float else option

    def stuck(self, what: str) -> accel.Error:
        return accel.ArgumentError(
            f"the declarations of {self.cls.__name__} give no {what}, so no example can be made: "
            "give it a classmethod `example(cls, draw)` that returns them, or check an instance"
        )

    def value(self, name: str) -> Any:
        if name in self.keywords or name not in self.fields:
            return self.keywords.get(name, self.extents.get(name))
        default = self.fields[name].default
        return None if default is attrs.NOTHING else default

    def dimension(self, token: str) -> tuple[int, ...]:
        if token.isdigit():
            return (int(token),)
        value = None if token in self.ports else self.value(token)
        if value is None and hasattr(self.cls, token) and token not in self.fields:
            value = getattr(self.cls(**self.keywords), token)
        if value is None:
            rank = self.draw.choice(1, 2) if token == "..." else 1
            value = tuple(self.draw.size() for _ in range(rank))
            if token != "_":
                self.extents[token] = value
        return tuple(np.atleast_1d(value).tolist())

    def learn(self, tokens: list[str], shape: Shape) -> None:
        at, spare = 0, len(shape) - len(tokens) + 1
        for token in tokens:
            extents = shape[at : (at := at + (spare if token == "..." else 1))]
            if token != "_" and not token.isdigit():
                self.extents.setdefault(token, extents)

    def dtype(self, declared: Any) -> ir.DType:
        if isinstance(declared, str) and declared in self.fields:
            other = self.value(declared)
            other = other[0] if isinstance(other, list | tuple) else other
            declared = other.dtype if isinstance(other, np.ndarray | accel.Array) else other
        elif callable(declared) and not isinstance(declared, type):
            declared = declared(self.cls(**self.keywords))
        if not isinstance(declared, tuple):
            return np.dtype(self.draw.dtype if declared is None else declared)
        options = [np.dtype(each) for each in declared]
        if self.draw.dtype in options:  # floats of one unit mostly have to agree
            options = [self.draw.dtype] * len(options) + [o for o in options if o.kind != "f"]
        return self.draw.choice(*options)

    def array(self, name: str, shape: Any, dtype: ir.DType) -> Any:
        port = self.ports[name]
        if not isinstance(shape, tuple):
            return shape
        within = port.within and tuple(
            self.dimension(end)[0] if isinstance(end, str) else end for end in port.within
        )
        return self.draw.array(shape, dtype, within)

    def shapes(self, name: str) -> Any:
        port = self.ports[name]
        if port.optional and not self.draw.choice(True, False):
            return None
        if isinstance(port.shape, str):
            shapes = [
                tuple(n for token in port.shape.split() for n in self.dimension(token))
                for _ in range(self.draw.choice(2, 1, 3) if port.many else 1)
            ]
            return shapes if port.many else shapes[0]
        try:
            shape = port.shape(self.cls(**self.keywords))
        except (AttributeError, TypeError):
            if port.optional:
                return None
            raise self.stuck(f"shape for `{name}`") from None
        return None if shape is None else tuple(shape)

    def build(self) -> dict[str, Any]:
        for name, field in settings_of(self.cls).items():
            if name not in self.keywords and not field.metadata:
                if (value := self.setting(name, field)) is not attrs.NOTHING:
                    self.keywords[name] = value
        for name in self.ports.keys() & self.given.keys():
            if isinstance(given := self.given[name], tuple | np.ndarray):
                shape = given if isinstance(given, tuple) else given.shape
                self.learn(tokens_of(self.ports[name]), shape)
        wanted = [n for n, port in self.ports.items() if port.role == "input" or n in self.given]
        late = {n for n in wanted if callable(self.ports[n].shape) and n not in self.given}
        late |= {n for n in wanted if any(self.ports[n].dtype is m for m in late)}
        for name in sorted(wanted, key=lambda name: name in late):
            shapes = self.given[name] if name in self.given else self.shapes(name)
            dtype = self.dtype(self.ports[name].dtype)
            if isinstance(shapes, list) and self.ports[name].many:
                self.keywords[name] = [self.array(name, shape, dtype) for shape in shapes]
            elif shapes is not None:
                self.keywords[name] = self.array(name, shapes, dtype)
        return self.keywords


def arrays_at(unit: accel.Unit, *roles: str) -> Iterator[tuple[str, accel.Array]]:
    """The arrays in use at these ports. Those of a list are named like `inputs[0]`."""
    for name, port in unit.ports().items():
        held = getattr(unit, name)
        if port.role in roles and held is not None:
            for n, array in enumerate(held if port.many else [held]):
                if array.placement is not None:
                    yield f"{name}[{n}]" if port.many else name, array


def by_port(labelled: Mapping[str, Host]) -> dict[str, Any]:
    """Gathers arrays that are named as by `arrays_at` into what each port holds."""
    ports: dict[str, Any] = {}
    for label, host in labelled.items():
        name, listed, _ = label.partition("[")
        ports[name] = [*ports.get(name, []), host] if listed else host
    return ports


def steps_of(unit: accel.Unit) -> list[accel.Step]:
    given = unit.steps()
    return [given] if isinstance(given, accel.Step) else list(given or ())


def keywords_for(cls: type[accel.Unit], draw: Draw) -> dict[str, Any]:
    return _Builder(cls, draw).build()


def script(cls: type, keywords: Mapping[str, Any], device: accel.Device) -> str:
    """A program that makes the unit and checks it."""
    text = Script()
    name = text.name(cls)
    given = [f"    {key}={text.value(value, device.spec)}," for key, value in keywords.items()]
    text.lines += [f"unit = {name}(", *given, ")"]
    return text.call("check_unit", "unit", f"device={device.spec!r}")


def construct(
    cls: type[accel.Unit], keywords: Mapping[str, Any], draw: Draw, device: accel.Device
) -> accel.Unit:
    """An initialised unit, with its inputs in this form's layout and drawn parameters."""
    layout = draw.choice("dense", *values.LAYOUTS)
    padded = {
        name: PaddedArray(device, values.arranged(value, layout)).array
        for name, value in keywords.items()
        if isinstance(value, np.ndarray) and name in cls.ports() and layout != "dense"
        if cls.ports()[name].role == "input"
    }
    unit = cls(**{**keywords, **padded}).init(device)
    for name, array in arrays_at(unit, "parameter", "state"):
        port = cls.ports()[name]
        if name not in keywords and (port.role == "parameter" or port.within):
            array[...] = draw.array(array.shape, array.dtype, unit.valid_range(name))
    return unit
