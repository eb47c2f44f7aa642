import os
import shlex
import signal
import sys
import threading

import attrs
import numpy as np
import pytest

import accel_sdk as accel
from accel_cpu import compiler
from accel_cpu.backend import CpuBackend
from accel_cpu.compiler import Compiler, find_compiler
from accel_cpu.driver import CpuDriver
from accel_sdk.lang import kernel, parallel

ANSWER = '__attribute__((visibility("default")))\nint answer(void) { return ANSWER; }\n'


@pytest.fixture(autouse=True)
def afresh(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    find_compiler.cache_clear()
    yield
    find_compiler.cache_clear()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def answer(cc, value):
    (library,) = cc.build([ANSWER], [f"-DANSWER={value}"], 1)
    return library.symbols.answer()


def test_with_no_compiler_it_gives_the_cause_and_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(accel.DeviceError, match="there is no C compiler: `pip install ziglang`"):
        CpuBackend().probe()
    script(tmp_path / "cc", "echo pthread.h: No such file >&2; exit 1")
    with pytest.raises(accel.DeviceError, match=r"that works \(.*pthread.h: No such file\)"):
        CpuBackend().probe()


@pytest.mark.parametrize("chosen", ["/no/such/cc", "false", "true", "'cc", "cc -xc++"])
def test_no_other_compiler_stands_in_for_the_chosen_one(monkeypatch, chosen):
    monkeypatch.setenv("CC", chosen)
    with pytest.raises(accel.DeviceError, match=r"\$CC is no C compiler that works"):
        CpuBackend().probe()


def test_fast_math_changes_neither_the_code_nor_the_caller():
    source = ANSWER.replace("return", 'volatile float nan = __builtin_nanf(""), x = nan; return')
    cc = Compiler.probe(["cc", "-ffast-math", "-std=c89"])
    assert cc.build([source], ["-O2", "-DANSWER=__builtin_isnan(x) != 0"], 1)[0].symbols.answer()
    cc.build([source], ["-ffast-math", "-DANSWER=0"], 1)
    assert (np.uint32([1]).view("f4") * 1).view("u4") == 1


@kernel
def waves(x, y):
    for i in parallel(len(x)):
        y[i] = np.log2(x[i]) + np.sin(x[i])


def test_zig_builds_where_there_is_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (info,) = CpuBackend().probe()
    assert info.driver.endswith("from zig")
    device = accel.Device("cpu:0", "cpu", info, lambda: CpuDriver(find_compiler(), 2))
    x = np.linspace(1, 9, 1 << 18)
    waves(device.array(x), y := device.empty(x.shape, x.dtype))
    np.testing.assert_allclose(y.numpy(), np.log2(x) + np.sin(x), 1e-14)


def test_an_error_comes_with_the_source_that_was_refused():
    with pytest.raises(accel.CompileError, match=r"(?s)source.c:2:.*ANSWER.*\n   2 \| int answer"):
        find_compiler().build([ANSWER], [], 1)


def test_a_binary_is_kept_for_its_compiler_options_and_processor(tmp_path):
    real, log = shlex.join(find_compiler().command), tmp_path / "log"
    cc = Compiler.probe([script(tmp_path / "cc", f'echo >> {log}; exec {real} "$@"')])

    def built(cc, value):
        log.write_text("")
        assert answer(cc, value) == value
        return bool(log.read_text())

    assert [built(cc, 1), built(cc, 1), built(cc, 2)] == [True, False, True]
    assert built(attrs.evolve(cc, macros={**cc.macros, "__AVX9__": "1"}), 1)
    assert built(attrs.evolve(cc, macros={**cc.macros, "__VERSION__": '"99"'}), 1)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-99])
    assert built(cc, 1)


@pytest.mark.parametrize(
    ("macro", "nbytes"), [("__SSE2__", 16), ("__AVX2__", 32), ("__AVX512F__", 64)]
)
def test_the_vector_width_is_the_one_that_the_compiler_targets(macro, nbytes):
    assert Compiler(("cc",), {macro: "1"}).vector_bytes == nbytes


def test_ctrl_c_ends_a_compiler(tmp_path):
    fifo, main = tmp_path / "fifo", threading.get_ident()
    os.mkfifo(fifo)

    def press():
        with open(fifo) as pipe:
            signal.pthread_kill(main, signal.SIGUSR1)
            pipe.read()  # until every process that has it open is gone

    slow = script(tmp_path / "cc", f"sleep 0.2; sleep 900 > {fifo} & wait")
    (thread := threading.Thread(target=press)).start()
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            attrs.evolve(find_compiler(), command=(slow,)).build([ANSWER], [], 1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    thread.join()


def test_what_is_no_library_is_a_compile_error():
    with pytest.raises(accel.CompileError, match="cannot load the compiled code"):
        compiler.Library(b"no library")
