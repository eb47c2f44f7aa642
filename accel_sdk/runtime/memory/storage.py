"""The memory behind an array and its views, which may move without their noticing."""

from __future__ import annotations

from typing import Any

from accel_sdk.errors import StateError
from accel_sdk.protocols import Bytes
from accel_sdk.runtime.backends.base import BaseDevice


class Storage:
    """`nbytes` on a device: in a buffer of its own, allocated when first needed, or in a parent."""

    def __init__(self, device: BaseDevice | None = None, host: Bytes | None = None) -> None:
        self.device = device
        self.host = host  # the contents, until there is a device
        self.nbytes = 0 if host is None else host.size
        self.buffer: Any = None
        self.parent: Storage | None = None
        self.start = 0  # in the parent
        self.address: int | None = None  # of memory that another library owns
        self.readonly = False
        self.unreadable = ""  # why it holds nothing that a user could want
        self.guarded_write: tuple[object, tuple[Any, ...]] | None = None  # the last: whose, where
        self.stale = ""  # why it lacks its latest values, until something fills it
        self.awaits_run = False  # it is an output of a unit that has not run yet
        self._relied_on = False

    @property
    def movable(self) -> bool:
        """Whether it is a buffer of its own, whose address no other library has."""
        return self.parent is None and self.address is None and not self.readonly

    @property
    def placed(self) -> bool:
        return self.buffer is not None or self.parent is not None

    def on(self) -> BaseDevice:
        if self.device is None:
            raise StateError("this array is on no device yet: call `init` on its unit first")
        return self.device

    def require_readable(self) -> None:
        if self.unreadable:
            raise StateError(self.unreadable)

    def rely_on(self) -> None:
        """For a launch that will read it: raises if it is stale, and relinks when it becomes so."""
        if self.stale:
            raise StateError(self.stale)
        self._relied_on = True

    def set_stale(self, reason: str) -> None:
        self.stale = reason
        if reason and self._relied_on:
            self._relied_on = False
            self.on().epoch += 1

    def adopt(self, device: BaseDevice) -> None:
        """Gives a device to storage that has none."""
        if self.host is not None:
            buffer = device.allocate(self.nbytes)
            if self.nbytes:
                device.driver.upload(buffer, 0, self.host)
            self.buffer, self.host = buffer, None
        self.device = device

    def locate(self) -> tuple[Any, int]:
        """The driver's buffer, and where this starts in it."""
        if self.parent is not None:
            buffer, start = self.parent.locate()
            return buffer, start + self.start
        if self.buffer is None:
            self.buffer = self.on().allocate(self.nbytes)
        return self.buffer, 0

    def root(self) -> tuple[Storage, int]:
        """The storage whose buffer this is in, and where it starts there."""
        storage, start = self, 0
        while storage.parent is not None:
            storage, start = storage.parent, start + storage.start
        return storage, start

    def position(self) -> tuple[Storage | None, int]:
        """A byte address, and the space in which it is one. Foreign memory is all one space."""
        root, start = self.root()
        return (root, start) if root.address is None else (None, root.address + start)

    def reserve(self, nbytes: int) -> None:
        """Grows to at least `nbytes`, keeping the contents."""
        if nbytes > self.nbytes:
            if self.placed:
                self._move(self.on().allocate(nbytes), None, 0, keep=not self.unreadable)
            self.nbytes = nbytes

    def place(self, parent: Storage, start: int, keep: bool = True) -> None:
        """Becomes part of `parent`."""
        if (self.parent, self.start) != (parent, start):
            self._move(None, parent, start, keep)

    def release(self) -> None:
        """Drops the memory and its contents. It is allocated anew when next needed."""
        self._move(None, None, 0, keep=False)

    def _move(self, buffer: Any, parent: Storage | None, start: int, keep: bool) -> None:
        old = self.locate() if self.placed else None
        if old and keep and self.nbytes:
            target, at = (buffer, 0) if parent is None else parent.locate()
            self.on().driver.copy(*old, target, at + start, self.nbytes)
        self.buffer, self.parent, self.start = buffer, parent, start
        self.address = None  # whoever has the old memory keeps it alive
        if old:
            self.on().epoch += 1
