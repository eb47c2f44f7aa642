"""Units that count have no atomics of 64 bits, which some GPUs can only run on one thread."""

from unittest import mock

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import ir, units
from accel_sdk.units.common import counter


def chances(batch, classes):
    return np.random.default_rng(0).dirichlet(np.ones(classes), batch).astype(np.float32)


def labels(batch, classes):
    return np.random.default_rng(1).integers(-1, classes, batch)


COUNTING = {
    "Histogram": lambda: units.Histogram(x=chances(9, 4)),
    "RowHistograms": lambda: units.RowHistograms(x=chances(9, 4)),
    "CrossEntropy": lambda: units.CrossEntropy(x=chances(9, 4), labels=labels(9, 4)),
    "SoftmaxCrossEntropy": lambda: units.SoftmaxCrossEntropy(x=chances(4, 9), labels=labels(4, 9)),
    "MeanSquaredError": lambda: units.MeanSquaredError(
        x=chances(9, 4), targets=chances(9, 4), labels=labels(9, 3), class_targets=chances(3, 4)
    ),
}


@pytest.mark.parametrize("name", COUNTING)
def test_no_atomic_has_64_bits(name):
    device = accel.device("numpy")
    with mock.patch.object(device, "compile", wraps=device.compile) as spy:
        COUNTING[name]().init(device).run()
    programs = [program for call in spy.call_args_list for program in call.args[0]]
    assert programs
    atomics = [atomic for program in programs for atomic in ir.find(program.body, ir.Atomic)]
    assert [atomic for atomic in atomics if atomic.value.dtype.itemsize > 4] == []


def test_counts_that_could_overflow_32_bits_have_64():
    assert (counter(2**31 - 1), counter(2**31)) == (np.int32, np.int64)


@pytest.mark.parametrize("loss", [units.CrossEntropy, units.SoftmaxCrossEntropy])
@pytest.mark.parametrize(("batch", "classes"), [(300, 3), (30, 31)])
def test_tallies_go_on_past_32_bits(device, loss, batch, classes):
    x, wanted = chances(batch, classes), np.clip(labels(batch, classes), -1, 2)
    unit, start = loss(x=x, labels=wanted).init(device), 2**32 - 1
    unit.confusion[...] = unit.errors[...] = start
    unit.run()
    unit.run()
    expected, known = np.full((classes, classes), start), wanted != -1
    np.add.at(expected, (x.argmax(1)[known], wanted[known]), 2)
    assert np.array_equal(unit.confusion.numpy(), expected)
    assert unit.errors.numpy() == start + 2 * np.count_nonzero(known & (x.argmax(1) != wanted))
