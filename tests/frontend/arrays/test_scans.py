import numpy as np

from accel_sdk.lang import kernel


def test_a_selection_can_be_scanned(device):
    @kernel
    def running_gains(x):
        return np.cumsum(x[x > 0])

    assert running_gains(device.array(np.float32([1, -1, 2, 4]))).numpy().tolist() == [1, 3, 7]


def test_a_long_product_stays_zero_where_its_later_terms_would_overflow(device):
    @kernel
    def running_products(x):
        return np.cumprod(x, 1)

    x = np.full((2, 8300), 2, np.float32)
    x[:, 0] = 0
    assert not running_products(device.array(x)).numpy().any()
