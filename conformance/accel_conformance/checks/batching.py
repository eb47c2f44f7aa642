"""Ways to pay for few builds, which are most of what the suite costs on a real driver."""

from __future__ import annotations

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example, compile_together
from accel_conformance.inputs.scripts import define
from accel_conformance.oracle.compare import ConformanceError
from accel_sdk import ir

Factory: TypeAlias = Callable[..., Example]
"""Makes an example from arguments by name, and ignores those that its kernel does not take."""

_built: set[Hashable] = set()


def factory(source: str, **fixed: Any) -> Factory:
    def make(**arguments: Any) -> Example:
        kernel, given = define(source), arguments | fixed
        return Example(kernel, {name: given[name] for name in inspect.signature(kernel).parameters})

    return make


@attrs.frozen
class MergedKernel:
    """Small kernels as the arms of one, in which an argument picks the arm that runs.

    `bodies` are keyed by their kernels' names, and `loop` is a header that stands around each.
    Those that are `apart` are never merged.
    """

    parameters: str
    bodies: Mapping[str, str]
    loop: str = ""
    apart: Collection[str] = ()

    def _source(self, name: str, parameters: Iterable[str], body: str) -> str:
        return under(f"@kernel\ndef {name}({', '.join(parameters)}):", under(self.loop, body))

    def _arms(self, level: Level) -> list[str]:
        return [name for name in self.bodies if level == "quick" and name not in self.apart]

    def alone(self, name: str) -> Factory:
        words = re.findall(r"\w+", f"{self.loop} {self.bodies[name]}")
        used = [parameter for parameter in self.parameters.split() if parameter in words]
        return factory(self._source(name, used, self.bodies[name]))

    def merged(self, name: str) -> Factory:
        """Each new scalar has the indices proved again, so in a loop an array picks instead.

        Around a loop, it would add a launch for each arm.
        """
        arms = self._arms("quick")
        test = "if arm[{}]:" if self.loop else "if arm == {}:"
        body = "".join(under(test.format(n), self.bodies[each]) for n, each in enumerate(arms))
        source = self._source("any_of", ["arm", *self.parameters.split()], body)
        return factory(source, arm=np.equal(arms, name) if self.loop else arms.index(name))

    def factories(self, level: Level) -> list[Factory]:
        """One for each kernel that this level builds."""
        arms = self._arms(level)
        alone = [self.alone(name) for name in self.bodies if name not in arms]
        return [*map(self.merged, arms[:1]), *alone]

    def check(self, context: Context, name: str, test: Callable[[Factory], object]) -> None:
        """The quick level tests the arm, and reports a failure of the kernel alone if it can."""
        if context.traced or name not in self._arms(context.level):
            test(self.alone(name))
            return
        try:
            test(self.merged(name))
        except ConformanceError as failure:
            test(self.alone(name))
            if not isinstance(failure.__cause__, accel.CompileError):  # of another arm
                raise


def under(header: str, body: str) -> str:
    """The text of a compound statement, or with no header just the body."""
    body = body.rstrip() + "\n"
    return f"{header}\n{textwrap.indent(body, '    ')}" if header else body


def dtypes_of(device: accel.Device, dtypes: Iterable[ir.DType] = ir.DTYPES) -> list[ir.DType]:
    """Those that the device has."""
    return [dtype for dtype in dtypes if dtype != np.float64 or device.info.float64]


def check_dtypes(context: Context, test: Callable[[Sequence[ir.DType]], object]) -> None:
    """Tests every dtype in one kernel, and reports a failure of one dtype alone if it can."""
    dtypes = dtypes_of(context.device)
    try:
        test(dtypes)
    except ConformanceError as failure:
        named = [dtype for dtype in dtypes if f"_{dtype}" in failure.reason]
        for dtype in named or dtypes:
            test([dtype])
        raise


@functools.cache
def family(dtype: ir.DType, level: Level) -> tuple[ir.DType, ...]:
    """The dtypes whose kernels share a build with those of `dtype`, and so a process.

    They are few, since one build must end within the timeout on the slowest compiler too.
    """
    families = ("? i1 u1", "i2 u2 f2", "i4 u4", "i8 u8") if level == "quick" else ()
    members = (tuple(map(np.dtype, codes.split())) for codes in families)
    return next((each for each in members if dtype in each), (dtype,))


def build_once(
    context: Context, examples: Callable[..., Iterable[Example]], *keys: Hashable
) -> None:
    """Builds `examples(context, *keys)` in one batch, the first time that a process asks."""
    if (key := (context.device, context.level, examples, keys)) not in _built:
        _built.add(key)
        compile_together(context, examples(context, *keys))
