"""New names for what a pass declares or copies, as names are unique in a program."""

import collections
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.ir.analysis.effects import declarations


def stem(name: str) -> str:
    """What a name was made from. No author's name has a prime."""
    return name.partition("'")[0]


def is_authors(name: str) -> bool:
    """`i''2` is a copy of the author's `i`, and `i'2` a pass's own."""
    return name.count("'") != 1


class Names:
    """Hands out the names for one program."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def fresh(self, hint: str) -> str:
        self._counts[hint := stem(hint)] += 1
        return f"{hint}'{self._counts[hint]}"

    def var(self, hint: str, dtype: ir.DType = ir.INDEX) -> ir.Var:
        return ir.Var(self.fresh(hint), dtype)

    def array(self, hint: str, dtype: ir.DType, *shape: int) -> ir.Array:
        """A private one, in C order."""
        unit = len(shape) - 1 if shape else None
        return ir.Array(self.fresh(hint), dtype, tuple(map(ir.index, shape)), unit, "private")

    def _copied(self, name: str) -> str:
        return self.fresh(name).replace("'", "''" if is_authors(name) else "'")

    def copy(self, tree: Any) -> Any:
        """`tree` with new names for all that it declares, so that it can stand beside itself."""
        new = {old: attrs.evolve(old, name=self._copied(old.name)) for old in declarations(tree)}
        labels = {block.label: self.fresh(block.label) for block in ir.find(tree, ir.Block)}

        def rule(node: Any) -> Any:
            if isinstance(node, ir.Var):
                return new.get(node, node)
            if isinstance(node, ir.Block | ir.Exit) and node.label in labels:
                return attrs.evolve(node, label=labels[node.label])
            if hasattr(node, "array") and node.array in new:
                return attrs.evolve(node, array=new[node.array])
            return node

        return ir.rewrite(tree, rule) if new or labels else tree
