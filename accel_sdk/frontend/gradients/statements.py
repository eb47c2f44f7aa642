"""The adjoint of one statement that has no body."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import accumulation
from accel_sdk.frontend.gradients import rules
from accel_sdk.frontend.gradients.activity import Activity, leaves
from accel_sdk.frontend.gradients.code import Writer, added, empty_sum, reads, zero
from accel_sdk.frontend.gradients.rules import OnDevice
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.numbers import widened
from accel_sdk.ir.markers import Clear, Seed, Temporary
from accel_sdk.ir.primitives import cast


class Adjoints:
    """The variable or array that gathers the gradient of each active one."""

    def __init__(self, out: Writer, activity: Activity, is_last: bool) -> None:
        """Unless it `is_last`, the gradient will be differentiated too."""
        self.is_last = is_last
        self.out, self.active, self.masked = out, activity.active, activity.masked
        self.places: set[Any] = set()
        self._of: dict[Any, Any] = {}

    def give(self, primal: Any, adjoint: Any) -> None:
        self._of[primal] = adjoint
        self.places.add(adjoint)

    def __getitem__(self, primal: Any) -> Any:
        if primal not in self._of:
            out, dtype = self.out, widened(primal.dtype)
            name = f"d{primal.name.removeprefix('new ')}"
            if isinstance(primal, ir.Array):
                self.give(primal, out.array(name, dtype, out.shape(primal)))
            else:
                self.give(primal, out.variable([], name, zero(dtype)))
        return self._of[primal]

    def declared(self, primal: Any) -> ir.Body:
        adjoint = self[primal]
        if isinstance(adjoint, ir.Array):
            return Temporary(adjoint), Clear(adjoint)
        return (ir.Let(adjoint, empty_sum(adjoint.dtype)),)

    def reaches(self, value: ir.Expr) -> bool:
        return any(leaf in self.active for leaf, _ in leaves(value))


def term(statement: Any) -> ir.Expr | None:
    """What it adds to its target, if that is all. The target's gradient then stays as it is."""
    match statement:
        case ir.Assign(var, value):
            return accumulation.term_of(value, var, "add")
        case ir.Atomic("add", value=value):
            return value
        case ir.Store(array, index, ir.Apply("add", (old, new))) if old == ir.Load(array, index):
            return new
        case ir.Store() if update := accumulation.update_of(statement):
            return update.term
    return None


@attrs.define
class _Reversal:
    """The reverse statements read only variables that never change, which `held` names."""

    adjoints: Adjoints
    out: Writer
    held: dict[ir.Expr, ir.Var] = attrs.Factory(dict)
    reverse: list[ir.Stmt] = attrs.Factory(list)

    def name(self, value: ir.Expr) -> ir.Expr:
        is_plain = isinstance(value, ir.Const | ir.Uniform | ir.Var) or value.dtype == ir.INDEX
        if is_plain and self.out.is_invariant(value):
            return value
        if value not in self.held:
            hint = getattr(getattr(value, "array", value), "name", "value")
            self.held[value] = self.out.var(hint, value.dtype)
        return self.held[value]

    def let(self, value: ir.Expr) -> ir.Expr:
        is_atom = isinstance(value, ir.Const | ir.Var) and self.out.is_invariant(value)
        return value if is_atom else self.out.let(self.reverse, "g", value)

    def kept_at_zero(self, share: ir.Expr, g: ir.Expr) -> ir.Expr:
        if self.adjoints.is_last:  # so no slope of this is needed, and one test will do
            return OnDevice(share).unless_zero(OnDevice(g)).value  # type: ignore[no-any-return]
        return rules.kept_at_zero(OnDevice(self.let(share)), OnDevice(g)).value  # type: ignore[no-any-return]

    def propagate(self, value: Any, g: ir.Expr, is_masked: bool, root: Any = None) -> None:
        """If `g` is a multiple of a `root` that may be masked, it may be NaN where that is 0."""
        adjoints = self.adjoints
        if not adjoints.reaches(value):
            return
        g = cast(g, widened(value.dtype))
        if root and not isinstance(value, ir.Apply):
            g = self.kept_at_zero(g, root)
        g = self.let(g)
        match value:
            case ir.Var() | ir.Uniform():
                self.reverse.append(added(adjoints[value], g))
            case ir.Load(array, index, site):
                at, adjoint = tuple(map(self.name, index)), adjoints[array]
                self.reverse.append(ir.Atomic("add", adjoint, at, cast(g, adjoint.dtype), site))
            case ir.Cast(inner):
                self.propagate(inner, g, is_masked)
            case ir.Select(condition, then, otherwise):
                taken, nothing = self.name(condition), zero(g.dtype)
                self.propagate(then, ir.Select(taken, g, nothing), True)
                self.propagate(otherwise, ir.Select(taken, nothing, g), True)
            case ir.Apply(op):
                if root and (op in rules.SINGULAR or op in rules.SELECTING):
                    g, root = self.let(self.kept_at_zero(g, root)), None
                self.through(value, g, is_masked, root)

    def through(self, value: ir.Apply, g: ir.Expr, is_masked: bool, root: Any) -> None:
        op, args, reaches = value.op, value.args, self.adjoints.reaches
        terms = [OnDevice(each) for each in (g, *map(self.name, (value, *args)))]
        wanted = [n for n, arg in enumerate(args) if rules.RULES[op][n] and reaches(arg)]
        if op == "multiply" and args[0] == args[1]:
            wanted, terms[0] = [0], terms[0] * 2
        for n in wanted:
            is_risky = op in rules.SINGULAR or (is_masked and op not in rules.LINEAR)
            own = root or (g if is_risky and not _only_scales(value, n) else None)
            share = rules.passed_on(op, n, *terms).value
            self.propagate(args[n], share, is_masked or op in rules.SELECTING, own)

    def cotangent(self, statement: Any, is_update: bool) -> ir.Expr:
        """Takes the gradient of what `statement` has written."""
        if isinstance(statement, ir.Let | ir.Assign):
            g = self.let(adjoint := self.adjoints[statement.var])
            if isinstance(statement, ir.Assign) and not is_update:
                self.reverse.append(ir.Assign(adjoint, empty_sum(adjoint.dtype)))
            return g
        adjoint, at = self.adjoints[statement.array], tuple(map(self.name, statement.index))
        g = self.let(ir.Load(adjoint, at, statement.site))
        if not is_update:
            self.reverse.append(ir.Store(adjoint, at, zero(adjoint.dtype), statement.site))
        return g

    def forward(self, statement: Any) -> ir.Body:
        """`statement`, after the values that the reverse statements need."""
        used, lets = reads(tuple(self.reverse)), dict[ir.Var, ir.Stmt]()
        wanted = {value: var for value, var in self.held.items() if var in used}

        def held(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(held, value))
            if (var := wanted.get(value)) in lets:
                return var
            fields = [name for name in _OPERANDS if hasattr(value, name)]
            parts = {name: held(getattr(value, name)) for name in fields}
            if parts and not isinstance(value, ir.Const):
                value = attrs.evolve(value, **parts)
            if var is None or var == getattr(statement, "var", None):
                return value
            lets[var] = ir.Let(var, value)
            if var.dtype == ir.INDEX:
                self.out.w.b.definitions[var] = value
            return var

        names = [name for name in ("index", "value") if hasattr(statement, name)]
        own = attrs.evolve(statement, **{name: held(getattr(statement, name)) for name in names})
        return *lets.values(), *[own] * (not isinstance(own, Seed | ir.Yield))


_OPERANDS = "args", "index", "value", "condition", "then", "otherwise"


def _only_scales(value: ir.Apply, n: int) -> bool:
    """Whether operand `n` is multiplied or divided by the same number everywhere."""
    is_linear = value.op == "multiply" or (value.op, n) == ("divide", 0)
    return is_linear and isinstance(value.args[1 - n], ir.Const | ir.Uniform)


def reverse(
    adjoints: Adjoints, statement: Any, total: tuple[ir.Expr, bool] | None
) -> tuple[ir.Body, ir.Body]:
    """Its forward and reverse statements. `total` is the cotangent of the reduction around it,
    and whether that is masked."""
    out = adjoints.out
    reversal, target = _Reversal(adjoints, out), getattr(statement, "array", None)
    target = target or getattr(statement, "var", None)
    if isinstance(statement, Seed):
        one = ir.Const(statement.value.dtype.type(1))
        reversal.propagate(statement.value, one, False)
    elif isinstance(statement, ir.Yield) and total:
        reversal.propagate(statement.value, *total)
    elif target not in adjoints.active or isinstance(statement, Temporary):
        return (statement,) * (not isinstance(statement, ir.Yield)), ()
    elif isinstance(statement, Clear):
        return (statement,), (Clear(adjoints[target]),)
    elif isinstance(statement, ir.Fetch):
        site = statement.site
        where = f" at {site.file}:{site.line}" if site else ""
        raise Refusal(f"cannot take a gradient through `atomic_cas`{where}: use `atomic_add`")
    else:
        if isinstance(statement, ir.Let) and out.is_invariant(statement.var):
            if not isinstance(statement.value, ir.Var):
                reversal.held[statement.value] = statement.var
        increment = term(statement)
        g = reversal.cotangent(statement, increment is not None)
        reversal.propagate(increment or statement.value, g, target in adjoints.masked)
    return reversal.forward(statement), tuple(reversal.reverse)
