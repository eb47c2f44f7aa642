"""Arrays behave as ndarrays do, wherever they claim to."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import accel_sdk as accel

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()
SHAPES = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def same(array, host):
    np.testing.assert_array_equal(array.numpy(), host, strict=True)


@st.composite
def views(draw):
    """A shape, and a function that takes the same view of an Array or an ndarray."""
    shape = draw(SHAPES)
    key = draw(hnp.basic_indices(shape, allow_newaxis=True))
    key = key if isinstance(key, tuple) else (key,)
    key += (...,) * (... not in key)  # or NumPy would give a scalar
    order = draw(st.permutations(range(np.empty(shape)[key].ndim)))
    return shape, lambda array: array[key].transpose(order)


@settings(max_examples=150)
@given(views())
def test_views_read_and_write_the_elements_that_numpy_s_do(device, case):
    shape, take = case
    host = counting(*shape)
    whole = device.array(host)
    view, expected = take(whole), take(host)
    same(view, expected)
    assert view.base is whole
    assert (view.size, view.ndim, view.nbytes) == (expected.size, expected.ndim, expected.nbytes)
    assert view.contiguous == expected.flags.c_contiguous
    view[...] = expected[...] = -counting(*expected.shape)
    same(whole, host)


@settings(max_examples=400)
@given(views(), st.data())
def test_reshape_gives_a_view_exactly_where_numpy_does(case, data):
    shape, take = case
    host = take(counting(*shape))
    view, wanted, left = take(accel.device("numpy").array(counting(*shape))), [], host.size
    for _ in range(data.draw(st.integers(0, 3))):
        wanted.append(data.draw(st.sampled_from([n for n in range(1, 26) if left % n == 0])))
        left //= wanted[-1]
    try:
        expected = host.reshape(*wanted, -1, copy=False)
    except ValueError:
        with pytest.raises(accel.ShapeError, match="no view"):
            view.reshape(*wanted, -1)
    else:
        same(view.reshape(*wanted, -1), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3)])
def test_every_dtype_and_shape_uploads_clones_and_downloads(device, dtype, shape):
    host = counting(*shape).astype(dtype)
    same(device.array(host).clone(), host)
    same(device.zeros(shape, dtype), np.zeros(shape, dtype))


def test_clones_uploads_and_downloads_are_independent(device):
    host = counting(3, 4)
    x = device.array(host)
    host[...] = 0
    twin, download = x.T.clone(), np.asarray(x)
    x[...] = 7
    assert twin.contiguous
    assert twin.base is None
    same(twin, counting(3, 4).T)
    assert np.array_equal(download, counting(3, 4))


@pytest.mark.parametrize("value", [3, 2.5, True, [1, 2, 3, 4], np.ones((1, 1, 4), ">f8")])
def test_assignment_broadcasts_and_casts(device, value):
    host = counting(3, 4)
    x = device.array(host)
    x[1:] = host[1:] = value
    same(x, host)


def test_assignment_from_arrays_on_this_device_or_another(device):
    host = counting(4, 4)
    x = device.array(host)
    x[1:] = x[:-1]
    host[1:] = host[:-1]
    x[...] = x.T
    host[...] = host.T
    x[:2] = device.array(np.arange(4, dtype=np.int32))
    x[3] = accel.device("numpy").array(np.float64(9))
    host[:2], host[3] = np.arange(4), 9
    same(x, host)


def test_a_large_fill_leaves_its_neighbours_alone(device):
    x = device.zeros(1 << 19)
    x[1:-1] = 1
    assert (x.numpy().sum(), x.numpy()[0], x.numpy()[-1]) == ((1 << 19) - 2, 0, 0)


def test_floats_saturate_as_they_do_in_kernels(device):
    same(device.array([-1e9, np.nan, 1e9, 1.9], np.int8), np.int8([-128, 0, 127, 1]))


@pytest.mark.parametrize("mode", ["rw", "w"])
def test_a_mapping_writes_its_own_elements_and_not_the_gaps(device, mode):
    host = counting(4, 6)
    x = device.array(host)
    with x[::-1, ::2].map(mode) as mapped:
        assert mode == "w" or np.array_equal(mapped, host[::-1, ::2])
        mapped[...] = host[::-1, ::2] = -counting(4, 3)
    same(x, host)


def test_a_mapping_for_reading_cannot_write(device):
    with device.zeros(3).map("r") as mapped, pytest.raises(ValueError, match="read-only"):
        mapped[0] = 1


def test_length_iteration_truth_and_numbers(device):
    x = device.array(counting(2, 3))
    assert len(x) == 2
    assert [row.numpy().tolist() for row in x] == counting(2, 3).tolist()
    assert (bool(x[0, 0]), bool(x[0, 1]), float(x[1, 1]), int(x[1, 2])) == (False, True, 4.0, 5)
    assert f"{x[1, 1]:.2f}" == "4.00"


@pytest.mark.parametrize(
    ("misuse", "builtin", "message"),
    [
        (lambda x: x[2], IndexError, "out of range"),
        (lambda x: x[0, 0, 0], IndexError, "does not fit"),
        (lambda x: x[[0, 1]], TypeError, "not list"),
        (lambda x: x[True], TypeError, "not bool"),
        (lambda x: x[0.5], TypeError, "not float"),
        (lambda x: x[::0], ValueError, "step"),
        (lambda x: x.reshape(4), ValueError, "cannot reshape"),
        (lambda x: x.reshape(-1, -1), ValueError, "cannot reshape"),
        (lambda x: x.T.reshape(6), ValueError, "clone"),
        (lambda x: x.transpose(0, 0), ValueError, "not an order"),
        (lambda x: x.__setitem__(..., [1, 2]), ValueError, r"shape \(2,\)"),
        (lambda x: x.__setitem__(..., x.T), ValueError, r"shape \(3, 2\)"),
        (lambda x: x.__setitem__(..., 2**31), OverflowError, "out of range"),
        (lambda x: x.__setitem__(..., "text"), TypeError, "not supported"),
        (lambda x: x.__setitem__(..., None), TypeError, "not supported"),
        (lambda x: x.map("x"), ValueError, "mode"),
        (lambda x: bool(x), ValueError, "neither"),
        (lambda x: float(x), ValueError, "not one number"),
        (lambda x: len(x[0, 0]), TypeError, "no length"),
        (lambda x: np.ones(3) + x, TypeError, "no arithmetic"),
    ],
)
def test_misuse_is_explained_and_changes_nothing(misuse, builtin, message):
    x = accel.device("numpy").array(counting(2, 3), np.int32)
    with pytest.raises(builtin, match=message) as caught:
        misuse(x)
    assert isinstance(caught.value, accel.Error)
    same(x, counting(2, 3).astype(np.int32))


def test_arithmetic_never_downloads_in_silence(device):
    x = device.zeros(3)
    for operation in (lambda: x + x, lambda: np.ones(3) + x, lambda: np.exp(x)):
        with pytest.raises(TypeError):
            operation()
