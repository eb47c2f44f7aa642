"""What a run of the suite found."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import attrs

Status: TypeAlias = Literal["passed", "failed", "unsupported", "blocked", "known", "fixed"]
"""`known` failed and `fixed` passed, both while listed as known failures."""


@attrs.frozen
class Result:
    check: str
    device: str
    status: Status
    message: str = ""
    script: str = ""
    decided: int = 0
    undecided: int = 0
    share: float = 0.0
    seconds: float = 0.0
    limit: float = 0
    ulps: list[tuple[int, float]] = attrs.Factory(list)

    @property
    def layer(self) -> str:
        return self.check.partition("/")[0]


@attrs.frozen
class Totals:
    counts: collections.Counter[str]
    undecided: float  # as a share of the elements compared
    worst: Result | None

    @classmethod
    def of(cls, results: Iterable[Result]) -> Totals:
        results = list(results)
        undecided, decided = (sum(getattr(r, f) for r in results) for f in ("undecided", "decided"))
        return cls(
            collections.Counter(result.status for result in results),
            undecided / max(decided + undecided, 1),
            max((r for r in results if r.share), key=lambda r: r.share, default=None),
        )


@attrs.frozen
class Report:
    level: str
    seed: int
    started: str
    versions: dict[str, str]
    devices: dict[str, dict[str, Any]]
    """Each device's `DeviceInfo`, by its spec."""
    results: list[Result]

    def having(self, *statuses: Status) -> list[Result]:
        return [result for result in self.results if result.status in statuses]

    def layers(self, device: str) -> dict[str, Totals]:
        mine = [result for result in self.results if result.device == device]
        names = dict.fromkeys(result.layer for result in mine)
        return {name: Totals.of(r for r in mine if r.layer == name) for name in names}

    @property
    def unchecked(self) -> list[str]:
        """The devices on which no check came to a verdict."""
        judged = {result.device for result in self.having("passed", "failed", "known", "fixed")}
        return [device for device in self.devices if device not in judged]
