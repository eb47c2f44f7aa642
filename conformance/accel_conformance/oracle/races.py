"""Finds iterations of a `parallel` loop that depend on each other, for one step's real inputs.

An array that each iteration indexes by its own indices needs no look. For any other that the loop
writes, the kernel is run on the host with every access reporting its element and its iteration.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_conformance.oracle.arithmetic import memory_of
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.oracle.predict import FAULTS
from accel_conformance.oracle.python_run import in_python
from accel_conformance.oracle.steps import arrays_of, names_within, parts, programs
from accel_conformance.oracle.structs import as_complex, as_floats
from accel_numpy import Arithmetic, Evaluator
from accel_sdk import ir

_LOG = ir.Array("race log", ir.INDEX, (ir.index(1),), 0)  # no author's name has a space
_MIX = ir.index(0x2545F4914F6CDD1D)


class _Watch(NamedTuple):
    """One loop: its own indices, those that tell its runs apart, and the arrays to look at."""

    number: int
    own: tuple[ir.Var, ...]
    outer: tuple[ir.Var, ...]
    arrays: set[ir.Array]


def _hashed(parts: Sequence[ir.Expr]) -> ir.Expr:
    def mix(total: ir.Expr, part: ir.Expr) -> ir.Expr:
        added = ir.Apply("add", (total, ir.Cast(part, ir.INDEX)), ir.INDEX)
        return ir.Apply("multiply", (added, _MIX), ir.INDEX)

    start: ir.Expr = ir.index(1)
    return functools.reduce(mix, parts, start)


def _suspects(loop: ir.Parallel) -> set[ir.Array]:
    found = set()
    for array in ir.written(loop) - {local.array for local in ir.find(loop, ir.Local)}:
        accesses = [access for access in ir.accesses(loop.body) if access.array == array]
        columns = [set(column) for column in zip(*(a.index for a in accesses), strict=True)]
        owned = all({axis.index} in columns for axis in loop.axes)
        authors = all(access.site for access in accesses)  # a guard's report has no site
        if authors and not owned and not all(isinstance(a, ir.Atomic) for a in accesses):
            found.add(array)
    return found


class _Recorder(Arithmetic):
    def __init__(self) -> None:
        self.marks: dict[int, tuple[int, ir.Access]] = {}
        self.seen: dict[tuple[int, str], list[Any]] = collections.defaultdict(list)

    def watched(self, body: ir.Body, around: tuple[ir.Var, ...], watches: list[_Watch]) -> ir.Body:
        result: list[ir.Stmt] = []
        for statement in body:
            own = [statement] if isinstance(statement, ir.Store | ir.Atomic) else []
            for access in (*ir.find(ir.operands(statement), ir.Load), *own):
                for watch in (watch for watch in watches if access.array in watch.arrays):
                    element = _hashed((*watch.outer, *access.index))
                    result.append(mark := ir.Atomic("add", _LOG, (element,), _hashed(watch.own)))
                    self.marks[id(mark)] = watch.number, access
            result += self._nested(statement, around, watches)
        return tuple(result)

    def _nested(self, node: ir.Stmt, around: tuple[ir.Var, ...], watches: list[_Watch]) -> ir.Body:
        match node:
            case ir.Parallel(axes, body):
                own = tuple(axis.index for axis in axes)
                watch = _Watch(id(node), own, around, _suspects(node))
                return (ir.Parallel(axes, self.watched(body, around + own, [*watches, watch])),)
            case ir.For(axis, body):
                return (ir.For(axis, self.watched(body, (*around, axis.index), watches)),)
            case ir.Loop(body) if ir.find(body, ir.Parallel):
                turn = ir.Var(f"turn {id(node)}", ir.INDEX)
                count = ir.Assign(turn, ir.Apply("add", (turn, ir.index(1)), ir.INDEX))
                inner = self.watched(body, (*around, turn), watches)
                return ir.Let(turn, ir.index(0)), ir.Loop((count, *inner))
            case ir.If(condition, then, otherwise):
                arms = (self.watched(arm, around, watches) for arm in (then, otherwise))
                return (ir.If(condition, *arms),)
            case ir.Loop() | ir.Block() | ir.Reduce():
                return (attrs.evolve(node, body=self.watched(node.body, around, watches)),)
        return (node,)

    def atomic(self, node: ir.Atomic, memory: NDArray[Any], at: NDArray[Any], terms: Any) -> None:
        if id(node) not in self.marks:
            return super().atomic(node, memory, at, terms)
        loop, access = self.marks[id(node)]
        self.seen[loop, access.array.name].append((access, at.copy(), terms.copy()))


def _race(records: list[tuple[ir.Access, NDArray[Any], NDArray[Any]]]) -> ir.Access | None:
    """A write to an element that another iteration touches too, unless both are atomic."""
    accesses, places, iterations = zip(*records, strict=True)
    _, element = np.unique(np.concatenate(places), return_inverse=True)
    who = np.concatenate(iterations)
    which = np.repeat(np.arange(len(records)), [len(place) for place in places])
    atomic = np.array([isinstance(access, ir.Atomic) for access in accesses])[which]
    load = np.array([isinstance(access, ir.Load) for access in accesses])[which]
    for writes, others in ((~atomic & ~load, slice(None)), (atomic, load)):
        low, high = (np.full(len(element), end) for end in (2**63 - 1, -(2**63)))
        np.minimum.at(low, element[others], who[others])
        np.maximum.at(high, element[others], who[others])
        if (racing := writes & ((low[element] < who) | (high[element] > who))).any():
            culprit: ir.Access = accesses[which[racing.argmax()]]
            return culprit
    return None


def check_races(step: Any) -> None:
    """Says nothing of a step that has no body in the kernel language."""
    if not any(_suspects(loop) for p in programs(step) for loop in ir.find(p.body, ir.Parallel)):
        return
    hosts = {name: np.array(array.numpy(), order="C") for name, array in arrays_of(step).items()}
    for part in parts(step):
        if hasattr(part, "program"):
            _run_watched(part, hosts)
            continue
        try:
            in_python(part.kernel, part, {n: hosts[o] for n, o in names_within(step, part).items()})
        except FAULTS:
            return


def _run_watched(step: Any, hosts: dict[str, NDArray[Any]]) -> None:
    """Leaves in `hosts` what the step writes."""
    program, recorder, memories = step.program, _Recorder(), []
    body = recorder.watched(program.body, (), [])
    floats = {name: as_floats(host) for name, host in hosts.items()}
    for array in (*program.arrays, _LOG):
        blank = np.zeros((1,) * len(array.shape), array.dtype)
        memories.append(memory_of(floats.get(array.name, blank)))
    uniforms = {u.name: u.dtype.type(1) for u in program.uniforms} | step.uniforms
    watched = attrs.evolve(program, arrays=(*program.arrays, _LOG), body=body)
    Evaluator(watched, recorder).bind(memories, uniforms)()
    hosts |= {name: as_complex(floats[name]) for name in hosts if hosts[name].dtype.kind == "c"}
    for records in recorder.seen.values():
        if (access := _race(records)) and (site := access.site):
            raise ConformanceError(
                f"{site.file}:{site.line}: in {program.name}: a race: an iteration of a parallel "
                f"loop writes an element of `{access.array.name}` that another one touches: give "
                "each its own elements, write `a[j] += v`, or use atomic_add"
            )
