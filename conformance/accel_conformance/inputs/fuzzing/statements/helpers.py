"""Helper functions, and calls of them."""

import ast
from collections.abc import Sequence

from accel_conformance.inputs.fuzzing.expressions import value
from accel_conformance.inputs.fuzzing.scope import Scope
from accel_conformance.inputs.fuzzing.statements.blocks import (
    Lines,
    block,
    spend_fuel,
    statement,
    under,
)


def _helper(scope: Scope, dtypes: Sequence[str]) -> str:
    """Defines a function of the names that it uses, and gives a call of it."""
    spend_fuel(scope)

    def returned(scope: Scope) -> str:
        return f"return {', '.join(value(scope, dtype) for dtype in dtypes)}".strip()

    inner = scope.child(exits=(returned,), accumulators=(), depth=2)
    body = [*block(inner), returned(inner)]
    used = {node.id for node in ast.walk(ast.parse("\n".join(body))) if isinstance(node, ast.Name)}
    known = [place.name for place in (*scope.state.arguments, *scope.places)]
    known += [*(each.name for each in scope.indices), *"mnd"]
    names = [name for name in known if name in used]
    call = f"{scope.state.name('helper')}({', '.join(names)})"
    scope.state.helpers.append("\n".join(["@function", *under(f"def {call}:", body)]))
    return call


@statement.add(1, "helper")
def call(scope: Scope) -> Lines:
    dtypes = [scope.dtype() for _ in range(scope.pick((0, 1, 2, 2)))]
    text = _helper(scope, dtypes)
    names = ", ".join(scope.declare(dtype).name for dtype in dtypes)
    return [f"{names} = {text}" if names else text]


@value.add(0.4, "helper")
def pure_call(scope: Scope, dtype: str) -> str:
    return _helper(scope.deeper().child(sealed=frozenset(scope.places)), [dtype])
