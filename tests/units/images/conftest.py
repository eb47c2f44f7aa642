import numpy as np
import pytest
from PIL import Image

from accel_sdk.units import ImageLoader


@pytest.fixture
def save(tmp_path):
    """Writes pixels or a Pillow image into `tmp_path`."""

    def save(name, image, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(image, Image.Image):
            image = Image.fromarray(np.asarray(image, np.uint8))
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def load(tmp_path):
    """A loader of `tmp_path` that has given its first batch, in the files' order."""

    def load(device="numpy", **settings):
        loader = ImageLoader(**{"folder": tmp_path, "shuffle": False, **settings})
        loader.init(device).run()
        return loader

    return load


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(0, 256, shape, np.uint8)
