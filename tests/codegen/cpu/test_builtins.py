"""Compiler builtins come from the dialect, and results are the same without them."""

import attrs
import numpy as np
import pytest

from accel_opencl.dialect import OPENCL, OPENCL_ON_A_CPU
from accel_sdk.codegen import CpuSchedule
from codegen.cpu.test_buffers import rows
from codegen.cpu.test_loops import product, swap_axes
from codegen.gpu_cases import limited, numbers
from language.agreement import agree

CALLS = [
    (rows, numbers(70, 5), numbers(5), numbers(70, 5), numbers(70, 5), np.zeros(70, np.int64)),
    (swap_axes, numbers(1, 35, 37), numbers(1, 37, 35)),
    (product, numbers(7, 35), np.asfortranarray(numbers(35, 19)), numbers(19), numbers(7, 19)),
]
FOR_SPIR = attrs.evolve(OPENCL_ON_A_CPU, preamble=f"#define __SPIR__\n{OPENCL_ON_A_CPU.preamble}")


def test_the_schedule_calls_no_builtin_of_its_own():
    programs = [k.bind(*args).step.program for k, *args in CALLS]
    assert "__builtin" not in CpuSchedule(dialect=OPENCL, cores=2).generate(programs).source


@pytest.mark.parametrize("dialect", [OPENCL, FOR_SPIR], ids=["none given", "none found"])
def test_results_need_no_builtin(opencl, dialect):
    agree(limited(opencl, dialect=dialect), *CALLS)
