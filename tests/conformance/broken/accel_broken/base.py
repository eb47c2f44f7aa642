"""The driver that has no fault, and tools for giving it one."""

from typing import NamedTuple

import attrs
import numpy as np

from accel_numpy import Arithmetic, Evaluator, NumpyDriver
from accel_sdk import ir


class Fault(NamedTuple):
    make: object
    check: str
    words: str


FAULTS = {}


def fault(check, words):
    def register(cls):
        FAULTS[cls.__name__.lower()] = Fault(cls, check, words)
        return cls

    return register


class Sound(NumpyDriver, Arithmetic):
    """Has no fault. A subclass overrides part of the driver or the arithmetic, or `rewrite`."""

    def compile(self, programs):
        bodies = (ir.rewrite(program.body, self.rewrite) for program in programs)
        return [
            Evaluator(attrs.evolve(program, body=body), self)
            for program, body in zip(programs, bodies, strict=True)
        ]

    def rewrite(self, node):
        return node

    def operation(self, node):
        right = super().operation(node)
        wrong = getattr(self, f"{node.op}_{node.args[0].dtype.kind}", None)
        return right if wrong is None else lambda *x: np.asarray(wrong(*x)).astype(node.dtype)[()]


def cut(values, bits):
    """Floats with only so many bits of mantissa."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits).astype(values.dtype)


def flush(values):
    if values.dtype != np.float32:
        return values
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * 0, values)[()]


def with_stop(node, change):
    last = node.axes[-1]
    return attrs.evolve(node, axes=(*node.axes[:-1], attrs.evolve(last, stop=change(last.stop))))


def whole(op, *args):
    args = tuple(ir.index(arg) if isinstance(arg, int) else arg for arg in args)
    return ir.Apply(op, args, ir.PRIMITIVES[op].result or ir.INDEX)
