"""Failed guards: where a kernel reports one, and which thread hears of it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from accel_sdk.frontend.bounds import Message
from accel_sdk.protocols import Launch, View
from accel_sdk.runtime.memory.layout import Layout

if TYPE_CHECKING:
    from accel_sdk.runtime.device import Device


class FaultWord:
    """The word of device memory in which one thread's failed guards leave their code."""

    def __init__(self, device: Device) -> None:
        self.thread = threading.current_thread()
        self.unread = False  # whether guarded work has been queued since its thread last looked
        self.shown = 0  # the code that another thread has been told of
        self.view = View(device.allocate(4), np.dtype(np.int32), (), (), 0)
        self._device = device
        self.clear()

    def read(self) -> int:
        code = np.empty(1, np.int32)
        self._device.driver.download(self.view.buffer, 0, code.view(np.uint8))
        return int(code[0])

    def clear(self) -> None:
        self._device.driver.upload(self.view.buffer, 0, np.zeros(4, np.uint8))
        self.shown = 0


class _Own(threading.local):
    word: FaultWord | None = None


class Faults:
    """A device's fault words, one for each thread, and what each code means."""

    def __init__(self, device: Device) -> None:
        self.own = _Own()
        self._device = device
        self._lock = threading.RLock()
        self._words: list[FaultWord] = []
        self._messages: list[Message] = []
        self._codes: dict[tuple[Message, ...], int] = {}

    def register(self, messages: tuple[Message, ...]) -> np.int32:
        """The code of the first of these messages."""
        if messages not in self._codes:
            with self._lock:
                first = len(self._messages) + 1  # 0 is no fault
                self._messages += messages
                self._codes.setdefault(messages, first)
        return np.int32(self._codes[messages])

    def word(self) -> FaultWord:
        """This thread's word. That of a thread which has ended is used again."""
        if self.own.word is None:
            with self._lock:
                for word in self._words:
                    if not word.thread.is_alive() and not word.unread:
                        word.thread = threading.current_thread()
                        break
                else:
                    self._words.append(word := FaultWord(self._device))
            self.own.word = word
        return self.own.word

    def check(self, read: Layout | None = None) -> None:
        """Raises for a guard that failed in this thread's work, or in that of one that has ended.

        Of a live thread's failure, another hears only if it reads what the guarded work wrote.
        """
        own = self.own.word
        if own is not None and own.unread and (code := _take(own)):
            error, text = self._messages[code - 1]
            raise error(text)
        for word in self._words:
            if word.unread and word is not own:
                self._check_other(word, read)

    def _check_other(self, word: FaultWord, read: Layout | None) -> None:
        thread = word.thread
        if not thread.is_alive():
            with self._lock:
                shown = word.shown
                code = _take(word) if word.unread and word.thread is thread else 0
        elif read is not None and _wrote(word, read):
            shown, code = word.shown, word.read()
            word.shown = code
        else:
            return
        if code and code != shown:
            error, text = self._messages[code - 1]
            raise error(f"{text}, in a launch by the thread {thread.name}")


def _take(word: FaultWord) -> int:
    if code := word.read():
        word.clear()
    word.unread = False  # last, so that an interrupted wait loses nothing
    return code


def _wrote(word: FaultWord, read: Layout) -> bool:
    writer, place = read.storage.guarded_write or (None, ())
    return writer is word and read.overlaps(Layout(read.storage, *place))


class Guarded:
    """A launch that may fail a guard. `bind` makes it for the word of each thread that calls it."""

    def __init__(
        self, device: Device, bind: Callable[[FaultWord], Launch], writes: Sequence[Layout]
    ) -> None:
        self.writes, self._bind, self._faults = writes, bind, device.faults
        self._launches: dict[FaultWord, Launch] = {}
        self._places = [(layout.storage, layout[1:]) for layout in writes]
        self.bound_to(self._faults.word())

    def bound_to(self, word: FaultWord) -> Launch:
        if word not in self._launches:
            self._launches[word] = self._bind(word)
        return self._launches[word]

    def __call__(self) -> None:
        word = self._faults.own.word or self._faults.word()
        launch = self._launches.get(word) or self.bound_to(word)
        for storage, place in self._places:
            storage.guarded_write = word, place
        word.unread = True
        try:
            launch()
        finally:
            word.unread = True  # a wait within the launch may have looked already
