"""The processes that `mpiexec` started, which end together instead of waiting for each other."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from accel_sdk.errors import Error, StateError
from accel_sdk.runtime import discovery
from accel_sdk.runtime.device import Device

T = TypeVar("T")

_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"
_LEAVING = "leave the job"


class Ranks:
    """This process is number `rank` of `size`. Get one from `accel.ranks()`."""

    rank, size = 0, 1
    _local_rank = 0  # among the ranks on this machine

    def __repr__(self) -> str:
        return f"<rank {self.rank} of {self.size}>"

    def device(self, spec: Device | str | None = None) -> Device:
        """As `accel.device`, but with no index in the spec the ranks of a machine take one each.

        Where devices are fewer than ranks, they are shared in turn.
        """
        spec = (os.environ.get("ACCEL_DEVICE", "").strip() or None) if spec is None else spec
        if not self._local_rank or not isinstance(spec, str | None) or ":" in (spec or ""):
            return discovery.device(spec)
        usable = discovery.devices()
        if not usable:
            return discovery.device(spec)  # which says why
        backend = usable[0].backend if spec is None else discovery.parse(spec)[0]
        count = max(sum(device.backend == backend for device in usable), 1)
        _, comma, options = (spec or "").partition(",")
        return discovery.device(f"{backend}:{self._local_rank % count}{comma}{options}")

    def all_reduce(self, purpose: str, array: NDArray[Any]) -> None:
        """Replaces `array` by its sum over the ranks."""

    def all_gather(self, purpose: str, value: T) -> list[T]:
        return [value]

    def broadcast(self, purpose: str, produce: Callable[[], T]) -> T:
        """What `produce` returns or raises on rank 0."""
        return produce()


class _Job(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(mpi.COMM_TYPE_SHARED)
        self._local_rank = machine.rank
        machine.Free()
        self._pid, self._report = os.getpid(), sys.excepthook
        sys.excepthook = self._crash
        atexit.register(self._leave)

    def _barrier(self, purpose: str) -> None:
        """Precedes every exchange, so that a rank that has left or strayed is an error."""
        if os.getpid() != self._pid:
            raise StateError(f"a process forked from a rank cannot {purpose}: only the rank can")
        own = np.array([zlib.crc32(purpose.encode())], np.int64)
        codes = np.empty(self.size, np.int64)
        self._world.Allgather(own, codes)
        if (codes != own).any():
            purposes = self._world.allgather(purpose)
            other = next(rank for rank, theirs in enumerate(purposes) if theirs != purpose)
            raise StateError(
                f"rank {self.rank} wants to {purpose}, but rank {other} wants to {purposes[other]}"
            )

    def all_reduce(self, purpose: str, array: NDArray[Any]) -> None:
        self._barrier(f"{purpose} ({array.size} {array.dtype})")
        dtype = np.promote_types(array.dtype, np.float32)  # MPI has no float16
        dense = np.asarray(array, dtype, order="C")
        self._world.Allreduce(self._mpi.IN_PLACE, dense)
        if dense is not array:
            array[...] = dense

    def all_gather(self, purpose: str, value: T) -> list[T]:
        self._barrier(purpose)
        return list(self._world.allgather(value))

    def broadcast(self, purpose: str, produce: Callable[[], T]) -> T:
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = produce()
            except Error as error:
                outcome = error
        self._barrier(purpose)
        if isinstance(outcome := self._world.bcast(outcome), Error):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _crash(self, *exception: Any) -> None:
        try:
            self._report(*exception)
        finally:
            self._abort(f"rank {self.rank} failed with {exception[0].__name__}: {exception[1]}")

    def _leave(self) -> None:
        if os.getpid() == self._pid and not self._mpi.Is_finalized():
            try:
                self._barrier(_LEAVING)
            except StateError as error:
                self._abort(str(error))

    def _abort(self, reason: str) -> None:
        if os.getpid() != self._pid or self._mpi.Is_finalized():
            return
        with contextlib.suppress(OSError, ValueError):
            print(f"ending the job: {reason}", file=sys.stderr)
        _flush()
        self._world.Abort(1)


def _launched() -> int:
    sizes = (os.environ.get(name, "") for name in _SIZES)
    return max((int(size) for size in sizes if size.isdecimal()), default=1)


def _fail_loudly(pid: int) -> None:
    """MPICH lets the others wait for a rank that exits before it joins, unless by a signal."""
    if hasattr(sys, "last_value") and "mpi4py.MPI" not in sys.modules and os.getpid() == pid:
        _flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # the launcher drops what it has not passed on when it ends the job


if _launched() > 1:
    atexit.register(_fail_loudly, os.getpid())


@functools.cache
def ranks() -> Ranks:
    """The ranks of the MPI job, or one rank outside `mpiexec`, where mpi4py is not even imported.

    From the first call on, a rank that fails or exits early ends the whole job with a message.
    """
    if (launched := _launched()) == 1 and "PMIX_RANK" not in os.environ:
        return Ranks()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise StateError(
            f"this process is one of an MPI job, but mpi4py does not load ({error}): "
            "`pip install mpi4py`, and `mpich` too if there is no MPI library"
        ) from None
    if MPI.COMM_WORLD.size < launched:
        raise StateError(
            f"{launched} processes were launched, but MPI sees {MPI.COMM_WORLD.size}: "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return _Job(MPI) if MPI.COMM_WORLD.size > 1 else Ranks()
