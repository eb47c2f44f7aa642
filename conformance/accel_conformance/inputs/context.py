"""What a check is given: a device, a seed, a score, and hypothesis to draw and shrink with."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias, TypeVar

import attrs
import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import Flaky, HypothesisException

import accel_sdk as accel
from accel_conformance.oracle.compare import ConformanceError, Score

T = TypeVar("T")
Level: TypeAlias = Literal["quick", "full"]

SEEDS = st.integers(0, 255)
_SHRINKS = 60  # examples to try after the first failure: each may cost a build


@attrs.define
class Context:
    """One check's run on one device."""

    device: accel.Device
    name: str = ""
    level: Level = "quick"
    seed: int = 0
    score: Score = attrs.Factory(Score)
    ulps: dict[int, float] = attrs.Factory(dict)
    """For a function's plot: the worst error in ULP at each exponent of its argument."""
    limit: float = 0
    """The error in ULP that the function is allowed."""
    notes: dict[str, str] = attrs.Factory(dict)
    """What a pass does not show, by topic."""
    traced: bool = False
    """Whether this run is to find the example that crashed, so that no two may share a build."""
    watch: Callable[[Callable[[], str]], None] = lambda script: None
    """Called before each example with what writes its script, in case the process dies there."""

    def by_level(self, quick: T, full: T) -> T:
        return quick if self.level == "quick" else full

    def rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(self.name.encode()), *keys])

    @contextlib.contextmanager
    def example(self, script: Callable[[], str]) -> Iterator[None]:
        """Any error within is a failure that `script` shows, but for a declared lack."""
        self.watch(script)
        try:
            yield
        except (accel.UnsupportedError, HypothesisException):
            raise
        except ConformanceError as failure:
            failure.script = failure.script or script()
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip()}"
            raise ConformanceError(reason, script()) from error

    def explore(
        self, strategy: st.SearchStrategy[T], test: Callable[[T], object], count: int
    ) -> None:
        """Runs `test` on `count` draws, and raises the failure of the simplest that it can find."""
        failures: list[ConformanceError] = []
        since = 0

        @hypothesis.seed(int(self.rng().integers(2**63)))
        @hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            derandomize=False,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(strategy)
        def search(drawn: T) -> None:
            nonlocal since
            since += bool(failures)
            if since > _SHRINKS:
                raise _StopShrinking
            try:
                test(drawn)
            except ConformanceError as failure:
                failures.append(failure)
                raise

        try:
            search()
        except (ConformanceError, Flaky, _StopShrinking):  # a race that came and went failed too
            if not failures:
                raise
        if failures:
            raise min(reversed(failures), key=lambda failure: len(failure.script))

    def sweep(self, sizes: Iterable[T], test: Callable[[T, np.random.Generator], object]) -> None:
        """Runs `test` on each size, and at the full level twice. The first failure is raised."""
        for size, rng in itertools.product(sizes, map(self.rng, range(self.by_level(1, 2)))):
            test(size, rng)


class _StopShrinking(BaseException):
    """Passes through hypothesis, and so ends its shrinking."""
