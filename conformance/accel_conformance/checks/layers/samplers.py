"""`sample`, in software and in hardware. These checks belong to the primitives."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
from hypothesis import strategies as st

from accel_conformance.checks import textures
from accel_conformance.checks.batching import Check, MergedKernel, check_dtypes, dtypes_of
from accel_conformance.inputs import values
from accel_conformance.inputs.context import SEEDS, Context
from accel_conformance.inputs.kernel_examples import Example, Factory, factory
from accel_sdk import ir

_SINGLE = np.dtype(np.float32)
_READ = "y[i] = sample(image, (down[i], across[i]), filter={!r}, address={!r}, fill=-7)"
_READS = MergedKernel(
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


def _reading(shape: tuple[int, int], rng: np.random.Generator, make: Factory) -> Example:
    at = np.concatenate([rng.integers(-24, 40, (2, 99)) / 4, rng.uniform(-9, 19, (2, 99))], 1)
    down, across = at.astype(_SINGLE)
    image = values.filled("normal", shape, _SINGLE, rng)
    return make(image=image, down=down, across=across, y=values.poison(down.shape, _SINGLE))


def _reading_dtypes(context: Context, dtypes: Sequence[ir.DType]) -> Example:
    """A row of each dtype, but of the integers whose texels are float64 only if that exists."""
    rng = context.rng()
    arrays = {"at": rng.uniform(-1, 10, 99).astype(_SINGLE)}
    lines = ["    for i in parallel(len(at)):\n"]
    for dtype in dtypes:
        if (texel := np.promote_types(dtype, _SINGLE)) in dtypes_of(context.device):
            kind: values.Kind = "normal" if dtype.kind == "f" else "wide"
            arrays[f"row_{dtype}"] = values.filled(kind, (9,), dtype, rng)
            arrays[f"y_{dtype}"] = values.poison((99,), texel)
            lines.append(f"        y_{dtype}[i] = sample(row_{dtype}, at[i])\n")
    head = f"@kernel\ndef read_rows({', '.join(arrays)}):\n"
    return factory(head + "".join(lines) + "        pass\n" * (len(lines) == 1))(**arrays)


def _reading_volume(context: Context) -> Example:
    rng = context.rng()
    image = rng.integers(0, 256, (2, 3, 4, 5, 2), np.uint8)
    at = rng.uniform(-0.2, 1.2, (99, 3)).astype(_SINGLE)
    return factory(_VOLUME)(image=image, at=at, y=values.poison((99, 2), _SINGLE))


def _kernels(context: Context) -> Iterator[Example]:
    yield from (_reading((2, 2), context.rng(), make) for make in _READS.factories(context.level))
    yield _reading_dtypes(context, dtypes_of(context.device))
    yield _reading_volume(context)


def _sampler(name: str, context: Context) -> None:
    def test(drawn: tuple[tuple[int, int], int]) -> None:
        shape, seed = drawn
        _READS.check(
            context, name, lambda make: _reading(shape, context.rng(seed), make).check(context)
        )

    shapes = st.tuples(st.integers(2, 9), st.integers(1, 9))
    context.explore(st.tuples(shapes, SEEDS), test, context.by_level(3, 20))


def _dtypes(context: Context) -> None:
    check_dtypes(context, lambda dtypes: _reading_dtypes(context, dtypes).check(context))


def _volume(context: Context) -> None:
    _reading_volume(context).check(context)


def _hardware(context: Context) -> None:
    for case in context.by_level(textures.CASES[1:3], textures.CASES):
        context.score.decided += textures.check_texture(context.device, *case, seed=context.seed)


def checks() -> Iterator[Check]:
    for name in _READS.bodies:
        sampler = name.removeprefix("read_").replace("_", "-")
        yield Check(f"sample/{sampler}", functools.partial(_sampler, name), "sample", _kernels)
    yield Check("sample/dtypes", _dtypes, "sample", _kernels)
    yield Check("sample/volume", _volume, "sample", _kernels)
    yield Check("sample/hardware", _hardware)
