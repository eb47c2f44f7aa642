"""ndarrays and other libraries' tensors as a kernel's arguments, in a first call and later ones."""

import copy
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel
from accel_sdk.runtime.memory import transfer

WARM = 3  # calls, after which the next takes the shortest way that there is


@kernel
def add(x, y):
    for i in parallel(len(y)):
        y[i] += x[i]


@kernel
def reverse(x, y):
    for i in parallel(len(y)):
        y[i] = x[len(y) - 1 - i]


class Tensor:
    """It speaks DLPack and nothing else."""

    def __init__(self, array, place=(1, 0)):
        self.__array, self.__place = array, place

    def __dlpack__(self, **request):
        return self.__array.__dlpack__(**request)

    def __dlpack_device__(self):
        return self.__place


@pytest.fixture(autouse=True)
def _warm_on_the_default_device(device, monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", device.spec)
    for _ in range(WARM):
        add(ramp(), ramp())
        reverse(ramp(), ramp())


def ramp(size=4):
    return np.arange(size, dtype=np.float32)


def unaligned():
    (array := np.zeros(17, np.uint8)[1:].view(np.float32))[:] = ramp()
    return array


def field():
    (array := np.zeros(4, "f4,u1")["f0"])[:] = ramp()
    return array


FORMS = {
    "dense": ramp,
    "reversed": lambda: ramp()[::-1],
    "strided": lambda: ramp(9)[1::2],
    "empty": lambda: ramp()[:0],
    "swapped bytes": lambda: ramp().astype(np.dtype("f4").newbyteorder()),
    "unaligned": unaligned,
    "a record's field": field,
    "a subclass": lambda: ramp().view(np.recarray),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_ndarray_is_read_and_written(form):
    for _ in range(WARM):
        x, y = FORMS[form](), FORMS[form]()
        add(x, y)
        assert_array_equal(y, 2 * x)


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_nothing_is_copied_where_memory_is_shared(device, monkeypatch, wrap):
    if hasattr(device.driver, "share"):
        monkeypatch.setattr(transfer, "allocate", None)
    x, y = ramp(), ramp()
    for _ in range(WARM):
        add(wrap(x), wrap(y))
    assert_array_equal(y, 4 * x)


def test_broadcast_arrays_are_read_with_no_warning():
    y = ramp()
    for _ in range(WARM):
        add(np.broadcast_to(np.float32(1), 4), y)
        add(np.broadcast_arrays(np.ones(1, np.float32), y)[0], y)
    assert_array_equal(y, ramp() + 2 * WARM)


def test_a_written_array_that_repeats_an_element_acts_as_in_numpy():
    ours, theirs = np.zeros((2, 1), np.float32)
    for _ in range(WARM):
        add(ramp(), as_strided(ours, (4,), (0,)))
        as_strided(theirs, (4,), (0,))[:] = as_strided(theirs, (4,), (0,)) + ramp()
    assert ours == theirs


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_a_read_only_array_is_read_but_never_written(wrap):
    (frozen := ramp()).flags.writeable = False
    add(wrap(frozen), ramp())
    with pytest.raises(accel.UsageError, match="add writes to `y`, which is read-only: pass a"):
        add(ramp(), wrap(frozen))
    assert_array_equal(frozen, ramp())


@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_an_overlap_is_refused_but_interleaving_is_not(wrap):
    x = ramp(8)
    with pytest.raises(accel.UsageError, match="writes to `y`, which overlaps `x`"):
        add(wrap(x[:4]), wrap(x[1:5]))
    with pytest.raises(accel.UsageError, match="overlaps"):
        reverse(wrap(x[:4]), wrap(x[:4]))
    add(wrap(x[::2]), wrap(x[1::2]))
    assert x.tolist() == [0, 1, 2, 5, 4, 9, 6, 13]


def test_an_ndarray_over_an_argument_s_own_memory_is_read_as_it_was(device):
    for _ in range(WARM):
        reverse(ramp(), y := device.array(ramp()))
    with y.map("r") as mapped:
        reverse(mapped, y)
    assert_array_equal(y.numpy(), ramp())
    if hasattr(device.driver, "share"):
        reverse(np.asarray(y, copy=False), y)
        assert_array_equal(y.numpy(), ramp()[::-1])


def test_a_bound_step_sees_what_the_arrays_hold_at_each_launch():
    step = add.bind(x := ramp(), y := ramp())
    step()
    x[:] = 10
    step()
    assert_array_equal(y, 2 * ramp() + 10)


@kernel(opaque=True, writes="y")
def accumulate(x, y):
    y += x


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_a_duplicate_of_a_step_works_on_the_duplicates_of_its_ndarrays(duplicate):
    x, y = np.broadcast_to(np.float32(1), 4), ramp()[::-1]
    twin, step = duplicate((y, accumulate.bind(x, y)))
    twin *= 2
    step()
    assert (twin.tolist(), y.tolist()) == ([7, 5, 3, 1], [3, 2, 1, 0])


def test_a_bad_index_raises_in_the_call_itself():
    @kernel
    def scatter(at, y):
        y[at[0]] = 1

    for _ in range(WARM):
        scatter(np.array([3]), ramp())
        with pytest.raises(accel.BoundsError):
            scatter(np.array([4]), ramp())


def test_a_tensor_that_requires_a_gradient_is_refused_whenever_it_does():
    x = Tensor(ramp())
    for _ in range(WARM):
        add(x, ramp())
    x.requires_grad = True
    with pytest.raises(accel.ArgumentError, match=r"`x` requires a gradient.*x\.detach\(\)"):
        add(x, ramp())


def test_what_cannot_be_an_array_here_is_refused():
    with pytest.raises(accel.DeviceError, match="no installed backend reaches"):
        add(Tensor(ramp(), place=(10, 0)), ramp())
    with pytest.raises(accel.DTypeError, match="is not supported"):
        add(ramp().astype("m8[s]"), ramp())
    with pytest.raises(accel.ArgumentError, match="would lose its mask"):
        add(np.ma.masked_less(ramp(), 1), ramp())
