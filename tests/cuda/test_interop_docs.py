"""The manual's code that needs CUDA."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_hand_written_kernel_runs(tmp_path):
    text = (ROOT / "docs/guides/hand-written.md").read_text()
    portable, cuda = re.findall(r"^```py(?:thon)?\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (tmp_path / "page.py").write_text(portable + cuda)
    run(tmp_path, "page.py")


def test_the_genetic_example_s_cuda_kernel_paints_what_its_body_does(tmp_path):
    for spec in ("cuda", "numpy"):
        options = "--device", spec, "--epochs", "1", "--discs", "3", "--output", f"{spec}.png"
        run(tmp_path, ROOT / "examples" / "genetic.py", *options)
    assert (tmp_path / "cuda.png").read_bytes() == (tmp_path / "numpy.png").read_bytes()
