"""Runs checks in a process of its own, so that a driver's crash or hang takes nothing else along.

The two sides exchange lines of JSON. The worker speaks before each example, so silence is a hang.
"""

import contextlib
import faulthandler
import gc
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import IO, Any

import attrs

import accel_sdk as accel
from accel_conformance.checks.batching import Check
from accel_conformance.checks.layers import all_checks
from accel_conformance.inputs.context import Context, Level
from accel_conformance.inputs.kernel_examples import build_together
from accel_conformance.oracle import float_mode
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.runner import causes
from accel_conformance.runner.results import Result, Status

_LOG_TAIL = 800  # characters of a lost worker's output
_STARTUP = 120  # seconds, at least, for imports and opening the device
# The collector would otherwise search imports and IR, which hold no garbage, every 700 objects.
_PROGRAM = f"import gc; gc.set_threshold(50_000); from {__name__} import serve; serve"
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc then reuses the memory of large arrays, where it would fault in fresh pages for each.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
}


def run_check(check: Check, context: Context) -> Result:
    status: Status = "passed"
    message, script, last_bit, start = "", "", False, time.monotonic()
    try:
        with float_mode.watched():
            check.run(context)
        context.score.require_decided(context.name)
        message = "\n".join(context.notes.values())
    except accel.UnsupportedError as error:
        status, message = "unsupported", str(error)
    except ConformanceError as failure:
        status, message, script = "failed", failure.reason, failure.script
        last_bit = failure.last_bit
    except Exception:
        status, message = "failed", traceback.format_exc()
    return Result(
        context.name,
        context.device.spec,
        status,
        message,
        script,
        **attrs.asdict(context.score),
        seconds=round(time.monotonic() - start, 3),
        limit=context.limit,
        ulps=sorted((band, round(error, 3)) for band, error in context.ulps.items()),
        last_bit=last_bit,
    )


def serve(spec: str, level: Level, seed: int) -> None:
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a driver prints must not be taken for a reply
    faulthandler.enable()

    def send(**message: Any) -> None:
        print(json.dumps(message), file=channel, flush=True)

    try:
        device = accel.device(spec)
    except accel.Error as error:
        return send(refusal=str(error))
    checks = all_checks(level)
    gc.freeze()  # what has been imported need not be searched for garbage again and again
    send(spec=device.spec, info=attrs.asdict(device.info))

    def begin(name: str, traced: bool = False) -> Context:
        def watch(script: Callable[[], str]) -> None:
            send(script=script() if traced else "")

        return Context(device, name, level, seed, traced=traced, watch=watch)

    def build(names: list[str]) -> Result:
        wanted = {checks[name].kernels: begin(name) for name in names}
        with contextlib.suppress(Exception):  # it will again, in the check that it belongs to
            build_together(device, (k for kernels, own in wanted.items() for k in kernels(own)))
        return Result("", device.spec, "passed")

    def run(name: str, traced: bool) -> Result:
        return run_check(checks[name], begin(name, traced))

    def explain(fields: dict[str, Any], earlier: list[str]) -> Result:
        name = (failure := Result(**fields)).check
        return causes.explained(failure, device, earlier, lambda: checks[name].run(begin(name)))

    requests: dict[str, Callable[..., Result]] = {"build": build, "run": run, "explain": explain}
    for request, *arguments in map(json.loads, sys.stdin):
        send(result=attrs.asdict(requests[request](*arguments)))


class WorkerLost(accel.DeviceError):
    """A worker has crashed or hung. `script` is the example that it had begun, if it told."""

    script = ""


class Worker:
    """The parent's side. A process starts when one is needed, and again after one is lost."""

    def __init__(self, spec: str, level: Level, seed: int, timeout: float) -> None:
        self.arguments, self.timeout = (spec, level, seed), timeout
        self.handshake: dict[str, Any] = {}
        self._process: subprocess.Popen[str] | None = None
        self._built: set[tuple[str, ...]] = set()
        self._fatal: set[tuple[str, ...]] = set()

    def start(self) -> None:
        if self._process is not None:
            return
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"{_PROGRAM}{self.arguments!r}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            text=True,
            env={**_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        listener = self._process.stdout, self._lines.put
        threading.Thread(target=_listen, args=listener, daemon=True).start()
        self.handshake = self._receive(max(self.timeout, _STARTUP))
        if refusal := self.handshake.get("refusal"):
            self.stop()
            raise accel.DeviceError(refusal)

    def build(self, names: Sequence[str]) -> None:
        """Builds these checks' kernels together, unless this process has, or one was lost to it."""
        if (key := tuple(names)) not in self._built | self._fatal:
            try:
                self._ask("build", names)
                self._built.add(key)
            except accel.DeviceError:
                self._fatal.add(key)

    def run(self, name: str, traced: bool = False) -> Result:
        """With `traced`, the worker tells each example's script before it runs it."""
        return self._ask("run", name, traced)

    def explain(self, failure: Result, earlier: Sequence[str]) -> Result:
        """See `causes.explained`. A crash or a hang on the way leaves the failure as it was."""
        try:
            return self._ask("explain", attrs.asdict(failure), earlier)
        except WorkerLost:
            return failure

    def _ask(self, *request: Any) -> Result:
        self.start()
        assert self._process is not None and self._process.stdin is not None  # noqa: PT018
        with contextlib.suppress(OSError):  # its end will be heard
            print(json.dumps(request), file=self._process.stdin, flush=True)
        script = ""
        try:
            while "result" not in (message := self._receive(self.timeout)):
                script = message.get("script", "")
        except WorkerLost as lost:
            lost.script = script
            raise
        return Result(**message["result"])

    def _receive(self, timeout: float) -> Any:
        process = self._process
        assert process is not None
        try:
            if line := self._lines.get(timeout=timeout):
                return json.loads(line)
            fate = f"crashed ({_ending(process.wait())})"
        except queue.Empty:
            fate = f"hung: it made no progress in {timeout:g} s"
        self._output.seek(0)
        said = self._output.read().decode(errors="replace")
        self.stop()
        before, fatal, stack = said.partition("Fatal Python error")
        words = before[-_LOG_TAIL:] + fatal + stack[:_LOG_TAIL].rpartition("\n")[0]
        raise WorkerLost(f"the process that ran {self.arguments[0]} {fate}\n{words}".strip())

    def kill(self) -> None:
        """May be called from any thread."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        process, self._process = self._process, None
        self._built.clear()
        if process is not None:
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close()  # type: ignore[union-attr]
            self._output.close()


def _listen(stream: IO[str], deliver: Callable[[str], None]) -> None:
    with stream:
        for line in stream:
            if line.endswith("\n"):
                deliver(line)
    deliver("")


def _ending(code: int) -> str:
    return (code < 0 and signal.strsignal(-code)) or f"exit status {code}"
