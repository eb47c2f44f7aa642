"""Draws kernels that are written in NumPy: on whole arrays, or on short rows in a parallel loop."""

import random
import re
from collections.abc import Mapping

from accel_conformance.inputs.fuzzing import array_expressions, array_statements, smooth
from accel_conformance.inputs.fuzzing.array_scope import ArrayScope, ArrayState
from accel_conformance.inputs.fuzzing.grammar import Rejected
from accel_conformance.inputs.fuzzing.programs import Program
from accel_conformance.inputs.fuzzing.statements import under

ARRAY_THEMES: Mapping[str, Mapping[str, float]] = {
    "arrays": {"shared": 0.3},
    "vectors": {"shared": 0.5, "library": 0.4, "parallel": 0.3, "hold_mask": 0.3},
}
_LIMITS = {"m": 1029, "n": 1029, "d": 9}


def draw_arrays(
    rng: random.Random, theme: str, real: str | None = None, gradient: bool = False
) -> Program:
    """`real` and `gradient` are as for `draw`."""
    while True:
        floats = real or rng.choice(("float32", "float64"))
        pairs = {"float32": "complex64", "float64": "complex128"}[floats]
        dtype = rng.choice(("int64", "int64", "int64", "int32", floats, floats, pairs))
        if gradient:
            dtype = real or rng.choice((floats, "float64"))
        weights = {"gradient": float(gradient), **ARRAY_THEMES[theme]}
        weights |= {tag: 0 for tag in ("library", "rebinding", "helper") if rng.random() < 0.3}
        sizes = rng.choice(
            ("3", "3", "23", "4", "3d") if theme == "vectors" else ("n", "nnm", "nm3")
        )
        state = ArrayState(rng, weights, dtype, sizes, rng.choice(("", "", "m", "n", "d")))
        try:
            return _program(ArrayScope(state), theme)
        except Rejected:
            continue


def _program(scope: ArrayScope, theme: str) -> Program:
    state, first, second = scope.state, scope.dimension(), scope.dimension()
    if theme == "vectors":
        shapes = [("m", first), ("n", second), ("n", first, second), (first,)]
    else:
        shapes = [(first,), (first,), (second, first), (second, first)]
    scope.variables += map(scope.argument, shapes)
    if theme == "vectors":
        body = array_statements.parallel(scope) + array_statements.block(scope, 1, 0)
    else:
        body = array_statements.block(scope, 7, 2)
    results = [each.name for each in scope.variables if scope.chance(0.6)]
    results.append(array_expressions.array(scope, () if scope.chance(0.5) else scope.shape()))
    body.append(f"return {', '.join(results)}")
    used = set(re.findall(r"\w+", "\n".join(body)))
    arguments = tuple(each for each in state.arguments if each.name in used)
    scope.require(arguments)
    head = f"def drawn({', '.join(each.name for each in arguments)}, m, n, d):"
    helpers = [text for text in state.helpers if re.findall(r"\w+", text)[1] in used]
    source = "\n\n".join([*helpers, "\n".join(["@kernel", *under(head, body)])])
    least = {name: int(name != state.empty) for name in "mnd"}
    return Program(f"{smooth.with_rules(source)}\n", arguments, _LIMITS, state.work, least)
