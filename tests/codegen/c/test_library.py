import numpy as np
import pytest

from accel_opencl.dialect import OPENCL
from accel_sdk.codegen.c.library import Library


@pytest.mark.parametrize("options", [{}, {"legacy": "1.13"}, {"precision": 2, "suppress": True}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_keep_every_bit_whatever_the_print_options(dtype, options):
    drawn = np.frombuffer(np.random.default_rng(0).bytes(4000), dtype)
    edges = [1 / 3, -0.0, 16777215, 1 + 2**-23, 1e22, np.finfo(dtype).smallest_subnormal]
    values = np.concatenate([drawn[np.isfinite(drawn)], np.array(edges, dtype)])
    with np.printoptions(**options):
        texts = [Library(OPENCL).constant(value) for value in values]
    assert np.array([text.removesuffix("f") for text in texts], dtype).tobytes() == values.tobytes()
    assert texts[-4] == "16777215.0" + "f" * (dtype is np.float32)
