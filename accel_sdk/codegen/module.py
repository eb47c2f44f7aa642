"""What a schedule gives a backend: source to build, and a way to bind each program in it."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs

from accel_sdk import ir
from accel_sdk.protocols import Driver, Launch, View


class Launcher(Protocol):
    def __call__(self, entry: str, arguments: Sequence[Any], groups: int, size: int, /) -> Launch:
        """Binds an entry point of the built module to buffers and NumPy scalars."""


class Scheduled(Protocol):
    def bind(
        self, driver: Driver, launcher: Launcher, views: Sequence[View], uniforms: Mapping[str, Any]
    ) -> Launch: ...


@attrs.frozen
class Module:
    source: str
    programs: Sequence[Scheduled]


class Schedule(Protocol):
    def generate(self, programs: Sequence[ir.Program]) -> Module: ...
