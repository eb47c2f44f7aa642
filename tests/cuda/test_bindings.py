"""Which binding a device uses."""

import numpy as np
import pytest

import accel_sdk as accel
from accel_cuda import bindings
from cuda_processes import listing, python

WORK = """
import sys
import accel_sdk as accel
device = accel.device("cuda")
x = device.array([1.0, 2.0])
x[1:] = 5
print(device.driver.binding, x.numpy().tolist())
"""
ABSENT = "import sys; sys.modules['pycuda'] = None"


def test_the_spec_names_it(gpu, binding):
    assert gpu.driver.binding == binding
    assert isinstance(gpu.driver.context.binding, bindings.load(binding))


def test_pycuda_is_used_where_it_is_installed():
    pytest.importorskip("pycuda.driver", exc_type=ImportError)
    assert python(WORK) == "pycuda [1.0, 5.0]\n"
    assert "binding=pycuda by default" in listing("")


def test_wheels_are_enough():
    assert python(ABSENT + WORK) == "cuda-bindings [1.0, 5.0]\n"
    assert "binding=cuda-bindings by default" in listing(ABSENT)


def test_a_pycuda_that_is_broken_is_passed_over_and_the_listing_says_so(tmp_path):
    (tmp_path / "pycuda.py").write_text("raise ImportError('libcurand.so.10 is missing')")
    broken = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    assert python(broken + WORK) == "cuda-bindings [1.0, 5.0]\n"
    assert "the installed pycuda cannot be imported" in listing(broken)


@pytest.mark.parametrize("use", ["accel.device('cuda:0,binding=pycuda')", "to_pycuda(x)"])
def test_what_needs_a_missing_pycuda_says_how_to_get_it(use):
    attempt = f"from accel_cuda import to_pycuda\ntry: {use}\nexcept accel.Error as e: print(e)"
    assert "pip install pycuda" in python(ABSENT + WORK + attempt)


def test_arrays_pass_between_the_bindings(gpu):
    other, x = accel.device("cuda:0,binding=cuda-bindings"), gpu.zeros(3)
    x[...] = 7
    assert np.array_equal(other.array(x).numpy(), [7, 7, 7])
