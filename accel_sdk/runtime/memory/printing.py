"""An array as text. Showing one raises nothing, launches nothing, and reads only what it shows."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel_sdk.runtime.backends.faults import FaultWord
from accel_sdk.runtime.backends.worker import WorkerThread
from accel_sdk.runtime.memory.layout import Layout

_REPR_SECONDS = 2.0  # debuggers and tracebacks call `repr`, even behind a kernel that never ends
_MOST_SHOWN = 100_000  # NumPy shortens only long axes, so its summary of many short ones is huge
_GAP = 4 << 10  # bytes that are cheaper to download than to skip


def as_repr(layout: Layout, label: str) -> str:
    """Like NumPy's `repr`, with the device."""
    return _text(layout, label, is_repr=True)


def as_str(layout: Layout, label: str) -> str:
    """Like NumPy's `str`. It waits for queued work, however long that takes."""
    return _text(layout, label, is_repr=False)


def _text(layout: Layout, label: str, is_repr: bool) -> str:
    storage, options = layout.storage, np.get_printoptions()
    device, size = storage.device, math.prod(layout.shape)
    is_summary = size > options["threshold"]
    edge = max(options["edgeitems"], 1) if is_summary else max(layout.shape, default=0)
    shown = tuple(min(extent, 2 * edge + 1) for extent in layout.shape)
    if reason := storage.unreadable or storage.stale:
        return _without_values(layout, label, reason)
    if size and storage.host is None and not storage.placed:
        return _without_values(layout, label, "it has no values yet")
    if math.prod(shown) > max(options["threshold"], _MOST_SHOWN):
        return _without_values(layout, label, "it has too many axes to summarise")
    word = device.faults.own.word if device else None
    read = functools.partial(_read, layout, _addresses(layout, edge), word)
    try:
        values, code = WorkerThread().run(read, _REPR_SECONDS) if is_repr and device else read()
    except TimeoutError:
        return _without_values(layout, label, "its device is still at work: print it to wait")
    except Exception as error:  # such as that the device is closed
        reason = str(error).removeprefix(f"{device and device.spec}: ")
        return _without_values(layout, label, reason)

    spell = functools.partial(np.array2string, values, threshold=0 if is_summary else size)
    if is_repr:
        details = [f"shape={layout.shape}"] * (is_summary or (not size and values.ndim > 1))
        details += [f"dtype={layout.dtype}", f"device={device.spec if device else None!r}"]
        body, tail = spell(separator=", ", prefix="Array(", suffix=","), ", ".join(details)
        last = f"Array({body}, {tail})".rpartition("\n")[2]
        gap = " " if len(last) <= options["linewidth"] else "\n      "
        lines = [f"Array({body},{gap}{tail})"]
    else:
        lines = [spell() if values.ndim else str(values)]
    if storage.awaits_run:
        lines.append(f"# {label or 'This'} is not computed yet: call `run` first")
    if device and code:
        lines.append(f"# A kernel failed, and the next wait will raise: {device.faults.text(code)}")
    return "\n".join(lines)


def _without_values(layout: Layout, label: str, reason: str) -> str:
    device = layout.storage.device
    what = f"{label} {layout.dtype}{list(layout.shape)}".lstrip()
    return f"<Array {what} on {device.spec if device else 'no device'}: {reason}>"


def _addresses(layout: Layout, edge: int) -> NDArray[np.int64]:
    """Of the `edge` elements at each end of each axis, and one between for the dots to replace."""
    if 0 in layout.shape:  # its other axes may be of any length
        return np.empty(layout.shape, np.int64)
    axes = (
        np.arange(n) if n <= 2 * edge + 1 else np.r_[: edge + 1, n - edge : n] for n in layout.shape
    )
    steps = (index * stride for index, stride in zip(np.ix_(*axes), layout.strides, strict=True))
    return np.asarray((layout.offset + sum(steps)) * layout.dtype.itemsize, np.int64)


def _read(
    layout: Layout, addresses: NDArray[np.int64], word: FaultWord | None
) -> tuple[NDArray[Any], int]:
    """The elements at these bytes of its storage, and the code of a fault that is pending."""
    storage, width = layout.storage, layout.dtype.itemsize
    wanted, places = np.unique(addresses.ravel(), return_inverse=True)
    parts = [np.empty(0, layout.dtype)]
    for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > _GAP) + 1) if wanted.size else ():
        low, high = int(run[0]), int(run[-1]) + width
        if storage.host is None:
            buffer, start = storage.locate()
            storage.on().driver.download(buffer, start + low, memory := np.empty(high - low, "u1"))
        else:
            memory = storage.host[low:high]
        parts.append(memory.view(layout.dtype)[(run - low) // width])
    code = word.read() if word and word.unread else 0
    return np.concatenate(parts)[places].reshape(addresses.shape), code
