"""Runs the quick level on every broken backend: `python catch.py [--fitting] [SEED...]`.

A fault is caught if a check that fits it fails, in words that point at it, with a script that
fails again. With `--fitting` only those checks run, which is much quicker: a check draws the same
alone as among the others. This folder, being on the path, makes the plugin look installed.
"""

import fnmatch
import runpy
import sys
import tempfile
from pathlib import Path

from accel_broken import FAULTS

import accel_sdk as accel
from accel_conformance.checks.layers import LAYERS
from accel_conformance.inputs.context import Context
from accel_conformance.runner.suite import Suite
from accel_conformance.runner.worker import run_check

CHECKS = {name: check for layer in LAYERS for name, check in layer.named("quick").items()}
FATAL = ("crash", "hang")


def failures(name, seed, fitting):
    spec, pattern = f"broken:0,fault={name}", FAULTS[name].check
    if fitting and name not in FATAL:
        trials = (
            Context(accel.device(spec), n, seed=seed) for n in fnmatch.filter(CHECKS, pattern)
        )
        results = (run_check(CHECKS[context.name], context) for context in trials)
        return (result for result in results if result.status == "failed")
    suite = Suite(seed=seed, select=[pattern] * fitting, timeout=8 if name == "hang" else 180)
    return suite.run([spec]).having("failed")


def fails_again(script):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "example.py")).write_text(script)
        try:
            runpy.run_path(str(path), run_name="__main__")
        except AssertionError:
            return True
    return False


def verdict(name, seed, fitting):
    fault, others = FAULTS[name], []
    for result in failures(name, seed, fitting):
        if fnmatch.fnmatch(result.check, fault.check) and fault.words in result.message:
            if "sqrt_of(" in result.script if name in FATAL else fails_again(result.script):
                return f"caught by {result.check}"
            return f"MISSED: the script of {result.check} passes"
        others.append(result.check)
    return f"MISSED, though these failed: {others[:5]}"


def main(arguments):
    missed = False
    for seed in [int(word) for word in arguments if word.isdigit()] or [0, 1, 2]:
        for name in FAULTS:
            said = verdict(name, seed, "--fitting" in arguments)
            print(f"seed {seed}: {name}: {said}", flush=True)
            missed |= said.startswith("MISSED")
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
