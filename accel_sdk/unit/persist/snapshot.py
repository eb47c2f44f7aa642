"""Saves all that a run depends on, bar its inputs, and restores all of it or none."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from accel_sdk.errors import ArgumentError, Error, FileError, MissingFileError, SnapshotError
from accel_sdk.frontend.identity import same
from accel_sdk.unit.declare.base import (
    BaseUnit,
    has_own_backward,
    is_workflow,
    members,
    path_of,
    state_of,
)
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.persist import archive, atomic_write, state_dict
from accel_sdk.unit.persist.archive import Entry, Snapshot

PathLike: TypeAlias = str | os.PathLike[str]

_UNSAVED = ("mode", "outputs", "units")  # of a workflow


def save(unit: BaseUnit, path: PathLike, notes: Mapping[str, Any] | None = None) -> None:
    contents = capture(unit, notes)
    with reporting("save", path) as checked:
        atomic_write.replace(checked, contents)


def capture(unit: BaseUnit, notes: Mapping[str, Any] | None = None) -> bytes:
    entries = {key: _entry(member) for key, member in _saved(unit).items()}
    return archive.encode(Snapshot(state_dict.read(unit), entries, dict(notes or {})))


def read(path: PathLike) -> bytes:
    with reporting("load", path) as checked:
        return checked.read_bytes()


def restore(unit: BaseUnit, contents: bytes, path: PathLike) -> dict[str, Any]:
    """Gives `unit` what was read from `path`, and returns the writer's notes."""
    units = _saved(unit)
    try:
        snapshot = archive.decode(contents)
        _compare_arrays(snapshot, unit)
        _compare_units(snapshot, units)
        with contextlib.ExitStack() as undo:
            for key, member in units.items():
                _configure(key, member, snapshot.units[key], undo)
            state_dict.write(unit, snapshot.arrays)
            undo.pop_all()
    except SnapshotError as error:
        raise SnapshotError(f"cannot load {os.fspath(path)}: {error}") from None
    return snapshot.notes


@contextlib.contextmanager
def reporting(verb: str, path: PathLike) -> Iterator[Path]:
    """Makes what the operating system refuses an error of ours."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise ArgumentError(f"expected a file's path, as a string or a Path, not {path!r}")
    try:
        yield Path(path).expanduser()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(error.errno, f"cannot {verb} {path}: {error.strerror or error}") from None


def _saved(unit: BaseUnit) -> dict[str, BaseUnit]:
    return {
        prefix.removesuffix("."): member
        for prefix, member in members(unit)
        if member.__accel_kind__ != "unsaved"
    }


def _settings(unit: BaseUnit) -> dict[str, Any]:
    declared, left_out = fields(type(unit)), ("shard", *_UNSAVED * is_workflow(unit))
    return {
        name: getattr(unit, name)
        for name in declared.settings
        if name not in left_out and declared.all[name].metadata.get("saved", True)
    }


def _entry(unit: BaseUnit) -> Entry:
    return Entry(
        "Workflow" if is_workflow(unit) else type(unit).__name__,
        path_of(unit),
        {name: value for name, value in _settings(unit).items() if archive.is_plain(value)},
    )


def _mismatch(cause: str) -> SnapshotError:
    return SnapshotError(f"it is of another network: {cause}")


def _compare_keys(saved: Mapping[str, Any], here: Mapping[str, Any]) -> Iterator[str]:
    """The keys here, in order, up to the first that only one side has."""
    for key in here:
        if key not in saved:
            raise _mismatch(f"it has no {key!r}")
        yield key
    for key in saved:
        if key not in here:
            raise _mismatch(f"it has {key!r}, which is not here")


def _parts_holding(snapshot: Snapshot, keys: Collection[str]) -> list[str]:
    """If the snapshot lacks these keys, the units within it that have them all."""
    if all(key in snapshot.arrays for key in keys):
        return []
    return [p for p in snapshot.units if all(f"{p}.{key}" in snapshot.arrays for key in keys)]


def _compare_arrays(snapshot: Snapshot, unit: BaseUnit) -> None:
    forms = state_dict.forms(unit)
    if parts := _parts_holding(snapshot, forms):
        raise SnapshotError(
            f"it was saved from a whole workflow, and {unit.name} looks like only its part "
            f"{parts[0]!r}. Load it into a workflow of the same units, and then save that part "
            f"alone, with workflow[{parts[0]!r}].save(path)"
        )
    for key in _compare_keys(snapshot.arrays, forms):
        saved, (dtype, shape) = snapshot.arrays[key], forms[key]
        if (saved.dtype, saved.shape) != (dtype, shape):
            raise _mismatch(
                f"{key!r} is {saved.dtype} {saved.shape} there, and {dtype} {shape} here"
            )


def _compare_units(snapshot: Snapshot, units: dict[str, BaseUnit]) -> None:
    for key in _compare_keys(snapshot.units, units):
        unit, saved = units[key], snapshot.units[key]
        if saved.kind != (kind := _entry(unit).kind):
            raise _mismatch(f"{key or unit.name!r} is a {saved.kind} there, and a {kind} here")
        here = _settings(unit)  # it may have more: a later release may add settings
        for name, value in saved.settings.items():
            if name not in here:
                raise _mismatch(f"it has {_join(key, name)!r}, which is not here")
            if _defines(unit, name, value, here[name]) and value != here[name]:
                raise _mismatch(f"{_join(key, name)!r} is {value!r} there, and {here[name]!r} here")


def _defines(unit: BaseUnit, name: str, *values: object) -> bool:
    """Whether a setting says what function a layer is, as a stride does and a rate does not."""
    if not has_own_backward(unit) or name == "seed" or name.endswith("filling"):
        return False
    is_amount = "float" in str(fields(type(unit)).all[name].type)  # even where it is written `0`
    return not is_amount and any(type(value) in (int, str, tuple) for value in values)


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _configure(key: str, unit: BaseUnit, entry: Entry, undo: contextlib.ExitStack) -> None:
    for name, value in entry.settings.items():
        if not same(old := getattr(unit, name), value):
            try:
                setattr(unit, name, value)
            except Error as error:
                raise SnapshotError(f"{_join(key, name)!r} is refused: {error}") from None
            undo.callback(setattr, unit, name, old)
    if entry.stream != path_of(unit):
        undo.callback(_reseed, unit, state_of(unit).path)
        _reseed(unit, entry.stream)


def _reseed(unit: BaseUnit, stream: str) -> None:
    state_of(unit).path = stream
    state_of(unit).changed()
