"""Folders as people really have them."""

import os
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import accel_sdk as accel
from accel_sdk.units import ImageLoader

ORANGE = (255, 128, 0)


def flat(mode, colour, size=(6, 4)):
    return Image.new(mode, size, colour)


def test_formats_sizes_and_names_mix(save, load, tmp_path, device):
    names = ["a b/1.PNG", "a b/2.JPG", "a b/deep/3.bmp", "кошки/ж ж.Tiff", "猫/5.webp", "猫/6.gif"]
    for n, name in enumerate(names):
        save(name, flat("RGB", ORANGE, (3 + 40 * n, 90 - 17 * n)), lossless=True, quality=100)
    for stray in (".DS_Store", "a b/.DS_Store", "a b/._1.PNG", "a b/Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_bytes(b"\0\5\26\7")
    for ignored in ("cover.png", ".ipynb_checkpoints/1.png", "__MACOSX/a b/1.png"):
        save(ignored, flat("L", 0))
    (tmp_path / "empty").mkdir()
    loader = load(device, scale=(8, 8), keep_aspect=False)
    assert loader.classes == ("a b", "кошки", "猫")
    assert loader.files == [tmp_path / name for name in names]
    assert loader.labels.numpy().tolist() == [0, 0, 0, 1, 2, 2]
    np.testing.assert_allclose(loader.y.numpy(), np.broadcast_to(ORANGE, (6, 8, 8, 3)), atol=1.001)


@pytest.mark.parametrize(
    ("name", "image", "options", "rgb"),
    [
        ("bits.png", flat("1", 1), {}, (255, 255, 255)),
        ("grey.png", flat("L", 77), {}, (77, 77, 77)),
        ("palette.png", flat("P", ORANGE), {}, ORANGE),
        ("clear palette.png", flat("P", ORANGE), {"transparency": 0}, (0, 0, 255)),
        ("alpha.png", flat("RGBA", (255, 0, 0, 51)), {}, (51, 0, 204)),
        ("grey alpha.png", flat("LA", (255, 51)), {}, (51, 51, 255)),
        ("cmyk.tif", flat("CMYK", (0, 127, 255, 0)), {}, ORANGE),
        ("cmyk.jpg", flat("CMYK", (0, 127, 255, 0)), {"quality": 100}, ORANGE),
        ("16-bit.png", flat("I;16", 100 * 257), {}, (100, 100, 100)),
        ("16-bit.tif", flat("I;16B", 100 * 257), {}, (100, 100, 100)),
        ("float.tif", flat("F", 0.2), {}, (51, 51, 51)),
        ("png in disguise.jpg", flat("RGB", ORANGE), {"format": "PNG"}, ORANGE),
    ],
)
def test_every_mode_gives_its_colour(save, load, name, image, options, rgb):
    save(f"a/{name}", image, **options)
    y = load(background_color=(0, 0, 255)).y.numpy()
    np.testing.assert_allclose(y, np.broadcast_to(rgb, (1, 4, 6, 3)), atol=1e-4)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_exif_turns_images_upright(save, load, noise, suffix):
    upright = np.kron(noise(2, 3), np.ones((8, 8), np.uint8))  # flat blocks survive JPEG
    turned = upright[::-1, ::-1]
    stored = [upright, upright[:, ::-1], turned, upright[::-1]]
    stored += [upright.T, np.rot90(upright), turned.T, np.rot90(upright, -1)]
    for orientation, pixels in enumerate(stored, 1):
        (exif := Image.Exif())[274] = orientation
        options = {"jpg": {"quality": 100}, "webp": {"lossless": True}}.get(suffix, {})
        save(f"a/{orientation}.{suffix}", pixels, exif=exif, **options)
    np.testing.assert_array_equal(load(color_space="GRAY").y.numpy()[..., 0], [upright] * 8)


def png_chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def quarter_turn(place):
    """A PNG chunk with the orientation 6."""
    (exif := Image.Exif())[274] = 6
    raw = f"Raw profile type exif\0\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}"
    return {
        "exif": png_chunk(b"eXIf", exif.tobytes()[6:]),
        "text": png_chunk(b"tEXt", raw.encode()),
        "xmp": png_chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<a tiff:Orientation="6"/>'),
    }[place]


@pytest.mark.parametrize("settings", [{}, {"scale": (4, 6), "keep_aspect": True}, {"crop": (4, 6)}])
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("place", ["exif", "text", "xmp"])
def test_a_png_is_upright_wherever_its_orientation_is(save, load, noise, place, at, settings):
    path = save("a/1.png", np.rot90(upright := noise(4, 6)))
    data = path.read_bytes()
    path.write_bytes(data[:at] + quarter_turn(place) + data[at:])
    np.testing.assert_array_equal(
        load(color_space="GRAY", **settings).y.numpy()[0, ..., 0], upright
    )


@pytest.fixture
def damaged(save, noise, tmp_path):
    """Two good images, and a function that cuts a third to its first bytes."""
    save("a/good.png", noise(20, 20))
    save("b/good.png", noise(20, 20))

    def damaged(name, keep):
        path = save(f"a/{name}", noise(20, 20))
        path.write_bytes(path.read_bytes()[:keep])
        return path

    return damaged


@pytest.mark.parametrize("keep", [0, 12, -200])
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp"])
def test_a_broken_image_is_named_or_skipped(damaged, load, suffix, keep):
    path = damaged(f"bad one.{suffix}", keep)
    with pytest.raises(accel.FileError, match=f"bad one.{suffix}"):
        load()
    loader = load(skip_broken=True)
    assert list(loader.skipped) == [path]
    assert loader.labels.numpy().tolist() == [0, 1]


def test_a_failed_run_keeps_its_place_and_works_once_the_file_is_mended(damaged, tmp_path):
    path = damaged("bad.png", -200)
    loader = ImageLoader(folder=tmp_path, batch_size=2, shuffle=False).init("numpy")
    with pytest.raises(OSError, match=r"bad\.png cannot be decoded"):
        loader.run()
    assert loader.position == 0
    damaged(path.name, None)
    loader.run()
    assert loader.indices.numpy().tolist() == [0, 1]


def test_a_file_that_vanishes_or_grows_is_named(save, noise, tmp_path):
    path = save("a/1.png", noise(4, 4))
    loader = ImageLoader(folder=tmp_path, prefetch=0).init("numpy")
    save("a/1.png", noise(9, 9))
    with pytest.raises(accel.FileError, match=r"1\.png has grown"):
        loader.run()
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"1\.png"):
        loader.run()


def test_too_many_pixels_are_refused_before_decoding(save, load, monkeypatch):
    path = save("a/big.png", flat("L", 0, (100, 11)))
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("it was decoded"))
        with pytest.raises(accel.FileError, match=r"big\.png has 11 x 100 .* max_pixels=1000"):
            load(max_pixels=1000)
    save("a/fits.png", flat("L", 0, (100, 10)))
    assert list(load(max_pixels=1000, skip_broken=True).skipped) == [path]


def test_links_are_followed_but_not_in_circles(save, load, tmp_path):
    save(".store/1.png", flat("L", 0))
    os.symlink(tmp_path / ".store", tmp_path / "a")
    os.symlink(tmp_path, tmp_path / ".store" / "up")
    assert load().files == [tmp_path / "a" / "1.png"]


def test_folders_without_classes_are_refused(save, load, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load(folder=tmp_path / "nowhere")
    with pytest.raises(accel.FileError, match="cannot list"):
        load(folder=save("1.png", flat("L", 0)))
    with pytest.raises(accel.FileError, match="one for each class"):
        load()
    save("a/1.png", flat("L", 0)).write_bytes(b"")
    with pytest.raises(accel.FileError, match=r"no image .* can be used"):
        load(skip_broken=True)


def test_mixed_sizes_need_a_size(save, load):
    save("a/1.png", flat("L", 0, (6, 4)))
    save("a/2.png", flat("L", 0, (5, 5)))
    with pytest.raises(accel.ShapeError, match=r"a/1\.png is 4 x 6.*scale=\(height, width\)"):
        load()
    assert load(crop=(3, 3)).y.shape == (2, 3, 3, 3)


def test_class_names_fix_the_labels(save, load):
    save("cat/1.png", flat("L", 0))
    assert load(class_names=["dog", "cat"]).labels.numpy().tolist() == [1]
    with pytest.raises(accel.UsageError, match="cat is none of the classes"):
        load(class_names=["dog"])
