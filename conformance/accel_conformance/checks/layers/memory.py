"""Transfers, views, mapping and lifetimes, against a NumPy model."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.checks.layers import large_transfers, launches
from accel_conformance.checks.recipes import run_quoted
from accel_conformance.inputs import values
from accel_conformance.inputs.context import SEEDS, Context, Level
from accel_conformance.inputs.kernel_examples import Example
from accel_conformance.inputs.scripts import Script
from accel_conformance.oracle.compare import expect_same
from accel_sdk import ir


class StateMachine:
    """Arrays on a device and their models. Each move is a line of Python for either side."""

    def __init__(self, context: Context, data: st.DataObject, dtype: ir.DType) -> None:
        self.context, self.draw, self.dtype = context, data.draw, dtype
        self.script = Script()
        self.script.imports += ["import gc", "import accel_sdk as accel"]
        self.script.lines.append(f"device = accel.device({context.device.spec!r})")
        self.real: dict[str, Any] = {}
        self.model: dict[str, Any] = {"np": np}
        self.live: list[str] = []
        self.rng = context.rng(data.draw(SEEDS))
        exec(str(self.script), self.real)

    def do(self, line: str, modelled: str | None = None) -> None:
        self.script.lines.append(line)
        with self.context.example(lambda: str(self.script)):
            exec(line, self.real)
        exec(line if modelled is None else modelled, self.model)

    def compare(self) -> None:
        for name in self.live:
            wanted = self.model[name]
            with self.context.example(functools.partial(self._asserting, name)):
                what = f"after `{self.script.lines[-1].splitlines()[0]}`"
                expect_same(what, name, self.real[name].numpy(), wanted)
            self.context.score.decided += wanted.size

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
        line = f"with {name}.map({mode!r}) as host: {body[mode]}"
        modelled = f"host = {name}; {body[mode]}"
        if mode == "r":
            copy = self.fresh()
            line, modelled = f"{line}\n{copy} = device.array(host)", f"{modelled}; {copy} = host"
        self.do(line, modelled)

    def clone(self) -> None:
        name = self.pick()
        clone = self.fresh()
        self.do(f"{clone} = {name}.clone()", f"{clone} = {name}.copy()")

    def copy(self) -> None:
        source, target = self.pick(), self.pick()
        rows, columns = map(min, self.model[source].shape, self.model[target].shape)
        start = self.draw(st.integers(0, 1))
        count = max(rows - start, 0)
        self.do(f"{target}[{start}:{rows}, :{columns}] = {source}[:{count}, :{columns}]")

    def drop(self) -> None:
        """Its views, and work that is queued on it, must outlive an array."""
        self.live.remove(name := self.pick())
        self.do(f"del {name}; gc.collect(0)", "")
        self.upload()


def _dtypes(context: Context) -> Sequence[str]:
    return context.by_level(("f4",), ("f4", "u1", "i8"))


def _copies(context: Context) -> Iterator[Example]:
    """The kernels that assignment between views launches."""
    pairs = itertools.product(values.LAYOUTS[:3], repeat=2)
    for dtype, pair in itertools.product(_dtypes(context), pairs):
        yield Example.of(accel.copy, *(values.arranged(np.ones((2, 2), dtype), x) for x in pair))


def _state_machine(moves: Sequence[str], context: Context) -> None:
    def test(data: st.DataObject) -> None:
        machine = StateMachine(context, data, np.dtype(data.draw(st.sampled_from(dtypes))))
        drawn = data.draw(st.lists(st.sampled_from(moves), max_size=8))
        for move in ("upload", *drawn, *moves):
            getattr(machine, move)()
            machine.compare()

    dtypes = _dtypes(context)
    context.explore(st.data(), test, context.by_level(12, 100))


_MOVES = {
    "transfers": ("upload", "write"),
    "views": ("view", "write"),
    "mapping": ("view", "map"),
    "clones": ("clone", "write"),
    "copies": ("upload", "copy", "view"),
    "lifetimes": ("view", "clone", "drop", "write", "map"),
}


def checks(level: Level) -> Iterator[Check]:
    for name, moves in _MOVES.items():
        yield Check(name, functools.partial(_state_machine, moves), "machines", _copies)
    for function in large_transfers.FUNCTIONS:
        run = functools.partial(run_quoted, function)
        yield Check(function.__name__.replace("_", "-"), run, "machines", _copies)
    yield from launches.checks()
