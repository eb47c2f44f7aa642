"""Moving a view costs in proportion to its elements, and not to the bytes that lie between them."""

import contextlib
import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_numpy.backend import NumpyDriver

GRID = np.arange(20 * 50 * 1000, dtype=np.float32).reshape(20, 50, 1000)
KEYS = [np.s_[:, 3, 7], np.s_[::-1, 3, 7], np.s_[::3, ::-7, 5:9], np.s_[::19, 0], np.s_[4, 5, 6]]


class Discrete:
    """A driver across a bus, which counts the bytes that cross it."""

    def __init__(self):
        self.moved, self.host = 0, NumpyDriver()
        for name in ("allocate", "copy", "compile", "bind", "synchronize"):
            setattr(self, name, getattr(self.host, name))

    def upload(self, buffer, offset, data):
        self.moved += data.size
        self.host.upload(buffer, offset, data)

    def download(self, buffer, offset, out):
        self.moved += out.size
        self.host.download(buffer, offset, out)


class Mapping(Discrete):
    def map(self, buffer, offset, nbytes, mode):
        self.moved += nbytes
        return contextlib.nullcontext(buffer[offset : offset + nbytes])


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("driver", [Discrete, Mapping])
def test_only_the_elements_cross_the_bus(driver, key):
    device = accel.Device("own:0", "own", accel.device("numpy").info, driver)
    x, expected = device.array(GRID), GRID.copy()
    device.driver.moved = 0
    assert_array_equal(x[key].numpy(), GRID[key])
    x[key] = expected[key] = -GRID[key]
    with x[key].map() as memory:
        memory += 1
    expected[key] += 1
    assert device.driver.moved <= 4 * GRID[key].nbytes
    assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_reads_writes_and_copies_take_little_host_memory(device, key):
    x, other, expected = device.array(GRID), accel.device("numpy").array(GRID), GRID.copy()

    def use():
        x[key] = -GRID[key]
        other[key] = x[key]

    use()  # which may compile
    tracemalloc.start()
    try:
        use()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < GRID.nbytes / 10
    expected[key] *= -1
    assert_array_equal(x.numpy(), expected)
    assert_array_equal(other.numpy(), expected)


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_duplicate_of_a_sparse_view_keeps_its_base(duplicate):
    twin = duplicate(accel.device("numpy").array(GRID[0])[:, 0])
    twin[...] = -1
    assert_array_equal(twin.base.numpy()[:, :2], np.column_stack([twin.numpy(), GRID[0, :, 1]]))


def test_large_transfers_go_in_pieces_that_add_up(device, monkeypatch):
    monkeypatch.setattr("accel_sdk.runtime.memory.transfer._PIECE", 300_000)
    x = device.array(GRID)
    assert_array_equal(x.clone().numpy(), GRID)
    x[...] = GRID[1]
    assert_array_equal(x.numpy(), np.broadcast_to(GRID[1], GRID.shape))
