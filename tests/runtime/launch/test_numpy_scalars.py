import numpy as np

from accel_sdk.lang import kernel, parallel


class Scalar(np.float32):
    """As every scalar is in NumPy 2.6."""

    def __dlpack__(self, **options):
        return np.array(self).__dlpack__(**options)

    def __dlpack_device__(self):
        return np.array(self).__dlpack_device__()


@kernel
def cap(x, most):
    for i in parallel(len(x)):
        x[i] = min(x[i], most)


def test_a_numpy_scalar_that_has_dlpack_is_still_a_scalar(device):
    cap(x := device.array(np.float32([1, 3])), Scalar(2))
    assert x.numpy().tolist() == [1, 2]
