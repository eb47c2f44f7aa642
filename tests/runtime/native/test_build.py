"""Hand-written OpenCL: templates, signatures and launches."""

import subprocess
import sys

import numpy as np
import pytest

import accel_sdk as accel

SOURCE = """
typedef {{ dtype }} real;
typedef struct { int count; float gain; } Settings;

__kernel void scale(__global const real *x, __global real *y, real gain, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = gain * x[i] + {{ offset }};
}

__kernel void lookup(__global int *y, __constant int *table, __local int *tile) {
    int i = get_local_id(0);
    tile[i] = table[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = tile[get_local_size(0) - 1 - i];
}

__kernel void packed(__global float4 *y, Settings settings, float2 pair, uchar small) {
    y[get_global_id(0) + get_global_size(0) * get_global_id(1)] =
        (float4)(settings.count, settings.gain, pair.y, small);
}
"""
SETTINGS = np.dtype([("count", "i4"), ("gain", "f4")])
ONE = {"groups": 1, "group_size": 8}


@pytest.fixture(scope="module")
def program(opencl):
    return opencl.build(SOURCE, dtype=np.float32, offset=1)


@pytest.fixture
def x(opencl):
    return opencl.array(np.arange(8, dtype=np.float32))


@pytest.mark.parametrize("gain", [2, 2.0, np.float64(2), np.float32(2), np.int8(2)])
def test_numbers_take_the_type_of_their_parameter(opencl, program, x, gain):
    y = opencl.zeros(8)
    program.bind("scale", x, y, gain, np.int64(7), **ONE)()
    assert y.numpy().tolist() == [1, 3, 5, 7, 9, 11, 13, 0]


@pytest.mark.parametrize("start", [0, 3, 32, 256])
def test_a_view_at_any_offset_is_a_pointer_to_its_first_element(opencl, program, start):
    host = np.arange(300, dtype=np.float32)
    whole = opencl.array(host)
    part = whole[start : start + 8]
    program.bind("scale", part, part, 2, 8, **ONE)()
    host[start : start + 8] = 2 * host[start : start + 8] + 1
    assert np.array_equal(whole.numpy(), host)


def test_each_step_keeps_its_own_constants(opencl, program):
    a, b, live = opencl.zeros(8, np.int32), opencl.zeros(8, np.int32), opencl.zeros(8, np.int32)
    first = program.bind("lookup", a, shared=32, constants={"table": list(range(8))}, **ONE)
    second = program.bind("lookup", b, shared=32, constants={"table": live}, **ONE)
    live[...] = 5
    second(), first()
    assert (a.numpy().tolist(), b.numpy().tolist()) == (list(range(8))[::-1], [5] * 8)


def test_structs_and_vectors_go_by_value_on_a_grid_of_two_dimensions(opencl, program):
    y, settings = opencl.zeros((3, 2, 4)), np.array((3, 0.5), SETTINGS)
    program.bind("packed", y, settings, (1, 7), 200, groups=(2, 3), group_size=1)()
    assert (y.numpy() == [3, 0.5, 7, 200]).all()


def test_no_groups_is_no_work(opencl, program):
    empty = opencl.empty(0)
    program.bind("scale", empty, empty, 1, 0, groups=0, group_size=8)()
    assert empty.numpy().shape == (0,)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda d, x: (x, x, 1), TypeError, r"const real \* x, .* takes 4 arguments, not 3"),
        (lambda d, x: (d.zeros(8, "f8"), x, 1, 8), TypeError, "`x` .* float64, not of float32"),
        (lambda d, x: (x.numpy(), x, 1, 8), TypeError, "`x` .* pass device.array"),
        (lambda d, x: (x, x[::2], 1, 4), ValueError, "`y` .* strides"),
        (lambda d, x: (x, x, x, 8), TypeError, "`gain` is real, .* pass a number"),
        (lambda d, x: (x, x, 1, 8.0), TypeError, "`n` is int, .* the float 8.0"),
        (lambda d, x: (x, x, 1, 2**31), OverflowError, "`n` is int"),
        (lambda d, x: (x, accel.device("numpy").zeros(8), 1, 8), ValueError, "`y` is on numpy"),
        (lambda d, x: (x, d.array(np.frombuffer(bytes(32), "f4"), copy=False), 1, 8),
         ValueError, "`y` .* read-only"),
    ],
)  # fmt: skip
def test_a_wrong_argument_is_refused_by_name(opencl, program, x, change, error, message):
    with pytest.raises(error, match=message) as caught:
        program.bind("scale", *change(opencl, x), **ONE)
    assert isinstance(caught.value, accel.Error)


def test_wrong_launches_are_refused(opencl, program, x):
    y, table = opencl.zeros(8, np.int32), {"table": np.zeros(8, np.int32)}
    for message, call in {
        "no kernel called `scal`; it has: .*lookup": lambda: program.bind("scal", **ONE),
        "at most": lambda: program.bind("scale", x, x, 1, 8, groups=1, group_size=1 << 20),
        "not empty": lambda: program.bind("scale", x, x, 1, 8, groups=1, group_size=0),
        "bytes of `tile`": lambda: program.bind("lookup", y, constants=table, **ONE),
        "dynamic shared": lambda: program.bind("lookup", y, constants=table, shared=1 << 40, **ONE),
        "called `tabel`": lambda: program.bind("lookup", y, constants={"tabel": y}, **ONE),
        "float32, not of int32": lambda: program.bind("lookup", y, x, shared=32, **ONE),
        "has 8 bytes": lambda: program.bind("packed", x, np.int32(1), (1, 2), 3, **ONE),
        "aligned to 16": lambda: program.bind(
            "packed", x[1:], np.zeros(1, SETTINGS), (1, 2), 3, **ONE
        ),
        "overlaps": lambda: program.bind("scale", x[:7], x[1:], 1, 7, **ONE)(),
    }.items():
        with pytest.raises(accel.Error, match=message):
            call()


def test_programs_are_cached_by_their_rendered_text(opencl, program):
    assert opencl.build(SOURCE.replace("{{ offset }}", "1"), dtype="float", unused=0) is program


def test_another_process_gets_the_signatures_from_the_disk_cache(opencl, program):
    script = f"""
import pyopencl as cl, accel_sdk as accel, accel_opencl.native
accel_opencl.native._introspect = lambda *_: exit("built again")
print(accel.device("opencl").build({SOURCE!r}, dtype="float", offset=1).kernels)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == (repr(program.kernels), "")


def test_includes_are_found_beside_the_file_and_a_change_in_one_is_seen(opencl, tmp_path):
    (tmp_path / "macros.cl").write_text("{% macro times(v) %}{{ factor }} * {{ v }}{% endmacro %}")
    (tmp_path / "main.cl").write_text(
        '{% import "macros.cl" as m %}\n#include "base.h"\n#include "base.h"\n'
        "__kernel void put(__global int *y) { y[0] = {{ m.times('BASE[0][0]') }}; }"
    )
    y = opencl.zeros(1, np.int32)
    for base in (2, 3):
        (tmp_path / "base.h").write_text(
            "#pragma once\n__constant int BASE[1][1] = {{" + str(base) + "}};"
        )
        opencl.build(tmp_path / "main.cl", factor=10).bind("put", y, groups=1, group_size=1)()
        assert y.numpy()[0] == 10 * base


def test_a_compile_error_points_at_the_line_of_each_template(opencl):
    source = """{% for n in range(5) %}
    int f{{ n }}(void) { return {{ n }}; }
    {% endfor %}{# two
    lines #}
    {% include "part.cl" %}
    int g(void) { return {{ name }}; }
    #include "plain.h"
    """
    includes = {"part.cl": "\n\nint h(void) { return lost; }\n", "plain.h": "\nint i = gone;"}
    with pytest.raises(accel.CompileError) as caught:
        opencl.build(source, includes=includes, name="missing")
    lines = str(caught.value).splitlines()
    for word, where, text in [
        ("'lost'", "part.cl, line 3", "return lost;"),
        ("'missing'", "<source>, line 6", "return {{ name }};"),
        ("'gone'", "plain.h, line 2", "int i = gone;"),
    ]:
        at = next(n for n, line in enumerate(lines) if word in line)
        assert where in lines[at]
        assert text in lines[at + 1]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("\n\nint n = {{ cols }};", accel.ArgumentError, "line 3: 'cols' is undefined"),
        ("\n{% if wide %}{% endif %}", accel.ArgumentError, "line 2: 'wide' is undefined"),
        ('\n{% include "a" %}', accel.ArgumentError, "a, line 2: 'inner' is undefined"),
        ('\n{% include "b" %}', accel.CompileError, "line 2: there is no `b`"),
        ("\nint a[1][2] = {{1; 2}};", accel.CompileError, "line 2: .* raw"),
        ("\n\n\n{{ 1 // 0 }}", accel.CompileError, "line 4: ZeroDivisionError"),
        (b"bytes", accel.ArgumentError, "a string or a Path"),
    ],
)
def test_a_fault_in_a_template_names_its_line(opencl, source, error, message):
    with pytest.raises(error, match=message):
        opencl.build(source, includes={"a": "\n{{ inner }}"})


def test_a_backend_with_no_language_says_so():
    with pytest.raises(accel.UnsupportedError, match="numpy:0 does not compile"):
        accel.device("numpy").build("")


def test_a_unit_can_yield_a_hand_written_step_and_change_its_scalars(opencl, program):
    @accel.define
    class Scale(accel.Unit):
        gain: float = 1.0
        x: accel.Array = accel.input("N")
        y: accel.Array = accel.output("N")

        def steps(self):
            yield program.bind("scale", self.x, self.y, self.gain, len(self.x), **ONE)

    first = Scale(x=np.ones(8, np.float32))
    second = Scale(x=first.y, gain=10.0)
    flow = accel.Workflow([first, second]).init(opencl)
    for first.gain in (2.0, 3.0):
        flow.run()
        assert (second.y.numpy() == 10 * (first.gain + 1) + 1).all()


@pytest.mark.parametrize("offset", [np.inf, -np.inf, np.float32("nan")])
def test_a_template_takes_values_that_are_not_finite(opencl, x, offset):
    y = opencl.zeros(8)
    opencl.build(SOURCE, dtype=np.float32, offset=offset).bind("scale", x, y, 1, 8, **ONE)()
    np.testing.assert_array_equal(y.numpy(), offset)


def test_a_file_name_is_not_taken_for_source(opencl):
    with pytest.raises(accel.ArgumentError, match=r"pass Path\('kernels/a.cl'\)"):
        opencl.build("kernels/a.cl")
