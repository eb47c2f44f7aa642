"""Notices an assignment that was meant for a setting, but only makes a new attribute.

Users may keep attributes of their own on a unit, so a name has to be a known other word for a
setting, an abbreviation of one, or one with a word that adds nothing.
"""

import difflib
import functools
import inspect
import re
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare import settings
from accel_sdk.unit.declare.base import BaseUnit, linked, members, walk
from accel_sdk.unit.declare.ports import fields

# What other libraries and textbooks call the same thing.
_SYNONYMS = [
    {"rate", "lr", "learning_rate", "step_size", "stepsize", "learningrate", "eta", "alpha"},
    {"rate", "p", "prob", "probability", "keep_prob", "dropout", "drop", "dropout_ratio"},
    {"decay", "wd", "l2", "weightdecay", "regularization", "regularisation"},
    {"momentum", "moment", "mu"},
    {"epsilon", "eps"},
    {"features", "units", "neurons"},
    {"filters", "channels", "kernels"},
    {"activation", "function", "nonlinearity"},
    {"training", "train"},
    {"seed", "random_state"},
    {"k", "clusters"},
]
_STOP_WORDS = frozenset(
    "n num number of is use do out output learning learn weight weights kernel window pool filter "
    "random value factor coef coeff coefficient fn func function".split()
)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _spellings(name: str, stop_words: frozenset[str]) -> set[str]:
    words = _words(name)
    return {"_".join(words), "_".join(word for word in words if word not in stop_words)} - {""}


def _closeness(name: str, field: str, stop_words: frozenset[str]) -> int:
    """0 for names that have nothing to do with each other."""
    given, meant = _spellings(name, stop_words), _spellings(field, stop_words)
    if name == field:
        return 5
    if given & meant:
        return 4
    if any(given & words and meant & words for words in _SYNONYMS):
        return 3
    initials = "".join(word[0] for word in _words(field))
    if (len(initials) > 1 and name == initials) or (len(name) > 2 and field.startswith(name)):
        return 2
    return int(difflib.SequenceMatcher(None, name, field).ratio() >= 0.85)


def nearest(cls: type, name: str, among: Iterable[str]) -> tuple[int, str]:
    """Of these fields of a class, the one that `name` most likely stands for, and how surely."""
    stop_words = _STOP_WORDS | {*_words(cls.__name__)}
    ranked = ((_closeness(name, field, stop_words), field) for field in among)
    return max(ranked, key=lambda pair: (pair[0], -len(pair[1])), default=(0, ""))


def _candidates(unit: BaseUnit, value: Any) -> Iterator[str]:
    """The settings and inputs that `value` could be meant for."""
    declared = fields(type(unit))
    yield from (name for name in declared.settings if settings.takes(type(unit), name, value))
    if isinstance(value, np.ndarray | Array):
        yield from (name for name, port in declared.ports.items() if port.role == "input")


def _mentions(member: object, name: str) -> bool:
    """Whether the name is in its code, or in any that it wraps or defines, as a generator does."""
    inner: Iterable[object]
    match member:
        case types.CodeType():
            inner = *member.co_names, *member.co_consts
        case types.FunctionType():
            inner = member.__code__, getattr(member, "__wrapped__", None)
        case property():
            inner = member.fget, member.fset
        case functools.cached_property():
            inner = (member.func,)
        case _:
            return isinstance(member, str) and member == name
    return any(_mentions(each, name) for each in inner)


def _used_by(cls: type, name: str) -> bool:
    """Whether a method of a user's class has the name in its code."""
    owners = (owner for owner in cls.__mro__ if not owner.__module__.startswith("accel_sdk."))
    members = (m for owner in owners for m in vars(owner).values() if not isinstance(m, str))
    return any(_mentions(member, name) for member in members)


def warn_if_meant_for_a_setting(unit: BaseUnit, name: str, value: Any) -> None:
    """For `Unit.__setattr__`, given a name that the unit does not have."""
    frame, level = inspect.currentframe(), 1
    while frame and (level == 1 or frame.f_code.co_name == "__setattr__"):
        frame, level = frame.f_back, level + 1
    if _used_by(type(unit), name):
        return
    if any(array is value for member in walk(unit) for *_, array in linked(member)):
        return  # a handle on a port
    found = [
        (*nearest(type(member), name, _candidates(member, value)), prefix.removesuffix("."))
        for prefix, member in members(unit)
    ]
    best = max(closeness for closeness, _, _ in found)
    # Last, because before Python 3.13 `f_locals` is a copy that keeps the caller's arrays alive.
    if best and not (frame and frame.f_locals.get("self") is unit):
        meant = [f"{path}.{field}".lstrip(".") for n, field, path in found if n == best]
        listed = ", ".join(f"`{each}`" for each in meant[:4]) + ", ..." * (len(meant) > 4)
        warnings.warn(
            f"{type(unit).__name__} has no setting `{name}`, so this assignment changes no "
            f"result: did you mean {listed}?",
            stacklevel=level,
        )
