import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import Histogram, RowHistograms


def ran(unit, device="numpy"):
    unit.init(device).run()
    return unit


def apart(unit):
    return [int(count.numpy()) for count in (unit.underflow, unit.overflow, unit.nans)]


def test_both_ends_are_inside_and_the_rest_is_counted_apart(device):
    x = np.float32([0, -0.0, 0.5, 1, 3.5, 4, -1e-30, -np.inf, 4.000001, 3e38, np.inf, np.nan])
    unit = ran(Histogram(x=x, bins=4, low=0, high=4), device)
    assert unit.counts.numpy().tolist() == [3, 1, 0, 2]
    assert apart(unit) == [2, 3, 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("bins", "low", "high"),
    [
        (200, 0, 10_000),
        (200, -1.7159, 1.7159),
        (10, 0, 1),
        (1, 2, 3),
        (7, 1e6, 1e6 + 1),
        (9999, -1, 0),
    ],
)
def test_values_on_and_beside_each_edge_fall_as_in_numpy(dtype, bins, low, high, device):
    edges = np.histogram_bin_edges(np.zeros(0, dtype), bins, (low, high))
    x = np.concatenate([edges, edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    unit = ran(Histogram(x=x, bins=bins, low=low, high=high), device)
    np.testing.assert_array_equal(unit.edges, edges, strict=True)
    np.testing.assert_array_equal(unit.counts.numpy(), np.histogram(x, bins, (low, high))[0])
    assert apart(unit) == [1, 1, 0]


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u8"])
@pytest.mark.parametrize(("bins", "low", "high"), [(10, 0, 255), (700, 3, 10), (9, -0.5, 99.5)])
def test_integers_fall_as_in_numpy(dtype, bins, low, high):
    x = np.arange(256).astype(dtype).reshape(16, 16)
    unit = ran(Histogram(x=x, bins=bins, low=low, high=high))
    np.testing.assert_array_equal(unit.counts.numpy(), np.histogram(x, bins, (low, high))[0])
    assert apart(unit) == [np.sum(x < low), np.sum(x > high), 0]


def test_enough_values_for_several_cores(device):
    x = np.random.default_rng(0).standard_normal(500_001, np.float32)
    unit = ran(Histogram(x=x, low=-3, high=3), device)
    np.testing.assert_array_equal(unit.counts.numpy(), np.histogram(x, 200, (-3, 3))[0])


def test_counts_add_up_until_reset():
    unit = ran(Histogram(x=np.float32([0.1, 0.9, 0.8, -1, 2, np.nan]), bins=2))
    unit.run(times=2)
    assert (unit.counts.numpy().tolist(), apart(unit)) == ([3, 6], [3, 3, 3])
    unit.reset()
    assert (unit.counts.numpy().tolist(), apart(unit)) == ([0, 0], [0, 0, 0])
    unit.accumulate = False
    unit.run(times=2)
    assert (unit.counts.numpy().tolist(), apart(unit)) == ([1, 2], [1, 1, 1])


def test_a_new_range_takes_effect_at_the_next_run(device):
    unit = ran(Histogram(x=np.float32([0.25, 0.75]), bins=2, accumulate=False), device)
    unit.high = 2
    unit.run()
    assert unit.counts.numpy().tolist() == [2, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"low": 1, "high": 1}, "finite range"),
        ({"high": np.inf}, "finite range"),
        ({"low": np.nan}, "finite range"),
        ({"low": 1e8, "high": 1e8 + 8}, "float32 cannot tell 200 bins"),
        ({"high": 1e300}, "float32 cannot tell"),
        ({"bins": 0}, "bins"),
    ],
)
def test_bad_ranges_are_refused(settings, message):
    with pytest.raises(accel.UsageError, match=message):
        Histogram(x=np.zeros(3, np.float32), **settings).init("numpy")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_row_is_numpys_histogram_even_after_a_constant_one(dtype, device):
    x = np.random.default_rng(0).standard_normal((5, 13, 2)).astype(dtype)
    x[1], x[2] = 7, np.linspace(0.1, 0.7, 26, dtype=dtype).reshape(13, 2)  # on its own edges
    unit = ran(RowHistograms(x=x), device)
    counts, edges = zip(*(np.histogram(row, 25) for row in x), strict=True)
    np.testing.assert_array_equal(unit.counts.numpy(), counts)
    np.testing.assert_array_equal(unit.edges.numpy(), edges)


def test_rows_leave_out_what_is_not_finite():
    x = np.float32([[0, 1, 4, np.inf], [np.nan] * 4, [-3e38, 3e38, 1e38, np.nan]])
    unit = ran(RowHistograms(x=x, bins=2))
    assert unit.counts.numpy().tolist() == [[2, 1], [0, 0], [1, 2]]
    edges = np.float32([[0, 2, 4], [0, 0.5, 1], [-3e38, 0, 3e38]])
    np.testing.assert_array_equal(unit.edges.numpy(), edges)


@pytest.mark.parametrize(("rows", "given"), [(2, 2), (16, 3), (None, 3)])
def test_rows_limits_the_histograms(rows, given):
    assert ran(RowHistograms(x=np.eye(3), bins=2, rows=rows)).counts.shape == (given, 2)


def test_the_plot_shows_the_counts_of_the_first_rows():
    unit = ran(RowHistograms(x=np.random.default_rng(0).random((5, 30)), bins=4))
    drawn = [axes.patches[0].get_data() for axes in unit.plot(limit=3).axes]
    np.testing.assert_array_equal([stairs.values for stairs in drawn], unit.counts.numpy()[:3])
    np.testing.assert_array_equal([stairs.edges for stairs in drawn], unit.edges.numpy()[:3])
