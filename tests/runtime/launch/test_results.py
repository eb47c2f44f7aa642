"""What kernels return, print and assert, and the structs that they take."""

import collections
import dataclasses
import gc
import pickle
import weakref

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel

World = collections.namedtuple("World", "dt wind")
TABLE = np.arange(50.0)


@dataclasses.dataclass
class Body:
    x: np.ndarray
    mass: float


@attrs.frozen
class Scene:
    body: Body
    world: World
    mode: str


@kernel
def centred(x, scale):
    mean = x.mean()
    return (x - mean) * scale, mean, x


@kernel
def added(a, b):
    return a + b


def test_arrays_come_back_as_the_kind_that_went_in(device, monkeypatch):
    monkeypatch.setattr(accel.runtime.discovery, "device_for", lambda tensor: device)
    for x in (np.arange(3.0), device.array(np.arange(3.0))):
        for scale in (1, 2, 3):
            y, mean, same = centred(x, scale)
            assert type(y) is type(x)
            assert np.asarray(y).tolist() == [-scale, 0, scale]
            assert (type(mean), mean) == (np.float64, 1)
            assert same is x or same.layout == x.layout


def test_each_call_has_results_of_its_own(device):
    x = device.array(np.ones(3))
    results = [centred(x, 1)[0] for _ in range(2)] + [added(x, n) for n in range(4)]
    assert [each.numpy()[0] for each in results] == [0, 0, 1, 2, 3, 4]


def test_a_bound_step_fills_the_same_result_at_each_launch(device):
    x = device.array(np.arange(3.0))
    first = centred.bind(x, 2)
    second = added.bind(first.result[0], 1)
    x[0] = 3
    accel.repeat(2, first, second)()
    assert (second.result.numpy().tolist(), first.result[1]) == ([3, -1, 1], 2)


def test_a_call_never_takes_a_variant_for_other_shapes(device):
    shapes = [
        ((3, 4), (3, 4)),
        ((3, 1), (3, 4)),
        ((3, 4), (1, 4)),
        ((1, 1), (1, 1)),
        ((0, 4), (1, 4)),
    ]
    for m, n in shapes * 3:
        a, b = (np.arange(np.prod(each), dtype=float).reshape(each) for each in (m, n))
        np.testing.assert_array_equal(added(device.array(a), device.array(b)), a + b, strict=True)
    with pytest.raises(accel.ShapeError, match=r"\(3, 4\) and \(2, 4\) do not broadcast"):
        added.bind(device.zeros((3, 4), float), device.zeros((2, 4), float))


def test_other_sizes_share_a_variant():
    device = accel.device("numpy")
    steps = [added.bind(device.zeros((n, 9)), device.zeros(9)) for n in (5, 50, 500)]
    assert len({step.program for step in steps}) == 1


def test_a_kernel_with_no_arrays_gives_ndarrays():
    @kernel
    def ramp(n, z):
        return World(np.arange(n) * z, [0.1 + n])

    for n in (2, 3, 3):
        found = ramp(n, 2j)
        assert type(found.dt) is np.ndarray
        assert (found.dt.tolist(), found.wind) == ([0, 2j, 4j][:n], [0.1 + n])


def test_structs_are_flattened(device):
    @kernel
    def drift(scene):
        if scene.mode == "on":
            dt, (wind, _) = scene.world
            scene.body.x[:] += dt * wind / scene.body.mass

    x = device.array(np.zeros(2))
    for dt, mode in ((1.0, "on"), (2.0, "on"), (4.0, "on"), (8.0, "off")):
        drift(Scene(Body(x, 2.0), World(dt, (3, 0)), mode))
    assert x.numpy().tolist() == [10.5, 10.5]
    drift.python(Scene(Body(y := np.zeros(1), 2.0), World(1.0, (3, 0)), "on"))
    assert y.tolist() == [1.5]


def test_a_changed_global_array_is_seen(device, monkeypatch):
    @kernel
    def looked_up(at):
        return TABLE[at]

    monkeypatch.setitem(globals(), "TABLE", np.arange(50.0))
    at = device.array([7])
    assert [float(looked_up(at)) for _ in range(3)] == [7, 7, 7]
    TABLE[7] = 1
    assert float(looked_up(at)) == 1


def test_complex_arrays_move_like_any_other(device):
    z = (np.arange(12) * (1 + 2j)).astype(np.complex64).reshape(3, 4)
    array = device.array(z)
    array[1:, ::2] = 5
    z[1:, ::2] = 5
    np.testing.assert_array_equal(added(array.T[::-1], 1j), z.T[::-1] + 1j, strict=True)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array.T.clone())), z.T, strict=True)
    with pytest.raises(accel.DTypeError, match="no room"):
        device.array(z, np.float32)


def test_print_writes_each_line_once(device, capsys):
    @kernel
    def talk(x, n):
        print("start", n, x[:2], sep="|")
        for i in parallel(len(x)):
            if x[i] > 1:
                print(f"{i:02}: {x[i]:.1f}%s {{}}", (x[i] > 2, i * 1j))

    for _ in range(2):
        talk(device.array(np.arange(4.0)), 7)
        first, *rest = capsys.readouterr().out.splitlines()
        assert first == "start|7|[0. 1.]"
        assert sorted(rest) == ["02: 2.0%s {} (np.False_, 2j)", "03: 3.0%s {} (np.True_, 3j)"]


def test_printing_is_bounded(device, capsys):
    @kernel
    def chatter(x):
        for i in parallel(len(x)):
            print(x[i])

    chatter(device.zeros(100_000, np.uint8))
    assert capsys.readouterr().out == "0\n" * 1000 + "... and 99,000 more lines\n"


def test_an_assertion_in_a_loop_names_its_line(device):
    @kernel
    def total(x):
        found = 0.0
        for i in parallel(len(x)):
            assert x[i] >= 0, "a mass is negative"
            found += x[i]
        return found

    assert total(device.array(np.ones(9))) == 9
    line = total.function.__code__.co_firstlineno + 4
    for _ in range(2):
        with pytest.raises(accel.UsageError, match=f":{line}: in total: a mass is negative"):
            total(device.array(1 - np.arange(9.0)))


@pytest.mark.parametrize(
    ("at", "error", "text"),
    [
        (3, IndexError, "out of range"),
        (2, accel.ShapeError, "do not fit"),
        (0, ValueError, "no val"),
    ],
)
def test_what_only_the_device_can_check(device, at, error, text):
    @kernel
    def window(x, at):
        return x[1:4][at[0]] + x[: at[0]].max() + x[: at[0]] @ x[:1]

    assert window(device.array(np.arange(9.0)), device.array([1])) == 2
    with pytest.raises(error, match=text):
        window(device.array(np.arange(9.0)), device.array([at]))


def test_raise_gives_its_own_error(device):
    @kernel
    def checked(x, mode="sum"):
        if len(x) != 2:
            raise ValueError("expected a pair")
        for value in x:
            if value < 0:
                raise ArithmeticError("a negative value")
        return x.sum() if mode == "sum" else x.max()

    assert [checked(device.array([1, 2]), mode) for mode in ("sum", "max", "sum")] == [3, 2, 3]
    with pytest.raises(ValueError, match="expected a pair"):
        checked.bind(device.array([1, 2, 3]))
    with pytest.raises(ArithmeticError, match="in checked: a negative value"):
        checked(device.array([1, -2]))


@kernel(opaque=True, writes=("out",))
def spectrum(x, scale, out):
    out[...] = np.abs(np.fft.rfft(x)) * scale


def test_an_opaque_kernel_runs_between_the_parts_of_its_caller(device):
    @kernel
    def peaks(x):
        mean, out = x.mean(), np.empty(len(x) // 2 + 1)
        spectrum(x - mean, len(x), out)
        return out + mean

    x = np.random.default_rng(0).random(10)
    for _ in range(2):
        expected = np.abs(np.fft.rfft(x - x.mean())) * 10 + x.mean()
        np.testing.assert_allclose(peaks(device.array(x)), expected)
    assert "spectrum is opaque: its body runs in NumPy on the host" in peaks.explain(
        device.array(x)
    )


def test_an_opaque_kernel_is_refused_in_a_loop():
    @kernel
    def again(x, out):
        for _ in range(len(x)):
            spectrum(x, 1, out)

    with pytest.raises(accel.KernelError, match="outside any loop"):
        again(np.ones(4), np.ones(3))


@pytest.mark.parametrize("turns", [None, 1])
def test_long_sorts_and_scans(device, turns):
    """Inside a loop they stay on the device, and outside one a CPU leaves sorting to NumPy."""

    @kernel
    def ranked(x, turns):
        if turns is None:
            return np.sort(x), np.argsort(x), np.cumsum(x > 0)
        for _ in range(turns):
            found = np.sort(x), np.argsort(x), np.cumsum(x > 0)
        return found

    x = np.random.default_rng(0).normal(size=270_001 if turns is None else 9001).round(2)
    x[::999] = np.nan
    expected = np.sort(x), np.argsort(x, kind="stable"), np.cumsum(x > 0)
    for pair in zip(ranked(device.array(x), turns), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    on_host = turns is None and device.info.kind == "cpu"
    assert ("on the host" in ranked.explain(device.array(x), turns)) == on_host


def test_a_dropped_result_is_freed_without_the_collector(device):
    @kernel
    def doubled(x):
        return 2 * x

    x = device.zeros(100)
    doubled(x)
    gc.disable()
    try:
        storage = weakref.ref(doubled(x).layout.storage)
        assert storage() is None
    finally:
        gc.enable()
