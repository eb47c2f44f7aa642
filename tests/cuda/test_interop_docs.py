"""The blocks of the interop pages that need CUDA or OpenCL, run in order with the others."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", ["interop.md", "porting.md"])
def test_every_block_runs(page, tmp_path):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"^```py(?:thon)?\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert len(blocks) >= 5
    (tmp_path / "page.py").write_text("\n".join(blocks))
    run(tmp_path, "page.py")


def test_the_genetic_example_s_cuda_kernel_paints_what_its_body_does(tmp_path):
    for spec in ("cuda", "numpy"):
        options = "--device", spec, "--epochs", "1", "--discs", "3", "--output", f"{spec}.png"
        run(tmp_path, ROOT / "examples" / "genetic.py", *options)
    assert (tmp_path / "cuda.png").read_bytes() == (tmp_path / "numpy.png").read_bytes()
