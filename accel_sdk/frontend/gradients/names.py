"""The sweeps copy statements under their own names. This makes the names unique again."""

from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend.gradients.code import Writer, declared_by
from accel_sdk.frontend.interface import HostCall
from accel_sdk.ir.tree import axes, traits


def renamed(tree: Any, names: dict[Any, Any]) -> Any:
    """With other variables, arrays and labels in the places of some."""

    def rule(node: Any) -> Any:
        if type(node) is ir.Var:
            return names.get(node, node)
        if isinstance(node, HostCall):
            return attrs.evolve(node, memory={k: names.get(x, x) for k, x in node.memory.items()})
        if isinstance(node, ir.Block | ir.Exit) and node.label in names:
            return attrs.evolve(node, label=names[node.label])
        if (array := getattr(node, "array", None)) is not None and array in names:
            return attrs.evolve(node, array=names[array])
        return node

    return ir.rewrite(tree, rule) if names else tree


@attrs.define
class _Renamer:
    out: Writer
    keeps: bool
    seen: set[Any] = attrs.Factory(set)

    def declare(self, named: Any, names: dict[Any, Any]) -> None:
        out, b = self.out, self.out.w.b
        is_new = named not in self.seen and (
            self.keeps or named in b.ages or type(named) is not ir.Var
        )
        self.seen.add(named)
        if is_new:
            names.pop(named, None)
        elif isinstance(named, ir.Var):
            names[named] = out.var(named.name, named.dtype)
        elif isinstance(named, ir.Array):
            names[named] = out.array(named.name, named.dtype, out.shape(named))
        else:
            names[named] = b.name("done")

    def block(self, body: ir.Body, outer: dict[Any, Any]) -> ir.Body:
        names, result, w = dict(outer), [], self.out.w
        for statement in body:
            row, inner = traits(statement), names
            own: list[Any] = [axis.index for axis in axes(statement)]
            own += [statement.label] if isinstance(statement, ir.Block) else []
            if own:
                inner = dict(names)
                for each in own:
                    self.declare(each, inner)
            head: Any = statement
            if row.bodies:
                head = attrs.evolve(head, **dict.fromkeys(row.bodies, ()))
            head = renamed(head, inner)
            for old, axis in zip(own, axes(head), strict=False):
                w.sizes.declare(axis.index, axis.start, axis.stop)
                w.nest.implicit.update([axis.index] * (old in w.nest.implicit))
            parts = {name: self.block(getattr(statement, name), inner) for name in row.bodies}
            if row.declares:
                self.declare(named := declared_by(statement), names)
                parts[row.declares] = names.get(named, named)
            result.append(attrs.evolve(head, **parts) if parts else head)
        return tuple(result)


def unique(out: Writer, body: ir.Body, keeps: bool = True) -> ir.Body:
    """The first declaration of each name keeps it. Unless it `keeps` all, the builder made it."""
    return describe(out, _Renamer(out, keeps).block(body, {}))


def describe(out: Writer, body: ir.Body) -> ir.Body:
    """Tells the builder which variables change, and what the other integers are."""
    b = out.w.b
    b.mutable |= ir.assigned(body)
    for let in ir.find(body, ir.Let):
        if let.var.dtype == ir.INDEX and let.var not in b.mutable:
            b.definitions[let.var] = let.value
    return body
