"""Kohonen's self-organising map."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np
from attrs.validators import ge, gt, optional

import accel_sdk as accel
from accel_sdk import lang
from accel_sdk.lang import argmin, exp, flat_index, function, kernel, parallel, sqrt, square
from accel_sdk.units.common import INTEGERS, Filling, Host, Results, Shape, Steps, fill, rows


@function
def squared_distance(x, i, weights, j):
    return sum(square(x[i, k] - weights[j, k]) for k in range(x.shape[1]))


@kernel
def find_winners(x, weights, given, winners, distances):
    assert weights.shape[0] > 0, "a map needs at least one neuron"
    for i in parallel(len(x)):
        if given is None:
            winner = argmin(squared_distance(x, i, weights, j) for j in range(len(weights)))
        else:
            winner = given[i]
        winners[i] = winner
        distances[i] = sqrt(squared_distance(x, i, weights, winner))


def _distances(x: Host, weights: Host) -> Host:
    """Squared, from each sample to each neuron."""
    return np.asarray(np.square(x[:, None] - weights).sum(tuple(range(2, x.ndim + 1))))


@kernel
def record_winners(winners, indices, table):
    """Atomics make the result repeat even if a sample comes twice in a batch."""
    for i in parallel(len(indices)):
        lang.atomic_min(table, indices[i], -1)
    for i in parallel(len(indices)):
        lang.atomic_max(table, indices[i], winners[i])


@accel.define
class KohonenMap(accel.Unit):
    """Applies a self-organising map: `y` is each sample's *winner*, the neuron that is nearest.

    `weights` has a point for each neuron, as `KohonenTrainer` learns them. The first of any tie
    wins. `distances` are Euclidean, from each sample to its winner, and their mean is the
    quantisation error.

    - `winners`: if a trainer has found them already, pass them to save the search.
    - `samples`, `indices`: the size of a data set, and a loader's `indices`. Given both, `table`
      holds each sample's latest winner, or -1 until it is seen.
    """

    samples: int | None = attrs.field(default=None, validator=optional(gt(0)))
    x: accel.Array = accel.input("B ...")
    weights: accel.Array = accel.input("N ...", "x")
    winners: accel.OptionalArray = accel.input("B", INTEGERS, within=(0, "N"), optional=True)
    indices: accel.OptionalArray = accel.input("B", INTEGERS, within=(0, "samples"), optional=True)
    y: accel.Array = accel.output("B", np.int32)
    distances: accel.Array = accel.output("B")
    table: accel.Array = accel.state(lambda unit: unit.samples, np.int32, init=-1, within=(-1, "N"))

    tallies: ClassVar = {"table": "sum"}  # of changes, and each sample is on one rank

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        if draw.choice(True, False):
            return {"samples": draw.size(), "indices": (batch := draw.size(),), "B": batch}
        return {"samples": None, "indices": None}

    def steps(self) -> Steps:
        if (self.samples is None) != (self.indices is None):
            raise accel.ArgumentError(
                "`table` needs both `samples` and `indices`: pass both, or neither"
            )
        x = yield from rows(self, self.x)
        weights = yield from rows(self, self.weights)
        yield find_winners.bind(x, weights, self.winners, self.y, self.distances)
        if self.indices is not None:
            yield record_winners.bind(self.y, self.indices, self.table)

    def reference(
        self,
        x: Host,
        weights: Host,
        winners: Host | None = None,
        indices: Host | None = None,
        table: Host | None = None,
    ) -> Results:
        squares = _distances(x, weights)
        y = squares.argmin(1) if winners is None else winners.astype(np.intp)
        results = {"y": y, "distances": np.sqrt(squares[np.arange(len(x)), y])}
        if table is not None and indices is not None:
            results["table"] = table = table.copy()
            table[indices] = -1
            np.maximum.at(table, indices, y)
        return results


@function
def place(neuron, columns, dy, dx):
    row, column = divmod(neuron, columns)
    return row * dy, (column + 0.5 * (row % 2)) * dx


@kernel
def neighbourhood(winners, pull, hits, step, columns, dy, dx, radius, decay):
    reach = radius / (1 + decay * float(step[()]))
    for i, j in parallel(pull.shape):
        (y, x), (v, u) = place(j, columns, dy, dx), place(int(winners[i]), columns, dy, dx)
        pull[i, j] = exp(-(square(y - v) + square(x - u)) / (2 * reach * reach))
    for j in parallel(len(hits)):  # some GPUs have no atomics of 64 bits
        hits[j] += sum(winners[i] == j for i in range(len(winners)))


@kernel
def update_weights(pull, pulled, weights, step, rate, decay):
    """`pulled` is `pull.T @ x`."""
    share = rate / max(len(pull), 1) / (1 + decay * float(step[()]))
    for j in parallel(len(weights)):
        total = sum(pull[i, j] for i in range(len(pull)))
        for k in parallel(weights.shape[1:]):
            target = pulled[j, flat_index(k, weights.shape[1:])]
            weights[j, k] += share * (target - total * weights[j, k])
    step[()] += 1


def _check_grid(_: object, __: object, shape: tuple[int, int]) -> None:
    if len(shape) != 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise ValueError(f"`shape` is the grid's (rows, columns), not {shape}")


def _first_weights(unit: "KohonenTrainer", shape: Shape, rng: np.random.Generator) -> Host:
    usual = min(0.05, 9 / max(math.prod(shape[1:]), 1))
    return fill(unit.filling, usual if unit.scale is None else unit.scale, shape, rng)


@accel.define
class KohonenTrainer(accel.Unit):
    """Trains a self-organising map, whose neurons lie on a grid, on one batch in each run.

    A sample's *winner* is the neuron whose `weights` are nearest to it. Each neuron moves towards
    the samples that it or its neighbours won. With `d` the distance on the grid from neuron `j` to
    the winner of sample `i`, and `step` the number of batches so far:

        weights[j] += r * mean(exp(-d**2 / (2 * s**2)) * (x[i] - weights[j]) for i in batch)
        r = rate / (1 + rate_decay * step)
        s = radius / (1 + radius_decay * step)

    - `shape`: the grid's (rows, columns). It spans -1 to 1 both ways, and odd rows are shifted by
      half a column.
    - `rate`: the first learning rate.
    - `radius`: the first size of a neighbourhood, by default 1.42 times the grid's width.
    - `rate_decay`, `radius_decay`: how fast those two shrink. For another schedule, set one to 0
      and assign `rate` or `radius` between runs.
    - `filling`, `scale`, `seed`: how the weights start, as for `Dense`. The default `scale` is
      `min(0.05, 9 / D)`, for samples of D values.

    `winners` and `distances` are from before the update. `hits` counts each neuron's wins until
    `reset()`.
    """

    shape: tuple[int, int] = attrs.field(validator=_check_grid)
    rate: float = 0.1
    rate_decay: float = attrs.field(default=0.05, validator=ge(0))
    radius: float | None = attrs.field(default=None, validator=optional(gt(0)))
    radius_decay: float = attrs.field(default=0.05, validator=ge(0))
    filling: Filling = "uniform"
    scale: float | None = None
    seed: int | None = None
    x: accel.Array = accel.input("B ...")
    winners: accel.Array = accel.output("B", np.int32)
    distances: accel.Array = accel.output("B")
    weights: accel.Array = accel.parameter("neurons ...", init=_first_weights)
    hits: accel.Array = accel.state("neurons", np.int64)
    step: accel.Array = accel.state("", np.int64)

    tallies: ClassVar = {"hits": "sum"}

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        return {"shape": (draw.size(1, 3), draw.size()), "step": np.array(draw.size(0, 99))}

    @property
    def neurons(self) -> int:
        """Rows times columns."""
        return math.prod(self.shape)

    @property
    def positions(self) -> Host:
        """Each neuron's (y, x) on the grid."""
        row, column = np.divmod(np.arange(self.neurons), self.shape[1])
        dy, dx = self._spacing()
        return np.column_stack([row * dy - 1, (column + row % 2 / 2) * dx - 1])

    def reset(self) -> None:
        """Sets `hits` to zero."""
        self.hits[...] = 0

    def _spacing(self) -> tuple[float, ...]:
        return tuple(2 / (int(count) - 1) if count > 1 else 0.0 for count in self.shape)

    def _radius(self) -> float:
        return float(self.radius or 1.42 * max(np.ptp(self.positions), 2))

    def steps(self) -> Steps:
        x = yield from rows(self, self.x)
        weights = yield from rows(self, self.weights)
        pull = self.scratch((len(x), self.neurons), x.dtype)
        pulled = self.scratch(weights.shape, x.dtype)
        grid = int(self.shape[1]), *self._spacing()
        yield find_winners.bind(x, weights, None, self.winners, self.distances)
        yield neighbourhood.bind(
            self.winners, pull, self.hits, self.step, *grid, self._radius(), self.radius_decay
        )
        yield accel.matmul.bind(pull.T, x, pulled)
        yield update_weights.bind(pull, pulled, self.weights, self.step, self.rate, self.rate_decay)

    def reference(self, x: Host, weights: Host, hits: Host, step: Host) -> Results:
        squares = _distances(x, weights)
        winners, grid = squares.argmin(1), self.positions
        reach = self._radius() / (1 + self.radius_decay * step)
        pull = np.exp(-_distances(grid[winners], grid) / (2 * reach**2))
        moves = np.einsum("ij,ij...->j...", pull, x[:, None] - weights) / max(len(x), 1)
        return {
            "winners": winners,
            "distances": np.sqrt(squares.min(1)),
            "weights": weights + self.rate / (1 + self.rate_decay * step) * moves,
            "hits": hits + np.bincount(winners, minlength=self.neurons),
            "step": step + 1,
        }
