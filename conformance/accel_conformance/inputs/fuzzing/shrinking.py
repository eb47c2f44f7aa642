"""Makes a failing case smaller. It cuts the text, so it needs to know nothing of the grammar."""

import ast
import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import attrs

from accel_conformance.inputs.fuzzing.cases import Case

C = TypeVar("C", bound=Case)


def shrink(case: C, fails: Callable[[C], bool], builds: int) -> C:
    """The smallest that still `fails`, of as many as may be tried in `builds`."""
    case, skipped = _with_smaller_sizes(case, fails), 0
    while builds > 0:
        module = ast.parse(case.source)
        cuts = [cut for cut in _cuts(module) if _unbound(cut) <= _unbound(module)]
        if skipped >= len(cuts):
            break
        cut = _with_text(case, cuts[skipped])
        builds -= 1
        if fails(cut):
            case = cut
        else:
            skipped += 1
    return _with_smaller_sizes(case, fails)


def _with_smaller_sizes(case: C, fails: Callable[[C], bool]) -> C:
    for name, size in case.sizes.items():
        for less in (2, 3, 5, 8, 9, 32, 33, 40, 70, 300):
            smaller = attrs.evolve(case, sizes={**case.sizes, name: less})
            if less < size and fails(smaller):
                case = smaller
                break
    return case


def _with_text(case: C, module: ast.Module) -> C:
    """Without the helpers and the arguments that are left unused."""
    functions = [copy.deepcopy(f) for f in module.body if isinstance(f, ast.FunctionDef)]
    *helpers, kernel = functions
    used = _names(kernel)
    for helper in reversed(helpers):
        if helper.name in used or any(_names(each) & used for each in helper.decorator_list):
            used |= _names(helper)
        else:
            functions.remove(helper)
    arguments = tuple(each for each in case.arguments if each.name in used)
    if any(each.dimensions is not None for each in arguments):
        kernel.args.args = [a for a in kernel.args.args if a.arg in used or a.arg in case.sizes]
        case = attrs.evolve(case, arguments=arguments)
    return attrs.evolve(case, source="\n\n".join(map(ast.unparse, functions)) + "\n")


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _unbound(tree: ast.AST) -> set[str]:
    """The names that are used, but that no plain assignment gives a value."""
    targets = (t for node in ast.walk(tree) if isinstance(node, ast.Assign) for t in node.targets)
    stored = (n for t in targets if not isinstance(t, ast.Subscript) for n in _names(t))
    return _names(tree) - set(stored)


def _cuts(node: Any) -> Iterator[Any]:
    """`node` with one part less, the largest first. Indices and what ends a `while` are kept."""
    if isinstance(node, list):
        for n, item in enumerate(node):
            for less in _substitutes(item):
                if changed := [*node[:n], *less, *node[n + 1 :]]:
                    yield changed
        for n, item in enumerate(node):
            yield from ([*node[:n], less, *node[n + 1 :]] for less in _cuts(item))
    elif isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
        yield from (ast.Return(part) for part in node.value.elts)
    elif isinstance(node, ast.FunctionDef) and node.name.endswith("_vjp"):
        return  # a rule must give every gradient
    elif isinstance(node, ast.While):
        yield from (_with(node, "body", [node.body[0], *less]) for less in _cuts(node.body[1:]))
    elif isinstance(node, ast.AST) and not isinstance(node, ast.Subscript) and not _is_atomic(node):
        if getattr(node, "orelse", None) and isinstance(node, ast.If):
            yield _with(node, "orelse", [])
        for field, part in ast.iter_fields(node):
            if isinstance(part, ast.expr):
                yield from (_with(node, field, less) for (less,) in _substitutes(part))
            yield from (_with(node, field, less) for less in _cuts(part))


def _is_atomic(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith("atomic_")


def _substitutes(node: Any) -> Iterator[list[Any]]:
    """What may stand in the place of `node`. An operand that does is of the same type."""
    match node:
        case ast.FunctionDef() | ast.Return():
            pass
        case ast.If(_, body, orelse):
            yield from ([], body, *[orelse] * bool(orelse))
        case ast.stmt():
            yield []
        case ast.BinOp(a, ast.Add() | ast.Sub() | ast.Mult() | ast.BitXor(), b) | ast.IfExp(
            _, a, b
        ):
            yield from ([part] for part in (a, b) if not isinstance(part, ast.Constant))
        case ast.BoolOp(_, parts):
            yield from ([part] for part in parts)


def _with(node: Any, field: str, part: Any) -> Any:
    changed = copy.copy(node)
    setattr(changed, field, part)
    return changed
