"""Python statements to IR."""

import ast
from collections.abc import Hashable
from typing import Any, TypeAlias

from accel_sdk import ir
from accel_sdk.errors import DTypeError, Error, ShapeError, UsageError
from accel_sdk.frontend import (
    advice,
    callees,
    calls,
    comparisons,
    forms,
    formulas,
    iteration,
    numbers,
)
from accel_sdk.frontend.arrays import assignment, indexing, reductions, shapes
from accel_sdk.frontend.composites import ArrayValue, Complex, Listed, arrays_in, like
from accel_sdk.frontend.expressions import OPERATORS
from accel_sdk.frontend.frame import Context, Frame, Requirement, Unusable
from accel_sdk.frontend.limits import MAX_CALL_DEPTH, Refusal
from accel_sdk.frontend.loops import Loops, labelled
from accel_sdk.frontend.merge import Merge
from accel_sdk.frontend.source import RESULT, Source
from accel_sdk.frontend.symbolic import Computed, Host, number
from accel_sdk.frontend.syntax import accumulated_name, assigned_names
from accel_sdk.ir.checks import UNNAMED

_Locals: TypeAlias = dict[str, Any]  # their values, by name
_EXTREMES = ("max", "min", "maximum", "minimum")


class Statements(Loops):
    """Translates one function's body.

    Each assignment makes a new variable, so a name may change its type as it does in Python. Only
    where paths meet, after a branch or around a loop, does a `Merge` fix one type.
    """

    def __init__(self, context: Context, source: Source, names: _Locals, path: Hashable) -> None:
        super().__init__(context, source, path)
        self.top = self.b.block
        self.result: Any = None
        self.returns: Merge | None = None
        self.exit = ""
        for name, value in names.items():
            self.assign_name(name, self.b.hold(value, name))

    def block(self, statements: list[ast.stmt]) -> bool:
        """Translates `statements`, and says whether control can reach their end."""
        for statement in statements:
            with self.at(statement):
                if not self._statement(statement):
                    return False
        return True

    def _statement(self, node: ast.stmt) -> bool:
        if self.captured or self.accumulators:
            name = accumulated_name(node, self._is_extreme)
            if name and self._accumulate(node, name):
                return True
        return self._plain_statement(node)

    def _is_extreme(self, callee: ast.expr) -> bool:
        called = callees.meaning(self.value(callee))
        return isinstance(called, callees.Builtin) and called.name in _EXTREMES

    def _accumulate(self, node: ast.stmt, name: str) -> bool:
        """Translates `s += v` and the like, if `s` is a number from outside a parallel loop."""
        if name in self.captured and not isinstance(self.names[name], ArrayValue):
            self.learn_role(self.captured[name], "accumulator")
        if name not in self.accumulators:
            return False
        hidden, self.names[name] = self.names[name], self.carried[name].current()
        self.accumulators.remove(name)
        self._plain_statement(node)
        self.accumulators.add(name)
        self.names[name] = hidden
        return True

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
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self._if(node)
            case ast.For(orelse=[_, *_]) | ast.While(orelse=[_, *_]):
                raise Refusal("a loop's `else` is not supported: set a flag before `break`")
            case ast.For():
                return self.for_loop(node)
            case ast.While():
                return self.while_loop(node)
            case ast.Continue() | ast.Break():
                loop, leaves = self.loops[-1], isinstance(node, ast.Break)
                if (label := loop.leave if leaves else loop.skip) is None:
                    raise Refusal(
                        "`break` cannot leave a parallel loop, whose iterations have no order: use "
                        "`continue`, or loop with `range`"
                    )
                self.edge(loop, leaves)
                self.b.emit(ir.Exit(label))
                return False
            case ast.Return(value):
                self.root = (value, "")
                self._return(value and self.value(value))
                return False
            case ast.Assert():
                self._assert(node)
            case ast.Raise(ast.expr() as exception):
                self._raise(exception)
                return False
            case ast.FunctionDef(name):
                self.assign_name(name, self.closure(node))
            case _:
                raise advice.unsupported(node)
        return True

    def _assignment(self, targets: list[ast.expr], node: ast.expr) -> None:
        self.root = (node, targets[0].id if isinstance(targets[0], ast.Name) else "")
        hint = self.w.hint
        if not self.source.is_library:
            self.w.hint = self.root[1] or UNNAMED
        value, self.w.hint = self.value(node), hint
        if len(targets) > 1:
            value = self.b.hold(value, self.root[1] or "value")
        for target in targets:
            self.assign(target, value)

    def _update(self, node: ast.AugAssign) -> None:
        w, op = self.w, OPERATORS.get(type(node.op))
        if isinstance(node.target, ast.Subscript):
            array, index = self._target(node.target)
            if indexing.is_element(array, parts := indexing.parts_of(w, array, index)):
                # One site for both accesses is what marks an update, for `accumulation`.
                at, site = indexing.element(w, array, parts), self.b.site()
                new = self.binary(node.op, array.read(at, site), node.value)
                return array.write(at, assignment.item_for(w, array, new), site)
        elif isinstance(old := self.value(node.target), ArrayValue):
            array, index = old, ...
        elif isinstance(old, Listed) and not self.source.is_library:
            raise Refusal(advice.FIXED_LIST)
        else:
            return self.assign(node.target, self.binary(node.op, old, node.value))
        value = self.value(node.value)
        if op is None:
            value = reductions.matmul(w, indexing.subscript(w, array, index), value)
        assignment.store(w, array, index, value, op)

    def _target(self, node: ast.Subscript) -> tuple[ArrayValue, Any]:
        if isinstance(owner := self.value(node.value), Listed):
            raise Refusal(advice.FIXED_LIST)
        return forms.array(owner), self.value(node.slice)

    def assign(self, target: ast.expr, value: Any) -> None:
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.assign_name(name, value)
                case ast.Subscript():
                    assignment.store(self.w, *self._target(target), value)
                case ast.Tuple(targets) | ast.List(targets):
                    # All values are read before any is assigned, as `a, b = b, a` needs.
                    pairs = [
                        (part, self.b.hold(item, getattr(part, "id", "item")))
                        for part, item in self._unpack(targets, value)
                    ]
                    for part, item in pairs:
                        self.assign(part, item)
                case ast.Attribute(ast.Name() as owner, "shape"):
                    self._reshape(forms.array(self.value(owner)), value)
                case ast.Attribute(_, "real" | "imag" | "flat"):
                    assignment.store(self.w, forms.array(self.value(target)), ..., value)
                case _:
                    raise Refusal("a kernel can assign only names and parts of arrays")

    def _reshape(self, array: ArrayValue, shape: Any) -> None:
        held = (x for x in self.names.values() if isinstance(x, tuple))
        if array.born < self.began or self.loops or array in arrays_in(tuple(held)):
            raise Refusal("here other names may have this array too: write `a = a.reshape(...)`")
        reshaped = shapes.reshape(self.w, array, shape)
        for name in [name for name, value in self.names.items() if value is array]:
            self.assign_name(name, reshaped)

    def _unpack(self, targets: list[ast.expr], value: Any) -> list[tuple[ast.expr, Any]]:
        for n, target in enumerate(targets):
            if isinstance(target, ast.Starred):
                value = iteration.items(self.w, value, "what `*` unpacks")
                if (stop := len(value) - len(targets) + n + 1) >= n:
                    targets = [*targets[:n], target.value, *targets[n + 1 :]]
                    value = (*value[:n], value[n:stop], *value[stop:])
        return list(zip(targets, iteration.unpacked(self.w, value, len(targets)), strict=True))

    def _rounded(self, name: str, value: Any) -> Any:
        """A Python float that could depend on data is rounded now, on every path alike."""
        if name not in self.source.varying or self.source.is_library:
            return value
        if isinstance(value, tuple):
            return like(value, (self._rounded(name, item) for item in value))
        if isinstance(value, Complex):
            return Complex(*self._rounded(name, (value.real, value.imag)))
        if isinstance(value, Host) or numbers.is_number(value):
            if number(value).type == numbers.FLOAT:
                return self.b.computed(value)
        return value

    def assign_name(self, name: str, value: Any) -> None:
        if name in self.captured:
            self.learn_role(self.captured[name], "private")
        if name in self.accumulators or (name in self.carried and isinstance(value, Unusable)):
            self.learn_role(self.carried[name].key, "private")
        value = self._rounded(name, value)
        if name in self.carried:
            self.carried[name].assign(value, lambda array: True)
        else:
            self.names[name] = self.b.hold(value, name)

    def bind_target(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self.b.hold(value, name)
            case ast.Tuple(targets) | ast.List(targets):
                for part, item in self._unpack(targets, value):
                    self.bind_target(part, item)
            case _:
                raise Refusal("a loop's target must be a name, or a tuple of names")

    def _if(self, node: ast.If) -> bool:
        condition = self.settled(node, self.test(node.test))
        if not isinstance(condition, Host | Computed):
            return self.block(node.body if condition else node.orelse)
        before, began, blocks, live = self.names, self.w.nest.now(), [], []
        with self.branching(node, condition):
            for branch in (node.body, node.orelse):
                self.names = dict(before)
                with self.b.into() as block:
                    if self.block(branch):
                        live.append((block, self.names))
                blocks.append(block)
            self.names = dict(before)
            merges = self._merge_branches(node, began, live)
        self.b.emit(ir.If(self.b.lower(condition, ir.BOOL), *map(tuple, blocks)))
        self.names |= {name: merge.current() for name, merge in merges.items()}
        if isinstance(condition, Host) and len(live) == 1 and self.b.block is self.b.top:
            taken = condition if live[0][0] is blocks[0] else comparisons.negate(self.b, condition)
            self.context.reached = self.b.select(self.context.reached, taken, False)
        return bool(live)

    def _merge_branches(
        self, node: ast.If, began: int, live: list[tuple[list[ir.Stmt], _Locals]]
    ) -> dict[str, Merge]:
        """For the names that are read after a branch. Those with no one value become unusable."""
        merges, read = {}, self.source.liveness.after[node]
        for name in sorted(assigned_names([node]) - set(self.carried)):
            reason = f"`{name}` is assigned on only some paths: give it a value before the `if`"
            values = [names.get(name, Unusable(reason)) for _, names in live]
            if all(value is self.names.get(name) for value in values) and name in self.names:
                continue
            unusable = [value for value in values if isinstance(value, Unusable)]
            self.names[name] = unusable[0] if unusable else Unusable(reason)
            if unusable or name not in read or not live:
                continue
            merge, ends = self.merge(node, name, began), []
            try:
                for _, names in live:
                    with self.b.into() as end:
                        merge.assign(names[name], self.sharing(name, names, read))
                    ends.append(end)
            except (Refusal, DTypeError) as conflict:  # harmless unless it is read
                self.names[name] = Unusable(str(conflict))
                continue
            for (block, _), end in zip(live, ends, strict=True):
                block.extend(end)
            self.b.emit(*merge.declarations())
            merges[name] = merge
        return merges

    def _return(self, value: Any) -> None:
        if any(loop.leave is None for loop in self.loops):
            raise Refusal("`return` cannot leave a parallel loop: use `continue`")
        value = self._rounded(RESULT, value)
        if self.b.block is self.top and self.returns is None:
            self.result = value
            return
        if self.returns is None:
            self.returns = Merge(self.w, (self.path, RESULT), "result", self.began)
            self.exit = self.b.name("returned")
        self.returns.assign(value, self.sharing(RESULT, {RESULT: value}, frozenset()))
        if self.b.block is not self.top:
            self.b.emit(ir.Exit(self.exit))

    def run(self) -> Any:
        """Translates the whole function into `top`, and returns its result."""
        start, outer, self.w.run = len(self.top), self.w.run, self._run
        if self.block(self.source.tree.body):
            with self.at(self.source.tree.body[-1]):
                self._return(None)
        if self.returns is not None:
            body = labelled(self.exit, self.top[start:])
            self.top[start:] = self.returns.declarations() + body
            self.b.forget()
            self.result = self.returns.current()
        self.w.run = outer if self.path else self._run
        return self.result

    def call(self, kernel: callees.KernelFunction, arguments: _Locals) -> Any:
        """Translates a call in place of its own body."""
        self.w.run = self._run
        with self.at(self.source.tree):
            return calls.by_name(self, kernel, kernel.signature, arguments)

    def _run(self, callee: Any, *args: Any) -> Any:
        return calls.apply(self, callee, args, {})

    def inline(self, helper: Source, arguments: _Locals, outer: Frame | None = None) -> Any:
        context, start, is_authors = self.context, len(self.b.block), not helper.is_library
        if context.depth >= MAX_CALL_DEPTH and is_authors:
            raise Refusal(
                f"calls nest more than {MAX_CALL_DEPTH} deep here, and a kernel cannot recurse "
                "without a constant limit: use a loop"
            )
        reached, context.depth = context.reached, context.depth + is_authors
        frame = Statements(context, helper, arguments, self.b.new_key(helper))
        frame.outer = outer
        result, frame.has_returned = frame.run(), True
        context.reached, context.depth = reached, context.depth - is_authors
        if any(level.kind == "reduction" for level in self.w.nest.levels):
            if ir.find(tuple(self.b.block[start:]), ir.Parallel):
                raise Refusal(
                    "this function has a parallel loop, so it cannot be part of a sum or other "
                    "reduction: call it in a statement of its own"
                )
        return result

    def _raise(self, node: ast.expr) -> None:
        """The error has the message that is written out, after the file and the line."""
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        kind, b = self.value(call.func), self.b
        if not (isinstance(kind, type) and issubclass(kind, Exception)):
            raise Refusal(
                "a kernel can raise only a class of exception, as in `raise ValueError('message')`"
            )
        text = ", ".join(
            str(x.value) if isinstance(x, ast.Constant) else ast.unparse(x) for x in call.args
        )
        self.w.operations += 1  # so that a condition which the host knows is decided
        if b.block is b.top and self.context.reached is True and not b.is_stale:
            if not ir.find(tuple(b.top), ir.Store, ir.Atomic, ir.Exit):
                raise kind(text)
        b.fail(b.lower(True, ir.BOOL), kind, text)  # type: ignore[arg-type]

    def _assert(self, node: ast.Assert) -> None:
        b, holds = self.b, self.test(node.test)
        message = node.msg and not isinstance(node.msg, ast.JoinedStr) and self.value(node.msg)
        mentioned = {part.attr for part in ast.walk(node.test) if isinstance(part, ast.Attribute)}
        error: type[Error] = ShapeError if mentioned & {"shape", "ndim", "size"} else UsageError
        error = DTypeError if "dtype" in mentioned else error
        text = message if isinstance(message, str) else "this assertion does not hold"
        if self.source.is_library:
            return b.check(holds, error, text)
        if isinstance(holds, Computed) or b.block is not b.top:
            if isinstance(holds, Computed) or not b.decide(holds):
                failed = b.lower(comparisons.negate(b, holds), ir.BOOL)
                b.fail(failed, error, f"{text}: {ast.unparse(node.test)}")
            return
        formula = number(b.select(self.context.reached, holds, True)).formula  # type: ignore[union-attr]
        if formula == formulas.Literal(False):  # what follows may not even translate
            raise error(text)
        located = self.source.locate(node.test, text)
        self.context.requirements.append(Requirement(formula, error, located))
