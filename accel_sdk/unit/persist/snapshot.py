"""Saves all that a run depends on, bar its inputs, and restores all of it or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from accel_sdk.errors import ArgumentError, Error, FileError, MissingFileError, SnapshotError
from accel_sdk.frontend.identity import same
from accel_sdk.unit.declare.ports import fields
from accel_sdk.unit.execute import allocation
from accel_sdk.unit.persist import archive, atomic_write, state_dict
from accel_sdk.unit.persist.archive import Entry, Snapshot

if TYPE_CHECKING:
    from accel_sdk.unit.unit import Unit

PathLike: TypeAlias = str | os.PathLike[str]

_OF_THE_PROCESS = ("mode", "outputs", "units")  # of a workflow


def save(unit: Unit, path: PathLike, notes: Mapping[str, Any] | None = None) -> None:
    contents = capture(unit, notes)
    with reporting("save", path) as checked:
        atomic_write.replace(checked, contents)


def capture(unit: Unit, notes: Mapping[str, Any] | None = None) -> bytes:
    entries = {key: _entry(member) for key, member in _saved(unit).items()}
    return archive.encode(Snapshot(state_dict.read(unit._members()), entries, dict(notes or {})))


def load(unit: Unit, path: PathLike) -> None:
    restore(unit, read(path), path)


def read(path: PathLike) -> bytes:
    with reporting("load", path) as checked:
        return checked.read_bytes()


def restore(unit: Unit, contents: bytes, path: PathLike) -> dict[str, Any]:
    """Gives `unit` what was read from `path`, and returns the writer's notes."""
    members, units = list(unit._members()), _saved(unit)
    try:
        snapshot = archive.decode(contents)
        _compare_arrays(snapshot, members)
        _compare_units(snapshot, units)
        with contextlib.ExitStack() as undo:
            for key, member in units.items():
                _configure(key, member, snapshot.units[key], undo)
            state_dict.write(members, snapshot.arrays)
            undo.pop_all()
    except SnapshotError as error:
        raise SnapshotError(f"cannot load {os.fspath(path)}: {error}") from None
    return snapshot.notes


@contextlib.contextmanager
def reporting(verb: str, path: PathLike) -> Iterator[Path]:
    """Makes what the operating system refuses an error of ours."""
    if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
        raise ArgumentError(f"a path is a file's name, not {path!r}")
    try:
        yield Path(path).expanduser()
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(error.errno, f"cannot {verb} {path}: {error.strerror or error}") from None


def _saved(unit: Unit) -> dict[str, Unit]:
    return {
        prefix.removesuffix("."): member
        for prefix, member in unit._members()
        if not getattr(member, "_auxiliary", False)
    }


def _settings(unit: Unit) -> dict[str, Any]:
    declared, left_out = fields(type(unit)), ("shard", *_OF_THE_PROCESS * unit._is_workflow)
    return {
        name: getattr(unit, name)
        for name in declared.settings
        if name not in left_out and declared.all[name].metadata.get("saved", True)
    }


def _entry(unit: Unit) -> Entry:
    return Entry(
        "Workflow" if unit._is_workflow else type(unit).__name__,
        unit._path or unit.name,
        {name: value for name, value in _settings(unit).items() if archive.is_plain(value)},
    )


def _another(cause: str) -> SnapshotError:
    return SnapshotError(f"it is of another network: {cause}")


def _compare_keys(saved: Mapping[str, Any], here: Mapping[str, Any]) -> Iterator[str]:
    """The keys here, in order, up to the first that only one side has."""
    for key in here:
        if key not in saved:
            raise _another(f"it has no {key!r}")
        yield key
    for key in saved:
        if key not in here:
            raise _another(f"it has {key!r}, which is not here")


def _compare_arrays(snapshot: Snapshot, members: state_dict.Members) -> None:
    forms = state_dict.forms(members)
    for key in _compare_keys(snapshot.arrays, forms):
        saved, (dtype, shape) = snapshot.arrays[key], forms[key]
        if (saved.dtype, saved.shape) != (dtype, shape):
            raise _another(
                f"{key!r} is {saved.dtype} {saved.shape} there, and {dtype} {shape} here"
            )


def _compare_units(snapshot: Snapshot, units: dict[str, Unit]) -> None:
    for key in _compare_keys(snapshot.units, units):
        unit, saved = units[key], snapshot.units[key]
        if saved.kind != (kind := _entry(unit).kind):
            raise _another(f"{key or unit.name!r} is a {saved.kind} there, and a {kind} here")
        here = _settings(unit)  # it may have more: a later release may add settings
        for name, value in saved.settings.items():
            if name not in here:
                raise _another(f"it has {_join(key, name)!r}, which is not here")
            if _defines(unit, name, value, here[name]) and value != here[name]:
                raise _another(f"{_join(key, name)!r} is {value!r} there, and {here[name]!r} here")


def _defines(unit: Unit, name: str, *values: object) -> bool:
    """Whether a setting says what function a layer is, as a stride does and a rate does not."""
    if not hasattr(unit, "backward") or name == "seed" or name.endswith("filling"):
        return False
    is_amount = "float" in str(fields(type(unit)).all[name].type)  # even where it is written `0`
    return not is_amount and any(type(value) in (int, str, tuple) for value in values)


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _configure(key: str, unit: Unit, entry: Entry, undo: contextlib.ExitStack) -> None:
    for name, value in entry.settings.items():
        if not same(old := getattr(unit, name), value):
            try:
                setattr(unit, name, value)
            except Error as error:
                raise SnapshotError(f"{_join(key, name)!r} is refused: {error}") from None
            undo.callback(setattr, unit, name, old)
    if entry.stream != (unit._path or unit.name):
        undo.callback(_reseed, unit, unit._path)
        _reseed(unit, entry.stream)


def _reseed(unit: Unit, stream: str) -> None:
    unit._path = stream
    unit._version += 1
    allocation.Clock.now += 1
