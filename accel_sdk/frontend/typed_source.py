"""Finds the text of a function that is in no file: from a prompt, `-c`, input or a cell's magic.

Before 3.13, Python keeps none of these, but the text is often still within reach. Any text is
taken only if it compiles to the very code that the function has.
"""

import __future__

import contextlib
import importlib.util
import inspect
import itertools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType

_FUTURE = __future__.annotations.compiler_flag
_MOST_PARTS = 8  # unindented lines of one statement: decorators, `def` and closing brackets
_MOST_GUESSES = 5000


def lines_of(function: FunctionType) -> list[str]:
    """Empty if they are not to be had."""
    code = function.__code__
    for text in _candidates(function):
        if "def" in text and code.co_name in text and compiles_to(text, code):
            return [line + "\n" for line in text.replace("\r\n", "\n").split("\n")]
    return []


def compiles_to(text: str, code: CodeType) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them the first time
            flags = code.co_flags & _FUTURE
            pending = [compile(text, code.co_filename, "exec", flags, dont_inherit=True)]
    except (SyntaxError, ValueError):
        return False
    except (RecursionError, MemoryError):  # too deep to tell, which parsing will report
        return True
    while pending:
        if (candidate := pending.pop()) == code:
            return True
        pending += (each for each in candidate.co_consts if isinstance(each, CodeType))
    return False


def _candidates(function: FunctionType) -> Iterator[str]:
    with contextlib.suppress(OSError):
        yield "".join(inspect.findsource(function)[0])
    for argument in sys.orig_argv:
        yield argument.removeprefix("-c")
    if function.__code__.co_filename.startswith("<stdin"):
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # a pipe cannot be read again
            text = importlib.util.decode_source(os.pread(0, os.fstat(0).st_size, 0))
            yield text
            yield from _statements(text.split("\n"))
        if readline := sys.modules.get("readline"):
            numbers = range(1, readline.get_current_history_length() + 1)
            history = [readline.get_history_item(n) or "" for n in numbers]
            yield from _statements(history)
            guesses = _restored(history, function.__code__.co_name)
            yield from itertools.islice(guesses, _MOST_GUESSES)
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):  # whoever compiled it may still hold it
        values = *frame.f_locals.values(), *frame.f_code.co_consts
        yield from (value for value in values if type(value) is str)


def _restored(history: Sequence[str], name: str) -> Iterator[str]:
    """The latest entry that defines `name`, with guesses at what the history has left out.

    It keeps no empty line, as in a docstring, and no line that repeats the one before.
    """
    at = max((n for n, line in enumerate(history) if f"def {name}(" in line), default=-1)
    start = max((n for n in range(at + 1) if history[n][:1].strip()), default=len(history))
    while 0 < start <= at and history[start - 1].startswith("@"):
        start -= 1
    ends = (n for n in range(at + 1, len(history)) if history[n][:1] not in " \t#)]")
    lines = [line + "\n" for line in history[start : next(ends, None)]]
    gaps = [(n, missing) for n, line in enumerate(lines) for missing in ("\n", line)]
    for count in range(1, len(gaps)):
        for chosen in itertools.combinations_with_replacement(gaps, count):
            guess = [*lines]
            for n, missing in chosen:
                guess[n] += missing
            yield "".join(guess)


def _statements(lines: Sequence[str]) -> Iterator[str]:
    """Whatever may have been one entry at a prompt, with the latest first."""
    starts = [n for n, line in enumerate(lines) if line[:1].strip()] + [len(lines)]
    for at in reversed(range(len(starts) - 1)):
        for stop in starts[at + 1 : at + 1 + _MOST_PARTS]:
            yield "\n".join(lines[starts[at] : stop]) + "\n"
