"""The driver that plays a mutant, and notes the sites that its work reaches."""

import collections
import contextlib
import functools
import itertools
import math

import attrs
import numpy as np

from accel_broken.base import Sound
from accel_broken.sites import rewrite_sites
from accel_numpy import Evaluator
from accel_sdk import ir

_TAP = "tap"  # an operation of a value that is there by mistake, and the value that belongs there


@functools.lru_cache(4096)
def _sites_of(program):
    """With the classes of its nodes."""
    found = set()
    rewrite_sites(program.body, lambda node, sites: found.update([type(node), *sites]) or node)
    return found


def _tapped(node):
    """`node`, with its value passing through `_TAP`."""

    def tap(old, new):
        return ir.Apply(_TAP, (old, new), new.dtype)

    match node:
        case ir.Store(array, index, value):
            return attrs.evolve(node, value=tap(ir.Load(array, index), value))
        case ir.Assign(var, value):
            return ir.Assign(var, tap(var, value))
        case ir.Let(var, value):
            return ir.Let(var, tap(ir.Const(var.dtype.type(0)), value))
        case ir.Select(otherwise=otherwise):
            return tap(otherwise, node)
        case ir.Load() | ir.Const() | ir.Uniform() | ir.Sample():
            return tap(ir.Const(node.dtype.type(0)), node)
    raise TypeError(node)


def _in_arithmetic(mutant):
    """Whether one of the arithmetic's methods plays it, with no change to the program."""
    kind = mutant.site.partition(".")[0]
    if kind == "reduce":
        return mutant.right is not None
    return kind in ("cast", "atomic", "product") or kind in ir.PRIMITIVES


class Mutating(Sound):
    """`mutant` may be changed at any time, or be None. `reached` has each site's largest array."""

    def __init__(self, mutant=None):
        self.mutant, self.reached, self.queued = mutant, collections.Counter(), 0
        self.evaluator = functools.lru_cache(256)(self._evaluator)
        self.counts, self.uniforms, self.longest = collections.Counter(), {}, 0

    def at(self, site):
        return self.mutant is not None and self.mutant.site == site and not self.mutant.of_step

    def note(self, sites, size):
        self.reached |= dict.fromkeys(sites, max(size, 1))

    # Transfers

    def span(self, site, offset, nbytes):
        self.note([site], offset + nbytes)
        return (
            self.mutant.operator(offset, nbytes, self.mutant.past)
            if self.at(site)
            else (offset, nbytes)
        )

    def upload(self, buffer, offset, data):
        offset, nbytes = self.span("upload", offset, data.size)
        super().upload(buffer, offset, data[:nbytes])

    def download(self, buffer, offset, out):
        offset, nbytes = self.span("download", offset, out.size)
        out[nbytes:], self.queued = 0xEE, 0
        super().download(buffer, offset, out[:nbytes])

    def copy(self, source, source_offset, target, offset, nbytes):
        source_offset, nbytes = self.span("copy.source", source_offset, nbytes)
        super().copy(source, source_offset, target, *self.span("copy.target", offset, nbytes))

    @contextlib.contextmanager
    def map(self, buffer, offset, nbytes, mode):
        offset, moved = self.span("map", offset, nbytes)
        host = np.full(nbytes, 0xEE, np.uint8)
        host[:moved] = buffer[offset : offset + moved]
        yield host if self.at("map") else buffer[offset : offset + nbytes]
        if self.at("map"):
            buffer[offset : offset + moved] = host[:moved]

    def synchronize(self):
        self.queued = 0

    # Launches

    def compile(self, programs):
        return programs

    def _evaluator(self, program, mutant):
        def rule(node, sites):
            if mutant.site not in sites:
                return node
            return (
                _tapped(node) if mutant.right else mutant.operator(node, mutant.site, mutant.past)
            )

        if mutant is not None:
            program = attrs.evolve(program, body=rewrite_sites(program.body, rule))
        return Evaluator(program, self)

    def bind(self, program, views, uniforms):
        mutant, longest = self.mutant, max(max(view.shape, default=1) for view in views)
        self.note(_sites_of(program), max(math.prod(view.shape) for view in views))
        self.note(["view", "launch"], max(view.buffer.size for view in views))
        self.note(["negative stride"] * any(s < 0 for view in views for s in view.strides), 1)
        present = mutant and mutant.site in _sites_of(program)
        rewrites = present and not (mutant.of_step or _in_arithmetic(mutant))
        turns, kept = itertools.count(), []
        evaluator = self.evaluator(program, mutant if rewrites else None)
        views = [mutant.operator(view, mutant.past) for view in views] if self.at("view") else views

        def launch():
            self.queued += 1
            self.counts, self.uniforms, self.longest = collections.Counter(), uniforms, longest
            given = views, uniforms
            if present and mutant.of_step:
                if not (changed := mutant.operator(views, next(turns), kept)):
                    return
                given = changed, uniforms
            if not self.at("launch") or (
                given := mutant.operator(*given, self.queued, mutant.past)
            ):
                Sound.bind(self, evaluator, *given)()

        return launch

    # Arithmetic

    def late(self, node, shape):
        """Which elements come after the first `past` that `node` has had in this launch."""
        first = self.counts[id(node)]
        self.counts[id(node)] += (size := math.prod(shape))
        return np.arange(size).reshape(shape) >= self.mutant.past - first

    def wrong(self, node, *operands):
        shape, operands = np.broadcast(*operands).shape, [np.atleast_1d(x) for x in operands]
        result = self.mutant.operator(self.mutant.right, *operands).reshape(shape)
        if self.mutant.past:
            right = self.mutant.right(*operands).reshape(shape)
            result = np.where(self.late(node, shape), result, right)
        return result[()]

    def operation(self, node):
        if node.op == _TAP or self.at(f"{node.op}.{node.args[0].dtype}"):
            return functools.partial(self.wrong, node)
        return ir.PRIMITIVES[node.op].numpy

    def cast(self, node, operand):
        if self.at(f"cast.{operand.dtype}.{node.dtype}"):
            return self.wrong(node, operand)
        return super().cast(node, operand)

    def atomic(self, node, memory, at, terms):
        if not self.at(f"atomic.{node.op}.{memory.dtype}"):
            return super().atomic(node, memory, at, terms)

        def scattered(before, terms):
            after = before.copy()
            self.mutant.right.at(after, where if terms.size == where.size else [0], terms)
            return after

        late = self.late(node, at.shape)
        super().atomic(node, memory, at[~late], terms[~late])
        touched, where = np.unique(at[late], return_inverse=True)
        if touched.size:
            memory[touched] = self.mutant.operator(scattered, memory[touched], terms[late])

    def reduces_wrongly(self, node):
        if self.at(f"reduce.{node.op}.{node.dtype}") and self.mutant.right:
            return ir.estimate_trips(node.axes, self.uniforms) > self.mutant.past
        return False

    def reduce(self, node, terms, count, earlier):
        if self.reduces_wrongly(node):
            rows = terms.reshape(-1, math.prod(terms.shape[-count:]))
            result = self.mutant.operator(self.mutant.right, rows)
            terms, count = result.reshape(*terms.shape[:-count], 1), 1
        return super().reduce(node, terms, count, earlier)

    def search(self, node, terms, first, earlier):
        if not self.reduces_wrongly(node):
            return super().search(node, terms, first, earlier)
        rows = terms.reshape(-1, terms.shape[-1])
        found = self.mutant.operator(self.mutant.right, rows).reshape(terms.shape[:-1])
        best = np.take_along_axis(terms, found[..., None] % terms.shape[-1], -1)[..., 0]
        if earlier is None:
            return first + found, best
        both = np.stack(np.broadcast_arrays(earlier[1], best), -1)
        later = self.mutant.operator(self.mutant.right, both.reshape(-1, 2)).reshape(
            both.shape[:-1]
        )
        return np.where(later, first + found, earlier[0]), np.where(later, best, earlier[1])

    def product(self, left, right, earlier):
        if self.at(f"product.{left.dtype}") and self.longest > self.mutant.past:
            result = self.mutant.operator(np.matmul, left, right)
            return result if earlier is None else result + earlier
        return super().product(left, right, earlier)
