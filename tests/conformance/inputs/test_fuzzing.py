"""Random kernels agree with Python, reach the schedules' special paths, and report failures."""

import collections
import contextlib
import random
import re
import runpy
from pathlib import Path

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance import ConformanceError
from accel_conformance.inputs.fuzzing import (
    ARRAY_THEMES,
    THEMES,
    Argument,
    Case,
    draw,
    draw_arrays,
    shrink,
)
from accel_conformance.inputs.kernel_examples import build_together
from accel_conformance.oracle import plain_python
from accel_numpy.evaluator import _Run
from accel_opencl.dialect import OPENCL_ON_A_CPU, OPENCL_WITH_LONG_ATOMICS
from accel_sdk import ir
from accel_sdk.codegen import CpuSchedule, GpuSchedule

TOOL = Path(__file__).parents[3] / "tools" / "fuzz.py"


def cases(theme, count, budget=3000):
    for seed in range(count):
        rng = random.Random(seed)
        yield draw(rng, theme).case(rng, budget)


@pytest.mark.parametrize("theme", THEMES)
def test_numpy_gives_what_python_does(theme):
    seen = [case.check(accel.device("numpy")) for case in cases(theme, 12)]
    assert np.count_nonzero(seen) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_each_schedule_gives_what_python_does(opencl, schedule):
    device = accel.device(f"{opencl.spec},schedule={schedule}")
    drawn = [case for theme in THEMES for case in cases(theme, 1, 20_000)]
    build_together(device, [case.example() for case in drawn])
    assert np.count_nonzero([case.check(device) for case in drawn]) >= len(THEMES) - 2


@pytest.mark.parametrize("theme", THEMES)
def test_the_order_of_parallel_iterations_does_not_matter(monkeypatch, theme):
    drawn = list(cases(theme, 20, 1000))
    forwards = [case.expected for case in drawn]
    every = plain_python.NAMES["parallel"]
    monkeypatch.setitem(plain_python.NAMES, "parallel", lambda *extents: [*every(*extents)][::-1])
    np.testing.assert_equal([attrs.evolve(case).expected for case in drawn], forwards)


def array_cases(theme, count):
    for seed in range(count):
        rng = random.Random(seed)
        yield draw_arrays(rng, theme).case(rng, 3000)


@pytest.mark.parametrize("theme", ARRAY_THEMES)
def test_kernels_in_numpy_give_what_numpy_does_and_few_are_refused(theme):
    seen = []
    for case in array_cases(theme, 30):
        with contextlib.suppress(accel.KernelError):
            seen.append(case.check(accel.device("numpy")))
    assert np.count_nonzero(seen) >= 24


@pytest.mark.parametrize("theme", ARRAY_THEMES)
def test_the_order_of_iterations_over_rows_does_not_matter(monkeypatch, theme):
    drawn = list(array_cases(theme, 100))
    forwards = [case.expected for case in drawn]
    monkeypatch.setitem(plain_python.NAMES, "parallel", lambda n: range(n)[::-1])
    np.testing.assert_equal([attrs.evolve(case).expected for case in drawn], forwards)
    assert sum(bool(each) and None not in each for each in forwards) >= 95


def test_a_wrong_returned_value_is_a_failure():
    source = "@kernel\ndef drawn(x, n):\n    return x[-1], x[x > 0] + 1\n"
    case = Case(source, (Argument("x", "int32", ("n",)),), {"n": 9}, wraps=True)
    assert case.check(accel.device("numpy"))
    case.expected[0][plain_python.RESULT][1][0] += 1
    with pytest.raises(ConformanceError, match=r"result\[1\]\[0\] is"):
        case.check(accel.device("numpy"))


CPU = CpuSchedule(dialect=OPENCL_ON_A_CPU, cores=2)
GPU = GpuSchedule(
    dialect=OPENCL_WITH_LONG_ATOMICS, cores=2, max_group_size=256, local_bytes=1 << 16
)


@pytest.mark.parametrize(
    ("theme", "schedule", "marks"),
    [
        ("elementwise", CPU, ["after batch_random_bits"]),
        ("elementwise", GPU, ["_pack"]),
        ("transposes", CPU, ["after tile_transposes", "_transposed", "streaming"]),
        ("scatter", CPU, ["after privatise_atomics", "after defer_atomics", "buffer due"]),
        ("scatter", GPU, ["_copy", "global_add"]),
        ("sweeps", CPU, ["after transpose_short_rows"]),
        ("columns", CPU, ["after vectorise_outer_loops", "state_lanes", "for block'"]),
        ("locals", CPU, [r"own\d+_lanes"]),
        ("nests", CPU, [r"dense_x\d", r"dense_y\d"]),
        ("teams", GPU, ["_across256", "_across32", "GLOBAL_MEM_FENCE"]),
        ("products", CPU, ["packed_left"]),
        ("products", GPU, ["_tile64"]),
        ("steps", GPU, ["_reduce", "_merge", "again_slot"]),
    ],
    ids=lambda value: type(value).__name__ if hasattr(value, "dialect") else str(value),
)
def test_a_theme_reaches_the_paths_that_it_is_for(theme, schedule, marks, monkeypatch, capsys):
    monkeypatch.setenv("ACCEL_DUMP_IR", "*")
    for case in cases(theme, 40):
        source = schedule.generate([case.example().bind(accel.device("numpy"))[0].program]).source
        source += capsys.readouterr().err
        if not (marks := [mark for mark in marks if not re.search(mark, source)]):
            break
    assert not marks


def test_every_kind_of_statement_is_drawn():
    found = collections.Counter()
    for case in cases("anything", 60):
        found.update(map(type, ir.walk(case.example().bind(accel.device("numpy"))[0].program.body)))
    assert set(found) >= set(ir.Stmt.__args__)


def test_the_oracle_declines_a_sum_that_depends_on_its_order():
    source = "def drawn(y, n):\n    y[0] = sum(np.float32(2**k) for k in range(n)) > 0"
    assert plain_python.results(source, {"y": np.zeros(1, bool), "n": 20})["y"].all()
    with pytest.raises(plain_python.Undefined, match="rounded"):
        plain_python.results(source, {"y": np.zeros(1, bool), "n": 30})


@pytest.mark.parametrize("array", ["y", "local(3, np.int8)"])
def test_the_oracle_does_not_wrap_the_last_index_of_nothing(array):
    source = f"def drawn(y, n):\n    {array}[n - 1] = 1"
    assert plain_python.results(source, {"y": np.zeros(3), "n": 1}) is not None
    assert plain_python.results(source, {"y": np.zeros(3), "n": 0}) is None


def test_an_index_out_of_range_must_raise_on_the_device_too(monkeypatch):
    source = "@kernel\ndef drawn(y, at, m):\n    for i in parallel(m):\n        y[i] = at[at[i]]\n"
    arguments = Argument("y", "int32", ("m",)), Argument("at", "int32", ("m",), below="m")
    case = Case(source, arguments, {"m": 9}, stray=True)
    assert case.expected == [None, None]
    case.check(accel.device("numpy"))
    monkeypatch.setattr(_Run, "store", lambda self, node: None)
    with pytest.raises(ConformanceError, match="no IndexError"):
        case.check(accel.device("numpy"))


def test_a_failure_shrinks_to_a_script_that_fails_again(monkeypatch, tmp_path):
    def fails(case):
        try:
            case.check(accel.device("numpy"))
        except accel.Error as error:
            return isinstance(error, ConformanceError)
        return False

    longest = _Run.longest
    monkeypatch.setattr(_Run, "longest", lambda self, count: min(longest(self, count), 8))
    case = next(c for c in cases("teams", 20) if c.source.count("\n") > 12 and fails(c))
    small = shrink(case, fails, 200)
    assert small.source.count("\n") <= 6
    assert max(small.sizes.values()) <= 9
    (path := tmp_path / "again.py").write_text(small.script("numpy"))
    with pytest.raises(ConformanceError, match="but Python gives"):
        runpy.run_path(str(path))


def test_the_tool_passes_a_sound_device(python):
    done = python(TOOL, "numpy", "--minutes", 0, "--seed", 0)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"numpy: 6 kernels, \d\d runs, 0 failures", done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "words"),
    [("ctypes.string_at(0)", "crash: Segmentation fault"), ("time.sleep(999)", "hang: no answer")],
    ids=["crash", "hang"],
)
def test_the_tool_outlives_its_device(python, tmp_path, fate, words):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes, time\nfrom accel_numpy.evaluator import _Run\n"
        f"_Run.store = lambda self, node: {fate}\n"
    )
    options = "--seed", 0, "--failures", 2, "--builds", 0, "--patience", 10
    done = python(TOOL, "numpy", *options, path=[tmp_path])
    assert done.returncode == 1
    assert done.stdout.count(words) == done.stdout.count(".check(device)") == 2
