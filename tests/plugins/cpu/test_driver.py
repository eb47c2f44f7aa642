import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_cpu.driver import CpuDriver
from accel_sdk.lang import kernel, parallel


@kernel
def twice(x, y):
    for i in parallel(y.shape):
        y[i] = 2 * x[i]


def test_it_comes_before_every_other_device_on_the_processor(cpu):
    assert next(device for device in accel.devices() if device.info.kind == "cpu") is cpu


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("offset", [1, 3, 8, 24])
def test_memory_is_shared_at_any_address_and_may_be_streamed_to(cpu, dtype, offset):
    driver = CpuDriver(cpu.driver.compiler, 2)
    driver.schedule = attrs.evolve(driver.schedule, cache_bytes=0)
    device = accel.Device(cpu.spec, "cpu", cpu.info, lambda: driver)
    x, y = (np.ndarray((300, 300), dtype, np.zeros(1 << 20, "u1"), offset) for _ in range(2))
    x[...] = np.arange(x.size).reshape(x.shape) % 999
    for source in (x, x.T):
        twice(device.array(source, copy=False), device.array(y, copy=False))
        assert np.array_equal(y, 2 * source)


def converted(device, x, dtype):
    accel.copy(device.array(x), y := device.empty(x.shape, dtype))
    return y.numpy()


def test_every_float16_converts_both_ways_and_every_tie_rounds_once(cpu):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(converted(cpu, halves, "f4"), halves.astype("f4"))
        for dtype in ("f4", "f8"):
            exact = np.append(np.sort(halves[np.isfinite(halves)]).astype(dtype), 65536).astype(
                dtype
            )
            ties = (exact[1:] + exact[:-1]) / 2
            near = [np.nextafter(ties, end, dtype=dtype) for end in (-np.inf, np.inf)]
            x = np.concatenate([exact, ties, *near, np.array([np.inf, 1e300, -1e-300], dtype)])
            assert converted(cpu, x, "f2").tobytes() == x.astype("f2").tobytes()
            assert np.isnan(converted(cpu, np.array([np.nan], dtype), "f2"))


def test_an_implementation_runs_in_its_turn_among_the_kernels(cpu):
    @kernel
    def negate(x):
        for i in parallel(len(x)):
            x[i] = -x[i]

    @negate.implement("cpu")
    def _(device, x):
        host = np.asarray(x, copy=False)
        return lambda: np.subtract(1, host, host)

    x, y = cpu.array(np.float32([3])), cpu.zeros(1)
    accel.repeat(2, twice.bind(x, y), negate.bind(y), twice.bind(y, x))()
    assert x.numpy().tolist() == [42]
