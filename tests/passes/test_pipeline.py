import pytest

from accel_sdk import ir
from accel_sdk.ir.verify import InvalidIRError
from accel_sdk.passes import pipeline
from accel_sdk.passes.names import Names

BODY = (ir.Let(ir.Var("v", ir.INDEX), ir.index(1)),)


def repeat(body, context):
    return body + body


def copy(body, context):
    return body + context.names.copy(body)


def leave(body, context):
    return body


def run(*passes):
    return pipeline.run(passes, BODY, pipeline.Context(kernel="scale", names=Names(), given=()))


def test_the_pass_that_breaks_a_promise_is_named():
    with pytest.raises(InvalidIRError, match="scale, after repeat: `v` is declared twice"):
        run(copy, repeat, leave)


def test_nothing_is_verified_unless_it_is_asked_for(monkeypatch):
    monkeypatch.delenv("ACCEL_VERIFY_IR")
    assert run(repeat) == BODY + BODY
    with pipeline.verifying(), pytest.raises(InvalidIRError):
        run(repeat)


def test_the_dump_shows_each_change_to_the_kernels_that_match(monkeypatch, capsys):
    monkeypatch.setenv("ACCEL_DUMP_IR", "sc*")
    run(leave, copy)
    assert capsys.readouterr().err.split("\n\n") == [
        "# scale, after split\nv: i64 = 1",
        "# scale, after copy\nv: i64 = 1\nv''1: i64 = 1",
        "",
    ]
    monkeypatch.setenv("ACCEL_DUMP_IR", "other")
    run(copy)
    assert not capsys.readouterr().err
