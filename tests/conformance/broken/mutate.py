"""Measures the suite by the mutants that it catches: `python mutate.py [--seed N] [PATTERN...]`.

Each check first runs on the sound driver, which notes the sites that it reaches. A mutant then
meets only the checks that reach its site, the likeliest first, each in a forked process that ends
at its first failure. Only the survivors of the quick level go on to the full one.
"""

import argparse
import collections
import contextlib
import fnmatch
import gc
import math
import multiprocessing
import os
import re
import signal
import sys
import time
from typing import NamedTuple

from accel_broken.mutants import mutants

import accel_sdk as accel
from accel_conformance.checks.layers import LAYERS
from accel_conformance.inputs.context import Context
from accel_conformance.oracle.compare import ConformanceError
from accel_conformance.runner.worker import run_check

TARGET = 0.97  # of the quick level
FIXED = ("memory/", "primitives/", "reductions/", "constructs/", "faults/")
"""The layers whose kernels are the same for every seed."""
_CHUNKS = 80  # of neighbouring mutants, which share a site and so the check that catches them
_PATIENCE = 10  # times a check's sound run, after which a mutant has hung it
_SYNONYMS = {"sum": "add", "max": "maximum", "min": "minimum", "matmul": "product", "while": "loop"}
_SYNONYMS |= {"load": "copy", "store": "copy", "let": "variables", "assign": "variables"}
_SYNONYMS |= {
    "constants": "constant",
    "reductions": "reduce",
    "guards": "guard",
    "indices": "index",
}
_SYNONYMS |= dict.fromkeys(["break", "continue", "return"], "exits")
_SYNONYMS |= dict.fromkeys(["upload", "download"], "transfers") | {"copies": "copy"}
_SYNONYMS |= {"around": "time", "strides": "dtypes"}
_WRONG, _CRASHED = 1, 2  # a forked check's exit statuses


class Record(NamedTuple):
    reached: collections.Counter
    seconds: float


class FailFast(Context):
    """Spends nothing on shrinking a failure, or on its script."""

    @contextlib.contextmanager
    def example(self, script):
        try:
            with super().example(str):
                yield
        except ConformanceError as failure:
            wrong = isinstance(failure.__cause__, AssertionError | accel.Error | None)
            os._exit(_WRONG if wrong else _CRASHED)


class Level:
    def __init__(self, level, seed):
        self.level, self.seed, self.device = level, seed, accel.device("broken:0,mutant=none")
        self.checks = {name: c for layer in LAYERS for name, c in layer.named(level).items()}
        self.words = {name: _words(name) for name in self.checks}
        self.depths = {name: n for n, layer in enumerate(LAYERS) for name in layer.named(level)}
        self.records, self.catchers = {}, {}

    def record(self, name):
        if name not in self.records:
            driver, start = self.device.driver, time.process_time()
            driver.reached = collections.Counter()
            result = run_check(self.checks[name], Context(self.device, name, self.level, self.seed))
            if result.status == "failed":
                raise RuntimeError(f"{name} fails on the sound driver:\n{result.message}")
            self.records[name] = Record(driver.reached, time.process_time() - start)
        return self.records[name]

    def fails(self, name, mutant):
        """A crash or a hang is a failure too, as in the suite."""
        patience = 1 + _PATIENCE * self.record(name).seconds
        if not (child := os.fork()):
            try:
                signal.setitimer(signal.ITIMER_PROF, patience)
                self.device.driver.mutant = mutant
                context = FailFast(self.device, name, self.level, self.seed)
                os._exit(run_check(self.checks[name], context).status == "failed")
            finally:
                os._exit(_CRASHED)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def catcher(self, mutant):
        """The first check that fails, if any does."""
        words, kind = _words(mutant.name), _words(mutant.site.partition(".")[0])
        serial = mutant.past and kind & {"for", "loop"}  # whose turns no array's size tells

        def promise(name):
            reached, seconds = self.records.get(name) or ({}, math.inf)
            shared = len(words & self.words[name]) + len(kind & self.words[name])
            proven = name == self.catchers.get(mutant.needs or mutant.site)
            small = reached.get(mutant.site, 0) <= mutant.past and not (serial and "/long/" in name)
            return small, not proven, -shared, self.depths[name], seconds

        for name in sorted(self.checks, key=promise):
            reached = self.record(name).reached.keys() >= {mutant.site, *mutant.needs}
            if reached and (status := self.fails(name, mutant)):
                self.catchers[mutant.needs or mutant.site] = name
                return name + {_WRONG: "", _CRASHED: " (crashed)"}.get(status, " (hung)")
        return None


def _words(name):
    return {_SYNONYMS.get(word, word) for word in re.split(r"[-/.]|(?<=atomic)_", name)}


def _adopt(level):
    global _level
    _level = level


def _fate(name):
    """In a process of the pool: what catches a mutant, and the processor time that it took."""
    start = sum(os.times()[:4])
    return _level.catcher(mutants()[name]), sum(os.times()[:4]) - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of mutants' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes; the default is one a core")
    parser.add_argument("--verbose", action="store_true", help="say what became of each mutant")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # for checks that start a process
    say = print if options.verbose else lambda *words, **_: None

    chosen = [
        m for n, m in mutants().items() if any(fnmatch.fnmatch(n, p) for p in options.patterns)
    ]
    alive = []
    for mutant in chosen:
        if evidence := mutant.evidence_of_equivalence():
            say(f"{mutant.name}: equivalent, with {evidence}", flush=True)
        else:
            alive.append(mutant)
    if not (total := len(alive)):
        parser.error("no mutant that changes a result has such a name")
    print(f"{len(chosen):,} mutants, of which {len(chosen) - total:,} change no result", flush=True)

    shares = {}
    for name in ("quick", "full"):
        level, survivors = Level(name, options.seed), []
        for check in level.checks if len(alive) > 500 else ():
            if check.startswith(FIXED):  # for so many mutants, the best order pays for the records
                level.record(check)
        gc.freeze()  # or each child's collector would copy every page
        with multiprocessing.get_context("fork").Pool(options.jobs, _adopt, [level]) as pool:
            fates = pool.imap(_fate, [mutant.name for mutant in alive], 1 + len(alive) // _CHUNKS)
            for mutant, (catcher, seconds) in zip(alive, fates, strict=True):
                say(f"{mutant.name}: {catcher or 'SURVIVES'}, {seconds:.2f} s", flush=True)
                survivors += [mutant] * (catcher is None)
        alive, caught = survivors, total - len(survivors)
        shares[name] = caught / total
        print(f"The {name} level catches {caught:,} of {total:,}: {shares[name]:.1%}")
        print(*(f"  survivor: {mutant.name}\n" for mutant in alive), sep="", end="", flush=True)
    return shares["quick"] < TARGET or shares["full"] < 1


if __name__ == "__main__":
    sys.exit(main())
