import json
from functools import partial

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.workflow import Linker, Mode, Pass, Query
from toys import Roll, Scale, chain, normal


def names(mode):
    return [each.name for each in mode.passes()]


def test_a_query_includes_requires_excludes_and_cuts_off():
    fast = Mode.named("fast_run")
    assert names(fast.requiring("memory")) == ["elide_copies", "share_memory"]
    assert names(fast.excluding("fusion", "memory")) == ["merge", "dead_steps"]
    assert names(fast.excluding("fuse").including("fuse")) == names(fast)
    assert names(Mode.named("fast_compile").including("fuse")) == ["fuse"]
    assert names(Mode("replay", Query("fast_run", cutoff=5))) == ["merge"]


def test_the_environment_gives_the_default_mode(monkeypatch):
    monkeypatch.setenv("ACCEL_MODE", "fast_compile")
    assert accel.Workflow(chain(normal(3), [Scale] * 2)).init("numpy").launches == 2
    assert (
        accel.Workflow(chain(normal(3), [Scale] * 2), mode="fast_run").init("numpy").launches == 1
    )


@pytest.mark.parametrize(
    ("make", "listed"),
    [
        (lambda: accel.Workflow([], mode="quick"), "no mode is named 'quick'.*fast_compile"),
        (lambda: Mode().excluding("fussion"), "no pass or tag is named 'fussion'.*fusion"),
        (lambda: accel.Workflow([], mode=Mode("vm")), "no linker is named 'vm'.*replay"),
    ],
)
def test_an_unknown_name_is_an_error_that_lists_the_valid_ones(make, listed):
    with pytest.raises(accel.UsageError, match=listed):
        make()


def test_a_plugin_adds_a_pass_a_linker_and_a_mode(plug):
    seen = []

    class Twice(Linker):
        name, needs, refuses = "twice", ("look",), ("fusion",)

        def link(self, plan, launches):
            return lambda: [seen.append(launch()) for launch in launches * 2]

    plug(
        accel_passes=lambda: [Pass("look", lambda plan: seen.append(len(plan.tasks)) or plan)],
        accel_linkers=lambda: [Twice],
        accel_modes=lambda: [Mode("twice", "fast_run", name="mine")],
    )
    accel.Workflow(chain(normal(3), [Scale] * 2), mode="mine").init("numpy").run()
    assert seen == [2, None, None, None, None]


@pytest.mark.parametrize(
    "hooks",
    [
        {"accel_modes": lambda: [Mode(name="fast_run")]},
        {"accel_passes": lambda: [Pass("fuse", lambda plan: plan)]},
        {"accel_passes": lambda: [Pass("memory", lambda plan: plan)]},
    ],
)
def test_a_taken_name_is_an_error_that_lists_the_taken_ones(plug, hooks):
    plug(**hooks)
    with pytest.raises(accel.UsageError, match=r"(taken|both a pass and a tag): there are .*, "):
        Mode.named("fast_run").passes()


def test_nan_guard_names_the_first_unit_and_port(device):
    listed = chain(np.float32([1, 3e37]), [Scale, partial(Scale, gain=9.0, name="loud"), Scale])
    flow = accel.Workflow(listed, mode="nan_guard").init(device)
    with pytest.raises(FloatingPointError, match=r"loud\.y has inf at \(1,\).*from finite inputs"):
        flow.run()
    listed[0].x = np.float32([np.nan, 0])
    with pytest.raises(accel.NumericError, match=r"scale\.y has nan.*its input scale\.x has nan"):
        flow.run()
    listed[0].x = np.float32([1, 2])
    flow.run()
    assert listed[-1].y.numpy().tolist() == [36, 72]


def test_profile_counts_calls_and_bytes_and_writes_a_trace(tmp_path):
    flow = accel.Workflow(chain(normal(8, 8), [Scale, Roll]), mode="profile").init("numpy")
    flow.run(times=3)
    rows = [(row.name, row.calls, row.nbytes) for row in flow.profile.rows]
    assert rows == [("scale (scale)", 3, 1536), ("roll (roll)", 3, 1536)]
    assert "of copy" in str(flow.profile)
    with pytest.raises(accel.FileError, match="cannot write"):
        flow.profile.trace(tmp_path / "missing" / "trace.json")
    flow.profile.trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["scale (scale)", "roll (roll)"] * 3
    with pytest.raises(accel.StateError, match='mode="profile"'):
        _ = accel.Workflow([]).init("numpy").profile
