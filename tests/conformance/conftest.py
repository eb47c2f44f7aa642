"""The broken backends are installed only for subprocesses, so that no other test meets them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

BROKEN = Path(__file__).with_name("broken")


@pytest.fixture(scope="session")
def python():
    """Runs Python with these arguments, and returns the finished process."""

    def run(*arguments, cwd=None, path=()):
        folders = [BROKEN, *path, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        environment.pop("ACCEL_DEVICE", None)
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)

    return run
