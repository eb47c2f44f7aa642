"""The race in PoCL's cache is too rare to wait for, so these look at the locks that prevent it."""

import signal
import subprocess
import sys
from unittest import mock

import pytest

cl = pytest.importorskip("pyopencl")
fcntl = pytest.importorskip("fcntl")

from accel_opencl import capabilities, compiler, pocl_cache  # noqa: E402
from accel_opencl.pocl_cache import CacheEntry  # noqa: E402

SOURCE = "kernel void one(global int *x) { x[0] = 1; }"


@pytest.fixture
def driver(opencl):
    if not capabilities.is_pocl(opencl.driver.device):
        pytest.skip("the OpenCL device is not PoCL's")
    return opencl.driver


@pytest.fixture
def folder(opencl, tmp_path, monkeypatch):
    """It is set after this process's PoCL has started, so only the locks move."""
    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path / "accel"))
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
    return tmp_path / "pocl"


def held(folder):
    """The locks that another builder would wait for."""
    names = []
    for path in folder.glob("accel-locks/*"):
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                names.append(path.name)
    return names


def test_building_saving_and_loading_a_program_all_hold_its_lock(driver, folder, monkeypatch):
    calls = []
    for owner, name in (cl.Program, "__init__"), (cl.Program, "build"), (compiler, "_binary"):
        original = getattr(owner, name)

        def watched(*arguments, name=name, original=original):
            calls.append((name, held(folder)))
            return original(*arguments)

        monkeypatch.setattr(owner, name, watched)
    for _ in "cold", "warm":
        compiler.build(driver.context, driver.device, SOURCE)
    (lock,) = folder.glob("accel-locks/*")
    expected = "__init__", "build", "_binary", "__init__", "build"
    assert (calls, held(folder)) == ([(name, [lock.name]) for name in expected], [])


def test_different_programs_are_built_side_by_side(folder):
    with CacheEntry(["one"]).locked(), CacheEntry(["two"]).locked():
        assert len(held(folder)) == 2


FORKED = """
import os, signal, sys
from accel_opencl.pocl_cache import CacheEntry

with CacheEntry(["one"]).locked():
    if os.fork():
        os.kill(os.getpid(), signal.SIGKILL)
    print("alive", flush=True)
    sys.stdin.read()
    os._exit(0)
"""


def test_a_killed_builder_s_lock_ends_though_it_had_forked(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKED], **pipes) as parent:
        assert (parent.stdout.readline(), parent.wait()) == (b"alive\n", -signal.SIGKILL)
        assert (len(list(folder.glob("accel-locks/*"))), held(folder)) == (1, [])


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"POCL_CACHE_DIR": "own", "XDG_CACHE_HOME": "xdg"}, "own"),
        ({"XDG_CACHE_HOME": "xdg", "HOME": "/me"}, "xdg/pocl/kcache"),
        ({"XDG_CACHE_HOME": "", "HOME": "/me"}, "/me/.cache/pocl/kcache"),
        ({}, "/tmp/pocl/kcache"),
    ],
)
def test_the_locks_lie_where_pocl_keeps_its_cache(environment, expected):
    with mock.patch.dict("os.environ", environment, clear=True):
        assert str(pocl_cache._folder()) == expected


def test_with_pocl_s_cache_off_nothing_is_cached_or_locked(driver, folder, monkeypatch):
    monkeypatch.setenv("POCL_KERNEL_CACHE", "0")
    assert compiler.build(driver.context, driver.device, SOURCE).borrow("one").num_args == 1
    assert list(folder.parent.iterdir()) == []


def test_a_build_goes_ahead_where_no_lock_can_be_had(driver, folder):
    folder.write_text("a file")
    assert compiler.build(driver.context, driver.device, SOURCE).borrow("one").num_args == 1


COMMENTED = f"""
import accel_sdk as accel

driver = accel.device("opencl").driver
for comment in "// this", "// that":
    driver.build({SOURCE!r} + comment, [])
"""


@pytest.mark.usefixtures("driver")
def test_programs_with_different_locks_have_different_entries(folder):
    subprocess.run([sys.executable, "-c", COMMENTED], check=True)
    assert len(list(folder.rglob("program.bc"))) == len(list(folder.glob("accel-locks/*"))) == 2
