"""Transfers, views, mapping and lifetimes against a NumPy model, and how launches get arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from accel_conformance import values
from accel_conformance.kernels import Example, compile_together
from accel_conformance.scripts import Script, define, registered
from accel_conformance.trial import SEEDS, Check, Level, Trial
from accel_conformance.verdict import expect_same
from accel_sdk import ir

EDGES = (*range(10), *(2**power + step for power in range(4, 13) for step in (-1, 0, 1)))
"""Sizes around every vector, tile and group."""
CHUNKS = (2**14 + 1, 2**16 - 1, 2**17 + 1, 2**18 + 17)
"""Sizes at which work is shared out."""


class Machine:
    """Arrays on a device and their models. Each move is a line of Python for either side."""

    def __init__(self, trial: Trial, data: st.DataObject, dtype: ir.DType) -> None:
        self.trial, self.draw, self.dtype = trial, data.draw, dtype
        self.script = Script()
        self.script.imports += ["import gc", "import accel_sdk as accel"]
        self.script.lines.append(f"device = accel.device({trial.device.spec!r})")
        self.real: dict[str, Any] = {}
        self.model: dict[str, Any] = {"np": np}
        self.live: list[str] = []
        self.rng = trial.rng(data.draw(SEEDS))
        exec(str(self.script), self.real)

    def do(self, line: str, modelled: str | None = None) -> None:
        self.script.lines.append(line)
        with self.trial.example(lambda: str(self.script)):
            exec(line, self.real)
        exec(line if modelled is None else modelled, self.model)

    def compare(self) -> None:
        for name in self.live:
            wanted = self.model[name]
            with self.trial.example(functools.partial(self._asserting, name)):
                what = f"after `{self.script.lines[-1].splitlines()[0]}`"
                expect_same(what, name, self.real[name].numpy(), wanted)
            self.trial.score.decided += wanted.size

    def _asserting(self, name: str) -> str:
        wanted = self.script.value(self.model[name].copy())
        return f"{self.script}np.testing.assert_array_equal({name}.numpy(), {wanted})\n"

    def fresh(self) -> str:
        self.live.append(f"a{len(self.script.lines)}")
        return self.live[-1]

    def pick(self) -> str:
        return self.draw(st.sampled_from(self.live[::-1]))

    def data(self, shape: tuple[int, ...]) -> str:
        return self.script.value(self.rng.integers(1, 100, shape).astype(self.dtype))

    def upload(self) -> None:
        shape = self.draw(st.tuples(st.integers(2, 5), st.integers(2, 9)))
        name, data = self.fresh(), self.data(shape)
        self.do(f"host = {data}; {name} = device.array(host); host[...] = 0", f"{name} = {data}")

    def write(self) -> None:
        name = self.pick()
        start = self.draw(st.integers(0, len(self.model[name])))
        rows = len(self.model[name]) - start
        self.do(f"{name}[{rows}:] = {self.data(self.model[name][rows:].shape)}")

    def view(self) -> None:
        name, cuts = self.pick(), st.sampled_from(["1:", ":", "::-1", "::2", ":-1", "-2::-2"])
        turned = self.draw(st.sampled_from(["", ".T"]))
        self.do(f"{self.fresh()} = {name}[{self.draw(cuts)}, {self.draw(cuts)}]{turned}")

    def map(self) -> None:
        name, mode = self.pick(), self.draw(st.sampled_from(["rw", "w", "r"]))
        data = self.data(self.model[name].shape)
        body = {
            "rw": f"host[1:] += {data}[1:]",
            "w": f"host[...] = {data}",
            "r": "host = host.copy()",
        }
        line, modelled = (
            f"with {name}.map({mode!r}) as host: {body[mode]}",
            f"host = {name}; {body[mode]}",
        )
        if mode == "r":
            copy = self.fresh()
            line, modelled = f"{line}\n{copy} = device.array(host)", f"{modelled}; {copy} = host"
        self.do(line, modelled)

    def clone(self) -> None:
        name = self.pick()
        twin = self.fresh()
        self.do(f"{twin} = {name}.clone()", f"{twin} = {name}.copy()")

    def copy(self) -> None:
        source, target = self.pick(), self.pick()
        rows, columns = map(min, self.model[source].shape, self.model[target].shape)
        start = self.draw(st.integers(0, 1))
        self.do(
            f"{target}[{start}:{rows}, :{columns}] = {source}[:{max(rows - start, 0)}, :{columns}]"
        )

    def drop(self) -> None:
        """Its views, and work that is queued on it, must outlive an array."""
        self.live.remove(name := self.pick())
        self.do(f"del {name}; gc.collect(0)", "")
        self.upload()


def _machine(moves: Sequence[Callable[[Machine], None]], trial: Trial) -> None:
    def test(data: st.DataObject) -> None:
        machine = Machine(trial, data, np.dtype(data.draw(st.sampled_from(dtypes))))
        drawn = data.draw(st.lists(st.sampled_from(moves), max_size=8))
        for move in (Machine.upload, *drawn, *moves):
            move(machine)
            machine.compare()

    dtypes = trial.by_level(["f4"], ["f4", "u1", "i8"])
    trial.explore(st.data(), test, trial.by_level(12, 100))


_MACHINES = {
    "transfers": (Machine.upload, Machine.write),
    "views": (Machine.view, Machine.write),
    "mapping": (Machine.view, Machine.map),
    "clones": (Machine.clone, Machine.write),
    "copies": (Machine.upload, Machine.copy, Machine.view),
    "lifetimes": (Machine.view, Machine.clone, Machine.drop, Machine.write, Machine.map),
}

_MOVE = """\
@kernel
def move(x, y):
    for i in parallel(y.shape):
        y[i] = x[i]
"""


def _moving(shape: tuple[int, ...], source: values.Layout, target: values.Layout) -> Example:
    x = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    y = values.poison(shape, x.dtype)
    return Example.of(define(_MOVE), values.arranged(x, source), values.arranged(y, target))


def _offsets(trial: Trial) -> None:
    _moving((2,), "dense", "dense").check(trial)


def _extents(trial: Trial) -> None:
    """Every element is written, up to the last and no further."""
    for size in (*EDGES, *CHUNKS):
        _moving((size,), "dense", "dense").check(trial, python=False)


def _strides(trial: Trial) -> None:
    pairs = [(a, b) for a in values.LAYOUTS for b in values.LAYOUTS]
    pairs = trial.by_level([pair for pair in pairs if pair.count("dense") == 1], pairs)
    compile_together(trial, (_moving((2, 2), *pair) for pair in pairs))
    trial.explore(
        st.tuples(st.integers(2, 70), st.integers(2, 70)),
        lambda shape: [_moving(shape, *pair).check(trial) for pair in pairs],
        trial.by_level(4, 20),
    )


_SCALARS = """\
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import kernel


@kernel
def keep(real, whole, small, y, n):
    y[()] = real
    n[0] = whole
    n[1] = small


device = accel.device({spec!r})
y, n = device.zeros((), np.float32), device.zeros(2, np.int64)
for real, whole, small in {scalars!r}:
    keep(real, whole, np.int8(small), y, n)
    got, given = (y.numpy().item(), *n.numpy().tolist()), (real, whole, small)
    if got != given:
        raise AssertionError(f"a launch was given the scalars {{given}}, but saw {{got}}")
"""


def _scalars(trial: Trial) -> None:
    """Each launch sees its own scalars, whole."""

    def test(drawn: list[tuple[float, int, int]]) -> None:
        script = _SCALARS.format(spec=trial.device.spec, scalars=[*drawn, (1.5, 2**40 + 1, -3)])
        with trial.example(lambda: script):
            exec(registered(script), {})
        trial.score.decided += 3 * (len(drawn) + 1)

    reals = st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)
    scalars = st.tuples(reals, st.integers(-(2**63), 2**63 - 1), st.integers(-128, 127))
    trial.explore(st.lists(scalars, min_size=1, max_size=4), test, trial.by_level(2, 10))


def checks(level: Level) -> Iterator[Check]:
    for name, moves in _MACHINES.items():
        yield Check(name, functools.partial(_machine, moves), "machines")
    for run in (_offsets, _extents, _strides, _scalars):
        yield Check(run.__name__[1:], run, "launches")
