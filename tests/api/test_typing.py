"""What `mypy --strict` makes of a user's units. It reports an `ignore` that is not needed."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import assert_type

import numpy as np

import accel_sdk as accel
from accel_sdk import units


@accel.define
class Blend(accel.Unit):
    x: accel.Array = accel.input("N")
    mask: accel.OptionalArray = accel.input("N", optional=True)
    others: accel.ArrayList = accel.input("N", many=True)
    y: accel.Array = accel.output("N")


host = np.ones(3, np.float32)
dense = units.Dense(x=host[None], features=2, weights=np.ones((2, 3), np.float32))
dense.x = host[None]
assert_type(dense.x, accel.Array)

blend = Blend(x=host, mask=host, others=[host, dense.y])
blend.x, blend.mask, blend.others = host, host, [host]
assert_type(blend.x, accel.Array)
assert_type(blend.others, tuple[accel.Array, ...])
assert_type(Blend(x=dense.y, mask=None).mask, accel.Array | None)
assert blend.mask is not None and blend.mask.numpy().size + blend.x.numpy().size == 6


def mistakes() -> None:
    Blend(x="ones")  # type: ignore[arg-type]
    Blend(x=dense)  # type: ignore[arg-type]
    blend.x = None  # type: ignore[assignment]
    blend.others = dense.y  # type: ignore[assignment]
    blend.x.sum()  # type: ignore[attr-defined]
    dense.backward(host)  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_a_port_takes_an_ndarray_and_reads_as_an_array(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    cache = f"--cache-dir={Path('.mypy_cache').absolute()}"
    for command in (["-m", "mypy", "--strict", cache], []):
        done = subprocess.run(
            [sys.executable, *command, "program.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
