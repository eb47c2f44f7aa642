"""The snapshot format: a safetensors file whose metadata holds a checksummed JSON manifest."""

import hashlib
import json
import math
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from accel_sdk.errors import SnapshotError
from accel_sdk.runtime.memory.layout import as_dtype
from accel_sdk.runtime.memory.transfer import as_bytes

FORMAT, VERSION = "accel-sdk snapshot", 1


@attrs.frozen
class Entry:
    """What a snapshot says of one unit."""

    kind: str = attrs.field(validator=attrs.validators.instance_of(str))
    stream: str = attrs.field(validator=attrs.validators.instance_of(str))
    """The name that its default random seed derives from."""
    settings: dict[str, Any]


@attrs.frozen(eq=False)
class Snapshot:
    arrays: dict[str, NDArray[Any]]
    units: dict[str, Entry]
    notes: dict[str, Any]
    """What the writer has to say of itself."""


def is_plain(value: object) -> bool:
    """Whether the format can hold a setting of this value."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    scalars = type(None), bool, int, float, str
    return type(value) in scalars or (isinstance(value, np.generic) and value.dtype.kind in "biuf")


def _spell(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _spell(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_spell(item) for item in value]
    if isinstance(value, np.generic):  # its dtype bears on the arithmetic
        return {value.dtype.name: _spell(value.item())}
    return {"float": repr(value)} if type(value) is float and not math.isfinite(value) else value


def _value(spelled: Any) -> Any:
    if isinstance(spelled, list):
        return tuple(map(_value, spelled))
    if isinstance(spelled, dict):
        ((kind, inner),) = spelled.items()
        return float(inner) if kind == "float" else as_dtype(kind).type(_value(inner))
    return spelled


def _values(spelled: dict[str, Any]) -> dict[str, Any]:
    return {name: _value(item) for name, item in spelled.items()}


def _describe(array: NDArray[Any]) -> dict[str, Any]:
    little = as_bytes(array.astype(array.dtype.newbyteorder("<"), copy=False))
    digest = hashlib.sha256(little.data).hexdigest()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}


def encode(snapshot: Snapshot) -> bytes:
    import safetensors.numpy

    manifest = json.dumps(
        {
            "arrays": {key: _describe(array) for key, array in snapshot.arrays.items()},
            "units": {
                key: {"class": unit.kind, "stream": unit.stream, "settings": _spell(unit.settings)}
                for key, unit in snapshot.units.items()
            },
            "notes": _spell(snapshot.notes),
        }
    )
    digest = hashlib.sha256(manifest.encode()).hexdigest()
    metadata = {"format": FORMAT, "version": str(VERSION), "manifest": manifest, "sha256": digest}
    return safetensors.numpy.save(snapshot.arrays, metadata)


def decode(raw: bytes) -> Snapshot:
    """Checks every byte that has a meaning."""
    import safetensors.numpy

    try:
        header, available = _header(raw)
        manifest = _manifest(header.get("__metadata__") or {})
        for key in manifest["arrays"]:
            if key not in header:
                raise SnapshotError(f"it is damaged: {key!r} is missing")
            if (end := header[key]["data_offsets"][1]) > available:
                raise SnapshotError(
                    f"it is truncated: {key!r} ends {end - available:,} bytes past the file's end"
                )
        arrays = safetensors.numpy.load(raw)
        for key in (*manifest["arrays"], *arrays):
            if _describe(arrays[key]) != manifest["arrays"].get(key):
                raise SnapshotError(f"it is damaged: {key!r} does not match its checksum")
        units = {
            key: Entry(unit["class"], unit["stream"], _values(unit["settings"]))
            for key, unit in manifest["units"].items()
        }
        return Snapshot(
            {key: arrays[key] for key in manifest["arrays"]}, units, _values(manifest["notes"])
        )
    except (SnapshotError, MemoryError):
        raise
    except Exception as error:  # the file may hold any JSON where another kind belongs
        raise SnapshotError(f"it is damaged: {type(error).__name__}: {error}") from None


def _header(raw: bytes) -> tuple[dict[str, Any], int]:
    """The safetensors header, and the number of bytes after it."""
    end = 8 + int.from_bytes(raw[:8], "little")
    if raw[8:9] not in (b"{", b""):
        raise SnapshotError("it is not a safetensors file")
    if len(raw) < max(end, 9):
        raise SnapshotError(f"it is truncated: its {len(raw):,} bytes end inside the header")
    return json.loads(raw[8:end]), len(raw) - end


def _manifest(metadata: dict[str, str]) -> Any:
    if metadata.get("format") != FORMAT:
        raise SnapshotError(
            "it is a safetensors file, but not a snapshot: "
            "use load_state_dict(safetensors.numpy.load_file(path))"
        )
    if (version := int(metadata["version"])) > VERSION:
        raise SnapshotError(
            f"it has format version {version}, and this accel-sdk reads up to {VERSION}: upgrade"
        )
    if version < 1:
        raise SnapshotError(f"it is damaged: there is no format version {version}")
    if hashlib.sha256(metadata["manifest"].encode()).hexdigest() != metadata["sha256"]:
        raise SnapshotError("it is damaged: 'manifest' does not match its checksum")
    return json.loads(metadata["manifest"])
