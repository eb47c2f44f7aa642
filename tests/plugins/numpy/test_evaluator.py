"""The numpy backend's tiles and its replay of recorded launches."""

import tracemalloc

import numpy as np
import pytest

import accel_sdk as accel
from accel_numpy import evaluator
from accel_sdk import ir
from accel_sdk.lang import argmax, atomic_add, kernel, parallel, sample
from language.agreement import agree, assert_same, in_python
from language.authors import Author, arguments, define


@pytest.fixture
def numpy():
    return accel.device("numpy")


@pytest.mark.parametrize("seed", [s for s in range(120) if len(Author(s).text()) < 1500])
def test_tiles_of_a_few_lanes_change_nothing(numpy, seed, monkeypatch):
    monkeypatch.setattr(evaluator, "TILE", 5)
    agree(numpy, (define(Author(seed).text()), *arguments(seed)))


@kernel
def straight(x, at, y, counts):
    for i, j in parallel(y.shape):
        y[i, j] = sum(x[i, k] * x[j, k] for k in range(x.shape[1]))
    for i in parallel(len(x)):
        best = argmax(x[i, k] for k in range(x.shape[1]))
        if x[i, best] > x[0, 0]:
            y[i, 0] = x[at[i], best] + sample(x, (x[i, 0], 1.25), layer=())
        atomic_add(counts, at[i], 1)
    if x[0, 1] > 0:
        y[at[0], 1] = max(x[i] for i in parallel(x.shape))


@kernel
def steered(x, at, y, counts):
    for i in parallel(len(x)):
        for k in range(at[i]):
            y[i, k] += x[i, k]
        while y[i, 0] < x[i, 0]:
            y[i, 0] += 1


@pytest.mark.parametrize(("k", "interpreted"), [(straight, 2), (steered, 5)])
def test_launches_are_replayed_unless_data_steers_them(numpy, k, interpreted, monkeypatch):
    runs, start = [], evaluator._Run.__init__
    monkeypatch.setattr(evaluator._Run, "__init__", lambda *args: runs.append(start(*args)))
    rng = np.random.default_rng(0)
    placed = [numpy.zeros(*spec) for spec in [((4, 5), "f4"), (4, "i4"), ((4, 4), "f4"), (4, "i4")]]
    step = k.bind(*placed)
    for _ in range(5):
        hosts = [rng.integers(0, 4, array.shape).astype(array.dtype) for array in placed]
        for array, host in zip(placed, hosts, strict=True):
            array[...] = host
        step()
        for array, expected in zip(placed, in_python(k, *hosts), strict=True):
            assert_same(array.numpy(), expected)
    assert len(runs) == interpreted


def test_memory_stays_bounded_however_many_iterations_there_are(numpy):
    @kernel
    def distances(x, y):
        for i in parallel(len(x)):
            y[i] = sum(abs(x[i] - x[k]) for k in range(len(x)))

    x, y = numpy.array(np.arange(4000.0)), numpy.zeros(4000, np.float64)
    step = distances.bind(x, y)
    tracemalloc.start()
    try:
        for _ in range(3):
            step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert y.numpy()[0] == 3999 * 2000
    assert peak < 4000 * 4000 * 8 / 2


@kernel
def reusing(x, y):
    for i in parallel(len(x)):
        old = x[i]
        twice = old * 2
        once = twice + 1
        x[i] = once * 3
        y[i] = (twice - old) * twice


def test_only_values_that_nothing_else_needs_are_overwritten(numpy):
    x, y = numpy.zeros(3), numpy.zeros(3)
    step = reusing.bind(x, y)
    for _ in range(3):  # interpreted, recorded and replayed
        x[...] = [1, 2, 3]
        step()
        assert (x.numpy().tolist(), y.numpy().tolist()) == ([9, 15, 21], [2, 8, 18])


def test_a_node_that_is_no_statement_raises():
    program = ir.Program("k", (), (), (ir.index(0),))
    with pytest.raises(TypeError, match="Const is not a statement"):
        evaluator.Evaluator(program).bind([], {})()
