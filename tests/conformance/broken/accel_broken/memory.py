"""Faults in transfers, and in how a launch gets its arguments."""

import attrs
import numpy as np

from accel_broken.base import Sound, fault, whole, with_stop
from accel_sdk import ir


@fault("memory/transfers", "after `a")
class UploadIgnoresOffset(Sound):
    def upload(self, buffer, offset, data):
        super().upload(buffer, 0, data)


@fault("memory/views", "after `a")
class DownloadIgnoresOffset(Sound):
    def download(self, buffer, offset, out):
        super().download(buffer, 0, out)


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


@fault("memory/clones", ".clone()")
class CopyDoesNothing(Sound):
    def copy(self, *arguments):
        pass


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


class Viewing(Sound):
    def bind(self, executable, views, uniforms):
        return super().bind(executable, [self.view(view) for view in views], uniforms)


@fault("memory/offsets", "move: y[0]")
class IgnoredOffset(Viewing):
    def view(self, view):
        return attrs.evolve(view, offset=0) if min(view.strides, default=1) > 0 else view


@fault("memory/strides", "move")
class IgnoredStrides(Viewing):
    def view(self, view):
        dense = tuple(int(np.prod(view.shape[axis + 1 :])) for axis in range(len(view.shape)))
        return attrs.evolve(view, strides=dense) if min(view.strides, default=1) > 0 else view


@fault("faults/offsets-past-32-bits", "not equal")
class Strides32Bit(Viewing):
    def view(self, view):
        return attrs.evolve(view, strides=tuple(s % 2**31 if s > 0 else s for s in view.strides))


@fault("memory/extents", "y[16] is")
class DroppedTail(Sound):
    def rewrite(self, node):
        def rounded(n):
            return ir.Select(whole("less", n, 16), n, whole("bitwise_and", n, -16))

        return with_stop(node, rounded) if isinstance(node, ir.Parallel) else node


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


@fault("memory/scalars", "was given the scalars")
class Scalars32Bit(Sound):
    def bind(self, executable, views, uniforms):
        narrow = {n: v.astype("i4").astype("i8") for n, v in uniforms.items() if v.dtype == "i8"}
        return super().bind(executable, views, uniforms | narrow)
