"""What both grammars are made of: weighted productions, and the scope that they draw in."""

import collections
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

T = TypeVar("T")


class Rejected(Exception):
    """A production cannot be used here, so another is drawn."""


@attrs.define
class BaseState:
    """What all the scopes of one kernel share."""

    rng: random.Random
    weights: Mapping[str, float]
    helpers: list[str] = attrs.field(factory=list, kw_only=True)
    work: collections.Counter[tuple[str, ...]] = attrs.field(
        factory=collections.Counter, kw_only=True
    )
    """Roughly how many operations stand inside each nest of loops."""
    numbers: Iterator[int] = attrs.field(factory=itertools.count, kw_only=True)

    def weight(self, *tags: str) -> float:
        return math.prod(self.weights.get(tag, 1) for tag in tags)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"


State = TypeVar("State", bound=BaseState)


@attrs.define
class BaseScope(Generic[State]):
    state: State
    nest: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """The dimensions of all the loops around it."""
    depth: int = attrs.field(default=2, kw_only=True)
    """How much further expressions may nest."""

    def require(self, condition: object) -> None:
        if not condition:
            raise Rejected

    def pick(self, options: Sequence[T]) -> T:
        self.require(options)
        return self.state.rng.choice(options)

    def chance(self, odds: float, *tags: str) -> bool:
        return self.state.rng.random() < odds * self.state.weight(*tags)


class Choice(Generic[T]):
    """The productions of one nonterminal. A theme scales each weight by its name and its tags."""

    def __init__(self) -> None:
        self.productions: list[tuple[Callable[..., T], float, tuple[str, ...]]] = []

    def add(self, weight: float, *tags: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
        def register(production: Callable[..., T]) -> Callable[..., T]:
            self.productions.append((production, weight, (production.__name__, *tags)))
            return production

        return register

    def __call__(self, scope: BaseScope[Any], *details: Any) -> T:
        state: BaseState = scope.state
        state.work[scope.nest] += 1
        options = {p: w * state.weight(*tags) for p, w, tags in self.productions}
        while any(options.values()):
            (production,) = state.rng.choices(list(options), list(options.values()))
            try:
                return production(scope, *details)
            except Rejected:
                del options[production]
        raise Rejected
