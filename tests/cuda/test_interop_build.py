"""Hand-written CUDA, and texture objects."""

import gc

import numpy as np
import pytest

import accel_sdk as accel
from accel_conformance.checks.textures import CASES, check_texture

SOURCE = """
typedef {{ dtype }} real;
struct Settings { int count; double gain; };
enum Mode { PLAIN, DOUBLED };
__constant__ int table[2][4];
__constant__ real offset = 1;

extern "C" __global__ void scale(const real *__restrict__ x, real *y, real gain, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gain * x[i] + offset;
}

namespace tables {
__global__ void lookup(int *y, int at) {  // with C++ linkage
    extern __shared__ int tile[];
    tile[at + threadIdx.x] = table[threadIdx.x / 4][threadIdx.x % 4];
    __syncthreads();
    y[threadIdx.x] = tile[at + 7 - threadIdx.x];
}
}

__global__ void packed(bool on, Settings settings, Mode mode, float2 pair, float4 *y) {
    y[blockIdx.x + gridDim.x * blockIdx.y] =
        make_float4(settings.count, settings.gain, pair.y, on + mode);
}

__global__ void fetch(float *y, cudaTextureObject_t image, float x) {
    y[0] = tex2D<float>(image, x, 0.5f);
}

__global__ void nothing() {}
"""
SETTINGS = np.dtype([("count", "i4"), ("gain", "f8")], align=True)
ONE, ONCE = {"groups": 1, "group_size": 8}, {"groups": 1, "group_size": 1}


@pytest.fixture(scope="module")
def program(gpu):
    return gpu.build(SOURCE, dtype=np.float32)


def test_signatures_come_from_the_compiler(program):
    assert set(program.kernels) == {"scale", "tables::lookup", "packed", "fetch", "nothing"}
    seen = [(p.name, p.kind, p.dtype, p.writable) for p in program.kernels["scale"].parameters]
    assert seen == [
        ("x", "pointer", np.float32, False),
        ("y", "pointer", np.float32, True),
        ("gain", "value", np.float32, False),
        ("n", "value", np.int32, False),
    ]
    program.bind("nothing", **ONCE)()


def test_offset_views_and_numbers_of_any_type_reach_the_kernel(gpu, program):
    whole = gpu.array(np.arange(12, dtype=np.float32))
    program.bind("scale", whole[1:5], whole[7:], np.float64(2), np.int64(4), **ONE)()
    assert whole.numpy()[6:].tolist() == [6, 3, 5, 7, 9, 11]


@pytest.mark.parametrize("at", [0, 15_000])
def test_each_step_has_its_own_constants_and_shared_memory_beyond_48_kib(gpu, program, at):
    results, steps = [gpu.zeros(8, np.int32) for _ in range(2)], []
    for y, table in zip(results, (list(range(8)), np.full((2, 4), 5, np.int32)), strict=True):
        launch = {"shared": 4 * (at + 8), "constants": {"table": table}, **ONE}
        steps.append(program.bind("tables::lookup", y, at, **launch))
    accel.repeat(4, *steps)()
    assert [y.numpy().tolist() for y in results] == [list(range(8))[::-1], [5] * 8]


def test_structs_vectors_and_enums_are_packed_at_their_alignment(gpu, program):
    y = gpu.zeros((3, 2, 4))
    step = program.bind(
        "packed", True, np.array((3, 0.5), SETTINGS), 1, (1, 7), y, groups=(2, 3), group_size=1
    )
    step()
    assert (y.numpy() == [3, 0.5, 7, 2]).all()


def test_wrong_arguments_are_refused_before_the_launch(gpu, program):
    x = gpu.zeros(8)

    def scale(*args, **more):
        program.bind("scale", *args, **ONE | more)

    for message, misuse in {
        r"`y` is real \*, .* int32, not of float32": lambda: scale(x, gpu.zeros(8, "i4"), 1, 8),
        "`n` is int, .* float": lambda: scale(x, x, 8, 1.0),
        "takes 4 arguments": lambda: scale(x, x, 1),
        "at most 1024": lambda: scale(x, x, 1, 8, group_size=(64, 64)),
        "dynamic shared": lambda: scale(x, x, 1, 8, shared=1 << 20),
        "holds 32 bytes": lambda: scale(x, x, 1, 8, constants={"table": [0] * 9}),
        "float64, not of float32": lambda: scale(x, x, 1, 8, constants={"offset": np.ones(1)}),
        "it has: table, offset": lambda: scale(x, x, 1, 8, constants={"tables": 0}),
    }.items():
        with pytest.raises(accel.Error, match=message):
            misuse()


def test_a_compile_error_points_at_the_line_of_the_template(gpu):
    source = "{% for n in range(9) %}\n{% endfor %}\n__global__ void k() { {{ name }} = 1; }"
    with pytest.raises(accel.CompileError, match=r'<source>, line 3: error: identifier "lost"'):
        gpu.build(source, name="lost")


@pytest.mark.parametrize(
    ("address", "edge"), [("clamp", 10), ("border", 7), ("wrap", 25), ("mirror", 10)]
)
def test_a_texture_object_gives_the_hand_computed_vector(gpu, program, address, edge):
    y, row = gpu.zeros(2), gpu.array(np.float32([[10, 20, 30, 40]]))
    for i, x in enumerate((0, 1.75)):
        texture = accel.Texture(
            row, address=("clamp", address), fill=4, normalized=True, hardware=True
        )
        program.bind("fetch", y[i:], texture, x / 4, **ONCE)()
        del texture  # while the launch is still queued
        gc.collect()
    assert y.numpy().tolist() == [edge, 22.5]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[2]))
def test_generated_code_is_within_the_radius_of_8_bit_weights(gpu, case):
    assert check_texture(gpu, *case) > 500
