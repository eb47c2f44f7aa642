"""What `as_torch` and `as_jax` have in common."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel


def square(x):
    return x * x


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_the_sdk_imports_neither_library():
    assert run("-c", "import sys, accel_sdk; print({'torch', 'jax'} & {*sys.modules})") == "set()\n"


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_missing_library_is_named(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(accel.UnsupportedError, match=f"pip install {library}"):
        getattr(accel, f"as_{library}")(square)


@pytest.mark.parametrize("wrap", [accel.as_torch, accel.as_jax])
def test_an_array_that_the_library_cannot_follow_is_refused(wrap, cpu):
    with pytest.raises(accel.ArgumentError, match="`x` is of type Array"):
        wrap(square)(cpu.array(np.ones(3)))


def test_the_manual_s_blocks_run(tmp_path):
    text = (Path(__file__).parents[2] / "docs/guides/interop.md").read_text()
    (block,) = re.findall(r"^```python3\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (page := tmp_path / "page.py").write_text(block)
    run(page)
