"""Kernels that are in no file: typed at a prompt, given to `-c`, or read from standard input."""

import ast
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel

PROGRAM = """\
import numpy as np
from accel_sdk.lang import function, kernel, parallel
@function
def double(a):
    return 2 * a

@kernel
def fill(y):
    for i in parallel(len(y)):
        y[i] = 1

@kernel
def fill(y):
    {extra}
    for i in parallel(len(y)):
        y[i] += double(i)

y = np.zeros(3, int)
fill(y)
print("got", y.tolist())
"""
PLAIN = PROGRAM.format(extra="pass")


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **streams):
        env = {**os.environ, "ACCEL_DEVICE": "numpy", "HOME": str(tmp_path), "TERM": "dumb"}
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, env=env, text=True, **streams)

    return run


def output(python, *arguments, text=None, stdin=subprocess.PIPE):
    process = python(*arguments, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return process.communicate(text)[0]


def test_a_kernel_may_be_given_to_dash_c(python):
    assert output(python, "-c", PLAIN) == "got [0, 2, 4]\n"


@pytest.mark.parametrize("flags", [(), ("-i",)], ids=["at once", "entry by entry"])
def test_a_kernel_may_come_from_a_file_on_standard_input(python, tmp_path, flags):
    (path := tmp_path / "program").write_text(PLAIN)
    with path.open() as file:
        assert "got [0, 2, 4]" in output(python, *flags, stdin=file)


def test_a_program_that_is_piped_in_is_told_what_works(python):
    assert "with `python -c` or `python < file`" in output(python, text=PLAIN)


@pytest.mark.parametrize(
    ("extra", "wanted"),
    [
        pytest.param("pass", [0, 2, 4], id="plain"),
        pytest.param("y[0] += 1\n    y[0] += 1", [2, 2, 4], id="a repeated line"),
        pytest.param('"""One.\n\n    Two.\n\n    Three."""', [0, 2, 4], id="empty lines"),
    ],
)
def test_a_kernel_may_be_typed_at_the_prompt(python, extra, wanted):
    ours, theirs = pty.openpty()
    with python("-q", stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            shown = until_prompt(ours)
            for line in PROGRAM.format(extra=extra).splitlines():
                os.write(ours, f"{line}\n".encode())
                shown += until_prompt(ours)
        finally:
            process.kill()
            os.close(ours)
    assert f"got {wanted}" in shown.decode()


def until_prompt(terminal):
    shown = b""
    while not shown.endswith((b">>> ", b"... ")):
        shown += os.read(terminal, 4096)
    return shown


def test_a_cell_s_magic_may_compile_a_kernel():
    def time(cell):  # as IPython's does
        exec(compile(ast.parse(cell), "<timed exec>", "exec"), names := {"kernel": kernel})
        return names["put"]

    first, second = (time(f"@kernel\ndef put(y):\n    y[0] = {n}\n") for n in (1, 2))
    first(y := np.zeros(2))
    second(y[1:])
    assert y.tolist() == [1, 2]


def test_a_text_that_only_resembles_the_function_is_not_taken():
    text, names = "def put(y):\n    y[0] = 1\n", {}
    exec(text.replace("1", "2"), names)
    with pytest.raises(accel.KernelError, match="cannot read the source of put"):
        kernel(names["put"])(np.zeros(1))


def test_an_error_quotes_the_line_that_was_typed():
    exec("def put(y):\n    y[0] = missing\n", names := {})
    with pytest.raises(accel.KernelError, match=r"<string>:2: in put.*\n +y\[0\] = missing"):
        kernel(names["put"])(np.zeros(1))
