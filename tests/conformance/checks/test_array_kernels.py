"""`check_kernel` and `check_unit` on kernels that are written in NumPy."""

import dataclasses
import runpy
from typing import NamedTuple

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import check_kernel, check_unit
from accel_sdk.lang import kernel, parallel
from language.in_numpy import function_of, samples

HELPERS = """
from accel_sdk.lang import kernel
GRAVITY = np.array([0, 0, -9.8])
TABLE = np.arange(300) ** 2

@kernel(opaque=True, writes="out")
def ranked(values, out):
    out[:] = np.sort(values)
"""
TEXTS = {
    "overlap": "x[1:] += x[:-1]\nx, x.sum(), 3",
    "swaps": "for _ in range(3):\n    y[1:-1] = h * (x[2:] + x[:-2])\n    x, y = y, x\nx.max()",
    "lengths": "x[x > y], np.nonzero(a > 0)",
    "scatter": "x[at] = a[:, 0]\nnp.add.at(y, at, a[:, 1])\nx",
    "table": "TABLE[u]",
    "rows": "for i in parallel(len(points)):\n    points[i] += GRAVITY * np.linalg.norm(points[i])",
    "private": "for i in parallel(len(a)):\n    e = abs(a[i])\n    e[0] = 0\n    b[i] = e[::-1]",
    "complex": "z *= z[::-1]\nz / (h + 1j), abs(z), z.sum()",
    "routines": "a.std(0), np.linalg.inv(a[:3, :3]), np.linspace(0, h, len(x)) * x, a @ x",
    "sort": "np.sort(x), x.cumsum(), x.argsort(kind='stable')",
    "opaque": "out = np.empty_like(x)\nranked(np.exp(x), out)\nout[1:] - y[1:]",
    "assert": "for i in parallel(len(x)):\n    assert x[i] < 2.5\n    y[i] = x[i]",
    "print": "for i in parallel(len(x)):\n    print(i, x[i])\n    y[i] = x[i]",
}


def bound(text, m=4, n=5):
    function = function_of(text, HELPERS)
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return kernel(function), *(samples(m, n)[name] for name in names)


@pytest.mark.parametrize("name", TEXTS)
def test_a_right_kernel_passes(name, capsys):
    check_kernel(*bound(TEXTS[name]), device="numpy")
    assert not capsys.readouterr().out


@pytest.mark.parametrize("name", ["lengths", "complex", "opaque"])
def test_a_right_kernel_passes_on_every_device(device, name):
    check_kernel(*bound(TEXTS[name]), device=device, examples=0)


def test_a_kernel_that_sorts_or_solves_on_the_host():
    made, x = bound("np.sort(np.exp(x)) + 1")[0], np.ones(70_001)
    assert made.bind(accel.device("numpy").array(x)).steps
    check_kernel(made, x, device="numpy", examples=2)
    check_kernel(*bound("np.linalg.solve(square, x)", n=130), device="numpy", examples=3)


@pytest.fixture
def long_stores_lost(monkeypatch):
    """A device that does nothing with an array of more than 200 elements."""
    driver = accel.device("numpy").driver
    bind = driver.bind

    def lazy(executable, views, uniforms):
        is_long = any(max(view.shape, default=0) > 200 for view in views)
        return (lambda: None) if is_long else bind(executable, views, uniforms)

    monkeypatch.setattr(driver, "bind", lazy)


@pytest.mark.parametrize("text", ["x.sum()", "x[x > y]", "z * 2", TEXTS["opaque"], "a @ x"])
def test_a_wrong_result_is_caught_at_a_real_size(long_stores_lost, text):
    with pytest.raises(AssertionError, match=r"(?s)but must be.*Smaller sizes passed"):
        check_kernel(*bound(text), device="numpy", examples=1)


@pytest.mark.parametrize("text", ["x.sum()", "x[x > 0]", "x.std()", "z * 2", "ranked(x, y)\ny"])
def test_what_python_returns_is_checked(monkeypatch, text):
    made, *given = bound(text)
    right = made.python
    monkeypatch.setattr(made, "python", lambda *args: right(*args) * 1.0001)
    with pytest.raises(AssertionError, match=r"k\.python: result"):
        check_kernel(made, *given, device="numpy", examples=0)


def test_a_race_after_work_on_the_host_is_found():
    text = "out = np.empty_like(u)\nranked(u * 0, out)\nfor i in parallel(len(x)):\n"
    with pytest.raises(AssertionError, match=r"a race: .* `y`"):
        check_kernel(*bound(f"{text}    y[out[i]] = x[i]"), device="numpy")


class Bodies(NamedTuple):
    x: np.ndarray
    charge: np.ndarray


@dataclasses.dataclass(frozen=True)
class World:
    bodies: Bodies
    dt: float


@kernel
def drift(world, v):
    for i in parallel(len(v)):
        world.bodies.x[i] += world.dt * v[i]
    return Bodies(world.bodies.x[0], world.bodies.charge * v[:, 0])


def test_structs_hold_arrays_and_a_script_makes_them_again(request, tmp_path):
    world = World(Bodies(np.ones((5, 3)), np.arange(5) * (1 - 2j)), 0.5)
    check_kernel(drift, world, np.ones((5, 3)), device="numpy")
    assert (world.bodies.x == 1).all()
    request.getfixturevalue("long_stores_lost")
    with pytest.raises(AssertionError, match=r"drift: world\.bodies\.x\[") as caught:
        check_kernel(drift, world, np.ones((5, 3)), device="numpy")
    (path := tmp_path / "example.py").write_text(caught.value.script)
    with pytest.raises(AssertionError) as again:
        runpy.run_path(str(path))
    assert again.value.reason in caught.value.reason


@kernel(opaque=True, writes="out")
def running(values, out):
    out[:] = np.maximum.accumulate(values)


@kernel
def spread(x, y, z):
    peaks = np.empty_like(x)
    running(x * 2, peaks)
    y[:] = peaks - x[::-1]
    z[:] = y * 1j + x


@accel.define
class Spread(accel.Unit):
    x: accel.Array = accel.input("N", dtype=np.float32)
    y: accel.Array = accel.output("N")
    z: accel.Array = accel.output("N", dtype=np.complex64)

    def steps(self):
        yield spread.bind(self.x, self.y, self.z)

    def reference(self, x):
        y = np.maximum.accumulate(x * 2) - x[::-1]
        return {"y": y, "z": y * 1j + x}


def test_a_unit_with_temporaries_host_work_and_a_complex_port(request):
    check_unit(Spread, "numpy", forms=1)
    request.getfixturevalue("long_stores_lost")
    with pytest.raises(AssertionError, match="Smaller sizes passed"):
        check_unit(Spread, "numpy", forms=1)
