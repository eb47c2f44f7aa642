"""Textures: arrays that carry the way in which they are sampled."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, UsageError
from accel_sdk.frontend import numbers
from accel_sdk.protocols import Launch, Sampling, Texturing
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array

_FILTERS, _ADDRESSES = ("linear", "point"), ("clamp", "border", "wrap", "mirror")


def _hashable(address: str | Sequence[str]) -> Any:
    return tuple(address) if isinstance(address, list) else address


class Image(NamedTuple):
    """An array's copy in texture memory, and what a launch must run first to keep it current."""

    memory: Any
    refresh: list[Launch]


@attrs.frozen(eq=False)
class Texture:
    """An array, and the settings that `lang.sample` uses for it where a call leaves them out.

    Pass one to a kernel in place of the array. An axis after the sampled ones holds 1 to 4
    channels.

    Attributes:
        array: The texels.
        filter: "linear" or "point".
        address: What lies outside: "clamp", "border", "wrap" or "mirror", or one for each axis.
        normalized: Whether coordinates run from 0 to 1.
        fill: The value outside, with "border".
        scaled: Whether unsigned texels are divided by their dtype's maximum.
        hardware: Whether the device's texture units filter it, with weights of 8 bits or fewer.
            Hand-written kernels can then take it. They read a copy, renewed before each launch.
        frozen: A promise that the array will not change, so that it is copied only once.
        dims: How many axes are sampled, where a hand-written kernel does not show that. By default,
            a last axis of at most 4 after two or more others holds channels.
    """

    array: Array | NDArray[Any]
    filter: str = attrs.field(default="linear", kw_only=True)
    address: str | tuple[str, ...] = attrs.field(default="clamp", kw_only=True, converter=_hashable)
    normalized: bool = attrs.field(default=False, kw_only=True)
    fill: float = attrs.field(default=0, kw_only=True)
    scaled: bool = attrs.field(default=False, kw_only=True)
    hardware: bool = attrs.field(default=False, kw_only=True)
    frozen: bool = attrs.field(default=False, kw_only=True)
    dims: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        array = self.array
        if not isinstance(array, Array if self.hardware else Array | np.ndarray):
            raise ArgumentError(
                f"this Texture cannot be made of a {type(array).__name__}: pass device.array(...)"
            )
        if self.filter not in _FILTERS:
            raise UsageError(f"a Texture's filter is one of {_FILTERS}, not {self.filter!r}")
        modes = self.address if isinstance(self.address, tuple) else (self.address,)
        if not 1 <= len(modes) <= 3 or any(mode not in _ADDRESSES for mode in modes):
            raise UsageError(
                f"a Texture's address is one of {_ADDRESSES}, or a tuple with one for each axis, "
                f"not {self.address!r}"
            )
        if not numbers.is_number(self.fill):
            raise ArgumentError(f"a Texture's fill is a number, not {self.fill!r}")
        if self.dims not in (None, 1, 2, 3):
            raise UsageError(f"a Texture has 1, 2 or 3 dims, not {self.dims!r}")
        if self.scaled and array.dtype.kind != "u":
            raise DTypeError(f"only unsigned integers can be scaled to [0, 1], not {array.dtype}")
        if not self.hardware or not isinstance(array, Array):
            return
        if not isinstance(array.device.driver, Texturing):
            raise UnsupportedError(
                f"{array.device.spec} has no texture hardware: drop hardware=True"
            )
        if not np.can_cast(array.dtype, np.float32) or (self.scaled and array.dtype != np.uint8):
            raise DTypeError(
                "texture hardware reads what float32 can hold, and scales only uint8, so not this "
                f"{array.dtype}: convert it, or drop hardware=True"
            )


_images: weakref.WeakKeyDictionary[Texture, dict[Any, Image]] = weakref.WeakKeyDictionary()


def sampling_defaults(texture: Texture) -> tuple[tuple[str, Any], ...]:
    """Its defaults for the keywords of `sample`."""
    names = ("filter", "address", "normalized", "fill", "scaled")
    return tuple((name, getattr(texture, name)) for name in names)


def settings_of(texture: Texture) -> Hashable:
    """All but the array."""
    return sampling_defaults(texture), texture.hardware, texture.frozen, texture.dims


def with_array(texture: Texture, array: Array) -> Texture:
    """The same settings for the array that a step was given, which a plan may have moved."""
    same = isinstance(texture.array, Array) and texture.array.layout == array.layout
    return texture if same else attrs.evolve(texture, array=array)


def image_of(texture: Texture, dims: int) -> Image:
    """Texture memory for the array, with its first `dims` axes sampled."""
    assert isinstance(texture.array, Array)
    array = texture.array[...]  # a port may be resized
    images = _images.setdefault(texture, {})
    if (key := (dims, array.layout)) in images:
        return images[key]
    channels = array.shape[-1] if array.ndim > dims else 1
    if not (0 <= array.ndim - dims <= 1 and channels <= 4 and array.size):
        raise ShapeError(
            f"a hardware texture has {dims} axes that are not empty, and then at most 4 "
            f"channels, which the shape {array.shape} does not fit"
        )
    device, dtype = array.device, np.dtype(np.uint8 if texture.scaled else np.float32)
    shape = (*array.shape[:dims], 1 if channels == 1 else 4)
    memory, texels = device.driver.image(dtype, shape), array
    texels = texels if array.ndim > dims else texels[..., None]
    refresh: list[Launch] = []
    if (texels.dtype, texels.shape) != (dtype, shape) or not texels.contiguous:
        source, texels = texels, Array(transfer.allocate(device, dtype, shape))
        texels[...] = 0
        refresh.append(transfer.bind_copy(source.layout, texels[..., :channels].layout))
    refresh.append(functools.partial(_fill, memory, texels))
    if texture.frozen:  # at the first launch, as a unit's input is not filled before that
        refresh = [functools.partial(_run_once, refresh)]
    return images.setdefault(key, Image(memory, refresh))


def native_arguments(
    texture: Texture, dims: int | None
) -> tuple[tuple[Any, ...], Sequence[Launch]]:
    """The arguments for a hand-written kernel, and what its launch must run first."""
    array, address = texture.array, texture.address
    assert isinstance(array, Array)
    stated = {dims, texture.dims, len(address) if isinstance(address, tuple) else None} - {None}
    if len(stated) > 1:
        raise ShapeError(f"the kernel and its Texture disagree on the dimensions: {stated}")
    guess = min(array.ndim - (array.ndim > 2 and array.shape[-1] <= 4), 3)
    dims = max(next(iter(stated), None) or guess, 1)
    modes = address if isinstance(address, tuple) else (address,) * dims
    if not texture.normalized and {"wrap", "mirror"} & set(modes):
        raise UnsupportedError(
            "in a hand-written kernel, the hardware's wrap and mirror need normalized=True"
        )
    image = image_of(texture, dims)
    sampling = Sampling(texture.filter, modes, texture.normalized, float(texture.fill))
    return array.device.driver.texture(image.memory, sampling), image.refresh


def _run_once(launches: list[Launch]) -> None:
    while launches:
        launches.pop(0)()


def _fill(memory: Any, texels: Array) -> None:
    texels.device.driver.fill_image(memory, texels.view)
