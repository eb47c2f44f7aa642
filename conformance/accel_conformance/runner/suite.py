"""Runs the layers on devices, in worker processes."""

import collections
import datetime
import fnmatch
import functools
import os
import platform
import queue
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import metadata
from os import PathLike
from typing import Any, get_args

import attrs

import accel_sdk as accel
from accel_conformance.checks.layers import LAYERS, Layer, all_checks
from accel_conformance.inputs.context import Level
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.runner.known_failures import Known, read_known_failures
from accel_conformance.runner.results import Report, Result, Status
from accel_conformance.runner.worker import Worker, WorkerLost

TIMEOUT = 180.0
_MOST_CRASHES = 3  # crashes and hangs after which the rest of a layer is left out
_MOST_JOBS = 4
_NAMED = 10  # further failures, by `check_backend`
_REFERENCE = "numpy"

Progress = Callable[[Result], None]


def _usual_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


def _matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name.lower(), f"*{pattern.lower()}*")


@attrs.frozen(kw_only=True, slots=False)
class Suite:
    level: Level = "quick"
    seed: int = 0
    select: Sequence[str] = ()
    known_failures: str | PathLike[str] | None = None
    timeout: float = TIMEOUT
    jobs: int | None = None

    def __attrs_post_init__(self) -> None:
        if self.level not in get_args(Level):
            raise accel.UsageError(f'the level is "quick" or "full", not {self.level!r}')
        if not isinstance(self.seed, int) or self.seed < 0:
            raise accel.UsageError(f"a seed is an integer from 0 up, unlike {self.seed!r}")
        for pattern in self.select:
            if not any(_matches(name, pattern) for name in self.names):
                raise accel.UsageError(
                    f"no check at the {self.level} level matches {pattern!r}: "
                    "see `accel conform --list`"
                )

    @functools.cached_property
    def groups(self) -> list[tuple[Layer, list[str]]]:
        """The chosen checks, in the batches that one worker takes."""
        groups = collections.defaultdict(list)
        for layer in LAYERS:
            for name, check in layer.named(self.level).items():
                if any(_matches(name, pattern) for pattern in self.select or [""]):
                    groups[layer, check.group or name].append(name)
        return [(layer, names) for (layer, _), names in groups.items()]

    @property
    def names(self) -> list[str]:
        return [name for _, names in self.groups for name in names]

    @functools.cached_property
    def third_party(self) -> set[str]:
        return {name for name, check in all_checks(self.level).items() if check.third_party}

    def expected(self, specs: Sequence[str]) -> Sequence[Known]:
        if self.known_failures is None:
            return ()
        checks = {name for level in get_args(Level) for name in all_checks(level)}
        return read_known_failures(self.known_failures, checks, specs)

    def run(self, specs: Sequence[str], progress: Progress = lambda result: None) -> Report:
        """Every device must open before any is checked."""
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        report = Report(self.level, self.seed, started, _versions(), {}, [])
        expected = self.expected(specs)
        runs = [_Run(self, spec, expected, progress) for spec in specs]
        try:
            opened = {run.open(): run for run in runs}
            for spec, run in opened.items():
                report.devices[spec] = run.info
                report.results.extend(run.results())
                run.close()
        finally:
            for run in runs:
                run.close()
        return report

    def script(self, check: str, spec: str) -> str:
        return (
            "from accel_conformance import check_backend\n\n"
            f"check_backend({spec!r}, level={self.level!r}, seed={self.seed}, select={check!r})\n"
        )


def check_backend(
    device: accel.Device | str | None = None,
    *,
    level: Level = "quick",
    seed: int = 0,
    select: str | Sequence[str] = (),
    known_failures: str | PathLike[str] | None = None,
    timeout: float = TIMEOUT,
) -> None:
    """Runs the conformance suite on one device, as `accel conform` does.

    - `device`: a device or its spec, by default the default device. The checks run in other
      processes, so its backend must be an installed plugin.
    - `level`: "quick", or "full" for more dtypes, sizes, kernels and settings of units.
    - `seed`: another one draws other examples.
    - `select`: runs only the checks whose names contain this text, or any of these texts.
    - `known_failures`: a file of checks that are expected to fail, one on each line.
    - `timeout`: the seconds that one example may take before it counts as a hang.

    A failure raises `ConformanceError`, an `AssertionError` that ends in the first failing check's
    script. Two things only give a warning: a known failure that passes, and another package's unit
    that fails on the numpy backend too.
    """
    __tracebackhide__ = True
    patterns = [select] if isinstance(select, str) else select
    suite = Suite(
        level=level, seed=seed, select=patterns, known_failures=known_failures, timeout=timeout
    )
    report = suite.run([device if isinstance(device, str) else accel.device(device).spec])
    for result in report.having("fixed"):
        warnings.warn(f"{result.check} passes, but is listed as a known failure", stacklevel=2)
    for result in report.having("excused"):
        warnings.warn(f"{result.check} failed: {result.explanation}", stacklevel=2)
    if failures := report.having("failed"):
        first, *others = failures
        reason = f"{first.check} failed on {first.device}: {first.explanation}"
        if others:
            names = [result.check for result in others[:_NAMED]] + ["..."] * (len(others) > _NAMED)
            reason += f"\n\n{len(others)} more failed: {', '.join(names)}"
        raise ConformanceError(reason, first.script)
    if report.unchecked:
        raise accel.UnsupportedError(f"nothing was checked: {report.results[0].message}")


def _versions() -> dict[str, str]:
    plugins = (entry.dist for entry in metadata.entry_points(group="accel_sdk") if entry.dist)
    libraries = map(metadata.distribution, ("numpy", "hypothesis"))
    found = {each.name: each.version for each in (*plugins, *libraries)}
    host = {"python": platform.python_version(), "system": platform.platform()}
    return dict(sorted(found.items())) | host


class _Run:
    """The suite on one device."""

    def __init__(
        self, suite: Suite, spec: str, expected: Sequence[Known], progress: Progress
    ) -> None:
        self.suite, self.spec, self.progress, self.known = suite, spec, progress, expected
        self.info: dict[str, Any] = {}
        count = min(suite.jobs or _usual_jobs(), len(suite.groups))
        self.workers = [Worker(spec, suite.level, suite.seed, suite.timeout) for _ in range(count)]
        self.idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self.futures: dict[str, list[Future[list[Result]]]] = collections.defaultdict(list)
        self.crashes: collections.Counter[str] = collections.Counter()
        self.closing = self.blocking = False

    def open(self) -> str:
        self.workers[0].start()
        self.spec, self.info = (self.workers[0].handshake[key] for key in ("spec", "info"))
        return str(self.spec)

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()

    def results(self) -> list[Result]:
        for worker in self.workers:
            self.idle.put(worker)
        with ThreadPoolExecutor(len(self.workers)) as pool:
            try:
                for layer, names in self.suite.groups:
                    self.futures[layer.name].append(pool.submit(self.batch, layer, names))
                batches = [future for each in self.futures.values() for future in each]
                return [result for future in batches for result in future.result()]
            finally:
                self.closing = True
                for worker in self.workers:
                    worker.kill()

    def prerequisites(self, layer: Layer) -> list[Result]:
        """Waits for the layers that this one needs, and those that they need."""
        results = []
        for needed in (each for each in LAYERS if each.name in layer.after):
            results += self.prerequisites(needed)
            results += [r for future in self.futures.get(needed.name, ()) for r in future.result()]
        return results

    def batch(self, layer: Layer, names: list[str]) -> list[Result]:
        results: list[Result] = []
        worker = self.idle.get()
        try:
            if not (self.closing or self.blocking):  # in the time that it would spend waiting
                worker.build(names)
            earlier, obstacle = self.prerequisites(layer), ""
            if failed := [result.check for result in earlier if result.blocks]:
                more = f" and {len(failed) - 1} more" * (len(failed) > 1)
                obstacle = f"not run, since {failed[0]}{more} failed"
            imprecise = [each.check for each in earlier if each.last_bit and not each.causes]
            for name in names:
                if self.closing:
                    break
                if self.crashes[layer.name] >= _MOST_CRASHES:
                    obstacle = f"not run, after {_MOST_CRASHES} crashes or hangs in this layer"
                if obstacle:
                    results.append(Result(name, self.spec, "blocked", obstacle))
                else:
                    worker.build(names)
                    results.append(self.marked_if_known(self.attempt(worker, name, imprecise)))
                self.blocking |= results[-1].blocks
                self.progress(results[-1])
        finally:
            self.idle.put(worker)
        return results

    def attempt(self, worker: Worker, name: str, imprecise: list[str]) -> Result:
        try:
            result = worker.run(name)
            if result.status != "failed" or self.entry(name):
                return result
            return self.blamed_on_unit(result) or worker.explain(result, imprecise)
        except accel.DeviceError as error:
            result = Result(name, self.spec, "failed", str(error))
        if self.closing or self.entry(name):
            return result
        if blamed := self.blamed_on_unit(result):
            return blamed
        self.crashes[result.layer] += 1
        try:
            worker.run(name, traced=True)  # once more, to learn which example it was
        except accel.DeviceError as error:
            script = error.script if isinstance(error, WorkerLost) else ""
            return attrs.evolve(result, script=script)
        return result

    def blamed_on_unit(self, failure: Result) -> Result | None:
        """The result for a third-party unit that fails on the reference, if it is one.

        It still fails a run that is about the unit: one on the reference, or one of units alone.
        """
        if failure.check not in self.suite.third_party:
            return None
        if not (is_reference := self.spec.partition(":")[0] == _REFERENCE):
            failure = attrs.evolve(self.on_reference(failure.check), device=self.spec)
        if failure.status != "failed":
            return None
        only_units = {layer.name for layer, _ in self.suite.groups} == {failure.layer}
        return attrs.evolve(
            failure,
            status="failed" if is_reference or only_units else "excused",
            script=failure.script or self.suite.script(failure.check, _REFERENCE),
            last_bit=False,
            unit_at_fault=True,
        )

    def on_reference(self, name: str) -> Result:
        suite = self.suite
        self.workers.append(worker := Worker(_REFERENCE, suite.level, suite.seed, suite.timeout))
        try:
            return worker.run(name)
        except WorkerLost as lost:
            return Result(name, _REFERENCE, "failed", str(lost))
        finally:
            worker.stop()

    def entry(self, name: str) -> Known | None:
        return next((each for each in self.known if each.covers(name, self.spec)), None)

    def marked_if_known(self, result: Result) -> Result:
        if result.status == "failed" and not result.script:
            result = attrs.evolve(result, script=self.suite.script(result.check, self.spec))
        if (entry := self.entry(result.check)) is None or result.status == "unsupported":
            return result
        message = "\n".join(filter(None, (entry.reason, result.message)))
        status: Status = "known" if result.status == "failed" else "fixed"
        return attrs.evolve(result, status=status, message=message)
