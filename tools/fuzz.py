"""Runs random kernels on devices, and compares each with its own text under plain Python.

A device runs in a process of its own, so a crash or a hang is one more failure to report. Each
failure is shrunk, and printed as a script that shows it again.
"""

import argparse
import collections
import itertools
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
import warnings
from typing import NamedTuple

import accel_sdk as accel
from accel_conformance.inputs.fuzzing import (
    ARRAY_THEMES,
    THEMES,
    draw,
    draw_arrays,
    draw_gradient,
    shrink,
)
from accel_conformance.inputs.kernel_examples import build_together
from accel_sdk.frontend.gradients import checkpoints, sweeps
from accel_sdk.runtime.backends import tuning

ALL_THEMES = [*THEMES, *ARRAY_THEMES]
BATCH = 6  # kernels to a build
# The runs of each kernel: how many operations each may take, and which size is to be long.
RUNS = [(3_000, ""), (20_000, "m"), (20_000, "n"), *itertools.product((100_000,), "mnd")]
RUNS += [(400_000, "m"), (400_000, "n")]
ORACLE_SECONDS = 20
BATCHES_PER_PROCESS = 50  # drivers keep what they have built
# Each schedule gets every theme, and more of those that it has the most code for.
FAVOURITES = {
    "CpuSchedule": {"sweeps": 3, "locals": 5, "columns": 2, "nests": 6, "stencils": 4},
    "GpuSchedule": {"choices": 9, "teams": 2, "elementwise": 2},
}
# Most builds get other thresholds: those of other machines, or ones that Python can reach.
SETTINGS = {
    "vector_bytes": (16, 32, 64),
    "chunk": (64, 4096),
    "lanes": (64, 512, 4096),
    "tile": (16, 64),
    "cache_bytes": (0, 1 << 25),
    "own_cache_bytes": (1 << 9, 1 << 12, 1 << 15),
    "items": (32, 32, 32, 64),
    "waves": (1, 8),
    "long_row": (2, 8, 32),
}
# Likewise for gradients, so that a short loop gets checkpoints, and too few of them.
GRADIENT_SETTINGS = {
    "sweeps._SHORT_LOOP": (0, 0, 3),
    "sweeps._PRIVATE_LOOP": (0, 0, 3),
    "checkpoints.FEWEST_SLOTS": (2, 2, 3),
    "checkpoints._USUAL_SLOTS": (2, 3, 5),
    "checkpoints._MOST_COPIES": (2, 4, 200),
}
GRADIENT_RUNS = [(600, ""), (3_000, "n"), (3_000, "d")]


class Failure(NamedTuple):
    kind: str
    message: str


def setup(settings):
    """The lines that put `settings` into effect."""
    knobs = {name: value for name, value in settings.items() if name in SETTINGS}
    lines = [f"{name} = {value}" for name, value in settings.items() if name not in knobs]
    if lines:
        lines.insert(0, "from accel_sdk.frontend.gradients import checkpoints, sweeps")
    if knobs:
        lines += "from accel_sdk.runtime.backends import tuning", f"tuning.attempt(device, {knobs})"
    return lines


def python_finishes(case):
    """A case's cost is only estimated, and a slow oracle must not pass for a device that hangs."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.alarm(ORACLE_SECONDS)
        return case.is_defined()
    except KeyboardInterrupt:
        return False
    finally:
        signal.alarm(0)


def serve(spec, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    device, current = accel.device(spec), {}
    schedule = getattr(device.driver, "schedule", None)
    knobs = [name for name in SETTINGS if hasattr(schedule, name)]
    pipe.send((type(schedule).__name__, knobs, device.info.fetching_atomics))
    usual = {module: dict(vars(module)) for module in (checkpoints, sweeps)}
    warnings.simplefilter("error")  # such as one of a race, where there is none
    while True:
        settings, work = pipe.recv()
        if settings != current:
            if knobs:
                tuning.attempt(device, {})
            for module, names in usual.items():
                vars(module).update(names)
            exec("\n".join(setup(current := settings)), {"device": device})
        try:
            if isinstance(work, list):
                pipe.send(build_together(device, [case.example() for case in work]))
            else:
                pipe.send(work.check(device) if python_finishes(work) else 0)
        except Exception as error:
            pipe.send(Failure(type(error).__name__, str(error).strip()))


class Worker:
    """A process starts when one is needed, and again after one is lost."""

    def __init__(self, spec, patience):
        self.spec, self.patience, self.process = spec, patience, None
        self.start()

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.spec, theirs), daemon=True)
        self.process.start()
        theirs.close()
        try:
            self.schedule, self.knobs, self.fetches = self.pipe.recv()
        except EOFError:
            sys.exit(f"cannot open {self.spec}")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def ask(self, settings, work):
        """Builds a list of cases, or checks one."""
        if not self.process:
            self.start()
        try:
            self.pipe.send((settings, work))
            if self.pipe.poll(self.patience * (BATCH if isinstance(work, list) else 1)):
                return self.pipe.recv()
            failure = Failure("hang", f"no answer in {self.patience:g} s")
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            failure = Failure("crash", signal.strsignal(-code) if code < 0 else f"status {code}")
        self.stop()
        return failure


def report(worker, settings, case, failure, builds):
    def fails(smaller):
        nonlocal failure
        outcome = worker.ask(settings, smaller)
        if same := isinstance(outcome, Failure) and outcome.kind == failure.kind:
            failure = outcome
        return same

    if builds:
        case = shrink(case, fails, builds // 10 if failure.kind == "hang" else builds)
    script = case.script(worker.spec, *setup(settings))
    print(f"\n# {failure.kind}: {failure.message}".replace("\n", "\n# ")[3:], script, sep="\n")


def themes(names, schedule):
    """Without end, and evenly spread."""
    shares = {name: FAVOURITES.get(schedule, {}).get(name, 1) for name in names}
    turns = sorted(
        ((n + 0.5) / share, name) for name, share in shares.items() for n in range(share)
    )
    return itertools.cycle(name for _, name in turns)


def fuzz(spec, options):
    """Gives the number of failures."""
    worker, counts = Worker(spec, options.patience), collections.Counter()
    start, drawn = time.monotonic(), themes(options.themes, worker.schedule)
    for batch in itertools.count(1):
        rng = random.Random(f"{options.seed} {batch}")
        settings = {name: rng.choice(SETTINGS[name]) for name in worker.knobs if batch % 4}
        programs = [
            draw_arrays(rng, theme)
            if theme in ARRAY_THEMES
            else draw(rng, theme, fetches=worker.fetches)
            for theme in itertools.islice(drawn, BATCH)
        ]
        runs = [
            [p.case(rng, budget, 2 * (rng.random() > 0.01), long) for budget, long in RUNS]
            for p in programs
        ]
        worker.ask(settings, [case for cases in runs for case in cases])
        for cases in runs:
            counts["kernels"] += 1
            for case in cases:
                outcome = worker.ask(settings, case)
                if case.wraps and isinstance(outcome, Failure) and outcome.kind == "KernelError":
                    counts["refusals"] += 1
                    if options.refusals:
                        report(worker, settings, case, outcome, options.builds)
                    break
                counts["runs"] += outcome != 0
                if isinstance(outcome, Failure):
                    counts["failures"] += 1
                    print(f"{spec}: {outcome.kind} after {time.monotonic() - start:.0f} s")
                    report(worker, settings, case, outcome, options.builds)
                    break
            if counts["failures"] >= options.failures:
                break
        late = time.monotonic() - start > 60 * options.minutes
        if late or counts["failures"] >= options.failures:
            break
        if batch % BATCHES_PER_PROCESS == 0:
            worker.stop()
    worker.stop()
    totals = (f"{counts[n]:,} {n}" for n in ("kernels", "runs", "failures", "refusals"))
    print(f"{spec}: {', '.join(totals)}")
    return counts["failures"]


def fuzz_gradients(spec, options):
    """Gives the number of failures. A kernel is right if a run is decided, and none is wrong."""
    worker, counts = Worker(spec, options.patience), collections.Counter()
    reasons, drawn = collections.Counter(), themes(options.themes, None)
    for number, theme in enumerate(itertools.islice(drawn, options.count), 1):
        rng = random.Random(f"{options.seed} {number}")
        choices = {name: SETTINGS[name] for name in worker.knobs} | GRADIENT_SETTINGS
        settings = {name: rng.choice(each) for name, each in choices.items() if rng.random() < 0.85}
        verdict = "undecided"
        for case in draw_gradient(rng, theme, GRADIENT_RUNS, fetches=worker.fetches):
            outcome = worker.ask(settings, case)
            if isinstance(outcome, Failure):
                verdict = "refused" if outcome.kind == "KernelError" else "wrong"
                if verdict == "refused":
                    reasons[reason(outcome)] += 1
                if verdict == "wrong" or options.refusals:
                    print(f"{spec}: {outcome.kind} in kernel {number}")
                    report(worker, settings, case, outcome, options.builds)
                break
            verdict = "right" if outcome else verdict
        counts[verdict] += 1
        if counts["wrong"] >= options.failures:
            break
        if number % (BATCH * BATCHES_PER_PROCESS) == 0:
            worker.stop()
    worker.stop()
    for text, count in reasons.most_common():
        print(f"{count:5} refused: {text}")
    totals = (f"{counts[n]:,} {n}" for n in ("right", "undecided", "refused", "wrong"))
    print(f"{spec}: {counts.total():,} gradients: {', '.join(totals)}")
    return counts["wrong"]


def reason(refusal):
    """Without the names in it, so that refusals of one kind are counted together."""
    return re.sub(r"`\w*\d[^`]*`", "…", refusal.message.splitlines()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", help="specs; by default, every device")
    parser.add_argument("--minutes", type=float, default=5, help="for each device")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--themes", nargs="+", choices=ALL_THEMES, default=ALL_THEMES)
    parser.add_argument("--failures", type=int, default=3, help="leave a device after this many")
    parser.add_argument("--builds", type=int, default=100, help="to spend on shrinking a failure")
    parser.add_argument("--patience", type=float, default=120, help="seconds until it is a hang")
    parser.add_argument("--refusals", action="store_true", help="show each kernel that is refused")
    parser.add_argument("--gradients", action="store_true", help="check the kernels' gradients")
    parser.add_argument("--count", type=int, default=1000, help="of gradients, for each device")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"seed {options.seed}")
    with tempfile.TemporaryDirectory() as folder:  # what is built once would only flood the caches
        os.environ.update(ACCEL_CACHE_DIR=folder, POCL_CACHE_DIR=folder, ACCEL_VERIFY_IR="1")
        specs = options.devices or [device.spec for device in accel.devices()]
        run = fuzz_gradients if options.gradients else fuzz
        return any([run(spec, options) for spec in specs])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
