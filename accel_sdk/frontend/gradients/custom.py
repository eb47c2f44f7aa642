"""Calls of a function that has its own rule for gradients."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.arrays import assignment
from accel_sdk.frontend.arrays.values import Mutable, View
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue, arrays_in
from accel_sdk.frontend.gradients import values
from accel_sdk.frontend.limits import Refusal
from accel_sdk.ir.markers import Cotangent, Rule, Surrogate


def _cotangent(w: Workspace, output: Any) -> Any:
    def mark(read: ir.Expr) -> ir.Expr:  # a float16 is cast as it is read
        return ir.Cast(mark(read.value), read.dtype) if type(read) is ir.Cast else Cotangent(read)

    if not isinstance(output, ArrayValue):
        return w.b.hold(values.marked(output, mark), "cotangent")
    lazy = w.new(output.shape, output.dtype, lambda at: values.marked(output.read(at), mark))
    return w.stored(lazy)


def _seed(w: Workspace, value: Any, weight: Any, what: str, refusal: str = "") -> None:
    """The two parts of a complex gradient are those by the two parts of its value."""
    if isinstance(value, tuple) and isinstance(weight, tuple) and len(value) == len(weight):
        for item, own in zip(value, weight, strict=True):
            _seed(w, item, own, what, refusal)
    elif "c" in (kinds := (values.kind(w, value), values.kind(w, weight))) and all(kinds):
        for part in (np.real, np.imag)[: 1 + (kinds[0] == "c")]:
            values.seed(w, w.run(part, value), w.run(part, weight), what, refusal)
    else:
        values.seed(w, value, weight, what, refusal)


def call(
    w: Workspace, name: str, arguments: dict[str, Any], run: values.Run, rule: Callable[..., Any]
) -> Any:
    """The function gets copies that no gradient passes. Its `rule` carries that around it."""
    b = w.b
    arguments = {key: b.hold(value, key) for key, value in arguments.items()}
    own = {key: values.stop_gradient(w, value) for key, value in arguments.items()}
    result = run(own)
    if b.is_stale:  # a copy that is written to has yet to get its memory
        raise Retry
    written = [key for key, value in own.items() if _is_changed(value)]
    if strays := [key for key in written if isinstance(own[key], tuple)]:
        raise Refusal(
            f"`{name}` has a `custom_vjp` rule, so pass what it writes in `{strays[0]}` on its own"
        )
    for key in written:
        others = arrays_in(tuple(value for other, value in arguments.items() if other != key))
        if any(_may_overlap(w, arguments[key], other) for other in others):
            raise Refusal(
                f"`{name}` has a `custom_vjp` rule, and writes to `{key}`, which may overlap "
                "another of its arguments: pass a copy of that one"
            )
    results = () if result is None else result if type(result) is tuple else (result,)
    # The mark keeps the outputs from being merged with what they copy, which has no rule.
    outputs = values.held(w, values.stop_gradient(w, (*results, *(own[key] for key in written))))

    start = len(b.block)
    given = rule(*arguments.values(), *values.each(outputs, lambda x: _cotangent(w, x)))
    gradients = given if type(given) is tuple and len(arguments) > 1 else (given,)
    if len(gradients) > len(arguments):
        raise Refusal(f"the rule of `{name}` gives more gradients than it has parameters")
    by_key, middle = dict(zip(arguments, values.held(w, gradients), strict=False)), len(b.block)
    for key, value in arguments.items():
        what = f"the gradient that the rule of `{name}` gives for `{key}`"
        if by_key.get(key) is not None:
            _seed(w, value, by_key[key], what)
        elif key not in written:
            lack = f"at {b.line}, the rule of `{name}` gives no gradient for `{key}`"
            ones = values.each(value, lambda item: 1)
            _seed(w, value, ones, what, f"{lack}: return 0 if that is what it is")
    surrogate = Surrogate(values.cut(w, middle))
    b.emit(Rule((*values.cut(w, start), surrogate)))

    for key, output in zip(written, outputs[len(results) :], strict=True):
        start = len(b.block)
        assignment.assign(w, arguments[key], output)
        if not b.is_stale and _is_shared(w, arguments[key], tuple(b.block[start:])):
            raise Refusal(
                f"the rule of `{name}` is for all of `{key}`, which parallel iterations share: "
                "pass only the part that it writes to, or return the value"
            )
    returned = values.each(outputs[: len(results)], lambda x: _copied(w, x))
    pairs = zip(arrays_in(tuple(own.values())), arrays_in(tuple(arguments.values())), strict=True)
    originals = {copy.root: given.root for copy, given in pairs}
    for view, *copies in zip(*map(arrays_in, (results, outputs, returned)), strict=False):
        for copy in copies if view.root in originals else ():
            copy.originals, copy.copied = frozenset([originals[view.root]]), w.nest.now()
            copy.why_copied = (
                f"`{name}` has a `custom_vjp` rule, and returns a view of an argument, but one of "
                "the two is then changed in place: return a `.copy()`"
            )
    return returned if type(result) is tuple else returned[0] if returned else None


def _may_overlap(w: Workspace, first: Any, second: Any) -> bool:
    """Unless, on some axis of their memory, all of one lies before all of the other."""

    def located(array: Any) -> list[Any]:
        axes, indices = w.nest.axes(array.shape, "i", False)
        for axis in axes:
            w.sizes.declare(axis.index, axis.start, axis.stop)
        while isinstance(array, View):
            indices, array = [w.b.hold(array.mapping(at), "at") for at in indices], array.base
        return indices

    def precedes(a: Any, b: Any) -> bool:
        return w.sizes.at_most(w.sizes.sum(a, 1), b)

    if first.root is not second.root:
        return False
    with w.b.into():
        pairs = itertools.product(located(first), located(second))
        return not all(any(map(precedes, (*a, *b), (*b, *a))) for a, b in pairs)


def _is_shared(w: Workspace, array: Any, assigned: ir.Body) -> bool:
    """Whether iterations that run at once would all store to the same elements of it."""
    memory, levels = getattr(array.root, "array", None), w.nest.since(array.root.born)
    used = set[ir.Var]()
    pending = [
        var
        for store in ir.find(assigned, ir.Store)
        if store.array == memory
        for var in ir.find(store.index, ir.Var)
    ]
    while pending:
        if (var := pending.pop()) not in used:
            used.add(var)
            pending += ir.find(w.b.definitions.get(var, ()), ir.Var)
    indices = {axis.index for level in levels if level.kind != "serial" for axis in level.axes}
    return used.isdisjoint(w.b.mutable) and not indices <= used


def _is_changed(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_changed, value))
    return isinstance(value, Mutable) and bool(value.changed)


def _copied(w: Workspace, value: Any) -> Any:
    """A rule's output has to keep the one value that the rule is for."""
    return w.copy(value) if isinstance(value, ArrayValue) else value
