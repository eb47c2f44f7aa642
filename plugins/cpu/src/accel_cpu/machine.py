"""What the operating system says of the processor, and of this process's share of it."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")
_USUAL_CACHE = 1 << 24


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _sysctl(key: str) -> str:
    import subprocess

    return subprocess.run(["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True).stdout


def name() -> str:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string").strip()
    model = re.search(r"^model name\s*: (.+)", _read(_ROOT / "proc/cpuinfo"), re.MULTILINE)
    return model[1].strip() if model else f"{os.uname().machine} processor"


def cache_bytes() -> int:
    """The size of the last level of cache."""
    if sys.platform == "darwin":
        sizes = [int(_sysctl(f"hw.l{level}cachesize") or 0) for level in (2, 3)]
    else:
        files = _ROOT.glob("sys/devices/system/cpu/cpu0/cache/index*/size")
        sizes = [int(size) << 10 for file in files for size in re.findall(r"(\d+)K", _read(file))]
    return max(sizes, default=0) or _USUAL_CACHE


def allowed_cores() -> int:
    """Those in the process's affinity, or as many as its container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """In cores, of the process's control group and of each that holds it."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):  # version 1
            mount, files = controllers, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            texts = (_read(_ROOT / "sys/fs/cgroup" / mount / folder / file) for file in files)
            with contextlib.suppress(ValueError):  # no such group here, or its quota is "max"
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield quota / period
