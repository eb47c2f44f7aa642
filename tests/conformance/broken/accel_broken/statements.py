"""The ways in which a statement goes wrong. Each takes the node, the mutant's site and its size."""

import functools

import attrs
import numpy as np

from accel_broken.base import whole
from accel_conformance.inputs.values import poison
from accel_sdk import ir


def _on_axis(change):
    """Lets `change(axis, body, past)`, which gives the first two anew, take any kind of loop."""

    @functools.wraps(change)
    def operator(node, site, past):
        if isinstance(node, ir.For):
            return ir.For(*change(node.axis, node.body, past))
        axes, n = list(node.axes), int(site[-1]) if isinstance(node, ir.Parallel) else 0
        axes[n], body = change(axes[n], node.body, past)
        return attrs.evolve(node, axes=tuple(axes), body=body)

    return operator


def _stop_moved(axis, by, past):
    long = whole("greater", whole("subtract", axis.stop, axis.start), past)
    return attrs.evolve(axis, stop=ir.Select(long, whole("add", axis.stop, by), axis.stop))


@_on_axis
def skips_last(axis, body, past):
    return _stop_moved(axis, -1, past), body


@_on_axis
def one_too_many(axis, body, past):
    return _stop_moved(axis, 1, past), body


@_on_axis
def skips_first(axis, body, past):
    return axis, (ir.If(whole("not_equal", axis.index, axis.start), body),)


@_on_axis
def stops_early(axis, body, past):
    return attrs.evolve(
        axis, stop=whole("minimum", axis.stop, whole("add", axis.start, past))
    ), body


@_on_axis
def starts_at_zero(axis, body, past):
    return attrs.evolve(axis, start=ir.index(0)), body


@_on_axis
def index_wraps(axis, body, past):
    turn = whole("remainder", whole("subtract", axis.index, axis.start), past)
    return axis, ir.replace(body, axis.index, whole("add", axis.start, turn))


@_on_axis
def index_in_32_bits(axis, body, past):
    narrowed = ir.Cast(ir.Cast(axis.index, np.dtype(np.int32)), ir.INDEX)
    return axis, ir.replace(body, axis.index, narrowed)


def not_initialised(node, site, past):
    """A sum starts from one, and an extreme from a value in the middle of its dtype's range."""
    start = node.dtype.type(2 if node.dtype.kind == "u" else node.op != "minimum")
    result = ir.Apply(node.op, (node.var, ir.Const(start)), node.dtype)
    return node, ir.Let(node.var, result)


def last_of_ties(node, site, past):
    (axis,) = node.axes
    last = whole("subtract", axis.stop, 1)
    mirrored = whole("subtract", whole("add", axis.start, last), axis.index)
    position = whole("subtract", whole("subtract", last, axis.start), node.var)
    backwards = attrs.evolve(node, body=ir.replace(node.body, axis.index, mirrored))
    return backwards, ir.Let(node.var, whole("maximum", position, 0))


def gives_up(node, site, past):
    turn = ir.Var(f"turn {id(node)}", ir.INDEX)
    return ir.For(ir.Range(turn, ir.index(0), ir.index(past)), node.body)


def never_taken(node, site, past):
    return node.otherwise


def always_taken(node, site, past):
    return node.then


def takes_both(node, site, past):
    return ir.If(node.condition, node.then), *node.otherwise


def unreported(node, site, past):
    return ir.If(node.condition, node.then[1:])


def goes_on(node, site, past):
    return ir.If(node.condition, node.then[:-1])


def skipped(node, site, past):
    return ()


def gives_new_value(node, site, past):
    return node, ir.Assign(node.var, ir.Load(node.array, node.index))


def not_atomic(node, site, past):
    """Every lane reads before any writes."""
    unused = ir.Var(f"{node.var.name} unused", node.var.dtype)
    return ir.Let(node.var, ir.Load(node.array, node.index)), attrs.evolve(node, var=unused)


def only_reads(node, site, past):
    return ir.Let(node.var, ir.Load(node.array, node.index))


def not_zeroed(node, site, past):
    """In the last element."""
    array, shape = node.array, [ir.known(extent, {}) for extent in node.array.shape]
    last = tuple(ir.index(extent - 1) for extent in shape)
    dirt = ir.Store(array, last, ir.Const(poison((), array.dtype)[()]))
    return (node, dirt) if np.prod(shape) > past else node


def locals_zeroed_once(node, site, past):
    inside = tuple(each for each in node.body if not isinstance(each, ir.Local))
    return *(each for each in node.body if isinstance(each, ir.Local)), ir.For(node.axis, inside)
