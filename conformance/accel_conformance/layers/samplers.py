"""`sample`, in software and in hardware. These checks belong to the primitives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from hypothesis import strategies as st

from accel_conformance import textures, values
from accel_conformance.kernels import Example
from accel_conformance.packing import Maker, Pack, build_once, check_dtypes, dtypes_of, maker
from accel_conformance.trial import SEEDS, Check, Trial
from accel_sdk import ir

_SINGLE = np.dtype(np.float32)
_READ = "y[i] = sample(image, (down[i], across[i]), filter={!r}, address={!r}, fill=-7)"
_READS = Pack(
    "image down across y",
    {
        f"read_{filter_}_{address}": _READ.format(filter_, address)
        for filter_ in ("point", "linear")
        for address in ("clamp", "border", "wrap", "mirror")
    },
    "for i in parallel(len(y)):",
)

_VOLUME = """\
@kernel
def read_volume(image, at, y):
    for i, layer in parallel(len(at), len(image)):
        place = at[i, 0], at[i, 1], at[i, 2]
        y[i, layer] = sample(image, place, normalized=True, scaled=True, layer=layer, channel=1)
"""


def _reading(shape: tuple[int, int], rng: np.random.Generator, make: Maker) -> Example:
    at = np.concatenate([rng.integers(-24, 40, (2, 99)) / 4, rng.uniform(-9, 19, (2, 99))], 1)
    down, across = at.astype(_SINGLE)
    image = values.filled("normal", shape, _SINGLE, rng)
    return make(image=image, down=down, across=across, y=values.poison(down.shape, _SINGLE))


def _reading_dtypes(trial: Trial, dtypes: Sequence[ir.DType]) -> Example:
    """A row of each dtype, but of the integers whose texels are float64 only if that exists."""
    rng = trial.rng()
    arrays = {"at": rng.uniform(-1, 10, 99).astype(_SINGLE)}
    lines = ["    for i in parallel(len(at)):\n"]
    for dtype in dtypes:
        if (texel := np.promote_types(dtype, _SINGLE)) in dtypes_of(trial.device):
            arrays[f"row_{dtype}"] = values.filled(
                "wide" if dtype.kind != "f" else "normal", (9,), dtype, rng
            )
            arrays[f"y_{dtype}"] = values.poison((99,), texel)
            lines.append(f"        y_{dtype}[i] = sample(row_{dtype}, at[i])\n")
    head = f"@kernel\ndef read_rows({', '.join(arrays)}):\n"
    return maker(head + "".join(lines) + "        pass\n" * (len(lines) == 1))(**arrays)


def _reading_volume(trial: Trial) -> Example:
    rng = trial.rng()
    image = rng.integers(0, 256, (2, 3, 4, 5, 2), np.uint8)
    at = rng.uniform(-0.2, 1.2, (99, 3)).astype(_SINGLE)
    return maker(_VOLUME)(image=image, at=at, y=values.poison((99, 2), _SINGLE))


def _kernels(trial: Trial) -> Iterator[Example]:
    yield from (_reading((2, 2), trial.rng(), make) for make in _READS.makers(trial.level))
    yield _reading_dtypes(trial, dtypes_of(trial.device))
    yield _reading_volume(trial)


def _sampler(name: str, trial: Trial) -> None:
    def test(drawn: tuple[tuple[int, int], int]) -> None:
        shape, seed = drawn
        _READS.check(trial, name, lambda make: _reading(shape, trial.rng(seed), make).check(trial))

    build_once(trial, _kernels)
    shapes = st.tuples(st.integers(2, 9), st.integers(1, 9))
    trial.explore(st.tuples(shapes, SEEDS), test, trial.by_level(3, 20))


def _dtypes(trial: Trial) -> None:
    build_once(trial, _kernels)
    check_dtypes(trial, lambda dtypes: _reading_dtypes(trial, dtypes).check(trial))


def _volume(trial: Trial) -> None:
    build_once(trial, _kernels)
    _reading_volume(trial).check(trial)


def _hardware(trial: Trial) -> None:
    for case in trial.by_level(textures.CASES[1:3], textures.CASES):
        trial.score.decided += textures.check_texture(trial.device, *case, seed=trial.seed)


def checks() -> Iterator[Check]:
    for name in _READS.bodies:
        sampler = name.removeprefix("read_").replace("_", "-")
        yield Check(f"sample/{sampler}", functools.partial(_sampler, name), "sample")
    yield Check("sample/dtypes", _dtypes, "sample")
    yield Check("sample/volume", _volume, "sample")
    yield Check("sample/hardware", _hardware)
