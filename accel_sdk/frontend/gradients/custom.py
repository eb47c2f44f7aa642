"""Calls of a function that has its own rule for gradients."""

from collections.abc import Callable
from typing import Any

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
    outputs = values.held(w, (*results, *(own[key] for key in written)))

    start = len(b.block)
    given = rule(*arguments.values(), *values.each(outputs, lambda x: _cotangent(w, x)))
    gradients = given if type(given) is tuple and len(arguments) > 1 else (given,)
    if len(gradients) > len(arguments):
        raise Refusal(f"the rule of `{name}` gives more gradients than it has parameters")
    by_key, middle = dict(zip(arguments, values.held(w, gradients), strict=False)), len(b.block)
    for key, value in arguments.items():
        what = f"the gradient that the rule of `{name}` gives for `{key}`"
        if by_key.get(key) is not None:
            values.seed(w, value, by_key[key], what)
        elif key not in written:
            lack = f"at {b.line}, the rule of `{name}` gives no gradient for `{key}`"
            ones = values.each(value, lambda item: 1)
            values.seed(w, value, ones, what, f"{lack}: return 0 if that is what it is")
    surrogate = Surrogate(values.cut(w, middle))
    b.emit(Rule((*values.cut(w, start), surrogate)))

    for key, output in zip(written, outputs[len(results) :], strict=True):
        assignment.assign(w, arguments[key], output)
    returned = values.each(outputs[: len(results)], lambda x: _copied(w, x))
    return returned if type(result) is tuple else returned[0] if returned else None


def _is_changed(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_changed, value))
    return isinstance(value, Mutable) and bool(value.changed)


def _copied(w: Workspace, value: Any) -> Any:
    """A rule's output has to keep the one value that the rule is for."""
    return w.copy(value) if isinstance(value, ArrayValue) else value
