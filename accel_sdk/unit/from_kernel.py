"""Units that are one kernel."""

import functools
import importlib
import numbers
import operator
import pickle
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np

from accel_sdk.errors import ArgumentError, UsageError
from accel_sdk.frontend.interface import ReturnedArray, ReturnedNumber
from accel_sdk.frontend.numbers import ARRAY_DTYPES
from accel_sdk.frontend.translate import Translation
from accel_sdk.runtime.kernel import Kernel
from accel_sdk.runtime.launch.series import Series
from accel_sdk.runtime.launch.step import Step
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.wrappers import wrapper
from accel_sdk.unit.declare import ports
from accel_sdk.unit.declare.base import state_of
from accel_sdk.unit.gradients.trace import placeholder
from accel_sdk.unit.unit import Unit, define

_SCALARS = {"int": int, "float": float, "bool": bool, "str": str}


@attrs.frozen
class Recipe:
    """All that a class is made from."""

    kernel: Kernel
    parameters: tuple[str, ...]
    outputs: tuple[str, ...]
    numbers: tuple[str, ...] = ()  # what was declared as nothing, and then given a number

    def __reduce__(self) -> Any:
        """It unpickles as its class."""
        function = self.kernel.function
        if "<" in function.__qualname__:
            raise pickle.PicklingError(f"define {self.kernel.name} at the top level of a module")
        place = function.__module__, function.__qualname__, self.kernel.fastmath
        return _imported, (*place, self.parameters, self.outputs, self.numbers)


def as_unit(
    kernel: Callable[..., Any] | None = None,
    *,
    parameters: Collection[str] = (),
    outputs: Sequence[str] = ("y",),
) -> Any:
    """Returns a unit class for a kernel that returns its results. It also works as a decorator.

    Each of the kernel's parameters is an input, which is optional if its default is None. It is a
    setting instead if it has another default, is annotated as `int`, `float`, `bool`, `str` or
    `Const`, or is given a number. The unit has a gradient, and its `reference` is the kernel run
    as plain Python.

    Args:
        kernel: A kernel, or a function in the kernel language.
        parameters: The names of those that are trainable. They start as the arrays they are given.
        outputs: A name for the port of each result.
    """
    if kernel is None:
        return functools.partial(as_unit, parameters=parameters, outputs=outputs)
    kernel = kernel if isinstance(kernel, Kernel) else _kernel_of(kernel, False)
    trained, results = ((x,) if isinstance(x, str) else tuple(x) for x in (parameters, outputs))
    declared = kernel.signature.parameters
    if unknown := set(trained) - set(declared):
        raise ArgumentError(f"{kernel.name} has no parameter `{min(unknown)}` to train")
    if "name" in declared:
        raise UsageError(f"every unit has a `name`: rename that parameter of {kernel.name}")
    if taken := set(results) & set(declared):
        raise UsageError(
            f"{kernel.name} has a parameter `{min(taken)}`, so no output can have that name: have "
            "it return its result instead of storing it, or choose a name with `outputs=`"
        )
    if not (results and len(set(results)) == len(results) and all(map(str.isidentifier, results))):
        raise ArgumentError(f"`outputs` takes a different name for each result, not {outputs!r}")
    return _class_of(Recipe(kernel, trained, results))


@define
class KernelUnit(Unit):
    __accel_recipe__: ClassVar[Recipe]

    def __new__(cls, *args: Any, **given: Any) -> Any:
        inputs = ports.fields(cls).inputs
        names = tuple(name for name in inputs if isinstance(given.get(name), numbers.Number))
        if names and "__accel_recipe__" in vars(cls):
            cls = _class_of(attrs.evolve(cls.__accel_recipe__, numbers=names))
        return super().__new__(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        is_weak = type(value) in (int, float) and name in self.__accel_recipe__.parameters
        super().__setattr__(name, np.float32(value) if is_weak else value)  # which widens nothing

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        """Float matrices of one shape. For a kernel that takes others, check an instance."""
        shape = draw.size(), draw.size()
        return {name: draw.array(shape) for name, p in cls.ports().items() if p.role != "output"}

    def steps(self) -> Iterator[Step]:
        recipe = self.__accel_recipe__
        names = *recipe.kernel.signature.parameters, *recipe.outputs
        yield _storing(recipe).bind(*(getattr(self, name) for name in names))

    def reference(self, **arrays: Any) -> dict[str, Any]:
        kernel, outputs = self.__accel_recipe__.kernel, self.__accel_recipe__.outputs
        given = {name: getattr(self, name) for name in kernel.signature.parameters} | arrays
        return dict(zip(outputs, _each(kernel.apply(kernel.python, given)), strict=True))


@functools.cache
def _kernel_of(function: Callable[..., Any], fastmath: bool) -> Kernel:
    return Kernel(function, fastmath)


def _imported(module: str, name: str, fastmath: bool, *rest: Any) -> type[Any]:
    """The name may hold the kernel, its plain function, or the class if `as_unit` decorated it."""
    found = operator.attrgetter(name)(importlib.import_module(module))
    if isinstance(found, type):
        found = found.__accel_recipe__.kernel  # type: ignore[attr-defined]
    kernel = found if isinstance(found, Kernel) else _kernel_of(found, fastmath)
    return _class_of(Recipe(kernel, *rest))


def _each(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def _constants(kernel: Kernel) -> set[str]:
    return kernel._constants  # noqa: SLF001


@functools.cache
def _class_of(recipe: Recipe) -> type[Any]:
    kernel, body, types = recipe.kernel, dict[str, Any](), dict[str, Any]()
    for name, parameter in kernel.signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise UsageError(f"{kernel.name} takes `{parameter}`, but a port needs a name")
        default = attrs.NOTHING if parameter.default is parameter.empty else parameter.default
        kind = _SCALARS.get(getattr(parameter.annotation, "__name__", str(parameter.annotation)))
        types[name] = Array
        if name in recipe.parameters:
            body[name] = ports.parameter(functools.partial(_given_shape, name), ARRAY_DTYPES)
        elif kind or name in (*_constants(kernel), *recipe.numbers):
            body[name], types[name] = attrs.field(default=default), kind or Any
        elif default is attrs.NOTHING or default is None:
            body[name] = ports.input(ports.any_shape, ARRAY_DTYPES, optional=default is None)
        else:
            body[name], types[name] = attrs.field(default=default), Any
    for n, name in enumerate(recipe.outputs):
        shape, dtype = (functools.partial(_of_result, n, part) for part in ("shape", "dtype"))
        body[name], types[name] = ports.output(shape, dtype), Array
    body |= {"__annotations__": types, "__accel_recipe__": recipe, "__doc__": kernel.__doc__}
    base = _class_of(attrs.evolve(recipe, numbers=())) if recipe.numbers else KernelUnit
    return define(type(kernel.name, (base,), body | {"__module__": kernel.function.__module__}))


def _given_shape(name: str, unit: KernelUnit) -> tuple[int, ...]:
    if (layout := getattr(unit, name).placement) is None:
        raise ArgumentError(f"{unit.name} needs a first value for `{name}`: pass {name}=...")
    return layout.shape  # type: ignore[no-any-return]


class _Inferred(NamedTuple):
    key: object
    translation: Translation
    results: list[dict[str, Any]]


_inferred = weakref.WeakKeyDictionary[KernelUnit, _Inferred]()


def _of_result(position: int, part: str, unit: KernelUnit) -> Any:
    """Every output asks for its shape and its dtype, and one binding answers them all."""
    given = (getattr(unit, name) for name in unit.__accel_recipe__.kernel.signature.parameters)
    forms = [(value.dtype, value.shape) for value in given if isinstance(value, Array)]
    key, known = (state_of(unit).version, unit.device, forms), _inferred.get(unit)
    if known is None or known.key != key or not known.translation.current():
        known = _inferred[unit] = _Inferred(key, *_results(unit))
    return known.results[position][part]


def _results(unit: KernelUnit) -> tuple[Translation, list[dict[str, Any]]]:
    """Binds the kernel to arrays that take no memory, and looks at what it would return."""
    kernel, outputs = unit.__accel_recipe__.kernel, unit.__accel_recipe__.outputs
    given = {name: getattr(unit, name) for name in kernel.signature.parameters}
    layouts = {name: value.layout for name, value in given.items() if isinstance(value, Array)}
    for name, (storage, dtype, shape, *_) in layouts.items():
        given[name] = placeholder(Layout.dense(storage, dtype, shape), unit.device)
    step = kernel.apply(kernel.bind, given)
    for name in (name for name in layouts if given[name].layout in step.writes):
        raise UsageError(
            f"{kernel.name} writes to `{name}`, but `as_unit` takes a kernel that returns its "
            f"results: write to {name}.copy(), and return that"
        )
    call = step.first if isinstance(step, Series) else step
    returned = call.variant.translation.interface.result
    parts = () if returned is None else _each(returned)
    is_plain = (isinstance(x, ReturnedArray | ReturnedNumber) for x in parts)
    if len(parts) != len(outputs) or not all(is_plain):
        raise UsageError(
            f"{kernel.name} must return one array or number for each of `outputs={outputs}`"
        )
    if any(isinstance(each, ReturnedArray) and each.lengths for each in parts):
        raise UsageError(
            f"the shape that {kernel.name} returns depends on its arrays' contents, but a port's "
            "cannot: return an array of a fixed size, and a count"
        )
    arrays = (call.arguments[each.array] for each in parts)
    return call.variant.translation, [{"shape": a.shape, "dtype": a.dtype} for a in arrays]


@functools.cache
def _storing(recipe: Recipe) -> Kernel:
    """The kernel with its results stored in further arguments, so that workflows can fuse it."""
    declared = recipe.kernel.signature.parameters.values()
    heads = (p.name + ": Const" * (p.name in _constants(recipe.kernel)) for p in declared)
    passed = (f"{p.name}={p.name}" if p.kind == p.KEYWORD_ONLY else p.name for p in declared)
    targets = ", ".join(f"{name}[...]" for name in recipe.outputs)
    body = (f"{targets} = kernel_({', '.join(passed)})",)
    return wrapper(recipe.kernel, ", ".join([*heads, *recipe.outputs]), body)
