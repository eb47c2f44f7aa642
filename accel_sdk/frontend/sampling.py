"""The arguments of `sample`, checked alike for the translator and for plain Python."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from accel_sdk import ir
from accel_sdk.errors import ArgumentError, DTypeError, ShapeError, UsageError
from accel_sdk.frontend import numbers
from accel_sdk.frontend.advice import spell_axes

_FILTERS = ("point", "linear")
_ADDRESSES = ("clamp", "border", "wrap", "mirror")


@attrs.frozen
class Request:
    """One call of `sample`. It reads from each of `origins`, and gives a tuple if `packed`."""

    sampler: ir.Sampler
    dtype: ir.DType
    at: tuple[Any, ...]
    fill: Any
    origins: tuple[tuple[Any, ...], ...]
    packed: bool

    def result(self, read: Callable[[tuple[Any, ...]], Any]) -> Any:
        values = tuple(map(read, self.origins))
        return values if self.packed else values[0]

    def coordinate_dtype(self, type_of: Callable[[Any], numbers.Type], real: ir.DType) -> ir.DType:
        floats = [type_ for type_ in map(type_of, self.at) if type_.dtype.kind == "f"]
        return numbers.promote(floats, real).dtype if floats else real


def request(
    image: Any, args: tuple[Any, ...], options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Request:
    """From the arguments of a call. `defaults` are the image's own, for those left out."""
    try:
        given = inspect.signature(_request).bind(image, *args, **options).arguments
    except TypeError as error:
        raise ArgumentError(f"sample: {error}") from None
    return _request(**{**defaults, **given})


def _request(
    image: Any,
    at: Any,
    filter: Any = "linear",
    address: Any = "clamp",
    normalized: Any = False,
    fill: Any = 0,
    *,
    scaled: Any = False,
    layer: Any = (),
    channel: Any = None,
) -> Request:
    at, layer = _several(at), _several(layer)
    addresses = address if isinstance(address, tuple) else (address,) * len(at)
    if not 1 <= len(at) <= 3:
        raise ShapeError(f"`sample` takes 1 to 3 coordinates, not {len(at)}")
    if len(image.shape) != len(layer) + len(at) + (channel is not None):
        raise ShapeError(
            f"`{image.name}` has {spell_axes(len(image.shape))}: give each a coordinate, or an "
            "index in `layer` (for the first axes) or `channel` (for the last). For a whole pixel, "
            "write `channel=(0, 1, 2)`"
        )
    if len(addresses) != len(at):
        raise UsageError(f"give one `address`, or one for each of the {len(at)} coordinates")
    _check("filter", filter, _FILTERS)
    for each in addresses:
        _check("address", each, _ADDRESSES)
    _check("normalized", normalized, (False, True))
    _check("scaled", scaled, (False, True))
    if scaled and image.dtype.kind != "u":
        raise DTypeError(f"`scaled` takes unsigned integers, but `{image.name}` is {image.dtype}")
    ends = [()] if channel is None else [(each,) for each in _several(channel)]
    return Request(
        ir.Sampler(len(layer), filter, addresses, bool(normalized), bool(scaled)),
        np.promote_types(image.dtype, np.float32),
        at,
        fill,
        tuple((*layer, *(0,) * len(at), *end) for end in ends),
        isinstance(channel, tuple),
    )


def _several(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _check(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    listed = ", ".join(map(repr, choices))
    if not isinstance(value, str | int | np.bool_):
        raise UsageError(
            f"`{name}` must be one of {listed}, written out or from a `Const` parameter"
        )
    if value not in choices:
        raise UsageError(f"`{name}` must be one of {listed}, not {value!r}")
