"""Whatever authors call their kernels and variables, the generated code compiles."""

import numpy as np

from accel_sdk.codegen.c.names import Identifiers
from language.agreement import together
from language.authors import define

LONG = "a_name_that_goes_on_" * 15
NAMES = [
    *(LONG[:n] for n in (41, 48, 300)),
    *(f"{LONG}{end}" for end in ("first", "second")),
    *("k", "k_kernel", "k_kernel_Work0", "enqueue", "_1"),
    *("größe", "总和", "平均"),
]


def test_kernels_of_any_names_share_a_build(scheduled):
    kernels = [
        define(f"@kernel\ndef {name}(y):\n    y[0] = {n}\nk = {name}")
        for n, name in enumerate(NAMES)
    ]
    results = together(scheduled, [(k, np.zeros(1, np.int32)) for k in kernels])
    assert [y[0] for (y,) in results] == list(range(len(NAMES)))


def test_arguments_may_have_any_names(scheduled):
    names = [*NAMES, "first", "last", "scratch", "item", "y_offset"]
    k = define(f"@kernel\ndef k(y, {', '.join(names)}):\n    y[0] = {'[0] + '.join(names)}[0]")
    values = [np.array([1 << n]) for n in range(len(names))]
    ((y, *_),) = together(scheduled, [(k, np.zeros(1, np.int64), *values)])
    assert y[0] == (1 << len(names)) - 1


def test_names_that_a_dialect_derives_are_kept_apart():
    names = Identifiers()
    assert names.fresh("image_sampler") == "image_sampler"
    assert names.fresh("image", ["", "_sampler"]) == "image_2"
    assert names.fresh("image_2_sampler") == "image_2_sampler_2"
