"""What a kernel is specialised on, and the ways to run something else in its place."""

import subprocess
import sys

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import Const, function, kernel, parallel
from language.agreement import on_device


@kernel
def scale(x, y, gain):
    for i in parallel(y.shape):
        y[i] = gain * x[i]


def test_a_new_size_or_scalar_never_recompiles(device, monkeypatch):
    on_device(device, scale, *np.ones((2, 3, 4), np.float32), 2.0)
    monkeypatch.setattr(type(device.driver), "compile", lambda *_: pytest.fail("it recompiled"))
    for shape, gain in [
        ((5, 7), 0.5),
        ((1, 1), 3.0),
        ((0, 4), 1.0),
        ((300, 1), -1.0),
        ((2, 0), 1.0),
    ]:
        x = np.ones(shape, np.float32)
        assert (on_device(device, scale, x, x * 0, gain)[1] == gain).all()


def test_constants_helpers_and_closure_values_are_compiled_in():
    offset = 1

    @function
    def twice(value):
        return 2 * value

    @kernel
    def apply(y, how: Const, bias=None):
        y[0] = (how(offset) if how != "plain" else offset) + (0 if bias is None else bias[0])

    def result(*args):
        apply(y := np.zeros(1), *args)
        return y[0]

    assert [result("plain"), result(twice), result(twice, np.ones(1))] == [1, 2, 3]
    offset = 10
    assert result(twice) == 20


def test_source_keeps_the_authors_names_and_float32_has_no_double(opencl):
    x = opencl.zeros(3, np.float32)
    source = scale.source(x, x.clone(), 0.1)
    assert "gain * x[" in source
    assert "double" not in source


def test_an_implementation_runs_on_its_backend_unless_it_declines(device):
    @kernel
    def fill(y):
        for i in parallel(len(y)):
            y[i] = 1

    @fill.implement(device.backend)
    def _(device, y):
        return (lambda: y.__setitem__(..., 2)) if y.contiguous else NotImplemented

    fill.implement("another")(lambda device, y: pytest.fail("it ran on the wrong backend"))
    assert on_device(device, fill, np.zeros(2))[0].tolist() == [2, 2]
    assert on_device(device, fill, np.zeros(2), layout="strided")[0].tolist() == [1, 1]


def test_an_opaque_kernel_is_ordinary_numpy(device):
    @kernel(opaque=True, writes=("y",))
    def sort(x, y):
        y[...] = np.sort(x)

    x = np.array([3.0, 1, 2])
    assert on_device(device, sort, x, x * 0, layout="reversed")[1].tolist() == [1, 2, 3]
    with pytest.raises(accel.UsageError, match="go together"):
        kernel(opaque=True)(sort.function)


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in [
    "import numpy as np\\nfrom accel_sdk.lang import *",
    "@function\\ndef f(v):\\n    return v + 1",
    "%xmode Plain\\n@kernel\\ndef k(y):\\n    y[0] = f(y[0])",
    "y = np.zeros(1); k(y); k.python(y)",
    "@function\\ndef f(v):\\n    return v * 10",
    "k(y); print('result', y[0])",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_kernels_work_in_a_notebook_and_follow_a_redefined_helper(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("ACCEL_DEVICE", "numpy")
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert "result 20.0" in done.stdout, done.stdout + done.stderr
