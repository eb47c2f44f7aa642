"""Calls of a function that has its own rule for gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend.arrays import assignment
from accel_sdk.frontend.arrays.values import Mutable
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.builder import Retry
from accel_sdk.frontend.composites import ArrayValue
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
        raise Refusal(f"`{name}` has a rule, so pass what it writes in `{strays[0]}` on its own")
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
    return returned if type(result) is tuple else returned[0] if returned else None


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
