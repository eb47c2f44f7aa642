"""Python statements to IR."""

import ast
from collections.abc import Callable, Hashable
from typing import Any, NoReturn, TypeAlias

import attrs

from accel_sdk import ir
from accel_sdk.errors import DTypeError, Error, ShapeError, UsageError
from accel_sdk.frontend import advice, callees, comparisons, forms, formulas, numbers
from accel_sdk.frontend.builder import Computed, Host, Retry, Role, describe, number
from accel_sdk.frontend.expressions import Context, Expressions, Requirement, Unusable
from accel_sdk.frontend.limits import MAX_CALL_DEPTH, Refusal
from accel_sdk.frontend.merge import Merge
from accel_sdk.frontend.source import RESULT, Source, assigned_names
from accel_sdk.ir.analysis.effects import escapes

_Locals: TypeAlias = dict[str, Any]  # their values, by name
_EXTREMES = ("max", "min", "maximum", "minimum")


@attrs.frozen
class _Enclosing:
    """A loop being translated. A parallel one has no `leave`: nothing may break out of it."""

    leave: str | None
    skip: str


class Statements(Expressions):
    """Translates one function's body.

    Each assignment makes a new variable, so a name may change its type as it does in Python. Only
    where paths meet, after a branch or around a loop, does a `Merge` fix one type.
    """

    def __init__(
        self, context: Context, source: Source, names: _Locals, path: tuple[ast.AST, ...] = ()
    ) -> None:
        super().__init__(context, source, path)
        self.loops: list[_Enclosing] = []
        self.carried: dict[str, Merge] = {}  # the names that an enclosing loop updates
        self.captured: dict[str, Hashable] = {}  # for names from outside a parallel loop, its key
        self.accumulators: set[str] = set()  # the carried names that parallel iterations add to
        self.top = self.b.block
        self.result: Any = None
        self.returns: Merge | None = None
        self.exit = ""
        for name, value in names.items():
            self._assign_name(name, self.b.hold(value, name))

    def block(self, statements: list[ast.stmt]) -> bool:
        """Translates `statements`, and says whether control can reach their end."""
        for statement in statements:
            with self.at(statement):
                if not self._statement(statement):
                    return False
        return True

    def _statement(self, node: ast.stmt) -> bool:
        if self.captured or self.accumulators:
            if (name := _accumulated_name(node, self.value)) and self._accumulate(node, name):
                return True
        return self._plain_statement(node)

    def _accumulate(self, node: ast.stmt, name: str) -> bool:
        """Translates `s += v` and the like, if `s` is from outside a parallel loop."""
        if name in self.captured:
            self._learn(self.captured[name], "accumulator")
        if name not in self.accumulators:
            return False
        hidden, self.names[name] = self.names[name], self.carried[name].value
        self.accumulators.remove(name)
        self._plain_statement(node)
        self.accumulators.add(name)
        self.names[name] = hidden
        return True

    def _learn(self, key: Hashable, role: Role) -> NoReturn:
        self.b.learned.roles[key] = role
        raise Retry

    def _plain_statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.root = (value, "")
                self.value(value)
            case ast.Assign(targets, value):
                self._assignment(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assignment([target], value)
            case ast.AugAssign(ast.Subscript(owner, index) as target, op, value):
                # One site for both accesses is what marks an update, for `accumulation`.
                array, at, site = self.value(owner), self.value(index), self.site(target)
                old = self.element(site, array, at)
                self._store(array, at, self.binary(op, old, value), site)
            case ast.AugAssign(target, op, value):
                self._assign(target, self.binary(op, self.value(target), value))
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                raise Refusal("a loop's `else` is not supported: set a flag before `break`")
            case ast.For():
                self._for(node)
            case ast.While():
                return self._while(node)
            case ast.Continue():
                self.b.emit(ir.Exit(self.loops[-1].skip))
                return False
            case ast.Break():
                if (leave := self.loops[-1].leave) is None:
                    raise Refusal("parallel iterations have no order to `break`: use `continue`")
                self.b.emit(ir.Exit(leave))
                return False
            case ast.Return(value):
                self.root = (value, "")
                self._return(node, value and self.value(value))
                return False
            case ast.Assert():
                self._assert(node)
            case _:
                raise advice.unsupported(node)
        return True

    def _assignment(self, targets: list[ast.expr], node: ast.expr) -> None:
        self.root = (node, targets[0].id if isinstance(targets[0], ast.Name) else "")
        value = self.value(node)
        if len(targets) > 1:
            value = self.b.hold(value, self.root[1] or "value")
        for target in targets:
            self._assign(target, value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        with self.at(target):
            match target:
                case ast.Name(name):
                    self._assign_name(name, value)
                case ast.Subscript(owner, index):
                    self._store(self.value(owner), self.value(index), value, self.site(target))
                case ast.Tuple(targets):
                    # All values are read before any is assigned, as `a, b = b, a` needs.
                    pairs = [
                        (part, self.b.hold(item, getattr(part, "id", "item")))
                        for part, item in _unpack(targets, value)
                    ]
                    for part, item in pairs:
                        self._assign(part, item)
                case _:
                    raise Refusal("a kernel can assign only names and array elements")

    def _rounded(self, name: str, value: Any) -> Any:
        """A Python float that could depend on data is rounded now, on every path alike."""
        if name not in self.source.varying:
            return value
        if isinstance(value, tuple):
            return tuple(self._rounded(name, item) for item in value)
        if isinstance(value, Host) or numbers.is_number(value):
            if number(value).type == numbers.FLOAT:
                return self.b.computed(value)
        return value

    def _assign_name(self, name: str, value: Any) -> None:
        if name in self.captured:
            self._learn(self.captured[name], "private")
        if name in self.accumulators or (name in self.carried and isinstance(value, Unusable)):
            self._learn(self.carried[name].key, "private")
        value = self._rounded(name, value)
        if name in self.carried:
            value = self.b.hold(value, name) if isinstance(value, tuple) else value
            self.carried[name].assign(value)
        else:
            self.names[name] = self.b.hold(value, name)

    def bind_target(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self.b.hold(value, name)
            case ast.Tuple(targets):
                for part, item in _unpack(targets, value):
                    self.bind_target(part, item)
            case _:
                raise Refusal("a loop's target must be a name, or a tuple of names")

    def _store(self, array: Any, index: Any, value: Any, site: ir.Site) -> None:
        at = forms.subscript(self.b, array, index)
        self.b.emit(ir.Store(array, at, self.b.lower(value, array.dtype), site))

    def _if(self, node: ast.If) -> bool:
        condition = self.test(node.test)
        if not isinstance(condition, Host | Computed):
            return self.block(node.body if condition else node.orelse)
        before, blocks, live = self.names, [], []
        for branch in (node.body, node.orelse):
            self.names = dict(before)
            with self.b.into() as block:
                if self.block(branch):
                    live.append((block, self.names))
            blocks.append(block)
        self.names = dict(before)
        for name in sorted(assigned_names([node]) - set(self.carried)):
            self.names[name] = self._merge_branches(node, name, before, live)
        self.b.emit(ir.If(self.b.lower(condition, ir.BOOL), *map(tuple, blocks)))
        if isinstance(condition, Host) and len(live) == 1 and self.b.block is self.context.top:
            taken = condition if live[0][0] is blocks[0] else comparisons.negate(self.b, condition)
            self.context.reached = self.b.select(self.context.reached, taken, False)
        return bool(live)

    def _merge_branches(
        self, node: ast.If, name: str, before: _Locals, live: list[tuple[list[ir.Stmt], _Locals]]
    ) -> Any:
        """The value of `name` after a branch."""
        reason = f"`{name}` is assigned on only some paths: give it a value before the `if`"
        partial = Unusable(reason)
        values = [names.get(name, partial) for _, names in live]
        if all(value is before.get(name) for value in values):
            return before.get(name, partial)
        if not self.source.appears_after(name, node):
            return partial
        for value in values:
            if isinstance(value, Unusable):
                return value
        merge, ends = self.merge(node, name), []
        try:
            for value in values:
                with self.b.into() as end:
                    merge.assign(value)
                ends.append(end)
        except (Refusal, DTypeError) as conflict:  # harmless unless it is read
            return Unusable(str(conflict))
        for (block, _), end in zip(live, ends, strict=True):
            block.extend(end)
        self.b.emit(*merge.declarations())
        return merge.value

    def _usable(self) -> set[str]:
        return {name for name, value in self.names.items() if not isinstance(value, Unusable)}

    def _carry(self, node: ast.For | ast.While) -> dict[str, Merge]:
        """Gives a variable to each name that a loop updates, and returns the outer loops' own."""
        outer = dict(self.carried)
        for name in sorted(assigned_names([node]) & self._usable() - {*outer, *self.captured}):
            if self._role(node, name) == "private":
                self.names[name] = Unusable(advice.private(name))
            else:
                self.names[name] = self._give_variable(node, name)
        return outer

    def _give_variable(self, node: ast.AST, name: str) -> Any:
        self.carried[name] = self.merge(node, name)
        self.carried[name].assign(self.names[name], ir.Let)
        return self.carried[name].value

    def _role(self, loop: ast.AST, name: str) -> Role | None:
        return self.b.learned.roles.get(self.key(loop, name))

    def _loop_body(self, node: ast.For | ast.While, leave: str | None) -> None:
        self.loops.append(loop := _Enclosing(leave, self.b.name("next")))
        with self.b.into() as body:
            self.block(node.body)
        self.loops.pop()
        self.b.emit(*_labelled(loop.skip, body))

    def _forget(self, node: ast.stmt, keep: set[str]) -> None:
        for name in assigned_names([node]) - keep:
            self.names[name] = Unusable(
                f"`{name}` is assigned inside a loop that may not run: give it a value before it"
            )

    def _for(self, node: ast.For) -> None:
        parallel, axes, target = self.open_loop(node.target, node.iter)
        if parallel:
            return self._parallel(node, axes, target)
        outer, leave = self._carry(node), self.b.name("done")
        with self.b.into() as body:
            self._assign(node.target, target)
            self._loop_body(node, leave)
        self.b.emit(*_labelled(leave, [ir.For(axes[0], tuple(body))]))
        self._forget(node, {*self.carried, *self.captured})
        self.carried = outer

    def _while(self, node: ast.While) -> bool:
        outer, leave = self._carry(node), self.b.name("done")
        with self.b.into() as body:
            condition = self.test(node.test)
            if condition is not True:
                self.b.emit(ir.If(self.b.lower(condition, ir.BOOL), (), (ir.Exit(leave),)))
            self._loop_body(node, leave)
        self.b.emit(*_labelled(leave, [ir.Loop(tuple(body), line=self.b.line)]))
        self._forget(node, {*self.carried, *self.captured})
        self.carried = outer
        return leave in escapes(tuple(body))

    def _parallel(self, node: ast.For, axes: tuple[ir.Range, ...], target: Any) -> None:
        """An outer local that its body assigns is an accumulator, or else is private to each
        iteration. Which it is, is learned at the assignment."""
        roles = {name: self._role(node, name) for name in sorted(self._usable())}
        roles |= dict.fromkeys(assigned_names([node.target]), "private")
        accumulators = [name for name, role in roles.items() if role == "accumulator"]
        for name, role in roles.items():
            if role == "private":
                self._assign_name(name, Unusable(advice.private(name)))
            elif role and name in self.captured:
                self._learn(self.captured[name], role)
        outer = self.captured, self.accumulators, dict(self.carried)
        self.captured = {name: self.key(node, name) for name in roles if not roles[name]}
        self.accumulators = {*self.accumulators, *accumulators}
        for name in set(accumulators) - set(self.carried):
            self.names[name] = self._give_variable(node, name)
        names = self.names
        self.names = names | {name: Unusable(advice.partial(name)) for name in accumulators}
        with self.b.into() as body:
            self.bind_target(node.target, target)
            self._loop_body(node, None)
        for array in _outer_writes(tuple(body)):
            if array.space == "private":
                raise Refusal(f"the local array `{array.name}` belongs outside this parallel loop")
        self.b.emit(ir.Parallel(axes, tuple(body)))
        self.names = names
        self._forget(node, {*roles, *self.accumulators})
        self.captured, self.accumulators, self.carried = outer

    def _return(self, node: ast.AST, value: Any) -> None:
        if any(loop.leave is None for loop in self.loops):
            raise Refusal("`return` cannot leave a parallel loop: use `continue`")
        if not self.path and value is not None:
            raise Refusal("a kernel returns nothing: write the result to an array")
        value = self._rounded(RESULT, value)
        if self.b.block is self.top and self.returns is None:
            self.result = value
            return
        if self.returns is None:
            self.returns = self.merge(self.source.tree, "result")
            self.exit = self.b.name("returned")
        self.returns.assign(value)
        self.result = self.returns.value
        if self.b.block is not self.top:
            self.b.emit(ir.Exit(self.exit))

    def run(self) -> Any:
        """Translates the whole function into `top`, and returns its result."""
        start = len(self.top)
        if self.block(self.source.tree.body):
            with self.at(self.source.tree.body[-1]):
                self._return(self.source.tree, None)
        if self.returns is not None:
            body = _labelled(self.exit, self.top[start:])
            self.top[start:] = self.returns.declarations() + body
        return self.result

    def inline(self, node: ast.Call, helper: Source, arguments: _Locals) -> Any:
        if len(self.path) >= MAX_CALL_DEPTH:
            raise Refusal(
                f"helpers are inlined, and nest at most {MAX_CALL_DEPTH} deep: use a loop"
            )
        start, reached = len(self.b.block), self.context.reached
        result = Statements(self.context, helper, arguments, (*self.path, node)).run()
        self.context.reached = reached
        body = tuple(self.b.block[start:])
        if self.root[0] is not node and (_outer_writes(body) or ir.find(body, ir.Parallel)):
            raise Refusal(
                "this helper writes to an array or loops in parallel: call it in a statement "
                "of its own"
            )
        return result

    def _assert(self, node: ast.Assert) -> None:
        holds = number(self.b.select(self.context.reached, self.test(node.test), True))
        if not isinstance(holds, Host) or self.b.block is not self.context.top:
            raise Refusal("`assert` checks shapes, dtypes and scalars, outside any loop or branch")
        message = node.msg and self.value(node.msg)
        mentioned = {part.attr for part in ast.walk(node.test) if isinstance(part, ast.Attribute)}
        error: type[Error] = ShapeError if mentioned & {"shape", "ndim", "size"} else UsageError
        error = DTypeError if "dtype" in mentioned else error
        text = message if isinstance(message, str) else "this does not hold"
        if holds.formula == formulas.Literal(False):  # what follows may not even translate
            raise error(text)
        located = self.source.locate(node.test, text)
        self.context.requirements.append(Requirement(holds.formula, error, located))


def _unpack(targets: list[ast.expr], value: Any) -> list[tuple[ast.expr, Any]]:
    if not isinstance(value, tuple):
        raise Refusal(f"cannot unpack {describe(value)}")
    for n, target in enumerate(targets):
        if isinstance(target, ast.Starred) and (stop := len(value) - len(targets) + n + 1) >= n:
            targets = [*targets[:n], target.value, *targets[n + 1 :]]
            value = (*value[:n], value[n:stop], *value[stop:])
    if len(value) != len(targets):
        raise ShapeError(f"expected {len(targets)} values, but there are {len(value)}")
    return list(zip(targets, value, strict=True))


def _labelled(label: str, body: list[ir.Stmt]) -> list[ir.Stmt]:
    return [ir.Block(label, tuple(body))] if label in escapes(tuple(body)) else body


def _outer_writes(body: ir.Body) -> set[ir.Array]:
    return ir.written(body) - {local.array for local in ir.find(body, ir.Local)}


def _accumulated_name(node: ast.stmt, evaluate: Callable[[ast.expr], Any]) -> str | None:
    """The `s` of `s += v`, `s -= v`, `s = s + v`, `s = max(s, v)` or `s = min(s, v)`.

    Such a statement only gathers a term into a local, and so has no order.
    """
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), value):
            return None if _mentions(value, name) else name
        case ast.Assign([ast.Name(name)], ast.BinOp(_, ast.Add() | ast.Sub()) as value):
            operands = _added(value)
        case ast.Assign([ast.Name(name)], ast.Call(callee, operands, []) as value):
            called = _mentions(value, name) and callees.meaning(evaluate(callee))
            if not isinstance(called, callees.Builtin) or called.name not in _EXTREMES:
                return None
        case _:
            return None
    alone = any(isinstance(each, ast.Name) and each.id == name for each in operands)
    return name if alone and _mentions(value, name) == 1 else None


def _mentions(node: ast.AST, name: str) -> int:
    return sum(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))


def _added(node: ast.expr) -> list[ast.expr]:
    """The terms of a sum that are not subtracted."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _added(left) + _added(right)
        case ast.BinOp(left, ast.Sub()):
            return _added(left)
    return [node]
