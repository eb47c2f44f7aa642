"""Walking and rewriting the IR. One table says what each kind of statement is made of."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, get_args, overload

import attrs

from accel_sdk.ir import nodes as ir

Tree: TypeAlias = "ir.Node | tuple[Tree, ...]"
T = TypeVar("T")


@attrs.frozen
class Traits:
    """Which fields of a statement play each part."""

    operands: tuple[str, ...] = ()  # what it evaluates itself: expressions and ranges
    bodies: tuple[str, ...] = ()
    declares: str = ""  # a variable or an array, for the rest of its block
    assigns: tuple[str, ...] = ()  # variables that it changes
    is_loop: bool = False
    takes_yields: bool = False  # of its `dtype`


STATEMENTS: dict[type, Traits] = {
    ir.Let: Traits(("value",), declares="var"),
    ir.Assign: Traits(("value",), assigns=("var",)),
    ir.Local: Traits(declares="array"),
    ir.Store: Traits(("value", "index")),
    ir.Atomic: Traits(("value", "index")),
    ir.Fetch: Traits(("value", "expected", "index"), declares="var"),
    ir.Yield: Traits(("value",)),
    ir.If: Traits(("condition",), ("then", "otherwise")),
    ir.For: Traits(("axis",), ("body",), is_loop=True),
    ir.Loop: Traits((), ("body",), is_loop=True),
    ir.Block: Traits((), ("body",)),
    ir.Exit: Traits(),
    ir.Parallel: Traits(("axes",), ("body",), is_loop=True),
    ir.Reduce: Traits(("axes",), ("body",), declares="var", is_loop=True, takes_yields=True),
}
EXPRESSIONS: set[type] = set(get_args(ir.Expr))
_BRANCHES = {*STATEMENTS, *EXPRESSIONS, ir.Range, tuple}


_Anything: Any = object


class Private(_Anything):  # type: ignore[misc]
    """A node that no backend is given. To a type checker, it may stand wherever a node may."""

    __slots__ = ()


def private_node(traits: Traits | None = None) -> Callable[[type[T]], type[T]]:
    """Adds a `Private` statement to the table, or with no `traits` an expression."""

    def register(kind: type[T]) -> type[T]:
        if traits is None:
            EXPRESSIONS.add(kind)
        else:
            STATEMENTS[kind] = traits
        _BRANCHES.add(kind)
        return kind

    return register


def unknown(node: object) -> TypeError:
    """What to raise at the end of a `match`, so that no node is dropped in silence."""
    return TypeError(f"{type(node).__name__} is not a node that can stand here")


def traits(statement: Any) -> Traits:
    try:
        return STATEMENTS[type(statement)]
    except KeyError:
        raise unknown(statement) from None


def _flattened(parts: Any) -> list[Any]:
    return [node for part in parts for node in (part if isinstance(part, tuple) else (part,))]


def children(tree: Tree) -> list[ir.Node]:
    """The nodes directly inside `tree`, in order."""
    if isinstance(tree, tuple):
        return _flattened(tree)
    parts = (getattr(tree, name) for name in tree.__match_args__)
    return _flattened(part for part in parts if type(part) in _BRANCHES)


def walk(tree: Tree) -> Iterator[ir.Node]:
    """Every node in `tree`, a node or a tuple of them. Operands come before their users."""
    backwards, pending = [], [tree]
    while pending:
        if isinstance(node := pending.pop(), tuple):
            pending += node
            continue
        backwards.append(node)
        for name in node.__match_args__:  # not through `children`, as every pass spends most here
            if type(part := getattr(node, name)) in _BRANCHES:
                pending.append(part)
    return reversed(backwards)


@overload
def find(tree: Tree, kind: type[T], /) -> list[T]: ...
@overload
def find(tree: Tree, *kinds: type) -> list[Any]: ...
def find(tree: Tree, *kinds: type) -> list[Any]:
    """Every node of these classes in `tree`, which is a node or a tuple of them, at any depth."""
    return [node for node in walk(tree) if isinstance(node, kinds)]


def size(tree: Tree) -> int:
    return len(list(walk(tree)))


def axes(statement: Any) -> list[ir.Range]:
    """The ranges that a statement itself loops over."""
    parts = _flattened(getattr(statement, name) for name in traits(statement).operands)
    return [part for part in parts if isinstance(part, ir.Range)]


def operands(statement: ir.Stmt) -> tuple[ir.Expr, ...]:
    """The expressions that a statement evaluates itself, its nested bodies aside."""
    if type(statement) in EXPRESSIONS or type(statement) is ir.Range:  # type: ignore[comparison-overlap]
        return ()
    parts = _flattened(getattr(statement, name) for name in traits(statement).operands)
    return tuple(_flattened((p.start, p.stop) if isinstance(p, ir.Range) else p for p in parts))


def bodies(statement: Any) -> list[ir.Body]:
    return [getattr(statement, name) for name in traits(statement).bodies]


def statements(body: ir.Body) -> Iterator[Any]:
    """Every statement, in the order of the text. It is quicker than `walk`."""
    for statement in body:
        yield statement
        for name in traits(statement).bodies:
            yield from statements(getattr(statement, name))


def _spliced(old: tuple[Any, ...], results: list[Any]) -> tuple[Any, ...]:
    return old if all(map(operator.is_, old, results)) else tuple(_flattened(results))


def rewrite(tree: Any, rule: Callable[[Any], Any]) -> Any:
    """A copy of `tree` with `rule(node)` in place of every node, from the leaves up.

    `rule` returns the node itself to leave it alone. For a statement it may return a tuple of
    statements.
    """
    if isinstance(tree, tuple):
        return _spliced(tree, [rewrite(item, rule) for item in tree])
    changes = {}
    for name in tree.__match_args__:
        if type(part := getattr(tree, name)) in _BRANCHES:
            if (new := rewrite(part, rule)) is not part:
                changes[name] = new
    return rule(attrs.evolve(tree, **changes) if changes else tree)


def rewrite_statements(body: ir.Body, kind: Any, rule: Callable[[Any], Any]) -> ir.Body:
    """Like `rewrite`, for the statements of one `kind` or a union. None leaves one as it is."""
    results = []
    for statement in body:
        for name in traits(statement).bodies:
            old = getattr(statement, name)
            if (new := rewrite_statements(old, kind, rule)) is not old:
                statement = attrs.evolve(statement, **{name: new})  # type: ignore[arg-type]
        result = rule(statement) if isinstance(statement, kind) else None
        results.append(statement if result is None else result)
    return _spliced(body, results)


def rewrite_outermost(body: ir.Body, kind: Any, rule: Callable[[Any], Any]) -> ir.Body:
    """The same from the top down. It looks inside only the statements for which it gets None."""
    results = []
    for statement in body:
        if (result := rule(statement) if isinstance(statement, kind) else None) is None:
            result = statement
            for name in traits(statement).bodies:
                old = getattr(statement, name)
                if (new := rewrite_outermost(old, kind, rule)) is not old:
                    result = attrs.evolve(result, **{name: new})  # type: ignore[arg-type]
        results.append(result)
    return _spliced(body, results)


def replace(tree: Any, old: ir.Node, new: ir.Node) -> Any:
    """A copy of `tree` with `new` in place of every node that equals `old`."""
    return rewrite(tree, lambda node: new if node == old else node)


def substitute(tree: Any, values: Mapping[Any, ir.Expr], kind: type = ir.Var) -> Any:
    """Puts other expressions in the places of some variables, or of some of another `kind`."""
    return rewrite(tree, lambda node: values.get(node, node) if type(node) is kind else node)
