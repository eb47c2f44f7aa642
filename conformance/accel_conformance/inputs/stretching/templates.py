"""Makes a unit again, as it is or with one of its ports' dimensions at another size."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

import accel_sdk as accel
from accel_conformance.inputs import long_values, values
from accel_conformance.inputs.unit_examples import arrays_at, by_port, settings_of, tokens_of
from accel_conformance.inputs.values import Host

Axis: TypeAlias = tuple[str, int]  # of the array with this label


@attrs.frozen
class Extent:
    """Axes of one length, and the setting that gives that length, if any."""

    length: int
    axes: frozenset[Axis]
    setting: str | None = None


class UnitTemplate:
    """A unit's settings and arrays, from which to make others like it."""

    def __init__(self, unit: accel.Unit) -> None:
        self.cls, self.ports = type(unit), unit.ports()
        fields = settings_of(self.cls)
        held = {name: getattr(unit, name) for name in fields}
        self.settings = {n: value for n, value in held.items() if value is not fields[n].default}
        arrays = arrays_at(unit, "input", "state", "parameter")
        self.hosts = {label: values.downloaded(array) for label, array in arrays}
        self._numbers = {name for name, value in held.items() if type(value) is int}

    def keywords(self, hosts: Mapping[str, Host] | None = None) -> dict[str, Any]:
        """What makes the unit again as it was, or with other arrays."""
        return self.settings | by_port(self.hosts if hosts is None else hosts)

    def _port(self, label: str) -> Any:
        return self.ports[label.partition("[")[0]]

    def _names(self, label: str) -> list[str]:
        """A name for each axis. Those that the port does not name get one of their own."""
        tokens, rank = tokens_of(self._port(label)), self.hosts[label].ndim
        if "..." in tokens:
            at = tokens.index("...")
            tokens[at : at + 1] = [f"...{n}" for n in range(rank - len(tokens) + 1)]
        tokens = tokens if len(tokens) == rank else ["_"] * rank
        return [f"_{label} {n}" if token == "_" else token for n, token in enumerate(tokens)]

    def extents(self) -> Iterator[Extent]:
        named: dict[str, set[Axis]] = collections.defaultdict(set)
        for label in self.hosts:
            for axis, name in enumerate(self._names(label)):
                if not name.isdigit() and (name[0] != "_" or self._port(label).role == "input"):
                    named[name].add((label, axis))
        for name, axes in named.items():
            label, axis = min(axes)
            setting = name if name in self._numbers else None
            yield Extent(self.hosts[label].shape[axis], frozenset(axes), setting)

    def variants(
        self, extent: Extent, size: int, rng: np.random.Generator, data_dependent: bool
    ) -> Iterator[dict[str, Any]]:
        """Keywords with `extent` at `size`. A shape that is a function may or may not follow it."""
        unnamed = [label for label in self.hosts if callable(self._port(label).shape)]
        alike = {
            (label, axis)
            for label in unnamed
            for axis, length in enumerate(self.hosts[label].shape)
            if length == extent.length
        }
        remade = {label for label in unnamed if self._port(label).role != "input"}
        inputs = {axis for axis in alike if axis[0] not in remade}
        options: list[tuple[set[Axis], set[str]]] = [(alike, set())]
        options += [(set(), set()), (inputs, remade), (set(), remade)] if unnamed else []
        for following, left_out in options:
            hosts, axes = {}, extent.axes | following
            for label, host in self.hosts.items():
                grows = [(label, axis) in axes for axis in range(host.ndim)]
                if label in left_out:
                    continue
                if any(grows):
                    shape = tuple(size if g else n for g, n in zip(grows, host.shape, strict=True))
                    if self._port(label).role == "state":
                        new = long_values.tiled(host, shape)
                    else:
                        new = long_values.resembling(host, shape, rng, data_dependent)
                    host = values.arranged(new, values.layout_of(host))
                hosts[label] = host
            yield self.keywords(hosts) | ({extent.setting: size} if extent.setting else {})
