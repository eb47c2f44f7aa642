"""What both grammars add to a kernel that is to be differentiated. V stands for an operand.

Each derivative is finite everywhere, since an operand may well be zero. Most values are bounded, so
that a loop can feed them back.
"""

from typing import Any

from accel_conformance.inputs.fuzzing.grammar import BaseScope

_USUAL = (
    *("np.sin(V)", "np.tanh(V)", "np.cos(V)", "(V * V)", "(V * np.sin(V))", "(V * np.tanh(V))"),
    *("np.exp(-abs(V))", "(V / (1 + V ** 2))", "np.sqrt(1 + V ** 2)", "(V * 0.3)"),
)
_RARE = (
    *("np.arctan(V)", "np.arcsinh(V)", "np.log1p(V ** 2)", "np.arctan2(V, 1 + abs(V))"),
    *("np.hypot(V, 1 + abs(V))", "((1 + abs(V)) ** np.tanh(V))", "(np.tanh(V) ** 3)"),
    *("np.clip(V, -0.7, 0.9)", "(V % (1 + abs(V)))"),
    *("stop_gradient(V)", "(V * stop_gradient(V))", "ruled(V, V)", "ruled(V, V)"),
)
FEEDBACK = (
    *("{0} = np.sin({0}) + {1}", "{0} *= np.cos({1})", "{0} = np.tanh({0} * {1})"),
    *("{0} += np.sin({0}) * 0.5", "{0} /= 1 + np.tanh({1}) ** 2"),
)
"""Statements that change `{0}`, with the help of the value `{1}`."""

# The rule is not the derivative, so it shows if it is passed over.
_RULED = """\
@function
def ruled(a, b):
    return np.sin(a) + b

@ruled.custom_vjp
def ruled_vjp(a, b, g):
    return g * np.cos(b), g * np.tanh(a)

"""


def template(scope: BaseScope[Any]) -> str:
    return scope.pick(_RARE if scope.chance(0.2) else _USUAL)


def with_rules(source: str) -> str:
    return _RULED * ("ruled(" in source) + source
