"""The driver: buffers are byte arrays, and work is done by the time that it has been queued."""

import collections
import contextlib
import functools
import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel
from accel_numpy.evaluator import Evaluator
from accel_numpy.memory import Memory
from accel_sdk import ir
from accel_sdk.protocols import Bytes, DeviceInfo, Launch, MapMode, View

_ALIGNMENT = 64
_BLAS_TERMS = 1 << 33  # multiply-adds in one call to BLAS, which Ctrl-C cannot stop
_MAX_NODES = 100  # of an expression, which is evaluated by recursion


def _inline_single_uses(program: ir.Program) -> ir.Program:
    """Puts a value that is used once where it is used, so that the next operation overwrites it."""
    mentions = collections.Counter(ir.find(program.body, ir.Var))

    def fits(earlier: ir.Stmt, later: ir.Stmt) -> bool:
        return (
            isinstance(earlier, ir.Let)
            and isinstance(later, ir.Let | ir.Store | ir.Yield)
            and mentions[earlier.var] == 2  # where it is declared, and in `later`
            and earlier.var in ir.find(later.value, ir.Var)
            and len(ir.find(earlier.value, object)) <= _MAX_NODES
        )

    def rule(node: ir.Node) -> Any:
        if not isinstance(node, ir.Parallel | ir.Reduce):
            return node
        body: list[Any] = []
        for statement in node.body:
            while body and fits(body[-1], statement):
                let = body.pop()
                statement = ir.replace(statement, let.var, let.value)
            body.append(statement)
        return attrs.evolve(node, body=tuple(body))

    return attrs.evolve(program, body=ir.rewrite(program.body, rule))


class NumpyDriver:
    """Runs programs on the host, with an `Evaluator` each."""

    def allocate(self, nbytes: int) -> Bytes:
        block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        return block[-block.ctypes.data % _ALIGNMENT :][:nbytes]

    def upload(self, buffer: Bytes, offset: int, data: Bytes) -> None:
        buffer[offset : offset + data.size] = data

    def download(self, buffer: Bytes, offset: int, out: Bytes) -> None:
        out[:] = buffer[offset : offset + out.size]

    def copy(
        self, source: Bytes, source_offset: int, target: Bytes, offset: int, nbytes: int
    ) -> None:
        target[offset : offset + nbytes] = source[source_offset : source_offset + nbytes]

    def compile(self, programs: Sequence[ir.Program]) -> list[Evaluator]:
        return [Evaluator(_inline_single_uses(ir.reuse(program))) for program in programs]

    def bind(
        self, executable: Evaluator, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch:
        run = executable.bind([Memory.of(view) for view in views], uniforms)

        def launch() -> None:
            try:
                run()
            except MemoryError as error:  # the evaluator's temporaries are the device's scratch
                raise accel.AllocationError(f"numpy is out of memory: {error}") from None

        return launch

    def map(
        self, buffer: Bytes, offset: int, nbytes: int, mode: MapMode
    ) -> contextlib.AbstractContextManager[Bytes]:
        return contextlib.nullcontext(buffer[offset : offset + nbytes])

    def share(self, memory: Bytes) -> Bytes:
        return memory

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def close(self) -> None:
        """Nothing is held."""


class NumpyBackend:
    """Has one device, which is the host."""

    name = "numpy"
    contract = 1

    def probe(self) -> list[DeviceInfo]:
        try:
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        except (AttributeError, ValueError):
            memory = sys.maxsize
        info = DeviceInfo(
            name=f"{platform.machine()} host",
            kind="cpu",
            driver=f"NumPy {np.__version__}",
            memory=memory,
            max_allocation=memory,
            survives_fork=True,
            narrow_atomics=True,
            fetching_atomics=True,
        )
        return [info]

    def open(self, index: int, options: Mapping[str, str]) -> NumpyDriver:
        if options:
            raise accel.UsageError(f"the numpy backend has no options, so no `{min(options)}`")
        return NumpyDriver()


@accel.hookimpl
def accel_backends() -> list[NumpyBackend]:
    """The hook by which the SDK finds this backend."""
    return [NumpyBackend()]


@accel.matmul.implement("numpy")
def _blas(
    device: accel.Device, a: accel.Array, b: accel.Array, out: accel.Array, alpha: Any, beta: Any
) -> Any:
    if out.dtype not in (np.float32, np.float64) or alpha != 1 or beta != 0:
        return NotImplemented  # the evaluator goes to BLAS too, but through a temporary
    left, right, result = (array.view.over(array.view.buffer) for array in (a, b, out))
    products = list(_products(left, right, result))

    def launch() -> None:
        for product in products:
            product()

    return np.errstate(all="ignore")(products[0] if len(products) == 1 else launch)


def _products(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> Iterator[Launch]:
    """`out = a @ b`, in blocks of the result."""
    rows, columns = out.shape
    if out.size * len(b) <= _BLAS_TERMS or out.size == 1:
        yield functools.partial(np.matmul, a, b, out=out)
    elif rows >= columns:
        for half in (slice(rows // 2), slice(rows // 2, None)):
            yield from _products(a[half], b, out[half])
    else:
        for half in (slice(columns // 2), slice(columns // 2, None)):
            yield from _products(a, b[:, half], out[:, half])
