import numpy as np
import pytest

from accel_sdk.lang import kernel, parallel


@kernel
def window_sums(x, y):
    for i, c in parallel(y.shape):
        y[i, c] = sum(x[i + k, c] for k in range(3))


@kernel
def add_window_sums(x, y):
    for i, c in parallel(y.shape):
        y[i, c] += sum(x[i + k, c] for k in range(3))


@pytest.mark.parametrize("channels", [3, 16, 20, 50])
def test_only_a_loop_that_may_repeat_iterations_overlaps_its_last_vector(cpu, channels):
    x = np.arange(6 * channels, dtype=np.int32).reshape(6, channels)
    for each, start in (window_sums, 0), (add_window_sums, 1):
        y = cpu.array(np.ones((4, channels + 1), np.int32))
        each(cpu.array(x), y[:, :-1])
        np.testing.assert_array_equal(y.numpy()[:, :-1], start + x[:-2] + x[1:-1] + x[2:])
        assert y.numpy()[:, -1].tolist() == [1] * 4
        overlaps = "overlaps" in each.explain(cpu.array(x), y[:, :-1])
        assert overlaps == (each is window_sums and bool(cpu.driver.schedule.dialect.simd))
