"""A check, and ways to pay for few builds, which are most of the suite's cost on a real driver."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import Example, Factory, factory
from accel_conformance.inputs.scripts import under
from accel_conformance.oracle.compare import ConformanceError
from accel_sdk import ir


@attrs.frozen
class Check:
    """`run` raises `ConformanceError` to fail, and `UnsupportedError` for a declared lack."""

    name: str
    run: Callable[[Context], object]
    group: str = ""
    """Checks of one group run in one process, which first builds all their `kernels` at once."""
    kernels: Callable[[Context], Iterable[Example]] = lambda context: ()
    """What `run` is likely to launch. The rest is built when it is needed."""
    third_party: bool = False
    """Whether it runs code from another package, which may be the one at fault."""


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


def group_of(dtype: ir.DType, level: Level) -> str:
    """Groups are small, since one build must end within the timeout on the slowest compiler too."""
    if level == "full" or (dtype.kind == "f" and dtype.itemsize > 2):
        return dtype.name
    return "narrow" if dtype.itemsize <= 2 else "wide"
