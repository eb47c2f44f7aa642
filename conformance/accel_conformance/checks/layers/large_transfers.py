"""Transfers and views of many MiB. A failure's script quotes its function, so it uses only the SDK.

Each size is at or a little past a power of two, where a driver may cut, split or wrap.
"""

import numpy as np
from numpy.typing import NDArray

import accel_sdk as accel


def distinct(nbytes: int) -> NDArray[np.uint8]:
    """No two words are alike, so bytes from the wrong place show."""
    return (np.arange(nbytes // 4 + 1, dtype=np.uint32) * 2654435761 + 1).view(np.uint8)[:nbytes]


def sizes() -> list[int]:
    return sorted([2**22, *(2**power + 259 for power in (12, 16, 20, 22, 25))])


def same(what: str, got: NDArray[np.generic], wanted: NDArray[np.generic]) -> None:
    if not np.array_equal(got, wanted):
        at = np.argmax(got != wanted)
        raise AssertionError(f"after {what}, element {at} is {got.flat[at]}, not {wanted.flat[at]}")


def large_transfers(device: accel.Device) -> None:
    for size in sizes():
        host = distinct(size)
        array = device.array(host)
        same(f"an upload and a download of {size:,} bytes", array.numpy(), host)
        same(f"a download from byte {size - 9:,}", array[-9:].numpy(), host[-9:])
        array[-9:] = host[-9:] = ~host[-9:]
        same(f"an upload to byte {size - 9:,}", array.numpy(), host)
        array[3:] = host[3:] = ~host[3:]
        same(f"an upload and a download of {size - 3:,} bytes", array[1:].numpy(), host[1:])


def large_copies(device: accel.Device) -> None:
    for size in sizes():
        host = distinct(size)
        source, target = device.array(host), device.array(wanted := ~host)
        target[5:], wanted[5:] = source[2:-3], host[2:-3]
        same(f"a copy of {size - 5:,} bytes", target.numpy(), wanted)
        target[-20:-11], wanted[-20:-11] = source[-9:], host[-9:]
        same(f"a copy from and to past byte {size - 20:,}", target.numpy(), wanted)
        same(f"a clone of {size:,} bytes", source.clone().numpy(), host)


def large_mappings(device: accel.Device) -> None:
    for size in sizes():
        array = device.array(host := distinct(size))
        for part in (slice(3, None), slice(-9, None)):
            with array[part].map("rw") as mapped:
                same(f"mapping [{part.start}:] of {size:,} bytes", mapped, host[part])
                mapped[:] = host[part] = ~host[part]
            same(f"writing to [{part.start}:] of {size:,} mapped bytes", array.numpy(), host)
        with array.map("w") as mapped:
            mapped[:] = host = ~host
        with array.map("r") as mapped:
            same(f"mapping {size:,} bytes to write, and then to read", mapped, host)


def large_fills(device: accel.Device) -> None:
    """Over other values, since fresh memory is often zero anyway."""
    for size in sizes():
        array = device.array(host := distinct(size // 4 * 4).view(np.int32))
        array[1:] = host[1:] = 0
        same(f"filling {size:,} bytes", array.numpy(), host)


def large_strides(device: accel.Device) -> None:
    """A launch reads and writes far into a buffer: forwards, backwards, and in one place."""
    host = np.arange(2**22 + 259, dtype=np.float32)
    array, small = device.array(host), device.empty((3, 2), np.float32)
    for step in (2**8 + 1, 2**16 + 1, 2**21 + 1, -(2**8 + 1), -(2**21 + 1)):
        far, wanted = array[::step][-2:], host[::step][-2:]
        small[...] = far
        same(f"a read with strides (0, {step})", small.numpy(), np.tile(wanted, (3, 1)))
        far.reshape(1, 2)[...], wanted[...] = small[:1, ::-1], wanted[::-1].copy()
        same(f"a write with stride {step}", array.numpy(), host)


def many_arrays(device: accel.Device) -> None:
    """No two share memory, though the later ones may reuse that of others that were dropped."""
    host, arrays = distinct(2**17), {}
    for n in range(600):
        arrays[n] = device.array(host[n:][: 1 + n * 40503 % 2 ** (n % 17)])
        if n % 3 == 2:
            del arrays[n // 3 * 2]
    for n, array in arrays.items():
        same(f"600 allocations, in number {n}", array.numpy(), host[n:][: array.size])


def queued_work(device: accel.Device) -> None:
    """Thousands of launches, with no wait between them, all happen and in order."""
    host, turns = np.arange(2600, dtype=np.float32).reshape(1, -1), 2500
    array, spare = device.array(host), device.array(host)
    there, back = accel.copy.bind(array[:, 1:], spare[:, :-1]), accel.copy.bind(spare, array)
    for _ in range(turns):
        there()
        back()
    same(f"{2 * turns:,} launches in a row", array.numpy(), np.minimum(host + turns, host.max()))


FUNCTIONS = (
    *(large_transfers, large_copies, large_mappings, large_fills, large_strides),
    *(many_arrays, queued_work),
)
