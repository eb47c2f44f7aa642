"""Writes random, well-typed kernels.

Every variable is declared up front and every loop counts, so a kernel stays valid, and ends, with
any of its statements left out. That is how it shrinks.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Collection, Iterator

import attrs


@attrs.frozen
class Statement:
    """`head` is some lines, and `body` is indented under the last that ends in a colon."""

    head: str
    body: tuple[Statement, ...] = ()
    otherwise: tuple[Statement, ...] = ()
    tail: str = ""

    def lines(self) -> Iterator[str]:
        yield from self.head.splitlines()
        inside = [line for statement in self.body for line in statement.lines()]
        inside += self.tail.splitlines()
        yield from (f"    {line}" for line in inside or ["pass"] * self.head.endswith(":"))
        if self.otherwise:
            yield "else:"
            yield from (f"    {line}" for each in self.otherwise for line in each.lines())

    def simpler(self) -> Iterator[Statement]:
        """This with one statement less, the largest cuts first."""
        yield from (attrs.evolve(self, body=block) for block in _shorter(self.body))
        yield from (attrs.evolve(self, otherwise=block) for block in _shorter(self.otherwise))


def _shorter(block: tuple[Statement, ...]) -> Iterator[tuple[Statement, ...]]:
    yield from (block[:n] + block[n + 1 :] for n in range(len(block)))
    for n, inner in enumerate(block):
        yield from ((*block[:n], less, *block[n + 1 :]) for less in inner.simpler())


def source(loop: Statement) -> str:
    head = "@kernel\ndef drawn(x, m, s, y, n, row_y, row_n, bins):\n    rows, cols = x.shape"
    return "\n".join(Statement(head, (loop,)).lines()) + "\n"


@attrs.frozen
class _Scope:
    reals: tuple[str, ...] = ("f", "g")  # the last two of each may be assigned
    wholes: tuple[str, ...] = ("p", "q")
    columns: tuple[str, ...] = ("0", "-1")
    looping: bool = False


class Writer:
    """`features` may hold "branches", "loops" and "nesting"."""

    def __init__(self, rng: random.Random, features: Collection[str]) -> None:
        self.rng, self.features, self.numbers = rng, features, itertools.count()

    def pick(self, *options: str) -> str:
        return self.rng.choice(options)

    def fill(self, template: str, scope: _Scope, depth: int) -> str:
        """F is a float, I an integer and C a condition."""
        makers = {"F": self.real, "I": self.whole, "C": self.condition}
        return "".join(makers[c](scope, depth) if c in makers else c for c in template)

    def real(self, scope: _Scope, depth: int) -> str:
        if depth <= 0 or self.rng.random() < 0.2:
            return self.pick(*scope.reals, f"x[i, {self.pick(*scope.columns)}]")
        template = self.pick(
            *("(F + F)", "(F - F)", "(F * F)", "(F * s)", "(F * 0.1)", "(1.5 - F)", "(F * F + F)"),
            *("(F / (1 + abs(F)))", "max(F, F)", "min(F, 2)", "-F", "sqrt(abs(F))", "floor(F)"),
            *("tanh(F)", "exp(-abs(F))", "sin(F)", "x.dtype.type(I)"),
            *["(F if C else F)"] * 2 * ("branches" in self.features),
        )
        return self.fill(template, scope, depth - 1)

    def whole(self, scope: _Scope, depth: int) -> str:
        if depth <= 0 or self.rng.random() < 0.2:
            column = self.pick(*scope.columns)
            return self.pick(*scope.wholes, f"m[i, {column}]", "m.dtype.type(i)")
        template = self.pick(
            *("(I + I)", "(I - 3)", "(I * I)", "(I // I)", "(I % I)", "(I % 5)", "(I // -2)"),
            *("(I ^ I)", "(I & 7)", "(I << 3)", "(I >> 1)", "max(I, I)", "abs(I)"),
            "m.dtype.type(F * 4)",
            *["(I if C else I)"] * ("branches" in self.features),
        )
        return self.fill(template, scope, depth - 1)

    def condition(self, scope: _Scope, depth: int) -> str:
        joined = ("(C and C)", "(C or C)", "(not C)") * (depth > 0)
        template = self.pick("F < F", "F >= 0.25", "I % 2 == 0", "I > I", "I != 1", *joined)
        return self.fill(template, scope, depth - 1)

    def block(self, scope: _Scope, depth: int, most: int = 3) -> tuple[Statement, ...]:
        return tuple(self.statement(scope, depth) for _ in range(self.rng.randint(most - 2, most)))

    def statement(self, scope: _Scope, depth: int) -> Statement:
        kind = self.pick("plain", *(sorted(self.features) * (depth > 0)))
        real, whole = self.pick(*scope.reals[-2:]), self.pick(*scope.wholes[-2:])
        k = f"k{next(self.numbers)}"
        inner = attrs.evolve(scope, columns=(*scope.columns, k, k))
        if kind == "branches":
            head = self.fill("if C:", scope, 2)
            if scope.looping and self.rng.random() < 0.5:
                return Statement(head, tail=self.pick("break", "continue"))
            return Statement(head, self.block(scope, depth - 1), self.block(scope, depth - 1, 2))
        if kind == "loops":
            counted = attrs.evolve(scope, looping=True)
            head, inner = self.rng.choice(
                [
                    (f"for {k} in range(cols):", attrs.evolve(inner, looping=True)),
                    (f"for {k} in range(cols - 1, -1, -2):", attrs.evolve(inner, looping=True)),
                    (f"for {k} in range(I & 3):", counted),
                    (f"{k} = 0\nwhile {k} < I % 4:\n    {k} += 1", counted),
                ]
            )
            return Statement(self.fill(head, scope, 1), self.block(inner, depth - 1))
        if kind == "nesting":
            each = f"for {k} in range(cols)"
            template = self.pick(
                f"{real} = sum(F {each})",
                f"{real} = {self.pick('max', 'min')}(F {each})",
                f"{whole} = m.dtype.type(sum(I {each} if C))",
                f"{whole} = m.dtype.type({self.pick('argmax', 'argmin')}(I {each}))",
            )
            return Statement(self.fill(template, inner, 1))
        template = self.pick(
            *(f"{real} = F", f"{real} += F", f"{whole} = I", f"{whole} += I"),
            *(f"{real} = F", f"atomic_add(bins, m[i, {self.pick(*scope.columns)}] & 3, I)"),
        )
        return Statement(self.fill(template, scope, 2))

    def loop(self) -> Statement:
        """The kernel's one parallel loop."""
        scope = _Scope()
        body = self.block(scope, 2, 4)
        if "nesting" in self.features:
            inner = _Scope(("f", "g", "u", "v"), ("p", "q", "a", "b"), ("j", "j", "0"))
            head = "for j in parallel(cols):\n    u, v, a, b = x[i, j], f, m[i, j], p"
            nested = Statement(head, self.block(inner, 1), tail="y[i, j] = u - v\nn[i, j] = a ^ b")
            # What the nested loop wrote must be there for all to read once it ends.
            body += (nested, Statement("q += max(n[i, cols - 1 - k] for k in range(cols))"))
        head = "for i in parallel(rows):\n    f, g, p, q = x[i, 0], x[i, -1], m[i, 0], m[i, -1]"
        return Statement(head, body, tail="row_y[i, 0], row_y[i, 1] = f, g\nrow_n[i] = p ^ q")
