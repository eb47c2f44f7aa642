"""Faults in transfers, and in how a launch gets its arguments."""

import attrs
import numpy as np

from accel_broken.base import Sound, fault, whole, with_stop
from accel_sdk import ir


@fault("memory/transfers", "host[...] = 0")
class LateUpload(Sound):
    """Reads the caller's data only when somebody looks."""

    def __init__(self):
        self.pending = []

    def upload(self, *arguments):
        self.pending.append(arguments)

    def download(self, *arguments):
        while self.pending:
            super().upload(*self.pending.pop(0))
        super().download(*arguments)


@fault("memory/mapping", ".map(")
class MapLosesWrites(Sound):
    def map(self, buffer, *arguments):
        return super().map(buffer.copy(), *arguments)


@fault("memory/clones", "after `a")
class CloneSharesStorage(Sound):
    """Copies on write, but forgets to."""

    def __init__(self):
        self.twins = {}

    def copy(self, source, source_offset, target, offset, nbytes):
        super().copy(source, source_offset, target, offset, nbytes)
        if nbytes == source.size == target.size:
            self.twins[id(source)], self.twins[id(target)] = (target, source), (source, target)

    def upload(self, buffer, offset, data):
        for each in self.twins.get(id(buffer), [buffer]):
            super().upload(each, offset, data)


@fault("memory/strides", "move")
class IgnoredStrides(Sound):
    def bind(self, executable, views, uniforms):
        return super().bind(executable, [self.view(view) for view in views], uniforms)

    def view(self, view):
        dense = tuple(int(np.prod(view.shape[axis + 1 :])) for axis in range(len(view.shape)))
        return attrs.evolve(view, strides=dense) if min(view.strides, default=1) > 0 else view


@fault("memory/extents", "past the end")
class WritePastTheEnd(Sound):
    def rewrite(self, node):
        if isinstance(node, ir.Parallel) and len(node.axes) == 1:
            return with_stop(node, lambda n: whole("add", n, whole("bitwise_and", n, 1)))
        return node


@fault("memory/offsets", "y[0] is 1515870810")
class UnwrittenOutput(Sound):
    def rewrite(self, node):
        return () if isinstance(node, ir.Store) and node.array.name == "y" else node


@fault("memory/offsets", "changed an input")
class ClobberedInput(Sound):
    def rewrite(self, node):
        if isinstance(node, ir.Store) and isinstance(load := node.value, ir.Load):
            return node, ir.Store(load.array, load.index, ir.Const(load.dtype.type(0)))
        return node


@fault("memory/scalars", "was given the scalars")
class StaleScalar(Sound):
    def bind(self, executable, views, uniforms):
        floats = {name: value for name, value in uniforms.items() if value.dtype.kind == "f"}
        return super().bind(
            executable, views, uniforms | vars(executable).setdefault("old", floats)
        )
