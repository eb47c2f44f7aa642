"""Faults in reductions, products, random numbers and control flow."""

import attrs
import numpy as np

from accel_broken.base import Sound, cut, fault
from accel_sdk import ir


@fault("reductions/sum/float32", "sum_of")
class Float16Accumulator(Sound):
    def reduce(self, node, terms, count, earlier):
        total = super().reduce(node, terms, count, earlier)
        return cut(total, 11) if node.op == "add" and node.dtype.kind == "f" else total


@fault("reductions/atomic_add/int32", "scatter_add")
class RacingAtomics(Sound):
    def atomic(self, node, memory, at, terms):
        memory[at] = getattr(np, node.op)(memory[at], terms)


@fault("reductions/random/philox-vectors", "not Philox")
class SwappedRandomWords(Sound):
    def random_bits_u(self, seed, counter):
        return ir.PRIMITIVES["random_bits"].numpy(seed, counter ^ 1)


@fault("primitives/multiply-add/float32", "multiply_add")
class ContractedMultiplyAdd(Sound):
    def rewrite(self, node):
        match node:
            case ir.Apply("add", (ir.Apply("multiply", (a, b)), c), dtype) if dtype == np.float32:
                double = np.dtype(np.float64)
                a, b, c = (ir.Cast(x, double) for x in (a, b, c))
                fused = ir.Apply("add", (ir.Apply("multiply", (a, b), double), c), double)
                return ir.Cast(fused, dtype)
        return node


@fault("primitives/branch", "branch: y[0]")
class SkippedElse(Sound):
    def rewrite(self, node):
        return attrs.evolve(node, otherwise=()) if isinstance(node, ir.If) else node


@fault("units/Softmax", "softmax: y[")
class WrongImplementation(Sound):
    """Every body is right, but its own softmax forgets to divide."""
