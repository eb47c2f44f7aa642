"""Which names may still be read at each point of a function."""

import ast
from collections.abc import Iterable

Names = frozenset[str]


def _names(node: ast.AST | None, context: type) -> Names:
    found = ast.walk(node) if node else ()
    return frozenset(n.id for n in found if isinstance(n, ast.Name) and type(n.ctx) is context)


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.AST, Names] = {}  # each statement
        self.at_head: dict[ast.AST, Names] = {}  # of each loop, before every iteration
        self._exposed: dict[ast.AST, Names] = {}  # what an iteration reads before it assigns it
        inner = (x for each in function.body for x in ast.walk(each))
        closures = (x for x in inner if isinstance(x, ast.FunctionDef | ast.Lambda))
        self._captured = Names().union(*(_names(x, ast.Load) for x in closures))  # so always live
        self._block(function.body, Names(), Names(), Names())

    def _block(self, body: Iterable[ast.stmt], live: Names, head: Names, past: Names) -> Names:
        """`head` and `past` are what is live where `continue` and `break` go."""
        for node in reversed(list(body)):
            self.after[node] = live = live | self._captured
            live = self._statement(node, live, head, past)
        return live

    def _statement(self, node: ast.stmt, live: Names, head: Names, past: Names) -> Names:
        match node:
            case ast.If(test, then, otherwise):
                arms = (self._block(arm, live, head, past) for arm in (then, otherwise))
                return _names(test, ast.Load).union(*arms)
            case ast.For() | ast.While():
                if node not in self._exposed:
                    exposed = self._block(node.body, Names(), Names(), Names())
                    exposed -= _names(getattr(node, "target", None), ast.Store)
                    self._exposed[node] = exposed | _names(getattr(node, "test", None), ast.Load)
                self.at_head[node] = own = live | self._exposed[node]
                self._block(node.body, own, own, live)
                return own | _names(getattr(node, "iter", None), ast.Load)
            case ast.Break():
                return past
            case ast.Continue():
                return head
            case ast.Return() | ast.Raise():
                return _names(node, ast.Load)
            case ast.AugAssign(target):
                return live | _names(node, ast.Load) | _names(target, ast.Store)
            case ast.Assign(targets):
                live = live.difference(*(_names(target, ast.Store) for target in targets))
            case ast.AnnAssign(target, _, ast.expr()):
                live -= _names(target, ast.Store)
        return live | _names(node, ast.Load)
