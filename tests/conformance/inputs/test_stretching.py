"""Faults that need a long axis are caught, and right code with limits or conventions passes."""

import runpy

import numpy as np
import pytest
from hypothesis import strategies as st

import accel_sdk as accel
from accel_conformance import check_kernel, check_unit
from accel_conformance.checks.layers import units as layer
from accel_conformance.inputs import long_values
from accel_conformance.inputs.context import Context
from accel_conformance.runner.worker import run_check
from accel_sdk import ir
from accel_sdk.lang import kernel, local, parallel, sqrt
from toys import Scale, normal, scale

TILE = 64
FEW = {"examples": 2, "forms": 1}


@kernel
def norm(x, y, most):
    for i in parallel(len(x)):
        count = min(x.shape[1], most)
        power = sum(x[i, k] * x[i, k] for k in range(count)) / count
        for k in parallel(x.shape[1]):
            y[i, k] = x[i, k] / sqrt(power + 1e-3)


@accel.define
class Norm(accel.Unit):
    x: accel.Array = accel.input("B D")
    y: accel.Array = accel.output("B D")

    def steps(self):
        yield norm.bind(self.x, self.y, 1024)

    def reference(self, x):
        return {"y": x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3)}


@kernel
def peak(x, y):
    y[()] = max(x[k] for k in range(min(len(x), TILE * TILE)))


@accel.define
class PeakOfTiles(accel.Unit):
    x: accel.Array = accel.input("N", np.int32)
    y: accel.Array = accel.output("")

    def steps(self):
        yield peak.bind(self.x, self.y)

    def reference(self, x):
        return {"y": x.max()}


@accel.define
class AnyRank(Scale):
    def steps(self):
        yield accel.copy.bind(self.x[..., :256], self.y[..., :256])


@accel.define
class Unnamed(accel.Unit):
    parts: list[accel.Array] = accel.input("_", many=True)
    y: accel.Array = accel.output(lambda unit: unit.parts[-1].shape)

    def steps(self):
        yield accel.copy.bind(self.parts[-1][:100], self.y[:100])


@kernel
def moving_sum(x, y, width):
    for j in parallel(len(y)):
        y[j] = sum(x[j + k] for k in range(width))


@accel.define
class Window(accel.Unit):
    width: int = 2
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output(lambda unit: (len(unit.x) - unit.width + 1,))

    @classmethod
    def example(cls, draw):
        return {"width": (width := draw.size()), "N": width + draw.size(0)}

    def steps(self):
        yield moving_sum.bind(self.x, self.y, min(self.width, 50))

    def reference(self, x):
        return {"y": np.convolve(x, np.ones(self.width), "valid")}


@accel.define
class ShortGradient(Scale):
    def backward(self, dy):
        return Stops(dy=dy, gain=self.gain)


@accel.define
class Stops(accel.Unit):
    gain: float
    dy: accel.Array = accel.input("...")
    dx: accel.Array = accel.output("...")

    def steps(self):
        yield scale.bind(self.dy, self.dx, 0.0, 0.0)
        yield scale.bind(self.dy[..., :64], self.dx[..., :64], self.gain, 0.0)


@pytest.mark.parametrize("cls", [Norm, PeakOfTiles, AnyRank, Unnamed, Window])
def test_a_class_that_stops_short_fails_with_a_script_that_fails_again(cls, tmp_path):
    check_unit(cls, "numpy", stretch=False, **FEW)
    with pytest.raises(AssertionError, match="Smaller sizes passed") as caught:
        check_unit(cls, "numpy", **FEW)
    (path := tmp_path / "example.py").write_text(caught.value.script)
    with pytest.raises(AssertionError):
        runpy.run_path(str(path))


def test_a_gradient_that_stops_short_fails():
    with pytest.raises(AssertionError, match=r"(?s)gradient of ShortGradient.*Smaller sizes"):
        check_unit(ShortGradient, "numpy", **FEW)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cls", [Norm, PeakOfTiles])
def test_the_quick_level_reaches_the_largest_size(plug, cls, seed):
    plug(accel_units=lambda: [cls])
    (check,) = (each for each in layer.checks("quick") if each.name == cls.__name__)
    result = run_check(check, Context(accel.device("numpy"), check.name, "quick", seed))
    assert "differs from its reference" in result.message


@pytest.mark.parametrize(
    "unit",
    [
        Norm(x=np.ones((1, 1), np.float32)),
        Norm(x=normal(4, 4).astype(np.float16)),
        PeakOfTiles(x=np.int32([1, 5, 2])),
        AnyRank(x=normal(2, 3, 4)),
        Unnamed(parts=[normal(2), normal(3)]),
        st.integers(1, 5).map(lambda n: Norm(x=normal(2, n))),
    ],
    ids=lambda unit: type(unit).__name__,
)
def test_instances_and_strategies_are_stretched(unit):
    with pytest.raises(AssertionError, match="Smaller sizes passed"):
        check_unit(unit, "numpy", examples=2)


@kernel
def reverse(x, y):
    for i in parallel(len(x)):
        row = local(64, x.dtype)
        for k in range(x.shape[1]):
            row[k] = x[i, k]
        for k in range(x.shape[1]):
            y[i, k] = row[x.shape[1] - 1 - k]


@accel.define
class Buffered(Norm):
    def steps(self):
        yield reverse.bind(self.x, self.y)

    def reference(self, x):
        return {"y": x[:, ::-1]}


@accel.define
class Refuses(Norm):
    def on_init(self):
        if self.x.shape[1] > 1000:
            raise ValueError("too wide")


@accel.define
class Bounded(Norm):
    @classmethod
    def example(cls, draw):
        return {"D": draw.size(1, 1000), "B": 2}


@kernel
def rank(edges, x, y):
    for i in parallel(len(x)):
        y[i] = sum(edges[k] < x[i] for k in range(len(edges)))


@accel.define
class NeedsSorted(accel.Unit):
    edges: accel.Array = accel.input("E")
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N", np.int64)

    def steps(self):
        yield rank.bind(self.edges, self.x, self.y)

    def reference(self, edges, x):
        return {"y": np.searchsorted(edges, x)}


@accel.define
class NeedsThree(Norm):
    def steps(self):
        yield norm.bind(self.x, self.y, 3)


@kernel
def scatter(x, at, y):
    for i in parallel(len(x)):
        y[at[i]] = x[i]


@accel.define
class NeedsDistinct(accel.Unit):
    x: accel.Array = accel.input("N")
    at: accel.Array = accel.input("N", np.int64)
    y: accel.Array = accel.state("M")

    def steps(self):
        yield scatter.bind(self.x, self.at, self.y)


@pytest.mark.parametrize(
    "unit",
    [
        Buffered,
        Refuses,
        Bounded,
        NeedsSorted(edges=np.float32([-1, 1]), x=normal(3)),
        NeedsThree(x=normal(2, 3)),
        NeedsDistinct(x=normal(2), at=np.int64([4, 1]), y=normal(5)),
    ],
    ids=lambda unit: getattr(unit, "__name__", type(unit).__name__),
)
def test_a_right_unit_with_a_limit_or_a_convention_passes(unit):
    check_unit(unit, "numpy", **FEW)


def test_what_a_pass_does_not_show_is_said(capsys):
    check_unit(Scale, "numpy", stretch=False, **FEW)
    assert capsys.readouterr().err.startswith("Scale: checked against itself only")
    check_unit(Buffered(x=normal(2, 3)), "numpy")
    assert capsys.readouterr().err.startswith("Buffered: not checked at every size")
    check_unit(Refuses, "numpy", stretch=False, **FEW)
    assert not capsys.readouterr().err


def test_a_unit_whose_input_was_optimised_away_is_checked_on_drawn_values():
    first = Scale(x=normal(2, 3))
    second = Scale(x=first.y)
    accel.Workflow([first, second]).init("numpy").run()
    check_unit(second, "numpy", stretch=False)


def matmul(a, b, out):
    for i, j in parallel(out.shape):
        out[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1]))


def halve(x, y):
    for j in parallel(len(y)):
        y[j] = x[2 * j] + x[2 * j + 1]


def counted(x, y, n):
    for j in parallel(n):
        y[j] = -x[j]


def running(x, y):
    y[:] = np.cumsum(x)


@pytest.mark.parametrize("most", [300, 10**9])
@pytest.mark.parametrize(
    ("body", "arguments", "fast"),
    [
        (matmul, [(4, 4), (4, 4), (4, 4)], lambda m, a, b, out: a[:, :m] @ b[:m]),
        (
            moving_sum.function,
            [(9,), (7,), 3],
            lambda m, x, y, w: np.convolve(x[:m], np.ones(w, "f4"), "valid"),
        ),
        (halve, [(8,), (4,)], lambda m, x, y: x[:m].reshape(-1, 2).sum(1)),
        (counted, [(5,), (5,), 5], lambda m, x, y, n: -x[:m]),
        (running, [(5,), (5,)], lambda m, x, y: np.cumsum(x[:m])),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_extents_that_are_tied_grow_together(body, arguments, fast, most):
    opaque = {"opaque": True, "writes": ["y"]} if body is running else {}
    tested, longest = kernel(**opaque)(body), []

    @tested.implement("numpy")
    def _(device, *given):
        out = [each for each in given if isinstance(each, accel.Array)][-1]

        def launch():
            with np.errstate(all="ignore"):
                result = fast(
                    most, *(g.numpy() if isinstance(g, accel.Array) else g for g in given)
                )
            assert most == 300 or result.shape == out.shape
            out[: len(result)] = result
            longest.append(max(given[0].shape))

        return launch

    given = [normal(*each) if isinstance(each, tuple) else each for each in arguments]
    if most == 300:
        with pytest.raises(AssertionError, match="Smaller sizes passed"):
            check_kernel(tested, *given, device="numpy", examples=1)
    else:
        check_kernel(tested, *given, device="numpy", examples=1)
        assert max(longest) > 1024


def test_a_race_that_needs_a_long_axis_is_found_but_a_short_result_is_not_blamed():
    @kernel
    def fixed(x, y):
        for i in parallel(len(x)):
            y[i % 32] = x[i]

    @kernel
    def ring(x, y):
        for i in parallel(len(x)):
            y[i % len(y)] = x[i]

    with pytest.raises(AssertionError, match="a race"):
        check_kernel(fixed, normal(5), normal(40), device="numpy", examples=1)
    check_kernel(ring, normal(5), normal(40), device="numpy", examples=1)
    check_kernel(scatter, normal(2), np.int64([4, 1]), normal(5), device="numpy", examples=1)


@pytest.mark.parametrize("within", [None, (0, 1), (-1, 5), (2, np.inf), (0, 2**62)])
@pytest.mark.parametrize("dtype", [d for d in ir.DTYPES if d.kind != "b"], ids=str)
def test_spiked_values_keep_their_range_and_put_the_extremes_last(dtype, within):
    if dtype == np.float16 and within == (0, 2**62):
        within = (0, 60_000)
    drawn = long_values.spiked((3, 99), dtype, np.random.default_rng(0), within)
    low, high = within or (-100, 100)
    assert drawn.dtype == dtype
    assert low <= drawn.min().item() <= drawn.max().item() < high
    assert (drawn[0, -2:].min(), drawn[0, -2:].max()) == (drawn[0].min(), drawn[0].max())
