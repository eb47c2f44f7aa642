import runpy

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_kernel
from accel_conformance.inputs import values
from accel_conformance.inputs.scripts import Script
from accel_sdk import ir
from accel_sdk.lang import Const, exp, kernel, parallel


@kernel
def softmax(x, y):
    rows, cols = x.shape
    for i in parallel(rows):
        peak = max(x[i, k] for k in range(cols))
        total = sum(exp(x[i, k] - peak) for k in range(cols))
        for k in parallel(cols):
            y[i, k] = exp(x[i, k] - peak) / total


def test_a_right_kernel_passes_and_its_arguments_are_left_alone(device):
    x, y = np.ones((3, 37), np.float32), device.zeros((3, 37))
    check_kernel(softmax, x, y, device=device)
    assert not y.numpy().any()


@kernel
def scale(x, y, gain, *, note: Const = ""):
    for i in parallel(y.shape):
        y[i] = gain * x[i]


@scale.implement("numpy")
def _(device, x, y, gain, *, note):
    return lambda: y.__setitem__(..., gain * np.abs(x.numpy()))


def test_an_implementation_is_held_to_the_body_on_drawn_values(tmp_path):
    x, note = np.ones((2, 3), np.float32).T, "'); raise SystemExit #\n"
    check_kernel(scale, x, x * 0, 2.0, device="numpy", examples=0)
    with pytest.raises(AssertionError, match=r"scale: y\[.*but must be exactly -") as caught:
        check_kernel(scale, x, x * 0, 2.0, note=note, device="numpy")
    (path := tmp_path / "example.py").write_text(caught.value.script)
    with pytest.raises(AssertionError) as again:
        runpy.run_path(str(path))
    assert again.value.reason == caught.value.reason


@kernel
def permute(x, at, y):
    for i in parallel(len(x)):
        y[at[i]] = x[i]


def test_indices_stay_valid_and_distinct():
    x = np.zeros(9, np.float32)
    check_kernel(permute, x, np.arange(9), x.copy(), device="numpy")


def test_an_index_out_of_range_must_raise_on_the_device_too(device):
    x = np.ones(2, np.float32)
    check_kernel(permute, x, np.array([0, 2]), x.copy(), device=device, examples=0)


def test_an_array_may_be_given_twice():
    x = np.zeros((2, 3), np.float32)
    check_kernel(softmax, x, x, device="numpy")


@kernel
def on_the_edge(x, y):
    for i in parallel(len(x)):
        y[i] = exp(x[i]) * exp(-x[i]) > 1


def test_a_check_that_decides_too_little_fails():
    with pytest.raises(AssertionError, match="decided too little"):
        check_kernel(on_the_edge, np.ones(9), np.ones(9), device="numpy", examples=0)


def test_an_opaque_kernel_s_implementation_is_held_to_its_body():
    @kernel(opaque=True, writes=("y",))
    def running(x, y):
        y[:] = np.cumsum(x)

    x = np.linspace(0.1, 1, 50, dtype=np.float32)
    running.implement("numpy")(lambda _, x, y: lambda: y.__setitem__(..., np.tri(50) @ x.numpy()))
    check_kernel(running, x, x * 0, device="numpy", examples=0)
    running.implement("numpy")(
        lambda _, x, y: lambda: y.__setitem__(..., np.tri(50, k=1) @ x.numpy())
    )
    with pytest.raises(AssertionError, match=r"running: y\[0\]"):
        check_kernel(running, x, x * 0, device="numpy", examples=0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((print,), "decorated with @kernel"),
        ((softmax, np.ones((1, 1))), "missing"),
        ((scale, 1, 2, 3), "no array"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(accel.ArgumentError, match=words):
        check_kernel(*arguments, device="numpy")


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_a_script_gives_back_every_bit_and_the_layout(dtype):
    rng = np.random.default_rng(0)
    arrays = [values.filled("wide", shape, dtype, rng) for shape in ((), (0, 2), (5, 7), (30, 30))]
    for array in (*arrays, values.specials(dtype), np.zeros((2, 3), dtype)):
        for layout in values.LAYOUTS:
            script, names = Script(), {}
            script.lines.append(f"x = {script.value(given := values.arranged(array, layout))}")
            exec(str(script), names)
            assert (names["x"].tobytes(), names["x"].shape) == (given.tobytes(), given.shape)
            assert values.layout_of(names["x"]) == values.layout_of(given)


@kernel
def tally_unsafely(at, y):
    for i in parallel(len(at)):
        y[at[i]] = y[at[i]] + 1


def test_a_race_is_named_and_not_taken_for_a_wrong_result(device):
    with pytest.raises(AssertionError, match=r"a race: .* `y` .* use atomic_add"):
        check_kernel(tally_unsafely, np.array([0, 1, 1]), np.zeros(2, np.int32), device=device)
