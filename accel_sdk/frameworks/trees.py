"""Tuples and structs as flat lists of their leaves, which is how the frameworks take values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import attrs

from accel_sdk.frontend.composites import field_names


@attrs.frozen(cache_hash=True)
class Node:
    kind: Any
    children: tuple[Tree, ...]


Tree: TypeAlias = Node | None
"""The structure of a value. A leaf's is None."""


def flatten(value: Any, leaves: list[Any]) -> Tree:
    """Appends to `leaves`."""
    kind = type(value)
    if not isinstance(value, tuple | list):
        if (names := field_names(kind)) is None:
            leaves.append(value)
            return None
        value = [getattr(value, name) for name in names]
    return Node(kind, tuple([flatten(item, leaves) for item in value]))


def unflatten(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, items = tree.kind, [unflatten(child, leaves) for child in tree.children]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(items)
    struct = object.__new__(kind)  # its constructor may check or convert the fields
    for name, item in zip(field_names(kind) or (), items, strict=True):
        object.__setattr__(struct, name, item)
    return struct


def count_leaves(tree: Tree) -> int:
    return 1 if tree is None else sum(map(count_leaves, tree.children))
