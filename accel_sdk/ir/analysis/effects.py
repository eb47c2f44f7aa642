"""What a piece of IR reads, writes, declares and may jump to."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from accel_sdk.ir import nodes as ir
from accel_sdk.ir.tree import STATEMENTS, Tree, bodies, find, operands, statements, traits, walk

Element: TypeAlias = tuple[ir.Array, tuple[ir.Expr, ...]]


def accesses(tree: Tree) -> list[ir.Access]:
    """Every load, store and atomic."""
    return find(tree, ir.Load, ir.Store, ir.Atomic)


def own_accesses(statement: ir.Stmt) -> list[ir.Access]:
    """Those that a statement makes itself, its nested bodies aside."""
    stores = [statement] if isinstance(statement, ir.Store | ir.Atomic) else []
    return [*find(operands(statement), ir.Load), *stores]


def written(tree: Tree) -> set[ir.Array]:
    """The arrays that a store or an atomic changes."""
    return {access.array for access in find(tree, ir.Store, ir.Atomic)}


def variables(tree: Tree) -> set[ir.Var]:
    return set(find(tree, ir.Var))


def assigned(tree: Tree) -> set[ir.Var]:
    """The variables that change after their declaration."""
    rows = ((node, STATEMENTS.get(type(node))) for node in walk(tree))
    changed = (getattr(node, name) for node, row in rows if row for name in row.assigns)
    return set(filter(None, changed))


def declarations(tree: Tree) -> list[ir.Var | ir.Array]:
    """The variables, loop indices and arrays that come into being inside `tree`."""
    found: list[Any] = []
    for node in walk(tree):
        if isinstance(node, ir.Range):
            found.append(node.index)
        elif (row := STATEMENTS.get(type(node))) and row.declares:
            found.append(getattr(node, row.declares))
    return found


def declared(tree: Tree) -> set[ir.Var]:
    """The variables among its `declarations`."""
    return {named for named in declarations(tree) if isinstance(named, ir.Var)}


def has_loop(body: ir.Body) -> bool:
    return any(traits(statement).is_loop for statement in statements(body))


def escapes(body: ir.Body) -> list[str]:
    """The labels of the blocks around `body` that it may leave."""
    inside = {block.label for block in statements(body) if isinstance(block, ir.Block)}
    exits = (exit.label for exit in statements(body) if isinstance(exit, ir.Exit))
    return [label for label in dict.fromkeys(exits) if label not in inside]


def yields(body: ir.Body) -> bool:
    """Whether it gives a term to a reduction around it."""
    nested = (inner for each in body if not traits(each).takes_yields for inner in bodies(each))
    return any(isinstance(statement, ir.Yield) for statement in body) or any(map(yields, nested))


def is_vectorisable(body: ir.Body) -> bool:
    """Whether a loop around `body` could be vectorised, with its branches as masks."""
    plain = not any(traits(s).is_loop or isinstance(s, ir.Atomic) for s in statements(body))
    return plain and not escapes(body)


def is_invariant(tree: Tree, changing: set[ir.Var]) -> bool:
    """Whether a value depends on neither memory nor any of `changing`."""
    return not any(isinstance(n, ir.Load) or n in changing for n in find(tree, ir.Load, ir.Var))


def dependents(tree: Tree, seeds: Iterable[ir.Var]) -> set[ir.Var]:
    """`seeds`, and the variables that `tree` declares from them."""
    found = set(seeds)
    for let in find(tree, ir.Let):
        if found & variables(let.value):
            found.add(let.var)
    return found


def certain(body: ir.Body, *kinds: type[ir.Load | ir.Store]) -> list[Element]:
    """The elements that `body` loads or stores whichever way it goes, its loops' bodies aside."""
    found: list[Element] = []
    for statement in body:
        own = own_accesses(statement)
        found += [(access.array, access.index) for access in own if isinstance(access, kinds)]
        match statement:
            case ir.If(_, then, otherwise):
                other = certain(otherwise, *kinds)
                found += [element for element in certain(then, *kinds) if element in other]
            case ir.Block(_, inner):
                found += certain(inner, *kinds)
        if escapes((statement,)):
            break
    return list(dict.fromkeys(found))


def fetched(tree: Tree) -> set[ir.Array]:
    """The shared arrays whose old values `tree` takes from atomics."""
    return {fetch.array for fetch in find(tree, ir.Fetch) if fetch.array.space != "private"}


def scattered(tree: Tree) -> dict[ir.Array, str | None]:
    """The shared arrays that `tree` updates atomically, with the operation if that is all.

    A `Fetch` also reads its element, so it is never all.
    """
    uses: dict[ir.Array, set[str]] = {
        atomic.array: set() for atomic in find(tree, ir.Atomic) if atomic.array.space != "private"
    }
    for access in accesses(tree) if uses else ():
        if access.array in uses:
            uses[access.array].add(access.op if type(access) is ir.Atomic else "")
    return {array: None if others else op or None for array, (op, *others) in uses.items()}
