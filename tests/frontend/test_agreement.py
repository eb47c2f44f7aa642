"""Plain Python, the numpy backend and devices give the same bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accel_sdk as accel
from accel_sdk.lang import argmax, kernel, parallel
from language.agreement import LAYOUTS, agree, arrays, assert_same, in_python, place
from language.authors import Author, arguments, define


def short_seeds(count, length):
    seeds = (seed for seed in range(10_000) if len(Author(seed).text()) < length)
    return [next(seeds) for _ in range(count)]


@pytest.mark.parametrize("seed", short_seeds(60, 1600))
def test_a_random_kernel_agrees_at_each_launch_as_its_data_changes(seed):
    """The numpy backend interprets the first launch, records the second and replays the rest."""
    k, device, layout = define(Author(seed).text()), accel.device("numpy"), LAYOUTS[seed % 4]
    *hosts, s, m, flag = arguments(seed)
    placed = [place(device, host, layout) for host in hosts]
    step = k.bind(*placed, s, m, flag)
    for turn in range(4):
        args = arguments(seed, turn)
        for array, host in zip(placed, arrays(args), strict=True):
            array[...] = host
        step()
        for array, expected in zip(placed, in_python(k, *args), strict=True):
            assert_same(array.numpy(), expected, f"launch {turn}")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_kernels_agree(device, layout):
    seeds = short_seeds(12, 1500)[LAYOUTS.index(layout) :: 4]
    agree(device, *((define(Author(n).text()), *arguments(n)) for n in seeds), layout=layout)


@kernel
def survey(x, shifted, sums, places, total):
    rows, cols = x.shape
    for i in parallel(rows):
        places[i] = argmax(x[i, k] for k in range(cols))
        for k in parallel(cols):
            shifted[i, k] = x[i, k] / 3 - x[i, places[i] % cols]
    for k in parallel(cols):
        sums[k] = sum(x[i, k] for i in range(rows))
    total[()] = sum(x[i] for i in parallel(x.shape))


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=12)
@given(shape=st.tuples(*[st.sampled_from([0, 1, 2, 7, 13, 67])] * 2), seed=st.integers(0, 99))
def test_empty_and_prime_sizes_agree_in_any_layout(device, layout, shape, seed):
    x = np.random.default_rng(seed).integers(-9, 9, shape).astype(np.float32)
    outputs = x * 0, np.ones(shape[1], x.dtype), np.ones(shape[0], np.int64), np.ones((), x.dtype)
    ((_, _, sums, places, total),) = agree(device, (survey, x, *outputs), layout=layout)
    assert_same(sums, x.sum(0))
    assert_same(places, x.argmax(1) if shape[1] else np.zeros(shape[0], np.int64))
    assert total == x.sum()
