import os
import sys

import pytest

from accel_cpu import machine

V1, V2 = "sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup"


@pytest.fixture
def linux(tmp_path, monkeypatch):
    """Gives a machine of which the process may use 16 cores these files."""
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {f"{V2}/cpu.max": "max 100000"}, 16),
        ("0::/", {f"{V2}/cpu.max": "250000 100000"}, 3),
        ("0::/", {f"{V2}/cpu.max": "9900000 100000"}, 16),
        ("0::/a/b", {f"{V2}/a/cpu.max": "5000 10000", f"{V2}/a/b/cpu.max": "40000 10000"}, 1),
        ("3:cpu,cpuacct:/x", {f"{V1}/cpu.cfs_quota_us": 400, f"{V1}/cpu.cfs_period_us": 100}, 4),
        ("3:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": -1, f"{V1}/cpu.cfs_period_us": 100}, 16),
        ("3:cpuset:/", {f"{V2}/cpu.max": "1 1"}, 16),
    ],
)
def test_the_cores_are_those_of_the_affinity_and_the_quota(linux, group, files, cores):
    linux({"proc/self/cgroup": group, **files})
    assert machine.allowed_cores() == cores


def test_the_largest_cache_counts(linux):
    assert machine.cache_bytes() == 1 << 24
    folder = "sys/devices/system/cpu/cpu0/cache"
    linux({f"{folder}/index0/size": "48K", f"{folder}/index3/size": "6144K"})
    assert machine.cache_bytes() == 6 << 20
