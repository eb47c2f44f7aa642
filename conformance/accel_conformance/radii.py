"""The arithmetic that makes the reference evaluator carry a radius beside every value."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_conformance import cautious, rules, sampling, sums
from accel_conformance import intervals as iv
from accel_conformance.intervals import Numbers
from accel_conformance.sums import Sum
from accel_numpy import Arithmetic, Evaluator, Memory
from accel_sdk import ir
from accel_sdk.protocols import DeviceInfo, View

_ROUNDING = {"add", "subtract", "multiply", "divide", "sqrt", "remainder"}


class _Doubt(Exception):
    """A value with a radius has come to steer the program."""


class _Total(np.ndarray[Any, Any]):
    """The numbers of a sum to which more terms may yet be added."""

    sum: Sum  # type: ignore[assignment]


def _contractible(body: ir.Body, anywhere: bool, fused: bool) -> set[ir.Apply]:
    """The products that may go unrounded into an addition.

    One that is only stored must be rounded, unless this kernel, or one `fused` with it, may take
    the value from a register instead.
    """
    summed = tuple(each.body for each in ir.find(body, ir.Reduce) if each.op == "add")
    applied = ir.find(body if anywhere else summed, ir.Apply)
    products = collections.Counter(node for node in applied if node.op == "multiply")
    if anywhere and not fused:
        loaded = {load.array for load in ir.find(body, ir.Load)}
        stores = (store for store in ir.find(body, ir.Store) if store.array not in loaded)
        products.subtract(each.value for each in stores if isinstance(each.value, ir.Apply))
    return set(+products)


class Radii(Arithmetic):
    """All that a conforming device may compute.

    With `real`, the radii also hold what exact arithmetic would give, so that a formula written
    another way can be compared.
    """

    def __init__(
        self, program: ir.Program, info: DeviceInfo, real: bool, fused: bool, steers: bool
    ) -> None:
        self.info, self.real, self.steers = rules.Lenient.of(info), real, steers
        self.contracts = program.fastmath or info.contracts
        self.unrounded = _contractible(program.body, self.contracts, fused or program.fastmath)
        self.scattered: dict[int, tuple[Numbers, Numbers, Sum]] = {}

    def _flush(self, numbers: Numbers) -> Numbers:
        dtype = iv.declared(numbers)
        if self.info.fast_math and dtype.kind == "f":
            return np.full(numbers.shape, iv.anything(dtype))
        return iv.flushed(numbers) if self.info.flushes(dtype) else numbers

    def number(self, value: Any) -> Any:
        numbers = iv.exactly(value)
        if self.real and value.dtype.kind == "f":  # a literal of few digits was not rounded
            short = np.abs(value) * np.sqrt(np.finfo(value.dtype).eps) <= iv.quantum(value)
            return iv.outward(numbers, ~short & np.isfinite(value))
        return numbers

    def plain(self, number: Any) -> Any:
        if not self.steers and not iv.is_exact(number).all():
            raise _Doubt
        return number["low"][()]

    def operation(self, node: ir.Apply) -> Callable[..., Any]:
        return cautious.OPERATIONS.get(node.op) or functools.partial(self._apply, node)

    def _apply(self, node: ir.Apply, *given: Numbers) -> Numbers:
        operands = [self._flush(x) for x in given]
        ulps = rules.limit(node.op, iv.declared(operands[0]), self.info)
        result = rules.apply(node.op, operands, ulps)
        if node.dtype.kind == "f" and node.op in _ROUNDING:
            if self.real or (node.op == "multiply" and node in self.unrounded):
                result = iv.outward(result, rules.was_rounded(node.op, operands))
            elif self.info.flushes(node.dtype) and (least := iv.is_least_normal(result)).any():
                # What was subnormal before it was rounded may be flushed too.
                result = iv.outward(result, least & rules.was_rounded(node.op, operands))
        return self._flush(result)

    def cast(self, node: ir.Cast, operand: Any) -> Any:
        result = rules.cast(self._flush(operand), node.dtype)
        if node.dtype.kind == "f" and (self.real or self.info.flushes(node.dtype)):
            kept = (result["low"] == operand["low"]) & (result["high"] == operand["high"])
            result = iv.outward(result, ~kept & (self.real or iv.is_least_normal(result)))
        return self._flush(result)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        chosen = np.where(condition["low"], then, otherwise)
        unsure = condition["low"] != condition["high"]
        return iv.spoiled(chosen, unsure & (then != otherwise)) if unsure.any() else chosen

    def sample(
        self, node: ir.Sample, image: Any, index: tuple[Any, ...], at: tuple[Any, ...], fill: Any
    ) -> Any:
        divides = node.sampler.scaled and not self.info.exact_division
        rounds = self.real or self.contracts or divides
        return self._flush(sampling.sample(node, self._flush(image), index, at, fill, rounds))

    def _total(self, part: Sum, dtype: ir.DType, earlier: Any) -> Any:
        whole = part if earlier is None else part.plus(earlier.sum)
        total = self._flush(whole.numbers(dtype, self.info.flushes(dtype))).view(_Total)
        total.sum = whole
        return total

    def _combined(self, op: str, terms: Numbers, axes: tuple[int, ...]) -> Numbers:
        return sums.whole_sum(terms, axes) if op == "add" else sums.extreme(op, terms, axes)

    def reduce(self, node: ir.Reduce, terms: NDArray[Any], count: int, earlier: Any) -> Any:
        terms, axes = self._flush(np.asarray(terms)), tuple(range(terms.ndim - count, terms.ndim))
        if node.op == "add" and node.dtype.kind == "f":
            return self._total(Sum.of_each(terms).over(axes), node.dtype, earlier)
        result = self._combined(node.op, terms, axes)
        if earlier is None:
            return result
        return self._combined(node.op, np.stack(np.broadcast_arrays(earlier, result)), (0,))

    def search(
        self, node: ir.Reduce, terms: NDArray[Any], first: int, earlier: Any
    ) -> tuple[Any, Any]:
        terms, positions = self._flush(np.asarray(terms)), np.arange(terms.shape[-1]) + first
        if earlier is not None:
            parts = earlier[1][0], terms
            leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
            terms = np.concatenate([np.broadcast_to(p, (*leading, p.shape[-1])) for p in parts], -1)
            positions = np.concatenate([earlier[1][1], positions])
        return sums.candidates(node.op, terms, positions), (terms, positions)

    def product(self, left: NDArray[Any], right: NDArray[Any], earlier: Any) -> Any:
        left, right, dtype = self._flush(left), self._flush(right), iv.declared(left)
        if all(np.isfinite(x[end]).all() for x in (left, right) for end in ("low", "high")):
            return self._total(Sum.of_product(left, right), dtype, earlier)
        rows = []
        for row in left:
            factors = row[:, None], right
            terms = rules.apply("multiply", factors, 0)
            terms = iv.outward(terms, rules.was_rounded("multiply", factors))
            rows.append(Sum.of_each(self._flush(terms)).over((0,)))
        return self._total(Sum._make(map(np.stack, zip(*rows, strict=True))), dtype, earlier)

    def atomic(self, node: ir.Atomic, memory: NDArray[Any], at: NDArray[Any], terms: Any) -> None:
        dtype, terms = iv.declared(memory), self._flush(terms)
        if node.op == "add" and dtype.kind == "f":
            return self._add_floats(memory, at, terms)
        unknown = iv.is_undecided(memory)
        np.logical_or.at(unknown, at, iv.is_undecided(terms))
        low, high = memory["low"].copy(), memory["high"].copy()
        for end, values in ((low, terms["low"]), (high, terms["high"])):
            getattr(np, node.op).at(end, at, values)
        memory[at] = self._flush(iv.spoiled(iv.around(low, high), unknown))[at]

    def _add_floats(self, memory: Numbers, at: Any, terms: Numbers) -> None:
        """The terms of all calls may interleave, unless a store has come between."""
        total = Sum.of_each(self._flush(memory))
        if id(memory) in self.scattered:
            _, last, earlier = self.scattered[id(memory)]
            total = Sum._make(
                np.where(memory == last, *p) for p in zip(earlier, total, strict=True)
            )
        total.add_at(at, Sum.of_each(terms))
        numbers = total.numbers(iv.declared(memory), self.info.flushes(iv.declared(memory)))
        memory[at] = self._flush(numbers)[at]
        self.scattered[id(memory)] = memory, memory.copy(), total


@functools.lru_cache(maxsize=256)
def _evaluator(
    program: ir.Program, info: DeviceInfo, real: bool, fused: bool, steers: bool
) -> tuple[Evaluator, Radii, ir.Program]:
    program = cautious.rewritten(program) if steers else program
    radii = Radii(program, info, real, fused, steers)
    return Evaluator(program, radii), radii, program


def _memory(numbers: Numbers) -> Memory:
    strides = tuple(stride // numbers.itemsize for stride in numbers.strides)
    raw = numbers.reshape(-1).view(np.uint8)
    return Memory.of(View(raw, numbers.dtype, numbers.shape, strides, 0))


def evaluate(
    program: ir.Program,
    arrays: Mapping[str, Numbers],
    uniforms: Mapping[str, Any],
    info: DeviceInfo,
    real: bool = False,
    fused: bool = False,
) -> dict[str, Numbers]:
    """What each of `arrays` may hold after a device runs `program`, maybe `fused` with others."""

    def attempt(steers: bool) -> dict[str, Numbers]:
        evaluator, radii, running = _evaluator(program, info, real, fused, steers)
        given = {**arrays, cautious.LOST.name: iv.exactly(np.False_)}
        after = {array.name: np.array(given[array.name], order="C") for array in running.arrays}
        try:
            evaluator.bind(list(map(_memory, after.values())), uniforms)()
        finally:
            radii.scattered.clear()
        return after

    with np.errstate(all="ignore"):
        try:
            return attempt(steers=False)
        except _Doubt:
            after = attempt(steers=True)
    if after.pop(cautious.LOST.name)["high"]:
        for array in ir.written(program.body) & set(program.arrays):
            after[array.name][...] = iv.anything(array.dtype)
    return after
