import numpy as np
import pytest

import accel_sdk as accel

SOURCE = """
#include <string.h>
typedef {{ real }} real;
typedef struct { double gain; int shift; } settings;
#define KERNEL(name) void name

static void helper(real *x) { *x += strlen("void quoted(int x) {"); }
int other(int x) { return x; }
void declared(int x);

// void commented(int x) {}
KERNEL(step)(int n, const real x[][n], real *restrict y, settings s, unsigned char step)
{
    int64_t i = get_group_id(1), k = get_group_id(0);
    y[i * get_num_groups(0) + k] = s.gain * x[i][k] + s.shift + step + cbrt(27.0 * n * n * n);
}

__attribute__((noinline)) void first(real y[], const void *unused) { helper(y); }
void nothing(void) {}
"""
SETTINGS = np.dtype([("gain", "f8"), ("shift", "i4")], align=True)


@pytest.fixture
def program(cpu):
    return cpu.build(SOURCE, real=np.float32)


def test_each_group_calls_the_function_once(cpu, program):
    x, y = np.arange(6, dtype="f4").reshape(2, 3), cpu.zeros(8)
    given = 3, cpu.array(x), y[1:], np.array((0.5, -9), SETTINGS), 200
    program.bind("step", *given, groups=(3, 2), group_size=1)()
    program.bind("first", y[7:], y, groups=1, group_size=1)()
    program.bind("nothing", groups=1, group_size=1)()
    assert y.numpy().tolist() == [0, *(x.ravel() / 2 + 200), 20]


def test_the_signatures_are_those_that_the_compiler_saw(program):
    assert list(program.kernels) == ["step", "first", "nothing"]
    assert [(p.name, p.kind, p.dtype, p.writable) for p in program.kernels["step"].parameters] == [
        ("n", "value", np.int32, False),
        ("x", "pointer", None, False),
        ("y", "pointer", np.float32, True),
        ("s", "value", None, False),
        ("step", "value", np.uint8, False),
    ]


def test_wrong_arguments_are_refused(cpu, program):
    with pytest.raises(accel.DTypeError, match=r"`y` is real \*, but .* not of float32"):
        program.bind("first", cpu.zeros(1, "f8"), cpu.zeros(1), groups=1, group_size=1)
    with pytest.raises(accel.UsageError, match="at most 1 work-items"):
        program.bind("nothing", groups=1, group_size=2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nvoid f(float *x) { x[0] = y; }", r"line 2: .*y.*\n    void f\(float"),
        ("#include <absent.h>", "line 1: .*absent.h"),
        ("void absent(void);\nvoid f(void) { absent(); }", "absent"),
        ("void f(int n, ...) {}", "a kernel cannot take `...`"),
    ],
)
def test_an_error_names_its_cause(cpu, source, message):
    with pytest.raises(accel.CompileError, match=message):
        cpu.build(source)


def test_the_cache_sees_a_change_to_a_header_that_the_compiler_finds(cpu, tmp_path):
    x = cpu.zeros(1)
    for value in (1, 2):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        source = "#include <value.h>\nvoid put(float *x) { *x = VALUE; }"
        module = cpu.driver.build(source, [f"-I{tmp_path}"])
        module.bind("put", accel.protocols.Grid((1,), (1,), ()), [x.view], {})()
        assert x.numpy().tolist() == [value]
