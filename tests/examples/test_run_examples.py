"""Runs every script in examples/ briefly, on tiny data, but for those that load weights."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPTS = [
    path
    for path in sorted(EXAMPLES.glob("*.py"))
    if "__main__" in (text := path.read_text("utf-8")) and "import pretrained" not in text
]
WITHOUT_PICTURE = {"fit_fluid", "train_mlp"}


@pytest.fixture
def tiny(tmp_path, run):
    """The arguments that make a script quick, of those that its help offers."""
    rng = np.random.default_rng(0)
    for part, count in ("train", 60), ("t10k", 20):
        images = rng.integers(0, 256, (count, 28, 28), np.uint8)
        labels = np.arange(count, dtype=np.uint8) % 10
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + array.tobytes())
    Image.fromarray(rng.integers(0, 256, (40, 56, 3), np.uint8)).save(tmp_path / "photo.png")

    def tiny(script):
        usage = run(script, "--help")[1]
        options = {"--data": tmp_path, "--epochs": 1, "--across": 1}
        arguments = [f"{name}={value}" for name, value in options.items() if f"[{name} " in usage]
        return arguments + [tmp_path / "photo.png"] * bool(re.search(r"^  image\b", usage, re.M))

    return tiny


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_it_runs_and_draws_a_picture(script, run, tiny):
    status, printed = run(script, "--device=numpy", *tiny(script))
    assert status == 0, printed
    pictures = list(Path.cwd().glob("*.png"))
    assert bool(pictures) == (script.stem not in WITHOUT_PICTURE)
    for path in pictures:
        with Image.open(path) as picture:
            assert np.ptp(picture.convert("L")) > 0


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_an_unknown_device_gives_a_message_and_no_traceback(script, run, tiny):
    status, printed = run(script, "--device=abacus", *tiny(script))
    assert status == 2
    assert "abacus" in printed
