"""What a run of the suite found."""

import collections
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import attrs

Status: TypeAlias = Literal[
    "passed", "failed", "unsupported", "blocked", "known", "fixed", "excused"
]
"""`known` failed and `fixed` passed, both while listed as known failures. A device is `excused` a
third-party unit that fails on the reference too."""


@attrs.frozen
class Cause:
    """Something that a device does, which can make many checks fail."""

    name: str
    evidence: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.name}: {self.evidence}. {self.remedy}"


def _causes(given: Iterable[Any]) -> list[Cause]:
    return [each if isinstance(each, Cause) else Cause(**each) for each in given]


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
    last_bit: bool = False
    """Whether it failed only by floats that are a few ULP out."""
    causes: list[Cause] = attrs.field(factory=list, converter=_causes)
    """What explains its failure."""
    unit_at_fault: bool = False
    """Whether it is of a third-party unit that fails on the reference."""

    @property
    def blocks(self) -> bool:
        """Whether the layers that build on this one would fail too, and so tell nothing more."""
        return self.status == "failed" and not (self.last_bit or self.causes or self.unit_at_fault)

    @property
    def note(self) -> str:
        """A few words to go beside a failure's name."""
        if self.unit_at_fault:
            return "the unit's fault, not the device's: it fails on the numpy backend too"
        if self.causes:
            return f"explained by {' and '.join(cause.name for cause in self.causes)}"
        return "only its last few bits are wrong" if self.last_bit else ""

    @property
    def explanation(self) -> str:
        """The message, with each cause and its remedy."""
        blame = [f"This is {self.note}."] * self.unit_at_fault
        return "\n".join([self.message, *blame, *(f"Likely cause: {c}" for c in self.causes)])

    @property
    def layer(self) -> str:
        return self.check.partition("/")[0]


@attrs.frozen
class Totals:
    counts: collections.Counter[str]
    undecided: float  # as a share of the elements compared
    worst: Result | None

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Totals":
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

    def on(self, device: str, *statuses: Status) -> list[Result]:
        """One device's results: all, or those with one of `statuses`."""
        chosen = self.having(*statuses) if statuses else self.results
        return [result for result in chosen if result.device == device]

    def causes(self, device: str) -> dict[Cause, list[Result]]:
        """The failures that each cause explains."""
        found = collections.defaultdict(list)
        for result in self.on(device, "failed"):
            for cause in result.causes:
                found[cause].append(result)
        return dict(found)

    def layers(self, device: str) -> dict[str, Totals]:
        mine = self.on(device)
        names = dict.fromkeys(result.layer for result in mine)
        return {name: Totals.of(r for r in mine if r.layer == name) for name in names}

    @property
    def checks(self) -> set[str]:
        return {result.check for result in self.results}

    @property
    def unchecked(self) -> list[str]:
        """The devices on which no check came to a verdict."""
        judged = {result.device for result in self.having("passed", "failed", "known", "fixed")}
        return [device for device in self.devices if device not in judged]
