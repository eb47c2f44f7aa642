"""The suite catches backends that are broken on purpose, and lets those be that are merely lax."""

from pathlib import Path

import pytest


@pytest.mark.exhaustive
def test_every_fault_is_caught_by_a_fitting_check(python):
    done = python(Path(__file__).parents[1] / "broken" / "catch.py", "--fitting", 0)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("caught by") >= 30


@pytest.mark.parametrize(
    ("spec", "select"),
    [
        pytest.param("broken:1", ["primitives/*/float32"], id="declared flushing"),
        pytest.param("broken:3", ["divide/float32", "units/Softmax"], id="inexact division"),
        pytest.param(
            "broken:4",
            ["primitives/*/float32", "sum/float32", "random/normal", "kernels/", "units/Softmax"],
            id="all the error allowed",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_declared_latitude_raises_no_alarm(python, spec, select):
    done = python(
        "-c", f"import accel_conformance as c; c.check_backend({spec!r}, select={select})"
    )
    assert done.returncode == 0, done.stderr
