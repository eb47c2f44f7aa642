"""Times the corpus beside parallel Numba, with `fastmath` on neither side and on both."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from run import Contender, median_seconds

MODES = {"strict": False, "fastmath": True}


def serve(who: str) -> None:
    """Takes a case, a mode and a file for its result to prepare it, or nothing to time it."""
    os.environ["CORPUS_FOR"] = who
    from corpus import CASES

    if who == "numba":
        from numba import njit

        def compiled(function, fastmath):
            return njit(parallel=True, fastmath=fastmath)(function)
    else:
        from accel_sdk.lang import kernel as compiled

    run, arguments = None, ()
    for request in map(json.loads, sys.stdin):
        if not request:
            print(median_seconds(run, *arguments), flush=True)
            continue
        name, mode, path = request
        arguments, start = CASES[name].arguments(np.random.default_rng(0)), time.perf_counter()
        run = compiled(CASES[name].function, fastmath=MODES[mode])
        run(*arguments)
        seconds = time.perf_counter() - start
        np.save(path, arguments[-1])
        print(seconds, flush=True)


def measure(contenders: dict[str, Contender], name: str, mode: str, rounds: int, folder: str):
    """For each contender, the seconds of its first call, and then of a later one."""
    paths = {who: str(Path(folder, f"{who}.npy")) for who in contenders}
    first = {who: each.ask(name, mode, paths[who]) for who, each in contenders.items()}
    ours, theirs = (np.load(path).astype(float) for path in paths.values())
    tolerance = 1e-4 if np.load(paths["numba"]).dtype == np.float32 else 1e-9
    if not np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max():
        sys.exit(f"the results of {name} differ, in the mode {mode}")
    times = [[each.ask() for each in contenders.values()] for _ in range(rounds)]
    later = map(statistics.median, zip(*times, strict=True))
    return {who: (first[who], seconds) for who, seconds in zip(contenders, later, strict=True)}


def ratio(times, call: int = 1) -> float:
    return times["numba"][call] / times["accel"][call]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has Numba")
    parser.add_argument("--device", default="cpu", metavar="SPEC", help="where ours runs")
    parser.add_argument("-k", nargs="+", default=[""], help="only the kernels with such a name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="a file for the times, as JSON")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    from corpus import CASES

    results = {}
    print("| Kernel | Ours, ms | Ratio | With `fastmath`, ms | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ACCEL_DEVICE": options.device, "ACCEL_CACHE_DIR": folder}
        contenders = {
            "accel": Contender(sys.executable, "accel", __file__, **settings),
            "numba": Contender(options.peers, "numba", __file__),
        }
        try:
            for name in (name for name in CASES if any(part in name for part in options.k)):
                row = {m: measure(contenders, name, m, options.rounds, folder) for m in MODES}
                cells = (f"{1e3 * t['accel'][1]:.3g} | {ratio(t):.2f}" for t in row.values())
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
                results[name] = row
        finally:
            for contender in contenders.values():
                contender.close()
    for mode in MODES:
        later, first = ([ratio(row[mode], call) for row in results.values()] for call in (1, 0))
        mean, median = statistics.geometric_mean(later), statistics.median(first)
        print(f"{mode}: the geometric mean is {mean:.2f}, and the least {min(later):.2f}.")
        print(f"For the first call, the median is {median:.2f}, and the least {min(first):.2f}.")
    if options.out:
        options.out.write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    main()
