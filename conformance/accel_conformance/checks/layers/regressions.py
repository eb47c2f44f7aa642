"""One function for each reported fault. A failure's script quotes it, so it uses only the SDK."""

# mypy: allow-untyped-defs
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal, assert_array_max_ulp, assert_equal
from numpy.typing import NDArray

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, sqrt


@kernel
def combine(a, b, gain, y):
    for i in parallel(y.shape):
        y[i] = a[i] + gain * b[i]


@accel.define
class Combine(accel.Unit):
    gain: float = 1.0
    a: accel.Array = accel.input("...", np.float32)
    b: accel.Array = accel.input("...", np.float32)
    y: accel.Array = accel.output("...")

    def steps(self) -> Iterator[accel.Step]:
        yield combine.bind(self.a, self.b, self.gain, self.y)


def counting(*shape: int) -> NDArray[np.float32]:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@contextlib.contextmanager
def refused(kind: type[Exception], words: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert_equal(words in str(error), True, f"the error does not say {words}: {error}")
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def mixed_layouts(device: accel.Device) -> None:
    a, b, y = counting(5, 3), counting(6, 5), device.zeros((5, 3))
    combine(device.array(a), device.array(b)[::-2].T, 100.0, y)
    assert_array_equal(y.numpy(), a + 100 * b[::-2].T, "the wrong elements were paired")


def empty_arrays(device: accel.Device) -> None:
    for shape in ((0,), (3, 0)):
        a = device.array(counting(*shape))
        unit = Combine(a=a, b=a).init(device)
        unit.run()
        assert_equal(unit.clone().y.numpy().shape, shape)


def prime_sizes(device: accel.Device) -> None:
    for shape in ((1, 1), (7, 13), (1031, 3), (2, 4099)):
        a, y = counting(*shape), device.zeros(shape)
        combine(device.array(a), device.array(a), 2.0, y)
        assert_array_equal(y.numpy(), 3 * a)


def offsets_past_32_bits(device: accel.Device) -> None:
    """Only a few bytes are touched, so most systems commit no memory."""
    size = min(2**32 + 9, device.info.max_allocation)
    if size <= 2**31:
        raise accel.UnsupportedError(f"its arrays hold at most {size:,} bytes")
    try:
        huge = device.empty(size, np.uint8)
    except accel.AllocationError as error:
        raise accel.UnsupportedError(str(error)) from None
    far = huge[:: (size - 1) // 2]
    accel.copy(device.array([1, 2, 3], np.uint8), far)
    assert_equal([int(element.numpy()) for element in far], [1, 2, 3])
    accel.copy(device.array([4, 5, 6], np.uint8), far[::-1])
    assert_equal([int(element.numpy()) for element in far], [6, 5, 4])


@kernel
def last_index(count, y):
    y[()] = max(i for i in range(count))


def loops_past_32_bits(device: accel.Device) -> None:
    y = device.zeros((), np.int64)
    for count in (2**10, 2**24, 2**31 + 1, 2**32 + 1):
        start = time.monotonic()
        try:
            last_index(count, y)
        except (accel.UsageError, accel.RangeError):
            return  # to refuse is right too
        assert_equal(int(y.numpy()), count - 1)
        if count == 2**24 and (seconds := (time.monotonic() - start) * 2**8 * 1.5) > 120:
            raise accel.UnsupportedError(f"2^32 iterations would take about {seconds:.0f} s")


def scalar_types(device: accel.Device) -> None:
    a, y = device.array(counting(4)), device.zeros(4)
    for five in (5.0, 5, np.float32(5), np.int8(5)):
        combine(a, device.array(counting(4)), five, y)
        assert_array_equal(y.numpy(), 6 * counting(4), f"with {five!r}")
    with refused(OverflowError):
        combine(*(device.zeros(4, np.int8) for _ in "ab"), 300, device.zeros(4, np.int8))


@kernel
def divide(a, b, quotient, rest):
    for i in parallel(len(a)):
        quotient[i], rest[i] = a[i] // b[i], a[i] % b[i]


def floor_division(device: accel.Device) -> None:
    a, b = np.array([[-7, 7, -7, -5, 5, -(2**31)], [2, -2, -2, 3, 0, -1]], np.int32)
    quotient, rest = device.zeros(6, np.int32), device.zeros(6, np.int32)
    divide(device.array(a), device.array(b), quotient, rest)
    assert_array_equal(quotient.numpy(), [-4, -4, 3, -2, 0, -(2**31)])
    assert_array_equal(rest.numpy(), [1, -1, -1, 1, 0, 0])


@kernel
def extremes(x, y):
    for i in parallel(len(x)):
        y[i, 0] = max(x[i, k] for k in range(x.shape[1]))
        y[i, 1] = min(x[i, k] for k in range(x.shape[1]))


def nan_in_max(device: accel.Device) -> None:
    x, y = counting(70, 70), device.zeros((70, 2))
    np.fill_diagonal(x, np.nan)
    extremes(device.array(x), y)
    assert_array_equal(y.numpy(), np.nan, "row i has a NaN at position i")


@kernel
def root(x, y):
    for i in parallel(len(x)):
        y[i] = sqrt(x[i] / 3)


def float64_precision(device: accel.Device) -> None:
    x, y = np.arange(1.0, 99.0), device.zeros(98, np.float64)
    root(device.array(x), y)
    assert_array_max_ulp(y.numpy(), np.sqrt(x / 3), 0)


def no_hidden_float64(device: accel.Device) -> None:
    if not device.info.float64:
        with refused(accel.UnsupportedError, "float64"):
            device.zeros(1, np.float64)
    source = root.source(device.zeros(1), device.zeros(1))
    assert_equal(re.findall(r"\bdouble\b.*", source), [], "float32 code needs float64")


def wrong_dtype(device: accel.Device) -> None:
    with refused(TypeError, ".b"):
        Combine(a=device.zeros(4), b=device.zeros(4, np.int32)).init(device)


def aliasing(device: accel.Device) -> None:
    a = counting(40, 40)
    x = device.array(a)
    combine(x, x, 1.0, x)
    assert_array_equal(x.numpy(), 2 * a)
    with contextlib.suppress(accel.UsageError):
        combine(x, x.T, 1.0, x)
        assert_array_equal(x.numpy(), 2 * (a + a.T))


@kernel
def scatter(at, y):
    for i in parallel(len(at)):
        y[at[i]] = 1


def index_out_of_range(device: accel.Device) -> None:
    for index in (4, -1, 2**32):
        whole = device.zeros(12)
        with refused(IndexError, "`y`"):
            scatter(device.array([index], np.int64), whole[4:8])
            device.synchronize()
        assert_array_equal(whole.numpy(), 0, "a failed guard wrote something")


def host_reuse(device: accel.Device) -> None:
    host = np.ones(1 << 20, np.float32)
    array = device.array(host)
    host[:] = 2
    assert_array_equal(array.numpy(), 1, "the upload read the host's array too late")


def threads(device: accel.Device) -> None:
    unit = Combine(a=device.array(counting(99)), b=device.array(counting(99))).init(device)

    def work(gain: int) -> None:
        twin = twins[gain]
        twin.gain = float(gain)
        for _ in range(50):
            twin.run()
            assert_array_equal(twin.y.numpy(), (1 + gain) * counting(99), "clones were mixed up")

    twins = [unit.clone() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def absent_device(device: accel.Device) -> None:
    with refused(accel.DeviceError, device.backend):
        accel.device(f"{device.backend}:999")


def start(device: accel.Device, code: str, **environment: str) -> subprocess.Popen[str]:
    """A new Python, in which `work()` builds and checks a launch on the device."""
    program = f"""
import os, signal, numpy as np, accel_sdk as accel
def work():
    device = accel.device({device.spec!r})
    y = device.zeros(3, np.int16)
    accel.copy(device.array(np.float32([1, 2, 3])), y)
    assert y.numpy().tolist() == [1, 2, 3]
    return device, y
{code}"""
    return subprocess.Popen(
        [sys.executable, "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )


def finish(process: subprocess.Popen[str]) -> str:
    said = process.communicate()[0]
    assert_equal(process.returncode, 0, f"the process failed, and said:\n{said}")
    return said


def teardown(device: accel.Device) -> None:
    """Closes twice, opens again, and exits with arrays alive and work queued."""
    code = "device, y = work(); device.close(); device.close()\n"
    code += "device, z = work(); accel.copy(device.zeros(3), z); print(end='done', flush=True)"
    assert_equal(finish(start(device, code)).rpartition("done")[2], "", "exit was not silent")


def fork(device: accel.Device) -> None:
    """A child forked after import works. One forked after use works or raises, but never hangs."""
    if not hasattr(os, "fork"):
        raise accel.UnsupportedError("this system has no fork")
    code = """
for excused in ((), accel.DeviceError):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            work()
        except excused:
            pass
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"
    work()
"""
    finish(start(device, code))


def cache_race(device: accel.Device) -> None:
    """Eight processes share a cold cache, in which another was killed as it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        killed = "os.replace = lambda *paths: os._exit(9)\nwork()"
        start(device, killed, ACCEL_CACHE_DIR=folder).communicate()
        for process in [start(device, "work()", ACCEL_CACHE_DIR=folder) for _ in range(8)]:
            finish(process)
