"""Finds a C compiler, asks it about the processor, and makes loaded libraries of source."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs

import accel_sdk as accel

_STRICT = (
    *("-std=gnu11", "-fno-fast-math"),  # whatever `$CC` says
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"),
)
_SHARED = ("-shared", "-fPIC", "-fvisibility=hidden", "-g0")
_SOURCE = "source.c"
_libc = ctypes.CDLL(None)
_dlclose = _libc.dlclose
_dlclose.argtypes = [ctypes.c_void_p]


@attrs.frozen
class Compiler:
    """A command that builds for this processor, and the macros that it then defines."""

    command: tuple[str, ...]
    macros: Mapping[str, str]

    @classmethod
    def probe(cls, command: Sequence[str]) -> Self:
        """A `CompileError` says why it is of no use."""
        native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
        if not any(word.startswith(("-march=", "-mcpu=")) for word in command):
            with contextlib.suppress(accel.CompileError):  # it may be older than the processor
                return cls.probe([*command, native])
        text = _run([*command, "-dM", "-E", _SOURCE], "#include <pthread.h>\n")
        macros = dict(re.findall(r"^#define (__\w+) (.*)", text, re.MULTILINE))
        if int(macros.get("__GNUC__", 0)) < 9 and "__clang__" not in macros:
            raise accel.CompileError(f"`{shlex.join(command)}` is not clang, or GCC 9 or later")
        if "__cplusplus" in macros:
            raise accel.CompileError(f"`{shlex.join(command)}` compiles C++, and not C")
        return cls(tuple(command), macros)

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.macros

    @property
    def is_zig(self) -> bool:
        return any(Path(word).stem in ("zig", "ziglang", "python-zig") for word in self.command)

    @property
    def version(self) -> str:
        if not self.is_clang:
            return "gcc " + self.macros["__VERSION__"].strip('"')
        number = self.macros["__clang_version__"].strip('"').split()[0]
        return f"clang {number}{' from zig' * self.is_zig}"

    @property
    def vector_bytes(self) -> int:
        return 64 if "__AVX512F__" in self.macros else 32 if "__AVX2__" in self.macros else 16

    def preprocess(self, source: str, options: Sequence[str]) -> str:
        return _run([*self.command, *options, "-E", _SOURCE], source)

    def build(self, sources: Sequence[str], options: Sequence[str], jobs: int) -> list["Library"]:
        """A library of each source, through the disk cache, with `jobs` compilers at once."""
        if not self.is_zig:
            linking = ["-lm"]
        elif sys.platform == "darwin":
            linking = []
        else:  # Zig would build a C library for 8 s, and bring less accurate mathematics
            linking = ["-nostdlib"]
            ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
        command = [*self.command, *_SHARED, *_STRICT, _SOURCE, "-o", "out.so", *options, *linking]
        cache, key = accel.DiskCache(), (*command, repr(sorted(self.macros.items())))
        binaries = {source: cache.get(source, *key) for source in sources}
        missing = sorted((s for s in binaries if not binaries[s]), key=len, reverse=True)
        for source, binary in zip(missing, _compile(command, missing, jobs), strict=True):
            cache.put(binary, source, *key)
            binaries[source] = binary
        return [Library(binaries[source] or b"") for source in sources]


def _new_folder() -> Path:
    """Not a `TemporaryDirectory`, which a forked child would remove as it exits."""
    return Path(tempfile.mkdtemp(prefix="accel-"))


class Library:
    """Machine code, which stays loaded for as long as this lives."""

    def __init__(self, binary: bytes) -> None:
        # From a copy of the bytes that were verified, in a folder that is only this user's.
        path, float_mode = _new_folder() / "kernels.so", ctypes.create_string_buffer(64)
        _libc.fegetenv(float_mode)  # what is built with `-ffast-math` changes it as it is loaded
        try:
            path.write_bytes(binary)
            self.symbols = ctypes.CDLL(str(path))
        except OSError as error:
            reason = str(error).removeprefix(f"{path}: ")
            if os.statvfs(path.parent).f_flag & getattr(os, "ST_NOEXEC", 0):
                reason = f"{path.parents[1]} is mounted noexec, so set $TMPDIR"
            raise accel.CompileError(f"cannot load the compiled code: {reason}") from None
        finally:
            _libc.fesetenv(float_mode)
            shutil.rmtree(path.parent, ignore_errors=True)
        weakref.finalize(self, _dlclose, self.symbols._handle).atexit = False  # noqa: SLF001

    def address(self, name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self.symbols, name))


class _Process:
    """A compiler at work in a folder of its own. Closing it ends both."""

    def __init__(self, command: Sequence[str], source: str) -> None:
        self.command, self.source = command, source
        self.folder = folder = _new_folder()
        (folder / _SOURCE).write_text(source, "utf-8")
        own = dict.fromkeys(["TMPDIR", "ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"], str(folder))
        words = [str(folder / word) if word in (_SOURCE, "out.so") else word for word in command]
        try:
            with open(folder / "stdout", "wb") as stdout, open(folder / "stderr", "wb") as stderr:
                self.child = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=os.environ | own,
                    process_group=0,  # so that it can be ended with its own children
                )
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise accel.CompileError(f"cannot run `{command[0]}`: {error.strerror}") from None

    def output(self, name: str) -> bytes:
        if status := self.child.wait():
            log = (self.folder / "stderr").read_text("utf-8", "replace")
            log = log.replace(f"{self.folder}/", "").strip() or f"its exit status was {status}"
            raise accel.CompileError(
                f"`{self.command[0]}` cannot compile this:\n{log}{_quoted(self.source)}"
            )
        return (self.folder / name).read_bytes()

    def close(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def _quoted(source: str) -> str:
    """The numbered source, unless it is a user's, whose lines the log already names."""
    if "\n#line " in source or "\n" not in source.strip():
        return ""
    lines = (f"{number:4} | {line}" for number, line in enumerate(source.splitlines(), 1))
    return "\n".join([f"\n\n{_SOURCE}:", *lines])


def _run(command: Sequence[str], source: str) -> str:
    with contextlib.closing(_Process(command, source)) as process:
        return process.output("stdout").decode("utf-8", "replace").replace(f"{process.folder}/", "")


def _compile(command: Sequence[str], sources: Sequence[str], jobs: int) -> list[bytes]:
    running: dict[str, _Process] = {}
    waiting, binaries = list(sources), {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                source = waiting.pop(0)
                running[source] = _Process(command, source)
            if waiting:  # for whichever ends first
                time.sleep(0.004)
            else:
                next(iter(running.values())).child.wait()
            for source in [s for s, process in running.items() if process.child.poll() is not None]:
                binaries[source] = running[source].output("out.so")
                running.pop(source).close()
    finally:
        for process in running.values():
            process.close()
    return [binaries[source] for source in sources]


def _candidates() -> Iterator[list[str]]:
    yield from ([name] for name in ("cc", "gcc", "clang") if shutil.which(name))
    if (zig := importlib.util.find_spec("ziglang")) and zig.origin:
        yield [str(Path(zig.origin).with_name("zig")), "cc"]


@functools.cache
def find_compiler() -> Compiler:
    """`$CC`, or else the first that works of the system's and the one in the `[zig]` extra."""
    chosen, failures = os.environ.get("CC", "").strip(), []
    for command in [chosen] if chosen else map(shlex.join, _candidates()):
        try:
            return Compiler.probe(shlex.split(command))
        except (accel.CompileError, OSError, ValueError) as error:
            failures.append(" ".join(str(error).split()))
    if chosen:
        raise accel.DeviceError(
            f"$CC is no C compiler that works ({failures[0]}): mend or unset it"
        )
    system = "xcode-select --install" if sys.platform == "darwin" else "apt install gcc libc6-dev"
    raise accel.DeviceError(
        f"there is no C compiler{''.join(f' that works ({why})' for why in failures[:1])}: "
        f"`pip install ziglang`, which is the plugin's [zig] extra, or `{system}`"
    )
