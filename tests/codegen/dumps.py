"""The IR after each pass of a schedule, as `$ACCEL_DUMP_IR` prints it."""

import contextlib
import io
import os
import re
import textwrap
from unittest import mock

import attrs
import numpy as np

import accel_sdk as accel
from accel_opencl.dialect import OPENCL_ON_A_CPU, OPENCL_WITH_LONG_ATOMICS
from accel_sdk.codegen import CpuSchedule, GpuSchedule

CPU = CpuSchedule(dialect=OPENCL_ON_A_CPU, cores=2, vector_bytes=64)
GPU = GpuSchedule(dialect=OPENCL_WITH_LONG_ATOMICS, cores=8, max_group_size=64, local_bytes=1 << 15)


def blank(*shape, dtype=np.float32):
    return accel.device("numpy").zeros(shape, dtype)


def in_dialect(schedule, **changes):
    return attrs.evolve(schedule, dialect=attrs.evolve(schedule.dialect, **changes))


def after(a_pass, schedule, kernel, *args):
    """The text of the first stage that `a_pass` changes, or None if it changes none."""
    program = kernel.bind(*args).program
    with (
        mock.patch.dict(os.environ, ACCEL_DUMP_IR="*"),
        contextlib.redirect_stderr(io.StringIO()) as dump,
    ):
        schedule.generate([program])
    found = re.search(rf", after {a_pass.__name__}\n(.*?)\n\n", dump.getvalue(), re.DOTALL)
    return found and re.sub(r"'+\d+", "", found[1])  # the numbers depend on the passes before it


def has(text, excerpt):
    """Whether `text` has these lines, nested in this way. A line of `...` stands for any."""
    lines = textwrap.dedent(excerpt).strip().splitlines()
    parts = (
        r"(?:.*\n)*?" if x.strip() == "..." else rf"(?P=margin){re.escape(x)}\n" for x in lines
    )
    return bool(re.search(rf"^(?=(?P<margin> *)\S){''.join(parts)}", f"{text}\n", re.MULTILINE))
