import os
import resource
import signal
import subprocess
import sys
from unittest import mock

import pytest

import accel_sdk as accel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_payload_comes_back_under_its_whole_key_only(folder):
    accel.DiskCache().put(b"code", "a", "b")
    found = [accel.DiskCache().get(*key) for key in [("a", "b"), ("ab",), ("b", "a"), ("a",)]]
    assert found == [b"code", None, None, None]
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_until_it_is_written_again(folder, damage):
    (cache := accel.DiskCache()).put(b"code", "key")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("key") is None
    cache.put(b"code", "key")
    assert cache.get("key") == b"code"


def test_an_entry_that_another_user_could_have_written_is_a_miss(folder, monkeypatch):
    (cache := accel.DiskCache()).put(b"code", "key")
    (entry,) = folder.iterdir()
    entry.chmod(0o606)
    assert cache.get("key") is None
    entry.chmod(0o644)
    assert cache.get("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.get("key") is None


def test_an_entry_under_another_s_name_is_a_miss(folder):
    (cache := accel.DiskCache()).put(b"one", "first")
    cache.put(b"two", "second")
    a, b = folder.iterdir()
    a.replace(b)
    assert (cache.get("first"), cache.get("second")) == (None, None)


def test_in_a_folder_that_others_can_write_to_each_user_has_their_own(folder):
    folder.mkdir()
    folder.chmod(0o777)
    (cache := accel.DiskCache()).put(b"code", "key")
    (own,) = folder.iterdir()
    assert (cache.get("key"), own.is_dir(), own.stat().st_mode & 0o777) == (b"code", True, 0o700)


def test_a_folder_that_cannot_be_made_is_a_miss(folder):
    folder.write_text("a file")
    accel.DiskCache().put(b"code", "key")
    assert accel.DiskCache().get("key") is None
    assert folder.read_text() == "a file"


def test_a_read_only_cache_still_serves(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("read-only file system")  # a mode would not stop root

    (cache := accel.DiskCache()).put(b"old", "old")
    with monkeypatch.context() as patch:
        for call in "open", "utime", "replace", "unlink":
            patch.setattr(os, call, refuse)
        cache.put(b"new", "new")
        found = cache.get("old"), cache.get("new")
    assert found == (b"old", None)


def test_a_write_that_finds_no_room_leaves_the_old_entry_and_no_litter(folder):
    (cache := accel.DiskCache()).put(b"old", "key")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.put(bytes(1000), "key")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.get("key") == b"old"
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_go_first_and_other_files_never(folder):
    cache, aged = accel.DiskCache(max_bytes=3500), set()
    for age, key in enumerate("abc"):
        cache.put(bytes(1000), key)
        (entry,) = set(folder.iterdir()) - aged
        os.utime(entry, (age, age))
        aged.add(entry)
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.get("a")
    cache.put(bytes(1000), "d")
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    assert (folder / "notes.txt").exists()


def test_small_entries_seldom_cost_a_scan_of_the_folder_which_still_stays_small(folder):
    cache = accel.DiskCache(max_bytes=500_000)
    with mock.patch.object(cache, "_trim", wraps=cache._trim) as trim:
        for key in range(1000):
            cache.put(bytes(1000), str(key))
    assert trim.call_count < 200
    assert 450_000 < sum(entry.stat().st_size for entry in folder.iterdir()) < 550_000


COPY = """
import os, signal, sys, threading
import accel_sdk as accel

device = accel.device("opencl")
x, y = device.array([1, 2, 3], "f4"), device.zeros(3)
build = device.driver.compile

def signalled(programs):
    del device.driver.compile
    threading.Timer(0.02, os.kill, [os.getpid(), int(sys.argv[1])]).start()
    built = build(programs)
    threading.Event().wait(60)  # in case the build was quicker than that
    return built

if sys.argv[1:]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    device.driver.compile = signalled
try:
    accel.copy(x[::-1], y)
except KeyboardInterrupt:
    print("interrupted")
    accel.copy(x[::-1], y)
print(y.numpy().tolist())
"""


def start(folder, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", COPY, *map(str, arguments)],
        env=os.environ | {"POCL_CACHE_DIR": str(folder.with_name("driver"))},
        stdout=subprocess.PIPE,
        text=True,
    )


def output(process):
    return process.communicate(timeout=300)[0], process.returncode


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_eight_processes_share_a_cold_cache_in_which_a_build_was_killed(folder):
    assert output(start(folder, signal.SIGKILL.value)) == ("", -signal.SIGKILL)
    processes = [start(folder) for _ in range(8)]
    assert list(map(output, processes)) == [("[3.0, 2.0, 1.0]\n", 0)] * 8


@pytest.mark.usefixtures("opencl")
def test_a_build_survives_ctrl_c_and_a_damaged_entry(folder):
    assert output(start(folder, signal.SIGINT.value)) == ("interrupted\n[3.0, 2.0, 1.0]\n", 0)
    sizes = {entry: entry.stat().st_size for entry in folder.glob("*.accel")}
    assert sizes
    for entry, size in sizes.items():
        os.truncate(entry, size // 2)
    assert output(start(folder)) == ("[3.0, 2.0, 1.0]\n", 0)
    assert all(entry.stat().st_size > size // 2 for entry, size in sizes.items())
