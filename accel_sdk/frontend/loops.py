"""Python's loops to IR, with the names that they carry from one iteration to the next."""

import abc
import ast
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NoReturn

import attrs

from accel_sdk import ir
from accel_sdk.errors import DTypeError, ShapeError, UsageError
from accel_sdk.frontend import advice, iteration, syntax
from accel_sdk.frontend.arrays import creation
from accel_sdk.frontend.arrays.nest import is_small
from accel_sdk.frontend.builder import Retry, Role
from accel_sdk.frontend.composites import ArrayValue, arrays_in
from accel_sdk.frontend.expressions import Expressions
from accel_sdk.frontend.frame import Context, Unusable
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.merge import Merge, Sharing, sharing
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.symbolic import Computed, Span
from accel_sdk.ir.analysis.effects import escapes
from accel_sdk.passes.loops import nest

Loop = ast.For | ast.While
_LONGEST_PERIOD = 6


@attrs.define
class Enclosing:
    """A loop being translated. A parallel one has no `leave`: nothing may break out of it."""

    node: Loop
    key: Hashable
    leave: str | None
    skip: str = ""
    names: dict[str, Any] = attrs.Factory(dict)  # as they are when an iteration starts
    arrays: dict[str, Merge] = attrs.Factory(dict)  # that are assigned as each iteration ends
    late: dict[str, Merge] = attrs.Factory(dict)  # likewise, for names with no value before it
    swapped: tuple[str, ...] = ()  # names that only trade their arrays, so it is unrolled
    exits: dict[str, Merge] = attrs.Factory(dict)  # for those, if it can end in any iteration
    next_arrays: dict[str, Any] | None = None  # and their arrays in the next iteration
    can_swap: bool = True


def labelled(label: str, body: list[ir.Stmt]) -> list[ir.Stmt]:
    return [ir.Block(label, tuple(body))] if label in escapes(tuple(body)) else body


def _cycles(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[list[str]]:
    """The names that have passed their arrays around."""
    owners = {id(value): name for name, value in before.items() if isinstance(value, ArrayValue)}
    cycles: list[list[str]] = []
    for name in owners.values():
        cycle: list[Any] = [name]
        while (source := owners.get(id(after[cycle[-1]]))) and source not in cycle:
            cycle.append(source)
        if source == name == min(cycle) and cycle[1:]:
            cycles.append(cycle)
    return cycles


class Loops(Expressions):
    def __init__(self, context: Context, source: Source, path: Hashable) -> None:
        super().__init__(context, source, path)
        self.loops: list[Enclosing] = []
        self._iterated: list[Any] = []  # what the enclosing loops take their items from
        self.carried: dict[str, Merge] = {}  # the numbers that an enclosing loop updates
        self.captured: dict[str, Hashable] = {}  # for names from outside a parallel loop, its key
        self.accumulators: set[str] = set()  # the carried names that parallel iterations add to

    @abc.abstractmethod
    def block(self, statements: list[ast.stmt]) -> bool: ...

    @abc.abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abc.abstractmethod
    def assign_name(self, name: str, value: Any) -> None: ...

    def learn_role(self, key: Hashable, role: Role) -> NoReturn:
        self.b.learned.roles[key] = role
        raise Retry

    def sharing(self, name: str, names: Mapping[str, Any], live: frozenset[str]) -> Sharing:
        """For the arrays that `name` holds: whether the caller or a `live` name has them too."""
        return sharing([*map(names.get, live | {name}), *self._iterated], self.began)

    def _usable(self) -> set[str]:
        return {name for name, value in self.names.items() if not isinstance(value, Unusable)}

    def _role(self, loop: ast.AST, name: str) -> Role | None:
        return self.b.learned.roles.get(self.key(loop, name))

    def _variable(self, node: Loop, name: str) -> Merge:
        merge, live = self.merge(node, name, self.w.nest.now()), self.source.liveness.at_head[node]
        merge.assign(self.names[name], self.sharing(name, self.names, live), ir.Let)
        return merge

    def _promote(self, node: Loop, name: str) -> None:
        """A number that the loop adds arrays to starts as an array."""
        if (known := self.b.knows((self.key(node, name), "array"))) and syntax.is_total(node, name):
            self.names[name] = creation.full(self.w, known[0], self.names[name], known[1])

    def _enter(self, node: Loop, can_swap: bool = True) -> Enclosing:
        """Gives a variable to each name that the loop updates, and that is read afterwards."""
        loop = Enclosing(node, self.key(node, ""), self.b.name("done"), can_swap=can_swap)
        cycles = self.b.knows((loop.key, "swaps")) or ()
        loop.swapped = tuple(name for cycle in cycles for name in cycle)
        for name in sorted(
            syntax.assigned_names([node]) - {*self.carried, *self.captured, *loop.swapped}
        ):
            self._promote(node, name)
            if self._role(node, name) == "private":
                self.names[name] = Unusable(advice.private(name))
            elif name not in self._usable() or name not in self.source.liveness.at_head[node]:
                self.names[name] = Unusable(advice.unassigned(name))
                if name in self.source.liveness.after[node]:
                    if not self.b.knows((self.key(node, name), "unassigned")):
                        loop.late[name] = self.merge(node, name, self.w.nest.now())
            elif any(arrays_in(self.names[name])):
                loop.arrays[name] = self._variable(node, name)
            else:
                self.carried[name] = self._variable(node, name)
                self.names[name] = self.carried[name].current()
        loop.names = dict(self.names)
        return loop

    def _assign_all(self, merges: Mapping[str, Merge], live: frozenset[str]) -> None:
        names = self.names
        ready = [m.prepare(names[n], self.sharing(n, names, live)) for n, m in merges.items()]
        for finish in ready:
            finish()

    def edge(self, loop: Enclosing, leaves: bool) -> None:
        """Where an iteration ends, or the loop does."""
        node, b, key = loop.node, self.b, (loop.key, "swaps")
        for name, merge in (loop.arrays | loop.late).items():
            if isinstance(self.names[name], Unusable):
                if name in loop.arrays:
                    self.learn_role(merge.key, "private")
                b.learn((merge.key, "unassigned"))
                raise Retry
        if loop.can_swap and b.knows(key) is None:
            cycles = _cycles({name: loop.names[name] for name in loop.arrays}, self.names)
            if cycles and math.lcm(*map(len, cycles)) <= _LONGEST_PERIOD:
                b.learn(key, cycles)
                raise Retry
        live = self.source.liveness.at_head[node]
        self._assign_all(loop.arrays | loop.late | (loop.exits if leaves else {}), live)
        if not leaves:
            arrays = {name: self.names[name] for name in loop.swapped}
            if loop.next_arrays not in (None, arrays):
                self._cannot_swap(loop)
            loop.next_arrays = arrays

    def _cannot_swap(self, loop: Enclosing) -> NoReturn:
        self.b.learn((loop.key, "swaps"), ())
        raise Retry

    def _start(self, loop: Enclosing) -> None:
        loop.names |= loop.next_arrays or {}
        loop.names |= {name: merge.current() for name, merge in loop.arrays.items()}
        self.names, loop.next_arrays = dict(loop.names), None

    def _iteration(self, loop: Enclosing, target: Callable[[], Any] | None = None) -> None:
        loop.skip = self.b.name("next")
        self.loops.append(loop)
        with self.b.into() as body:
            if target and isinstance(loop.node, ast.For):
                self.assign(loop.node.target, target())
            if self.block(loop.node.body):
                self.edge(loop, leaves=False)
        self.loops.pop()
        self.b.emit(*labelled(loop.skip, body))

    def _serial(
        self,
        node: Loop,
        emit: Callable[[Enclosing], None],
        runs: Callable[[], Any],
        can_swap: bool = True,
    ) -> bool:
        """`emit` translates the iterations. `runs` gives a truth, for afterwards, that there were
        any. The result is whether anything breaks out."""
        b, outer = self.b, dict(self.carried)
        loop = self._enter(node, can_swap)
        has_run = runs() if loop.late else True
        with b.into() as statements:
            emit(loop)
        late = loop.late | loop.exits
        b.emit(*(each for merge in late.values() for each in merge.declarations()))
        b.emit(*labelled(str(loop.leave), statements))
        self._start(loop)
        if isinstance(has_run, Computed):
            b.check(has_run, UsageError, advice.unassigned(min(loop.late)))
        elif not b.decide(has_run):
            late = loop.exits
        self.names |= {name: merge.current() for name, merge in late.items() if merge.is_assigned}
        self.carried = outer
        return loop.leave in escapes(tuple(statements))

    def _period(self, loop: Enclosing) -> int:
        return math.lcm(*map(len, self.b.knows((loop.key, "swaps")) or ()))

    def _turn(self, loop: Enclosing, iteration: Callable[[int], None]) -> None:
        """As many iterations as bring the names back to their arrays."""
        copies, first = self.copies, {name: loop.names[name] for name in loop.swapped}
        for n in range(period := self._period(loop)):
            self.copies = (*copies, n) if period > 1 else copies
            self._start(loop)
            iteration(n)
        self.copies = copies
        if loop.swapped and loop.next_arrays != first:
            self._cannot_swap(loop)

    def _may_end_anywhere(self, loop: Enclosing) -> None:
        live = (name for name in loop.swapped if name in self.source.liveness.after[loop.node])
        loop.exits = {name: self.merge(loop.node, name, self.w.nest.now()) for name in live}

    def _leave_unless(self, loop: Enclosing, condition: Any) -> None:
        late, loop.late = loop.late, {}  # which the last iteration has assigned
        with self.b.into() as leaving:
            self.edge(loop, leaves=True)
        loop.late = late
        exit = ir.Exit(str(loop.leave))
        self.b.emit(ir.If(self.b.lower(condition, ir.BOOL), (), (*leaving, exit)))

    def for_loop(self, node: ast.For) -> bool:
        self._iterated.append(tuple(map(self.names.get, syntax.iterated_names(node.iter))))
        try:
            goes_on = self._for(node)
        except (DTypeError, ShapeError) as error:
            over = self.names.get(name := ast.unparse(node.iter))
            if isinstance(over, ArrayValue) and over.dtype.kind == "f":
                if syntax.indexes_with_target(node):  # as one does in Taichi
                    with self.at(node.iter):
                        raise type(error)(advice.loop_over_elements(name)) from None
            raise
        self._iterated.pop()
        return goes_on

    def _for(self, node: ast.For) -> bool:
        w, is_library = self.w, self.source.is_library
        with self.at(node.iter):
            over = iteration.iterable(w, self.value(node.iter))
        if isinstance(over, Span) and over.parallel and is_library:
            shape = iteration.constant_shape(w, over)
            if shape is not None and is_small(shape):
                over = iteration.items(w, over, "")
            elif w.nest.concurrent:
                over = attrs.evolve(over, parallel=False)
        if isinstance(over, tuple) or self.b.knows((self.key(node, ""), "unrolled")):
            return self._written_out(node, over)
        span, b = over, self.b

        def runs() -> Any:
            lengths = [iteration.length(b, span)] if len(span.stops) == 1 else span.stops
            tests = (b.apply("less", 0, length) for length in lengths)
            return b.hold(
                functools.reduce(functools.partial(b.apply, "minimum"), tests, True), "runs"
            )

        if span.parallel:
            self._parallel(node, span)
        else:
            self._serial(node, lambda loop: self._counted_loop(loop, span), runs, not span.packed)
        return True

    def _written_out(self, node: ast.For, over: Any) -> bool:
        copies, b = self.copies, self.b
        targets: list[Callable[[], Any]]
        if isinstance(over, tuple):
            targets = [functools.partial(b.hold, item, "item") for item in b.hold(over, "item")]
        else:
            span, counters = (
                b.hold(over, "bound"),
                iteration.counters(self.w, over, "this loop is unrolled, so it"),
            )
            targets = [functools.partial(iteration.item, b, span, *at) for at in counters]

        def emit(loop: Enclosing) -> None:
            for n, target in enumerate(targets):
                self.copies = (*copies, n)
                self._start(loop)
                self._iteration(loop, target)
            self.copies = copies

        if syntax.jumps(node.body, ast.Break | ast.Continue):
            self._serial(node, emit, lambda: bool(targets), can_swap=False)
            return True
        goes_on = True
        for n, target in enumerate(targets):
            self.copies = (*copies, n)
            self.assign(node.target, target())
            if not (goes_on := self.block(node.body)):
                break
        self.copies = copies
        return goes_on

    def _counted_loop(self, loop: Enclosing, span: Span) -> None:
        if (period := self._period(loop)) > 1:
            return self._swapping_loop(loop, self.b.hold(span, "bound"), period)
        axes, target = self.open_loop(loop.node, span)
        with self.w.nest.inside("serial", axes) as body:
            self._turn(loop, lambda n: self._iteration(loop, target))
        self.b.emit(*nest(axes, tuple(body)))

    def _swapping_loop(self, loop: Enclosing, span: Span, period: int) -> None:
        """Each turn has `period` iterations. The host knows how many are left over, if it can."""
        b, copies = self.b, self.copies
        count = b.hold(b.apply("maximum", iteration.length(b, span), 0), "count")
        is_exact = not isinstance(count, Computed) and not syntax.jumps(loop.node.body, ast.Break)
        if not is_exact:
            self._may_end_anywhere(loop)
        turns = b.apply(
            "floor_divide", count if is_exact else b.apply("add", count, period - 1), period
        )
        axes, turn = iteration.open_loop(b, Span((turns,)), ["turn"])

        def one(n: int, first: Any) -> None:
            counter = b.apply("add", first, n) if n else first
            if n and not is_exact:
                self._leave_unless(loop, b.apply("less", counter, count))
            self._iteration(loop, lambda: iteration.item(b, span, counter))

        with self.w.nest.inside("serial", axes) as body:
            self._turn(loop, lambda n: one(n, b.apply("multiply", turn(), period)))
        b.emit(ir.For(axes[0], tuple(body)))
        if not is_exact:
            self._start(loop)
            return self._assign_all(loop.exits, self.source.liveness.after[loop.node])
        rest = b.apply("remainder", count, period)
        b.decide(b.apply("equal", rest, b.example(rest)))
        for n in range(b.example(rest)):
            self.copies = (*copies, period + n)
            self._start(loop)
            one(n, b.apply("multiply", turns, period))
        self.copies = copies

    def while_loop(self, node: ast.While) -> bool:
        b, flags = self.b, list[Computed]()

        def runs() -> Any:
            if isinstance(node.test, ast.Constant):
                return bool(node.test.value)
            flags.append(b.variable(False, "runs"))
            return flags[0]

        def one(loop: Enclosing) -> None:
            if (condition := self.test(node.test)) is not True:
                self._leave_unless(loop, condition)
            b.emit(*(ir.Assign(flag.expr, b.lower(True, ir.BOOL)) for flag in flags))  # type: ignore[arg-type]
            self._iteration(loop)

        def emit(loop: Enclosing) -> None:
            self._may_end_anywhere(loop)
            with self.w.nest.inside("serial", ()) as body:
                self._turn(loop, lambda n: one(loop))
            b.emit(ir.Loop(tuple(body), line=b.line))

        return self._serial(node, emit, runs)

    def _parallel(self, node: ast.For, span: Span) -> None:
        """An outer local that its body assigns is an accumulator, or else is private to each
        iteration. Which it is, is learned at the assignment."""
        axes, target = self.open_loop(node, span)
        roles = {name: self._role(node, name) for name in sorted(self._usable())}
        roles |= dict.fromkeys(syntax.assigned_names([node.target]), "private")
        for name, role in roles.items():
            self._promote(node, name)
            if role == "private":
                self.assign_name(name, Unusable(advice.private(name)))
            elif isinstance(self.names[name], ArrayValue):  # which is updated in place
                roles[name] = None
            elif role and name in self.captured:
                self.learn_role(self.captured[name], role)
        accumulators = [name for name, role in roles.items() if role == "accumulator"]
        outer = self.captured, self.accumulators, dict(self.carried)
        self.captured = {name: self.key(node, name) for name in roles if not roles[name]}
        self.accumulators = {*self.accumulators, *accumulators}
        for name in sorted(set(accumulators) - set(self.carried)):
            self.carried[name] = self._variable(node, name)
            self.names[name] = self.carried[name].current()
        names, loop = self.names, Enclosing(node, self.key(node, ""), None, can_swap=False)
        self.names = names | {name: Unusable(advice.partial(name)) for name in accumulators}
        with self.w.nest.inside("parallel", axes) as body:
            self.bind_target(node.target, target())
            self._iteration(loop)
        own = {local.array for local in ir.find(tuple(body), ir.Local)}
        for array in ir.written(tuple(body)) - own:
            if array.space == "private":
                raise Refusal(
                    f"the local array `{array.name}` is made outside this parallel loop, whose "
                    "iterations cannot write to it: loop with `range`, or make it with `np.zeros`"
                )
        self.b.emit(ir.Parallel(axes, tuple(body)))
        self.w.nest.implicit.update(axis.index for axis in axes if self.source.is_library)
        forgotten = syntax.assigned_names([node]) - {*roles, *self.accumulators}
        self.names = names | {name: Unusable(advice.unassigned(name)) for name in forgotten}
        self.captured, self.accumulators, self.carried = outer
