"""The quick level reaches every site of the IR, and names the mutants that it catches there."""

from pathlib import Path

import pytest

BROKEN = Path(__file__).parents[1] / "broken"


@pytest.mark.exhaustive
def test_every_node_and_primitive_has_a_check_in_every_dtype(python):
    done = python(BROKEN / "unreached.py")
    assert (done.returncode, done.stdout.split()) == (0, []), done.stderr


def test_every_primitive_and_kind_of_node_has_mutants(python):
    code = """
from typing import get_args
from accel_broken.mutants import mutants
from accel_sdk import ir
kinds = {name.partition(".")[0] for name in mutants()}
nodes = {node.__name__.lower() for node in get_args(ir.Node)}
print(*sorted({*ir.PRIMITIVES, *nodes} - kinds))
"""
    # Their mutants go by a primitive, an exit or a loop, or as `constant` and `scalar`.
    assert (
        python("-c", code).stdout.split()
        == "apply block const exit range uniform var yield".split()
    )


def test_a_mutant_is_equivalent_only_on_evidence(python):
    done = python(BROKEN / "mutate.py", "--verbose", "add.uint8.*", "less.uint8.other-sign*")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 mutants, of which 1 change no result" in done.stdout
    assert "equivalent, with the same bits on all 65,536 operands" in done.stdout
    assert "The quick level catches 3 of 3" in done.stdout


FAILURE = """
import fnmatch, runpy, sys
from pathlib import Path
import accel_sdk as accel
from accel_broken.mutants import mutants
from accel_conformance.checks.layers import LAYERS
from accel_conformance.inputs.context import Context
from accel_conformance.runner.worker import run_check
pattern, name, path = sys.argv[1:]
device = accel.device(f"broken:0,mutant={fnmatch.filter(mutants(), pattern)[0]}")
checks = {name: check for layer in LAYERS for name, check in layer.named("quick").items()}
result = run_check(checks[name], Context(device, name))
print(result.status, result.message)
Path(path).write_text(result.script)
runpy.run_path(path, run_name="__main__")
"""


@pytest.mark.parametrize(
    ("mutant", "check", "words"),
    [
        ("floor_divide.int64.narrowed*", "primitives/floor_divide/int64", "floor_divide_of: y["),
        ("add.int16.*.past-65536", "primitives/add/int16", "add_of: y[65536]"),
        ("cast.int8.uint32.other-sign*", "primitives/cast/int8", "cast: to_uint32["),
        ("reduce.argmin.uint16.s*.past-*", "reductions/argmin/uint16", "argmin_of: "),
        ("product.float64.narrowed.past-4096", "reductions/matmul/plain/float64", "matmul: out["),
        ("scalar.float64.narrowed", "memory/scalar-dtypes", "passed: y_float64["),
        ("local.bool.not-zeroed", "constructs/dtypes/local", "local_of: y_bool["),
        ("loop.serial.gives-up.past-256", "constructs/long/while", "long_while: y[0] is 256"),
        ("parallel.top.axis1.index-wraps.past-65536", "memory/grids", "move: y[0, 65536]"),
        ("loop.serial.lost-when-repeated", "constructs/long/while", "long_while, launched again"),
        ("upload.offset-wraps.past-1048576", "memory/large-transfers", "an upload to byte"),
    ],
)
def test_a_failure_names_the_fault_with_a_short_script(python, tmp_path, mutant, check, words):
    done = python("-c", FAILURE, mutant, check, script := tmp_path / "script.py")
    assert done.stdout.startswith("failed"), done.stdout + done.stderr
    assert words in done.stdout
    assert len(script.read_text()) < 2500
    assert words in done.stderr  # as the script fails too
