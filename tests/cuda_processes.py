"""Runs scripts that use CUDA in processes of their own, which have to end silently."""

import os
import subprocess
import sys


def python(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def listing(setup):
    """What `accel devices` prints after `setup`, on one line."""
    command = "sys.argv[1:] = ['devices']; from accel_sdk.cli import main; main()"
    return " ".join(python(f"import os, sys\n{setup}\n{command}", COLUMNS="300").split())
