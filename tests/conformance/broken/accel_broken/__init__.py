"""Backends that are broken on purpose, over the numpy driver: "broken:0,fault=NAME".

These are the faults that `mutants` cannot derive, and those whose wording a test pins. Each names
the checks that fit it, and words that their message must hold.
"""

import attrs
import numpy as np

import accel_sdk as accel
from accel_broken import loops, memory, primitives
from accel_broken.base import FAULTS, Sound
from accel_broken.mutants import mutants as catalogue
from accel_broken.mutating import Mutating
from accel_numpy import NumpyBackend
from accel_sdk import ir

__all__ = ["FAULTS", "loops", "memory", "primitives"]


class BrokenBackend:
    """Without a fault, devices 1 to 3 use latitude that they declare, and 4 all that any has."""

    name, contract = "broken", 1

    def probe(self):
        info = attrs.evolve(NumpyBackend().probe()[0], name="<i>Broken</i> & [bold]co", priority=-1)
        declared = (
            {},
            {"flushes_subnormals": True},
            {"float64": False},
            {"exact_division": False},
            {},
        )
        return [attrs.evolve(info, **each) for each in declared]

    def open(self, index, options):
        if options.get("fault") == "wrongimplementation":
            from accel_sdk.units.softmax import softmax

            softmax.implement("broken")(_undivided)
        if "mutant" in options:
            return Mutating(None if options["mutant"] == "none" else catalogue()[options["mutant"]])
        if "fault" in options:
            return FAULTS[options["fault"]].make()
        return (Sound, primitives.UndeclaredFlushing, Sound, SloppyDivision, Noisy)[index]()


class SloppyDivision(Sound):
    def divide_f(self, a, b):
        y = a / b
        inexact = (a.dtype == np.float32) & np.isfinite(y) & (y != 0) & (np.abs(b) != 1)
        return np.where(inexact, np.nextafter(y, y.dtype.type(0)), y)


class Noisy(Sound):
    """Each function errs by all that it may, and sums run one term at a time in a random order."""

    rng = np.random.default_rng(0)

    def operation(self, node):
        row = ir.PRIMITIVES[node.op]
        if not row.ulp or node.dtype != np.float32:
            return row.numpy

        def noisy(*operands):
            y = row.numpy(*(x.astype(np.float64) for x in operands))
            most = np.ldexp(2.0**-24, np.frexp(y)[1]) * row.ulp
            far = (y + most * self.rng.choice([-1, 1], y.shape)).astype("f4")
            far = np.where(np.abs(far - y) > most, np.nextafter(far, y.astype("f4")), far)
            free = (np.abs(y) > 1e-30) & (np.abs(y) < 1e30)
            for x in operands:
                free &= np.isfinite(x) & (x != 0)
            return np.where(free, far, y).astype("f4")

        return noisy

    def reduce(self, node, terms, count, earlier):
        if node.op == "add" and node.dtype.kind == "f":
            terms = self.rng.permuted(terms.reshape(*terms.shape[:-count], -1), axis=-1)
            terms, count = np.add.accumulate(terms, -1)[..., -1:], 1
        return super().reduce(node, terms, count, earlier)


def _undivided(device, x, y, *arguments, **keywords):
    def launch():
        y[...] = np.exp(x.numpy() - x.numpy().max(-1, keepdims=True))
        for winner in arguments:
            winner[...] = x.numpy().argmax(-1)

    return launch


@accel.hookimpl
def accel_backends():
    return [BrokenBackend()]
