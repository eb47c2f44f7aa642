"""Makes kernels from text, and writes that text at random."""

import hashlib
import itertools
import linecache
import math
import random
import textwrap
import types

import numpy as np

from accel_sdk import lang


def define(text, name="k", **names):
    """What `text` calls `name`, with `lang`, `np` and `math` already imported."""
    text = textwrap.dedent(text).lstrip("\n")
    file = f"<kernel {hashlib.sha1(text.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {
        "np": np,
        "math": math,
        **{each: getattr(lang, each) for each in lang.__all__},
        **names,
    }
    exec(compile(text, file, "exec"), scope)
    return scope[name]


def undecorated(kernel):
    """The kernel's text as real Python and NumPy run it."""

    def parallel(*extents):
        axes = extents[0] if isinstance(extents[0], tuple) else extents
        ranges = [each if isinstance(each, range) else range(each) for each in axes]
        return ranges[0] if axes is extents and len(axes) == 1 else itertools.product(*ranges)

    scope = kernel.function.__globals__ | {"parallel": parallel, "local": np.zeros}
    return types.FunctionType(kernel.function.__code__, scope)


HELPERS = """
@function
def first_above(v, limit):
    for k in range(len(v)):
        if v[k] > limit:
            return k, v[k]
    return -1, v.dtype.type(0)

@function
def halvings(n):
    count = 0
    while n > 1 and count < 5:
        n, count = n // 2, count + 1
    return count
"""

# For each kind of value: how it is cast, and the spellings that give one from others.
# F and I have the arrays' dtypes, W is a Python int, R a Python float and B a truth.
CASTS = {"F": "a.dtype.type", "I": "b.dtype.type", "W": "int", "R": "float", "B": "bool"}
FORMS = {
    "F": """{F} + {F}; {F} - {R}; {F} * {F}; {W} * {F}; {F} / {F}; {F} // {F}; {F} % {R}; -{F};
        abs({F}); max({F}, {F}); min({F}, {R}, {F}); sqrt({F}); floor({F}); np.round({F}); {F} ** 2;
        {F} if {B} else {F}; a.dtype.type({I}); a.dtype.type({I} * {F}); a.dtype.type({R});
        clip({F}, -2, 3); {F} * {B}; first_above(v, {F})[1]; {F} or {F}; np.sign({F});
        a.dtype.type(random_uniform(m, {W} & 255)); a.dtype.type(np.float16({F}))""",
    "I": """{I} + {I}; {I} - 3; {I} * {I}; {I} // {I}; {I} % {I}; {I} // 3; -{I}; ~{I}; abs({I});
        {I} & {I}; {I} | 5; {I} ^ {I}; {I} << {I}; {I} >> {I}; {I} << 2; max({I}, {I}); {I} ** {I};
        {I} if {B} else {I}; b.dtype.type({F}); {I} + {B}; {I} and {I}; divmod({I}, {I})[1];
        b.dtype.type(random_bits({I}, {W} & 255))""",
    "W": """{W} + {W}; {W} - {W}; {W} * {W}; {W} // {W}; {W} % {W}; -{W}; min({W}, {W}); int({I});
        int({F}); {W} if {B} else {W}; halvings({W}); first_above(v, {R})[0]; {W} >> 1; int({B});
        round({F}); math.floor({F}); math.ceil({R}); int(max({I}, {W} + int({I})))""",
    "R": "{R} + {R}; {R} * {W}; {W} / {W}; float({F}); {R} if {B} else {R}; abs({R}); float({I})",
    "B": """{F} < {F}; {F} >= {R}; {I} == {I}; {I} > {W}; {W} != {W}; {W} <= {W} < {W}; not {B};
        {B} and {B}; {B} or {B}; {B} ^ {B}; isnan({F}); isfinite({F}); {W} in (0, 2); bool({I})""",
}
LITERALS = {"W": "0 1 2 -3 m rows cols", "R": "0.5 -1.25 0.1 s", "B": "flag True"}


class Author:
    """Writes a kernel whose result does not depend on the order of iterations or of sums."""

    def __init__(self, seed):
        self.random, self.count, self.lines = random.Random(seed), 0, []
        self.names = {kind: LITERALS.get(kind, "").split() for kind in FORMS}
        self.rows, self.cols, self.mutable, self.own, self.private = [], [], [], [], []

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def scoped(self, write):
        """Names that `write` adds are forgotten after it."""
        lists = (*self.names.values(), self.rows, self.cols, self.mutable, self.own, self.private)
        saved = [list(each) for each in lists]
        result = write()
        for each, before in zip(lists, saved, strict=True):
            each[:] = before
        return result

    def index(self, known, extent, depth):
        if known and self.random.random() < 0.8:
            return self.pick("{0}", "{0}", "{1} - 1 - {0}", "{0} // 2").format(
                self.pick(*known), extent
            )
        return f"{self.value('W', depth - 1)} % {extent}"

    def element(self, kind, depth):
        column = self.index(self.cols, "cols", depth)
        if self.own and self.random.random() < 0.15:
            return f"{'y' if kind == 'F' else 'z'}[{self.own[-1]}]"
        if kind == "F" and self.random.random() < 0.3:
            return self.pick(
                f"v[{column}]", "v[-1]", *(f"{p}[abs({column}) % 3]" for p in self.private)
            )
        return f"{'a' if kind == 'F' else 'b'}[{self.index(self.rows, 'rows', depth)}, {column}]"

    def loop(self, name, depth):
        """A range for `name`, which is then a valid column."""
        bound = self.index(self.cols, "cols", depth)
        spans = ("cols", "cols", bound, f"{bound}, cols", "cols - 1, -1, -1", "0, cols, 2")
        self.cols.append(name)
        self.names["W"].append(name)
        return f"range({self.pick(*spans)})"

    def reduction(self, kind, depth):
        name, tests = self.fresh("k"), ""
        clause = f"for {name} in {self.loop(name, depth)}"
        if kind == "W":
            term = self.value(self.pick("F", "I"), depth - 1)
            return f"{self.pick('argmax', 'argmin')}({term} {clause})"
        if self.random.random() < 0.2:
            self.rows.append(row := self.fresh("r"))
            clause += f" for {row} in range(rows)"
        if self.random.random() < 0.3:
            tests = f" if {self.value('B', depth - 1)}"
        term, op = self.value(kind, depth - 1), self.pick("sum", "sum", "max", "min")
        if kind == "F":  # exact in any order, and with no zero whose sign could win a tie
            term = f"floor(clip({term}, -99, 99)) * v[{name}]" if op == "sum" else f"{term} + 0.0"
        return f"{CASTS[kind]}({op}({term} {clause}{tests}))"

    def value(self, kind, depth=2):
        chance = self.random.random()
        if depth > 0 and chance < 0.12 and kind in "FIW":
            return self.scoped(lambda: self.reduction(kind, depth))
        if depth > 0 and chance < 0.75:
            form = self.pick(*FORMS[kind].split(";")).strip()
            first, *parts = form.split("{")
            return f"({first}{''.join(self.value(p[0], depth - 1) + p[2:] for p in parts)})"
        if kind in "FI" and (not self.names[kind] or self.random.random() < 0.6):
            return self.element(kind, depth)
        return f"({self.pick(*self.names[kind][-5:], *self.names[kind])})"

    def block(self, head, indent, exits, prepare=lambda: None):
        def write():
            self.lines.append("    " * indent + head())
            prepare()
            for _ in range(self.random.randint(1, 3)):
                self.statement(indent + 1, exits)
            self.store(indent + 1)
            if exits and self.random.random() < 0.1:
                self.lines.append("    " * (indent + 1) + self.pick(*exits))

        self.scoped(write)

    def store(self, indent):
        if self.own:
            array, kind = self.pick("yF", "zI")
            text = f"{array}[{self.own[-1]}] {self.pick('=', '+=', '+=')} {self.value(kind)}"
        else:
            text = f"atomic_add(h, {self.value('W', 1)} % len(h), {self.value('I')})"
        self.lines.append("    " * indent + text)

    def parallel(self, indent):
        row, column = self.fresh("i"), self.fresh("j")
        nested = bool(self.rows)
        both = not nested and self.random.random() < 0.4

        def enter():
            self.mutable.clear()
            self.private.clear()
            if not nested:
                self.rows.append(row)
            self.cols += [column] * (nested or both)
            self.names["W"] += [row] * (not nested) + [column] * (nested or both)
            self.own.append(f"{self.rows[0]}, {column if nested or both else 0}")

        head = f"{column} in parallel(cols)" if nested else f"{row} in parallel(rows)"
        head = f"{row}, {column} in parallel(rows, cols)" if both else head
        self.block(lambda: f"for {head}:", indent, ["continue"], enter)

    def statement(self, indent, exits):
        def line(text):
            self.lines.append("    " * indent + text)

        choices = ["let", "let", "store"] + ["assign"] * 3 * bool(self.mutable)
        choices += ["exit"] * bool(exits) + ["local"] * bool(self.own)
        if indent < 4:
            choices += ["if", "if", "for", "while"]
            choices += ["parallel"] * (5 if not self.own else 2 * self.own[-1].endswith(" 0"))
        match self.pick(*choices):
            case "let":
                kind, name = self.pick(*"FFIIWRB"), self.fresh("t")
                line(f"{name} = {self.value(kind, 3)}")
                self.names[kind].append(name)
                self.mutable.append((name, kind))
            case "assign":
                name, kind = self.pick(*self.mutable)
                line(f"{name} {'=' if kind == 'B' else self.pick('=', '+=')} {self.value(kind)}")
            case "store":
                self.store(indent)
            case "local":
                line(f"{(name := self.fresh('p'))} = local(3, a.dtype)")
                line(f"{name}[{self.value('W')} % 3] = {self.value('F')}")
                self.private.append(name)
            case "exit":
                line(f"if {self.value('B')}: {self.pick(*exits)}")
            case "if":
                self.block(lambda: f"if {self.value('B')}:", indent, exits)
                if self.random.random() < 0.5:
                    self.block(lambda: "else:", indent, exits)
            case "for":
                name = self.fresh("k")
                self.block(
                    lambda: f"for {name} in {self.loop(name, 1)}:", indent, ["break", "continue"]
                )
            case "while":
                line(f"{(name := self.fresh('w'))} = 0")
                head = f"while {name} < 3 and {self.value('B')}:"
                self.block(
                    lambda: head, indent, ["break", "continue"], lambda: line(f"    {name} += 1")
                )
            case "parallel":
                self.parallel(indent)

    def text(self):
        for _ in range(self.random.randint(0, 2)):
            self.statement(1, ["return"] * (self.random.random() < 0.3))
        self.parallel(1)
        head = "@kernel\ndef k(a, b, v, y, z, h, s, m, flag):\n    rows, cols = a.shape\n"
        return HELPERS + head + "\n".join(self.lines) + "\n"


def arguments(seed, turn=0):
    """For an `Author`'s kernel. Another `turn` changes only the arrays' contents."""
    form, rng = np.random.default_rng(seed), np.random.default_rng([seed, turn])
    shape = [(1, 1), (2, 11), (3, 5), (11, 2), (2, 19)][form.integers(5)]
    real, whole = form.choice(["f4", "f4", "f8"]), form.choice("i1 u1 i2 u2 i4 u4 i8 u8".split())
    a = (rng.normal(size=shape) * 3).astype(real)
    odd = rng.choice([np.nan, np.inf, -np.inf, -0.0, 0.0, 1e30, 2.0], shape)
    a = np.where(rng.random(shape) < 0.15, odd.astype(real), a)
    b = rng.choice(
        [*range(-3, 9), np.iinfo(whole).max >> 1, 1 << np.dtype(whole).itemsize * 8 - 2], shape
    )
    v = rng.integers(-4, 5, shape[1]).astype(real)
    outputs = np.ones(shape, real), np.ones(shape, whole), np.zeros(3, np.int64)
    return (
        a,
        b.astype(whole),
        v,
        *outputs,
        float(form.normal()),
        int(form.integers(9)),
        bool(form.integers(2)),
    )
