"""Faults in reductions, products, random numbers and control flow."""

import attrs
import numpy as np

from accel_broken.base import Sound, cut, fault, whole
from accel_sdk import ir


@fault("reductions/sum/float32", "sum_of")
class LongSumDropsOne(Sound):
    """Beyond 4,000 terms, where only an exact sum can show it."""

    def reduce(self, node, terms, count, earlier):
        long = node.op == "add" and terms.shape[-1] > 4000
        return super().reduce(node, terms[..., :-1] if long else terms, count, earlier)


@fault("reductions/sum/float32", "sum_of")
class Float16Accumulator(Sound):
    def reduce(self, node, terms, count, earlier):
        total = super().reduce(node, terms, count, earlier)
        return cut(total, 11) if node.op == "add" and node.dtype.kind == "f" else total


@fault("reductions/max/float32", "must be exactly nan")
class ReducedMaxDropsNan(Sound):
    def reduce(self, node, terms, count, earlier):
        if node.op == "maximum" and node.dtype.kind == "f":
            terms = np.where(np.isnan(terms), -np.inf, terms)
        return super().reduce(node, terms, count, earlier)


@fault("reductions/max/int32", "max_of")
class MaxStartsAtZero(Sound):
    def reduce(self, node, terms, count, earlier):
        start = node.dtype.type(0) if node.op == "maximum" and earlier is None else earlier
        return super().reduce(node, terms, count, start)


@fault("reductions/argmax/float32", "argmax_of")
class LastIndexOnTies(Sound):
    def search(self, node, terms, first, earlier):
        position, best = super().search(node, terms[..., ::-1], 0, None)
        return first + terms.shape[-1] - 1 - position, best


@fault("reductions/atomic_add/int32", "scatter_add")
class RacingAtomics(Sound):
    def atomic(self, node, memory, at, terms):
        memory[at] = getattr(np, node.op)(memory[at], terms)


@fault("reductions/matmul/plain/float32", "matmul")
class Tf32Products(Sound):
    def product(self, left, right, earlier):
        return super().product(cut(left, 11), cut(right, 11), earlier)


@fault("reductions/matmul/plain/float32", "matmul")
class ProductDropsDepth(Sound):
    def product(self, left, right, earlier):
        return super().product(left[:, :256], right[:256], earlier)


@fault("reductions/random/philox-vectors", "y[0] is")
class SwappedRandomWords(Sound):
    def random_bits_u(self, seed, counter):
        return ir.PRIMITIVES["random_bits"].numpy(seed, counter ^ 1)


@fault("reductions/random/bits", "random_bits_of")
class Counter32Bit(Sound):
    def random_bits_u(self, seed, counter):
        return ir.PRIMITIVES["random_bits"].numpy(seed, counter & 0xFFFFFFFF)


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


@fault("kernels/*", "drawn")
class LoopMissesATurn(Sound):
    def rewrite(self, node):
        if isinstance(node, ir.For):
            return ir.For(
                attrs.evolve(node.axis, stop=whole("subtract", node.axis.stop, 1)), node.body
            )
        return node


@fault("faults/index-out-of-range", "no IndexError")
class SilentGuards(Sound):
    def rewrite(self, node):
        return () if isinstance(node, ir.Store) and node.site is None and not node.index else node


@fault("units/Softmax", "softmax: y[")
class WrongImplementation(Sound):
    """Every body is right, but its own softmax forgets to divide."""
