"""Which images a folder holds, and of which class each is."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import attrs

import accel_sdk as accel
from accel_sdk.errors import MissingFileError
from accel_sdk.units.images.decoding import SUFFIXES, Size, decoded, opened, upright_size

_FILES_PER_TASK = 64


class Entry(NamedTuple):
    name: str  # its path within the folder, with forward slashes
    label: int
    size: Size  # upright only if the scan was asked for that


@attrs.frozen(eq=False)
class Catalogue:
    classes: tuple[str, ...]
    entries: tuple[Entry, ...]
    skipped: dict[Path, str]

    def __deepcopy__(self, memo: object) -> "Catalogue":
        return self

    def part(self, name: str, ratio: float | None) -> tuple[Entry, ...]:
        """Each class is split by hashes of its files' names, so that all loaders split alike."""
        if ratio is None:
            if name != "train":
                raise accel.ArgumentError(f'part="{name}" needs a `validation_ratio`')
            return self.entries
        members: dict[int, list[Entry]] = {}
        for entry in self.entries:
            members.setdefault(entry.label, []).append(entry)
        held_out: set[Entry] = set()
        for label, entries in members.items():
            if len(entries) < 2:
                raise accel.UsageError(
                    f"the class {self.classes[label]!r} has one image, but `validation_ratio` "
                    "needs at least two: one to train on, and one to validate with"
                )
            entries.sort(key=lambda entry: hashlib.sha256(os.fsencode(entry.name)).digest())
            held_out.update(entries[: min(max(round(ratio * len(entries)), 1), len(entries) - 1)])
        return tuple(e for e in self.entries if (e in held_out) == (name == "validation"))


def _listed(folder: Path) -> list[Path]:
    """In an order that no file system changes, and without what file managers leave behind."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else accel.FileError
        raise kind(f"cannot list the folder {folder}: {error.strerror}") from None
    return [folder / name for name in names if not name.startswith((".", "__MACOSX", "@eaDir"))]


def _images(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """At any depth. `above` stops links that lead round in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in _listed(folder):
        if path.is_dir():
            yield from _images(path, above | {real})
        elif path.suffix.lower() in SUFFIXES:
            yield path


def scan(
    folder: Path,
    classes: Sequence[str] | None,
    max_pixels: int,
    skip_broken: bool,
    upright: bool,
    workers: int,
) -> Catalogue:
    """Reads each image's header.

    It must decode each image to know what to skip, and an oblong PNG to know its `upright` size.
    """

    def inspect(path: Path) -> Size | str:
        size = None
        try:
            with opened(path, max_pixels) as image:
                size = image.height, image.width
                if upright and image.height != image.width:
                    size = upright_size(image)
                if skip_broken:
                    decoded(image, shrink=8)
        except accel.FileError as error:
            if skip_broken:
                return str(error)
            if size is None:  # broken pixels are reported by the run that needs them
                raise type(error)(f"{error}. Pass skip_broken=True to go on without it") from None
        return size

    above = frozenset([folder.resolve()])
    found = {sub.name: list(_images(sub, above)) for sub in _listed(folder) if sub.is_dir()}
    found = {name: paths for name, paths in found.items() if paths}
    if not found:
        raise accel.FileError(
            f"{folder} has no folder of images: it should hold one for each class, "
            f"as in {folder / 'cats' / '1.jpg'}"
        )
    classes = tuple(found if classes is None else classes)
    if unknown := [name for name in found if name not in classes]:
        raise accel.UsageError(
            f"{folder / unknown[0]} is none of the classes {classes}: add it to `class_names`"
        )

    paths = [(path, classes.index(name)) for name in found for path in found[name]]
    tasks = (paths[at : at + _FILES_PER_TASK] for at in range(0, len(paths), _FILES_PER_TASK))
    with ThreadPoolExecutor(workers) as pool:
        done = pool.map(lambda task: [inspect(path) for path, _ in task], tasks)
        sizes = [size for task in done for size in task]
    entries, skipped = [], {}
    for (path, label), size in zip(paths, sizes, strict=True):
        if isinstance(size, str):
            skipped[path] = size
        else:
            entries.append(Entry(path.relative_to(folder).as_posix(), label, size))
    if not entries:
        raise accel.FileError(f"no image in {folder} can be used: {sizes[0]}")
    return Catalogue(classes, tuple(entries), skipped)
