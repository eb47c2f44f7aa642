"""Saves a workflow while it runs."""

import contextlib
import errno
import math
import os
import re
from pathlib import Path
from typing import Literal

import attrs

from accel_sdk import ir
from accel_sdk.errors import MissingFileError, SnapshotError, StateError, UsageError
from accel_sdk.runtime.memory.array import Array
from accel_sdk.unit.declare.base import BaseUnit, members, state_of
from accel_sdk.unit.declare.ports import input
from accel_sdk.unit.persist import snapshot, state_dict
from accel_sdk.unit.unit import Unit, define
from accel_sdk.workflow.parallel import ranks_of


@define
class Snapshotter(Unit):
    """Saves a workflow as it trains. List it as the workflow's last unit.

    - `path`: "runs/mlp.safetensors" gives files such as "runs/mlp-000001.safetensors".
    - `every`: it saves once in this many runs.
    - `keep`: how many of the newest files to keep.
    - `watch`: a scalar array, such as a loss. If given, a save that is due happens only if this has
      improved on `best`.
    - `better`: whether "lower" or "higher" is an improvement.

    The files hold nothing of the snapshotter, so they also load into the workflow without one.
    """

    __accel_kind__ = "unsaved"

    path: str | os.PathLike[str]
    every: int = attrs.field(default=1, validator=attrs.validators.gt(0))
    keep: int = attrs.field(default=3, validator=attrs.validators.gt(0))
    better: Literal["lower", "higher"] = "lower"
    watch: Array | None = input("", ir.DTYPES, optional=True)

    def __attrs_post_init__(self) -> None:
        self._runs = 0
        self._best: float | None = None

    @property
    def runs(self) -> int:
        """How often the workflow has run, counting the runs before `resume`."""
        return self._runs

    @property
    def best(self) -> float | None:
        """What `watch` was at the last save."""
        return self._best

    @property
    def files(self) -> list[Path]:
        """The snapshots on disk, the oldest first."""
        return list(self._numbered().values())

    def resume(self) -> bool:
        """Loads the newest snapshot into the workflow. Returns False if there is none."""

        def newest() -> tuple[bytes, Path] | None:
            return (snapshot.read(files[-1]), files[-1]) if (files := self.files) else None

        flow = self._workflow()
        if found := ranks_of(flow).broadcast("resume", newest):
            try:
                notes = snapshot.restore(flow, *found)
            except SnapshotError as error:
                if len(files := self.files) > 1:
                    error.add_note(f"To resume from {files[-2]} instead, move {files[-1]} away.")
                raise
            self._runs, self._best = notes.get("runs", 0), notes.get("best")
        return found is not None

    def on_init(self) -> None:
        listed = list(members(self._workflow()))
        later = listed[[unit for _, unit in listed].index(self) + 1 :]
        if key := next(iter(state_dict.arrays(later)), None):
            raise UsageError(
                f"{self.name} would save before {key} has changed in that run: list it last"
            )
        self._numbered()  # a path that cannot work should not wait for the first save

    def on_run(self) -> None:
        self._runs += 1
        if self._runs % self.every:
            return
        value = None if self.watch is None else float(self.watch.numpy())
        if value is None or self._improves(value):
            if ranks_of(flow := self._workflow()).rank == 0:
                self._save(flow, value)
            self._best = value

    def _improves(self, value: float) -> bool:
        if self._best is None:
            return not math.isnan(value)
        return value < self._best if self.better == "lower" else value > self._best

    def _workflow(self) -> BaseUnit:
        root = state_of(self).root
        flow = root() if root else None
        if flow is None or flow is self:
            raise StateError(f"{self.name} saves a workflow: list it in one, and `init` that")
        return flow

    def _numbered(self) -> dict[int, Path]:
        with contextlib.suppress(MissingFileError), snapshot.reporting("list", self.path) as path:
            if path.is_dir():
                raise OSError(errno.EISDIR, "it is a folder: add a name for the files in it")
            pattern = rf"{re.escape(path.stem)}-([0-9]{{6,}}){re.escape(path.suffix)}"
            found = ((re.fullmatch(pattern, file.name), file) for file in path.parent.iterdir())
            return dict(sorted((int(match[1]), file) for match, file in found if match))
        return {}

    def _save(self, flow: BaseUnit, value: float | None) -> None:
        older, path = self._numbered(), Path(self.path)
        name = f"{path.stem}-{max(older, default=0) + 1:06}{path.suffix}"
        snapshot.save(flow, path.with_name(name), {"runs": self._runs, "best": value})
        for file in list(older.values())[::-1][self.keep - 1 :]:
            with snapshot.reporting("remove", file) as stale:
                stale.unlink(missing_ok=True)
