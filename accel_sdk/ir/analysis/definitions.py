"""Forward substitution: a loop's variables, spelled out in terms of its indices."""

from collections.abc import Iterable
from typing import Any

from accel_sdk.ir import nodes as ir
from accel_sdk.ir import tree
from accel_sdk.ir.analysis import effects
from accel_sdk.ir.analysis.affine import Scope

_LARGEST = 64  # nodes: a chain of definitions can double at each link


class Definitions:
    """Those of a loop's variables that mean the same wherever they are used."""

    def __init__(self, loop: ir.Parallel) -> None:
        self.loop, self._scope = loop, Scope((loop,), {})
        self._declared = effects.declared(loop)
        self._values: dict[ir.Var, ir.Expr] = {}
        for let in tree.find(loop, ir.Let):
            value = self.resolved(let.value)
            if tree.size(value) <= _LARGEST and self._scope.is_invariant((let.var, value)):
                self._values[let.var] = value

    def resolved(self, part: Any) -> Any:
        """`part` with their values in their places."""
        return tree.substitute(part, self._values)

    def depends_only_on(self, part: Any, variables: Iterable[ir.Expr] = ()) -> bool:
        """Whether a resolved `part` is the same throughout the loop, but for `variables`."""
        inner = self._declared.difference(variables)
        return self._scope.is_invariant(part) and inner.isdisjoint(effects.variables(part))
