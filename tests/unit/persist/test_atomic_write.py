"""Whatever stops a save, the last good snapshot stays."""

import errno
import os
import stat
import threading
import types

import pytest

import accel_sdk as accel
from networks import bits, network, python

KILLS = """
import os, random, signal, sys, time
from pathlib import Path
import numpy as np
import accel_sdk as accel

@accel.define
class Generation(accel.Unit):
    number: int = accel.counter()
    values: accel.Array = accel.state("100000", np.int64)

path, unit, rng = Path(sys.argv[1]), Generation().init("numpy"), random.Random(0)
unit.save(path)
start = time.perf_counter()
unit.save(path)
duration = time.perf_counter() - start
kills = interrupted = 0
while kills < 100 or (interrupted < 5 and kills < 2000):
    reports, report = os.pipe()
    if not (child := os.fork()):
        while True:
            os.write(report, b".")  # one when it starts, and one for each finished save
            unit.number += 1
            unit.values[...] = unit.number
            unit.save(path)
    os.close(report)
    os.read(reports, 1)
    time.sleep(rng.uniform(0, 4 * duration))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    finished = unit.number + len(os.read(reports, 1 << 16))
    os.close(reports)
    unit.load(path)
    assert unit.number in (finished, finished + 1)
    assert (unit.values.numpy() == unit.number).all()
    kills += 1
    interrupted += any(file.stat().st_size for file in path.parent.glob(".*.partial"))
    unit.save(path)
    assert [file for file in path.parent.iterdir() if file.stat().st_size] == [path]
print(kills, interrupted)
"""

NO_ROOM = """
import resource, sys
import accel_sdk as accel
from networks import network

flow = network(runs=2)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    flow.save(sys.argv[1])
except accel.FileError as error:
    print(error.errno)
"""


@pytest.fixture
def path(tmp_path):
    network(runs=1).save(tmp_path / "model")
    return tmp_path / "model"


def assert_untouched(path):
    (flow := network()).load(path)
    assert bits(flow) == bits(network(runs=1))
    assert list(path.parent.iterdir()) == [path]


def test_a_hundred_kills_leave_the_last_finished_save(tmp_path):
    kills, while_writing = map(int, python(KILLS, tmp_path / "model").split())
    assert kills >= 100
    assert while_writing >= 5


def test_a_write_that_the_kernel_cuts_short_leaves_the_old_file(path):
    assert int(python(NO_ROOM, path)) == errno.EFBIG
    assert_untouched(path)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_disk_that_turns_out_full_leaves_the_old_file(path, call, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, call, full)
    with pytest.raises(accel.FileError, match=f"cannot save {path}: No space") as caught:
        network().save(path)
    assert caught.value.errno == errno.ENOSPC
    assert_untouched(path)


def test_the_whole_file_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    events, replace = [], os.replace

    def fsync(descriptor):
        status = os.fstat(descriptor)
        events.append("folder" if stat.S_ISDIR(status.st_mode) else status.st_size)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    network().save(path)
    assert events == [path.stat().st_size, "rename", "folder"]


@pytest.fixture
def macos(monkeypatch):
    """The calls that sync or rename. Its `error` is that of F_FULLFSYNC."""
    fcntl, replace = pytest.importorskip("fcntl"), os.replace
    system = types.SimpleNamespace(calls=[], error=0)

    def control(descriptor, command):
        assert command == fcntl.F_FULLFSYNC
        if system.error:
            raise OSError(system.error, os.strerror(system.error))
        system.calls.append("full")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: system.calls.append("fsync"))
    monkeypatch.setattr(os, "replace", lambda *to: system.calls.append("rename") or replace(*to))
    return system


@pytest.mark.parametrize(
    ("error", "call"), [(0, "full"), (errno.ENOTSUP, "fsync"), (errno.ENOTTY, "fsync")]
)
def test_on_macos_the_drive_empties_its_cache_if_it_can(path, macos, error, call):
    macos.error = error
    network().save(path)
    assert macos.calls == [call, "rename", call]


def test_on_macos_a_drive_that_fails_leaves_the_old_file(path, macos):
    macos.error = errno.EIO
    with pytest.raises(accel.FileError, match="Input/output error"):
        network().save(path)
    assert_untouched(path)


def test_writers_to_one_path_do_not_disturb_each_other(path):
    def save(flow):
        for _ in range(20):
            flow.save(path)

    threads = [threading.Thread(target=save, args=[network(runs=1)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_untouched(path)


def test_links_and_permissions_stay(path):
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    before = path.read_bytes()
    network().save(link)
    assert link.is_symlink()
    assert path.read_bytes() != before
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(accel.FileError, match="not a regular file"):
        network().save(pipe)
    assert pipe.is_fifo()


@pytest.mark.parametrize("name", ["new/folder/model", "x" * 255, "[a]*? é"], ids=lambda n: n[:9])
def test_any_legal_path_will_do(tmp_path, name):
    network(runs=1).save(tmp_path / name)
    assert_untouched(tmp_path / name)
