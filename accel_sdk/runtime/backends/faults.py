"""Failed guards: where a kernel reports one, and which thread hears of it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from accel_sdk.passes.guards import Message
from accel_sdk.protocols import Driver, Launch, View


class FaultWord:
    """The word of device memory in which one thread's failed guards leave their code."""

    def __init__(self, buffer: Any, driver: Callable[[], Driver]) -> None:
        self.thread = threading.current_thread()
        self.unread = False  # whether guarded work has been queued since its thread last looked
        self.shown = 0  # the code that another thread has been told of
        self.view = View(buffer, np.dtype(np.int32), (), (), 0)
        self._driver = driver  # not the driver itself, which a closed device lets go of
        self.clear()

    def launch(self, guarded: Launch) -> None:
        self.unread = True
        try:
            guarded()
        finally:
            self.unread = True  # a wait within the launch may have looked already

    def read(self) -> int:
        code = np.empty(1, np.int32)
        self._driver().download(self.view.buffer, 0, code.view(np.uint8))
        return int(code[0])

    def clear(self) -> None:
        self._driver().upload(self.view.buffer, 0, np.zeros(4, np.uint8))
        self.shown = 0


class _Own(threading.local):
    word: FaultWord | None = None


class Faults:
    """A device's fault words, one for each thread, and what each code means."""

    def __init__(self, new_word: Callable[[], FaultWord]) -> None:
        self.own = _Own()
        self._new_word = new_word
        self._lock = threading.RLock()
        self._words: list[FaultWord] = []
        self._messages: list[Message] = []
        self._codes: dict[tuple[Message, ...], int] = {}

    def forked(self) -> None:
        """The thread that held the lock is not in the child."""
        self._lock = threading.RLock()

    def register(self, messages: tuple[Message, ...]) -> np.int32:
        """The code of the first of these messages."""
        if messages not in self._codes:
            with self._lock:
                first = len(self._messages) + 1  # 0 is no fault
                self._messages += messages
                self._codes.setdefault(messages, first)
        return np.int32(self._codes[messages])

    def text(self, code: int) -> str:
        return self._messages[code - 1][1]

    def word(self) -> FaultWord:
        """This thread's word. That of a thread which has ended is used again."""
        if self.own.word is None:
            with self._lock:
                for word in self._words:
                    if not word.thread.is_alive() and not word.unread:
                        word.thread = threading.current_thread()
                        break
                else:
                    self._words.append(word := self._new_word())
            self.own.word = word
        return self.own.word

    def check(self, wrote: Callable[[FaultWord], bool] | None = None) -> None:
        """Raises for a guard that failed in this thread's work, or in that of one that has ended.

        Of a live thread's failure, another hears only if that work `wrote` what it is reading.
        """
        own = self.own.word
        if own is not None and own.unread and (code := _take(own)):
            error, text = self._messages[code - 1]
            raise error(text)
        for word in self._words:
            if word.unread and word is not own:
                self._check_other(word, wrote)

    def _check_other(self, word: FaultWord, wrote: Callable[[FaultWord], bool] | None) -> None:
        thread = word.thread
        if not thread.is_alive():
            with self._lock:
                shown = word.shown
                code = _take(word) if word.unread and word.thread is thread else 0
        elif wrote is not None and wrote(word):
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
