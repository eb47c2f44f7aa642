"""A kernel's text with all that is needed to run it again, and its check on a device."""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import values
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.scripts import define
from accel_conformance.oracle import plain_python
from accel_conformance.oracle.compare import ConformanceError, element, expect, first
from accel_conformance.oracle.structs import returned


def extent(dimension: str, sizes: Mapping[str, int]) -> int:
    """A dimension is a literal, or the name of one of the kernel's sizes."""
    return int(dimension) if dimension.isdigit() else sizes[dimension]


def computed_as(dtype: str) -> str:
    """float16 and bool are only stored."""
    return {"float16": "float32", "bool": "int32"}.get(dtype, dtype)


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


@attrs.frozen
class Argument:
    """An array of small integers, or with no `dimensions` a NumPy scalar."""

    name: str
    dtype: str
    dimensions: tuple[str, ...] | None
    layout: values.Layout = "dense"
    spare: int = 0
    """Elements that each axis has beyond its dimension."""
    below: str = ""
    """For a table of indices, the dimension that they are within."""

    def filled(self, case: "Case", kind: values.Kind, rng: np.random.Generator) -> Any:
        shape = tuple(extent(each, case.sizes) + self.spare for each in self.dimensions or ())
        dtype = np.dtype(self.dtype)
        if self.below:
            stop = extent(self.below, case.sizes)
            array = np.asarray(rng.integers(0, max(stop, 1), shape, dtype))
            if case.stray and array.size:
                array.flat[rng.integers(array.size)] = stop + rng.integers(3)
        else:
            array = np.asarray(values.filled(kind, shape, dtype, rng))
        return array[()] if self.dimensions is None else values.arranged(array, self.layout)


@attrs.frozen(slots=False, eq=False)
class Case:
    """`source` defines `drawn`, which takes `arguments` and `sizes` by their names."""

    source: str
    arguments: tuple[Argument, ...]
    sizes: Mapping[str, int]
    seed: int = 0
    stray: bool = False
    """Whether each table has an index that is out of range."""
    wraps: bool = False
    """Whether it indexes from the end, as NumPy does."""

    def inputs(self, turn: int = 0, kind: values.Kind = "small") -> dict[str, Any]:
        """Each `turn` has other arrays, but the same scalars."""
        inputs: dict[str, Any] = dict(self.sizes)
        for each in self.arguments:
            keys = self.seed, turn * (each.dimensions is not None), *each.name.encode()
            inputs[each.name] = each.filled(self, kind, np.random.default_rng(keys))
        return inputs

    def example(self, kind: values.Kind = "small") -> Example:
        return Example.of(define(self.source), **self.inputs(kind=kind))

    @functools.cached_property
    def expected(self) -> list[dict[str, Any] | None]:
        """Python's results for two turns, or for none if they are not defined."""
        try:
            return [plain_python.results(self.source, self.inputs(n), self.wraps) for n in (0, 1)]
        except plain_python.Undefined:
            return []

    def is_defined(self) -> bool:
        """Whether Python has an answer. This does all of Python's work."""
        return bool(self.expected)

    def check(self, device: accel.Device) -> int:
        """Launches one step three times, as a backend may record it. Gives the elements seen."""
        if not self.is_defined():
            return 0
        try:
            step, padded = self.example().bind(device)
        except IndexError as error:
            expect(self.expected[0] is None, f"drawn was refused, but Python runs it: {error}")
            return 0
        seen = 0
        for turn in (0, 1, 0):
            inputs, wanted = self.inputs(turn), self.expected[turn]
            for name, each in padded.items():
                each.write(inputs[name])
            try:
                step()
                device.synchronize()
            except IndexError as error:
                expect(wanted is None, f"drawn raised, but Python does not: {error}")
            else:
                expect(wanted is not None, "drawn gave no IndexError, but Python does")
            for name, each in padded.items():
                got = each.checked("drawn", name)
                if wanted is not None:
                    _compare(name, got, wanted[name])
                    seen += wanted[name].size
            if wanted is not None:
                seen += _compare_results(step.result, wanted.get(plain_python.RESULT))
        return seen

    def script(self, spec: str, *setup: str) -> str:
        """A program that checks this again. The lines of `setup` may prepare `device`."""
        kind, (_, _, sizes, *rest) = type(self).__name__, attrs.astuple(self, recurse=False)
        details = dict(sizes), *rest
        lines = [
            "import accel_sdk as accel",
            f"from accel_conformance.inputs.fuzzing import Argument, {kind}",
            "",
            f'source = """\n{self.source}"""',
            "arguments = (",
            *(f"    {argument!r}," for argument in self.arguments),
            ")",
            f"device = accel.device({spec!r})",
            *setup,
            f"{kind}(source, arguments, {', '.join(map(repr, details))}).check(device)",
        ]
        return "\n".join([*lines, ""])


def _compare_results(result: Any, wanted: Any) -> int:
    got, wanted = returned(result), returned(wanted)
    expect(got.keys() == wanted.keys(), f"drawn returns {[*got]}, but Python {[*wanted]}")
    for name, array in wanted.items():
        kind, right = (f"{each.dtype} {each.shape}" for each in (got[name], array))
        expect(kind == right, f"drawn: {name} is {kind}, but Python gives {right}")
        _compare(name, got[name], array)
    return sum(array.size for array in wanted.values())


def _compare(name: str, got: Any, wanted: Any) -> None:
    """By value: the sign of a zero depends on the order of a sum."""
    if (wrong := got != wanted).any():
        at = first(wrong)
        raise ConformanceError(
            f"drawn: {element(name, at)} is {got[at]!s}, but Python gives {wanted[at]!s} "
            f"({np.count_nonzero(wrong)} of {got.size} elements wrong)"
        )
