"""Modes: which passes rewrite a workflow's plans, and which linker runs them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from accel_sdk.errors import ArgumentError, UsageError
from accel_sdk.runtime.backends import plugins
from accel_sdk.unit.execute.plan import Plan
from accel_sdk.workflow.linkers import Linker, NanGuard, Replay
from accel_sdk.workflow.passes import arena, copies, fusion, redundancy, updates
from accel_sdk.workflow.profiling import Profile

T = TypeVar("T")


def _names(names: str | Iterable[str]) -> frozenset[str]:
    found = frozenset([names] if isinstance(names, str) else names)
    for name in found:
        if not isinstance(name, str):
            raise ArgumentError(f"passes are chosen by name or tag, not by {name!r}")
    return found


@attrs.frozen
class Pass:
    """An optimisation of a workflow's plan, such as fusing kernels.

    - `name`: what a `Query` or `explain` calls it.
    - `rewrite`: a function that takes a `Plan` and returns one.
    - `tags`: names for groups of passes. The default mode runs those with the tag "fast_run".
    - `position`: passes run in order of this, and then of name.
    """

    name: str
    rewrite: Callable[[Plan], Plan]
    tags: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    position: float = 10


@attrs.frozen
class Query:
    """Picks passes by their names and tags. Each of the first three fields is a set of those.

    - `include`: a pass must have at least one of these.
    - `require`: it must have all of these.
    - `exclude`: it must have none of these.
    - `cutoff`: its `position` must be below this.
    """

    include: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    require: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    exclude: frozenset[str] = attrs.field(default=frozenset(), converter=_names)
    cutoff: float = math.inf


def _selects(query: Query, candidate: Pass) -> bool:
    marks = {candidate.name, *candidate.tags}
    wanted = query.include & marks and query.require <= marks and not query.exclude & marks
    return bool(wanted) and candidate.position < query.cutoff


def _as_query(query: Query | str | Iterable[str]) -> Query:
    return query if isinstance(query, Query) else Query(query)


@attrs.frozen
class Mode:
    """How a workflow is optimised and run.

    - `linker`: what runs the plan, as a `Linker` class or the name of one.
    - `query`: which passes rewrite the plan first, as a `Query` or just the tags to include.
    - `name`: needed only for a mode that a plugin offers.

    Usually you start from an existing one, as in `Mode.named("fast_run").excluding("fusion")`.
    """

    linker: str | type[Linker] = "replay"
    query: Query = attrs.field(default=Query("fast_run"), converter=_as_query)
    name: str = attrs.field(default="", kw_only=True, eq=False)

    @staticmethod
    def named(name: str | Mode | None = None) -> Mode:
        """The mode with this name. With no name, the one in `$ACCEL_MODE`, or else "fast_run"."""
        if isinstance(name, Mode):
            return name
        if name is None:
            name = os.environ.get("ACCEL_MODE", "").strip() or "fast_run"
        if not isinstance(name, str):
            raise ArgumentError(f"expected a Mode or the name of one, not {name!r}")
        return _entry("mode", _registry("mode", Mode, _MODES), name)

    @staticmethod
    def names() -> list[str]:
        """The names of all modes, those of plugins included."""
        return list(_registry("mode", Mode, _MODES))

    def including(self, *names: str) -> Mode:
        """A new mode that also has these passes or tags, even if this one excludes them."""
        query = self.query
        return self._with(include=query.include | _names(names), exclude=query.exclude - {*names})

    def excluding(self, *names: str) -> Mode:
        """A new mode without these passes or tags."""
        return self._with(exclude=self.query.exclude | _names(names))

    def requiring(self, *names: str) -> Mode:
        """A new mode with only those of this one's passes that have all of these tags."""
        return self._with(require=self.query.require | _names(names))

    def _with(self, **changes: Any) -> Mode:
        mode = Mode(self.linker, attrs.evolve(self.query, **changes))
        mode.passes()
        return mode

    def passes(self) -> list[Pass]:
        """The passes that this mode runs, in order."""
        every, linker, query = _registry("pass", Pass, _PASSES), linker_class(self), self.query
        tags = dict.fromkeys(tag for each in every.values() for tag in each.tags)
        if taken := every.keys() & tags:
            raise UsageError(f"{min(taken)!r} names both a pass and a tag: {_listed(every | tags)}")
        for name in *query.include, *query.require, *query.exclude, *linker.needs, *linker.refuses:
            _entry("pass or tag", every | tags, name)
        needed, refused = Query(linker.needs), Query(linker.refuses)
        chosen = (p for p in every.values() if _selects(query, p) or _selects(needed, p))
        return sorted(
            (p for p in chosen if not _selects(refused, p)), key=lambda p: (p.position, p.name)
        )


def linker_class(mode: Mode) -> type[Linker]:
    if isinstance(mode.linker, str):
        return _entry("linker", _registry("linker", type, _LINKERS), mode.linker)
    if not (isinstance(mode.linker, type) and issubclass(mode.linker, Linker)):
        raise ArgumentError(f"expected a Linker class or the name of one, not {mode.linker!r}")
    return mode.linker


_PASSES = (
    Pass("merge", redundancy.merge_identical, ("fast_run", "redundancy"), 0),
    Pass("dead_steps", redundancy.drop_dead, ("fast_run", "redundancy"), 5),
    Pass("elide_copies", copies.elide_copies, ("fast_run", "memory"), 20),
    Pass("flatten_updates", updates.flatten_updates, ("fast_run", "fusion"), 30),
    Pass("fuse", fusion.fuse, ("fast_run", "fusion"), 40),
    Pass("batch", updates.batch_independent, ("fast_run", "fusion"), 50),
    Pass("share_memory", arena.share_memory, ("fast_run", "memory"), 100),
)
_LINKERS: tuple[type[Linker], ...] = (Replay, NanGuard, Profile)
_MODES = (
    Mode("replay", "fast_run", name="fast_run"),
    Mode("replay", (), name="fast_compile"),
    Mode("nan_guard", (), name="nan_guard"),
    Mode("profile", "fast_run", name="profile"),
)


def is_standard(candidate: Pass) -> bool:
    return any(candidate.rewrite is each.rewrite for each in _PASSES)


def _registry(what: str, kind: type, standard: Iterable[T]) -> dict[str, T]:
    hook = "accel_passes" if what == "pass" else f"accel_{what}s"
    found: dict[str, T] = {}
    for plugin, item in (*(("accel-sdk", item) for item in standard), *plugins.collect(hook)):
        if not isinstance(item, kind) or not (name := getattr(item, "name", "")):
            raise ArgumentError(f"the plugin {plugin} offers {item!r}, which is not a named {what}")
        if name in found:
            raise UsageError(
                f"the plugin {plugin} offers a {what} named {name!r}, which is taken: "
                f"{_listed(found)}"
            )
        found[name] = item  # type: ignore[assignment]
    return found


def _listed(registry: Mapping[str, object]) -> str:
    return f"there are {', '.join(sorted(registry))}"


def _entry(what: str, registry: Mapping[str, T], name: str) -> T:
    if name not in registry:
        raise UsageError(f"no {what} is named {name!r}: {_listed(registry)}")
    return registry[name]
