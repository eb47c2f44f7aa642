"""Interval arithmetic for the reference evaluator, which then computes bounds and not values."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_conformance.oracle import error_bounds, sums, uncertain_branches
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.intervals import Intervals
from accel_conformance.oracle.sums import Sum
from accel_numpy import Arithmetic, Evaluator, Memory
from accel_sdk import ir
from accel_sdk.protocols import DeviceInfo, View

_ROUNDING = {"add", "subtract", "multiply", "divide", "sqrt", "remainder"}


class _UncertainControl(Exception):
    """A branch, a loop or an index depends on a value that is not exact."""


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


def _unordered(body: ir.Body) -> set[int]:
    """The ids of the `Fetch` nodes whose arrays several iterations of a loop may reach."""
    found: set[int] = set()
    for loop in ir.find(body, ir.Parallel, ir.Reduce):
        own = {local.array for local in ir.find(loop, ir.Local)}
        found.update(id(fetch) for fetch in ir.find(loop, ir.Fetch) if fetch.array not in own)
    return found


class IntervalArithmetic(Arithmetic):
    """All that a conforming device may compute.

    With `real`, the bounds also hold what exact arithmetic would give, so that a formula written
    another way can be compared.
    """

    def __init__(
        self, program: ir.Program, info: DeviceInfo, real: bool, fused: bool, uncertain: bool
    ) -> None:
        self.info, self.real, self.uncertain = error_bounds.RelaxedInfo.of(info), real, uncertain
        self.fastmath, self.contracts = program.fastmath, program.fastmath or info.contracts
        self.unrounded = _contractible(program.body, self.contracts, fused or program.fastmath)
        self.scattered: dict[int, tuple[Intervals, Intervals, Sum]] = {}
        self.unordered = _unordered(program.body)

    def _flush(self, intervals: Intervals) -> Intervals:
        dtype = iv.dtype_of(intervals)
        if self.info.fast_math and dtype.kind == "f":
            return np.full(intervals.shape, iv.entire(dtype))
        return iv.flushed(intervals) if self.info.flushes(dtype) else intervals

    def number(self, value: Any) -> Any:
        intervals = iv.exactly(value)
        if self.real and value.dtype.kind == "f":  # a literal of few digits was not rounded
            short = np.abs(value) * np.sqrt(np.finfo(value.dtype).eps) <= iv.quantum(value)
            return iv.outward(intervals, ~short & np.isfinite(value))
        return intervals

    def plain(self, number: Any) -> Any:
        if not self.uncertain and not iv.is_exact(number).all():
            raise _UncertainControl
        return number["low"][()]

    def operation(self, node: ir.Apply) -> Callable[..., Any]:
        return uncertain_branches.OPERATIONS.get(node.op) or functools.partial(self._apply, node)

    def _apply(self, node: ir.Apply, *given: Intervals) -> Intervals:
        operands = [self._flush(x) for x in given]
        ulps = error_bounds.limit(node.op, iv.dtype_of(operands[0]), self.info)
        if node.op == "divide" and self.fastmath:  # it may be a product with a reciprocal
            ulps = max(ulps, 2)
        result = error_bounds.apply(node.op, operands, ulps)
        if node.dtype.kind == "f" and node.op in _ROUNDING:
            if self.real or (node.op == "multiply" and node in self.unrounded):
                result = iv.outward(result, error_bounds.was_rounded(node.op, operands))
            elif self.info.flushes(node.dtype) and (least := iv.is_least_normal(result)).any():
                # What was subnormal before it was rounded may be flushed too.
                result = iv.outward(result, least & error_bounds.was_rounded(node.op, operands))
        return self._flush(result)

    def cast(self, node: ir.Cast, operand: Any) -> Any:
        result = error_bounds.cast(self._flush(operand), node.dtype)
        if node.dtype.kind == "f" and (self.real or self.info.flushes(node.dtype)):
            kept = (result["low"] == operand["low"]) & (result["high"] == operand["high"])
            result = iv.outward(result, ~kept & (self.real or iv.is_least_normal(result)))
        return self._flush(result)

    def select(self, condition: Any, then: Any, otherwise: Any) -> Any:
        chosen = np.where(condition["low"], then, otherwise)
        unsure = condition["low"] != condition["high"]
        return iv.undecided_at(chosen, unsure & (then != otherwise)) if unsure.any() else chosen

    def sample(
        self, node: ir.Sample, image: Any, index: Sequence[Any], at: Sequence[Any], fill: Any
    ) -> Any:
        divides = node.sampler.scaled and not self.info.exact_division
        rounds = self.real or self.contracts or divides
        return self._flush(error_bounds.sample(node, self._flush(image), index, at, fill, rounds))

    def _total(self, part: Sum, dtype: ir.DType, earlier: Any) -> Any:
        whole = part if earlier is None else part.plus(earlier.sum)
        total = self._flush(whole.intervals(dtype, self.info.flushes(dtype))).view(_Total)
        total.sum = whole
        return total

    def reduce(self, node: ir.Reduce, terms: NDArray[Any], count: int, earlier: Any) -> Any:
        terms, axes = self._flush(np.asarray(terms)), tuple(range(terms.ndim - count, terms.ndim))
        if node.op == "add" and node.dtype.kind == "f":
            return self._total(Sum.of_each(terms).over(axes), node.dtype, earlier)
        result = sums.combined(node.op, terms, axes)
        if earlier is None:
            return result
        return sums.combined(node.op, np.stack(np.broadcast_arrays(earlier, result)), (0,))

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
        left, right, dtype = self._flush(left), self._flush(right), iv.dtype_of(left)
        if all(np.isfinite(x[end]).all() for x in (left, right) for end in ("low", "high")):
            return self._total(Sum.of_product(left, right), dtype, earlier)
        rows = []
        for row in left:
            factors = row[:, None], right
            terms = error_bounds.apply("multiply", factors, 0)
            terms = iv.outward(terms, error_bounds.was_rounded("multiply", factors))
            rows.append(Sum.of_each(self._flush(terms)).over((0,)))
        return self._total(Sum._make(map(np.stack, zip(*rows, strict=True))), dtype, earlier)

    def atomic(self, node: ir.Atomic, memory: NDArray[Any], at: NDArray[Any], terms: Any) -> None:
        dtype, terms = iv.dtype_of(memory), self._flush(terms)
        if node.op == "add" and dtype.kind == "f":
            return self._add_floats(memory, at, terms)
        unknown = iv.is_undecided(memory)
        np.logical_or.at(unknown, at, iv.is_undecided(terms))
        low, high = memory["low"].copy(), memory["high"].copy()
        for end, values in ((low, terms["low"]), (high, terms["high"])):
            getattr(np, node.op).at(end, at, values)
        memory[at] = self._flush(iv.undecided_at(iv.around(low, high), unknown))[at]

    def fetch(self, node: ir.Fetch, memory: NDArray[Any], at: NDArray[Any], *operands: Any) -> Any:
        """Whatever hangs on the order of the iterations is undecided."""
        unordered = np.bool_(id(node) in self.unordered)
        old, value = iv.undecided_at(memory[at], unordered), operands[-1]
        if node.op in ir.PRIMITIVES:
            self.atomic(node, memory, at, value)
        elif node.op == "exchange":
            memory[at] = iv.undecided_at(value, unordered)
        else:
            seen, expected = old["low"], operands[0]["low"]
            # A NaN stands for any other here, but not to a comparison of bits.
            known = iv.is_exact(old) & iv.is_exact(operands[0]) & (seen == seen)
            memory[at] = iv.undecided_at(np.where(iv.same(seen, expected), value, old), ~known)
        return old

    def _add_floats(self, memory: Intervals, at: Any, terms: Intervals) -> None:
        """The terms of all calls may interleave, unless a store has come between."""
        total = Sum.of_each(self._flush(memory))
        if id(memory) in self.scattered:
            _, last, earlier = self.scattered[id(memory)]
            unchanged = memory == last
            total = Sum._make(np.where(unchanged, *p) for p in zip(earlier, total, strict=True))
        total.add_at(at, Sum.of_each(terms))
        intervals = total.intervals(iv.dtype_of(memory), self.info.flushes(iv.dtype_of(memory)))
        memory[at] = self._flush(intervals)[at]
        self.scattered[id(memory)] = memory, memory.copy(), total


@functools.lru_cache(maxsize=256)
def _evaluator(
    program: ir.Program, info: DeviceInfo, real: bool, fused: bool, uncertain: bool
) -> tuple[Evaluator, IntervalArithmetic, ir.Program]:
    program = uncertain_branches.rewritten(program) if uncertain else program
    arithmetic = IntervalArithmetic(program, info, real, fused, uncertain)
    return Evaluator(program, arithmetic), arithmetic, program


def memory_of(dense: NDArray[Any]) -> Memory:
    strides = tuple(stride // dense.itemsize for stride in dense.strides)
    raw = dense.reshape(-1).view(np.uint8)
    return Memory.of(View(raw, dense.dtype, dense.shape, strides, 0))


def evaluate(
    program: ir.Program,
    arrays: Mapping[str, Intervals],
    uniforms: Mapping[str, Any],
    info: DeviceInfo,
    real: bool = False,
    fused: bool = False,
) -> dict[str, Intervals]:
    """What each of `arrays` may hold after a device runs `program`, maybe `fused` with others."""

    def attempt(uncertain: bool) -> dict[str, Intervals]:
        evaluator, arithmetic, running = _evaluator(program, info, real, fused, uncertain)
        given = {array.name: iv.exactly(np.False_) for array in running.arrays} | dict(arrays)
        after = {array.name: np.array(given[array.name], order="C") for array in running.arrays}
        try:
            evaluator.bind(list(map(memory_of, after.values())), uniforms)()
        finally:
            arithmetic.scattered.clear()
        return after

    with np.errstate(all="ignore"):
        try:
            return attempt(uncertain=False)
        except _UncertainControl:
            after = attempt(uncertain=True)
    for array, flag in uncertain_branches.spoilable(program).items():
        if after.pop(flag.name)["high"]:
            after[array.name][...] = iv.entire(array.dtype)
    if after.pop(uncertain_branches.ABANDONED.name)["high"]:
        for array in ir.written(program.body) & set(program.arrays):
            after[array.name][...] = iv.entire(array.dtype)
    return after
