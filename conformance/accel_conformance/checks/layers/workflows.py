"""Random workflows: every mode against the steps as their units gave them."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.inputs.context import SEEDS, Context, Level
from accel_conformance.inputs.scripts import registered
from accel_conformance.oracle.compare import Score
from accel_conformance.oracle.predict import Prediction
from accel_sdk.protocols import Launch
from accel_sdk.workflow import Linker, Mode, Plan

_HEAD = """\
import numpy as np

import accel_sdk as accel
from accel_conformance.checks.layers.workflows import compare_modes
from accel_sdk import units


def build(device, mode):
    rng = np.random.default_rng({seed})
    x = device.array(rng.standard_normal(({rows}, {width}), np.float32))
"""
_KINDS = {
    "elementwise": ("relu", "tanh", "Add", "Multiply", "Copy"),
    "layout": ("relu", "Add", "Copy", "Concat", "Concat", "Softmax"),
    "training": ("Dense", "Dense", "tanh", "Add", "Concat"),
}


@st.composite
def sources(draw: st.DrawFn, family: str) -> str:
    """The text of a function `build(device, mode)`, which gives a workflow."""
    widths = {"x": draw(st.integers(1, 40))}
    lines = [_HEAD.format(seed=draw(SEEDS), rows=draw(st.integers(1, 20)), width=widths["x"])]
    kinds = draw(st.lists(st.sampled_from(_KINDS[family]), min_size=3, max_size=7))
    kinds += ["Dense", "Softmax"] * (family == "training")

    def pick(width: int | None = None) -> str:
        return draw(st.sampled_from([n for n in reversed(widths) if width in (None, widths[n])]))

    factories: dict[str, set[int]] = {}  # the units that lead to each array
    for n, kind in enumerate(kinds):
        x = list(widths)[-1] if family == "training" and n >= len(kinds) - 2 else pick()
        width = widths[x]
        if kind in ("Add", "Multiply"):
            call = f"{kind}(a={x}, b={pick(width)})"
        elif kind == "Concat":
            inputs = [x, *(pick() for _ in range(draw(st.integers(1, 2))))]
            call = f"Concat(inputs=[{', '.join(inputs)}])"
            width = sum(widths[each] for each in inputs)
        elif kind == "Dense":
            call = f"Dense(x={x}, features={(width := draw(st.integers(2, 9)))})"
        else:
            call = f"{kind}(x={x})" if kind.istitle() else f"Activation(x={x}, function={kind!r})"
        lines.append(f"    u{n} = units.{call}\n")
        widths[f"u{n}.y"] = width
        factories[f"u{n}.y"] = {n}.union(*(factories[y] for y in re.findall(r"u\d+\.y", call)))
    last, kept = list(widths)[-1], draw(st.sets(st.sampled_from(list(widths)[1:]), max_size=2))
    lines.append(f"    listed = [{', '.join(f'u{n}' for n in range(len(kinds)))}]\n")
    if family == "training":
        decay, layers = draw(st.integers(0, 1)), ", ".join(f"u{n}" for n in sorted(factories[last]))
        lines.append(
            f"    loss = units.CrossEntropy(x={last}, labels=rng.integers(0, 2, len(x)))\n"
            f"    listed += [loss, *units.backpropagate([{layers}], loss, decay={decay})]\n"
        )
    outputs = ", ".join(sorted({last, *kept}))
    ending = f"    return accel.Workflow(listed, outputs=[{outputs}], mode=mode).init(device)\n"
    return "".join(lines) + ending


def builder(source: str) -> Callable[[accel.Device, Any], accel.Workflow]:
    names: dict[str, Any] = {}
    exec(registered(source), names)
    return names["build"]  # type: ignore[no-any-return]


def results(flow: accel.Workflow) -> list[accel.Array]:
    return [*(flow.outputs or ()), *flow.parameters().values()]


def compare_modes(
    build: Callable[[accel.Device, Any], accel.Workflow], spec: Any, score: Score | None = None
) -> None:
    device, prediction, score = accel.device(spec), Prediction(accel.device(spec)), score or Score()

    class Predicting(Linker):
        def link(self, plan: Plan, launches: Sequence[Launch]) -> Launch:
            return lambda: prediction.run(*(task.step for task in plan.tasks))

    (plain := build(device, Mode(Predicting, ()))).run()
    allowed = [prediction.read(array) for array in results(plain)]
    for name in Mode.names():
        (flow := build(device, name)).run()
        for array, numbers in zip(results(flow), allowed, strict=True):
            score.compare(f"in the mode {name}", array.label, array.numpy(), numbers)


def _workflows(family: str, context: Context) -> None:
    def test(source: str) -> None:
        script = f"{source}\n\ncompare_modes(build, {context.device.spec!r})\n"
        with context.example(lambda: script):
            compare_modes(builder(source), context.device, context.score)

    context.explore(sources(family), test, context.by_level(2, 12))


def checks(level: Level) -> Iterator[Check]:
    for family in _KINDS:
        yield Check(family, functools.partial(_workflows, family), group="workflows")
