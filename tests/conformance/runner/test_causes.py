"""A failure names its likely cause, and blocks later layers only if it would spoil them."""

import json
import os
import pickle
from pathlib import Path
from xml.etree import ElementTree

import attrs
import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__ as FEATURES

import accel_sdk as accel
from accel_conformance.oracle import intervals as iv
from accel_conformance.oracle.compare import ConformanceError, Score
from accel_conformance.oracle.predict import Prediction
from accel_conformance.runner import causes
from accel_sdk.lang import kernel, parallel
from accel_sdk.protocols import DeviceInfo

EXAMPLE = Path(__file__).parents[3] / "examples" / "backend-c"
PLUGIN = """\
import attrs
import accel_c
from accel_c import accel_backends

probe = accel_c.CBackend.probe
accel_c.CBackend.probe = lambda self: [attrs.evolve(probe(self)[0], **{declared})]
"""
FUSING = "-ffp-contract=fast" + " -mfma" * (os.uname().machine == "x86_64")
needs_fma = pytest.mark.skipif(
    not (FEATURES.get("FMA3") or FEATURES.get("ASIMD")), reason="the processor cannot fuse"
)


@pytest.fixture
def conform(python, tmp_path):
    """Runs some checks, and gives the terminal's text and each check's result."""

    def run(spec, *checks, path=()):
        done = python(
            *("-c", "from accel_sdk.cli import main; main()", "conform", "--jobs=1"),
            *(f"--device={spec}", *(f"-k{check}" for check in checks)),
            *(f"--{form}={tmp_path / form}" for form in ("json", "junit", "html")),
            path=path,
        )
        assert done.returncode in (0, 1), done.stderr
        results = json.loads((tmp_path / "json").read_text())["results"]
        return done.stdout, {result["check"]: result for result in results}

    return run


@pytest.fixture
def conform_c(conform, tmp_path, monkeypatch):
    """The same on the example backend, with more flags for its compiler, and more declared."""

    def run(flags, *checks, **declared):
        (compiler := tmp_path / "cc").write_text(f'#!/bin/sh\nexec cc "$@" {flags}\n')
        compiler.chmod(0o755)
        monkeypatch.setenv("CC", str(compiler))
        monkeypatch.setenv("ACCEL_CACHE_DIR", str(tmp_path / "cache"))
        (tmp_path / "declaring.py").write_text(PLUGIN.format(declared=declared))
        (info := tmp_path / "declaring-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: declaring\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[accel_sdk]\nc = declaring\n")
        return conform("c", *checks, path=[EXAMPLE, tmp_path])

    return run


def blamed(result):
    assert result["status"] == "failed"
    return [cause["name"] for cause in result["causes"]]


@needs_fma
def test_contraction_is_named_in_every_report_and_blocks_nothing(conform_c, tmp_path):
    said, results = conform_c(FUSING, "multiply-add/float32", "random/bits")
    assert blamed(results["primitives/multiply-add/float32"]) == ["contracted multiply-adds"]
    assert results["reductions/random/bits"]["status"] == "passed"
    in_junit = ElementTree.parse(tmp_path / "junit").find(".//failure").text
    for text in (said, in_junit, (tmp_path / "html").read_text(), (tmp_path / "json").read_text()):
        assert "contracted multiply-adds" in text
        assert "-ffp-contract=off" in text
        assert "contracts=True" in text


@needs_fma
def test_a_device_that_declares_contraction_may_contract(conform_c):
    checks = "multiply-add", "sample/linear-wrap", "units/Adam"
    _, results = conform_c(FUSING, *checks, contracts=True)
    assert {result["status"] for result in results.values()} == {"passed"}


@needs_fma
def test_declaring_contraction_excuses_no_other_deviation(conform_c):
    flags = f"{FUSING} -ffinite-math-only -fno-signed-zeros"
    _, results = conform_c(flags, "primitives/isnan/float32", contracts=True)
    assert blamed(results["primitives/isnan/float32"]) == ["fast-math"]


def test_fast_math_is_named_though_it_may_change_the_host_too(conform_c):
    said, results = conform_c("-ffast-math", "isnan/float32", "/multiply/float64", "random/bits")
    assert blamed(results["primitives/isnan/float32"]) == ["fast-math"]
    assert results["reductions/random/bits"]["status"] != "blocked"
    assert "without -ffast-math" in said


def test_flushing_is_named(conform):
    said, results = conform("broken:0,fault=undeclaredflushing", "/multiply/float32", "random/bits")
    assert blamed(results["primitives/multiply/float32"]) == ["flushed subnormals"]
    assert results["reductions/random/bits"]["status"] == "passed"
    assert "flushes_subnormals=True" in said


def test_a_last_bit_failure_blocks_nothing_and_explains_what_follows_from_it(conform):
    said, results = conform("broken:0,fault=exp10ulpoff", "/exp/float32", "units/Softmax")
    assert results["primitives/exp/float32"]["last_bit"]
    assert blamed(results["units/Softmax"]) == ["imprecise primitives"]
    assert "over the limit in float32 exp" in said


def test_a_cause_is_not_blamed_for_another_fault(conform):
    _, results = conform("broken:0,fault=cremainder", "/remainder/int32", "random/bits")
    assert blamed(results["primitives/remainder/int32"]) == []
    assert results["reductions/random/bits"]["status"] == "blocked"


def test_a_sound_device_shows_no_deviation(device):
    assert causes.deviations(device) == []


@pytest.mark.parametrize(
    ("got", "last_bit"), [(1 + 2**-23, True), (1 + 2**-19, True), (1.001, False), (np.nan, False)]
)
def test_a_failure_is_in_the_last_bits_if_every_wrong_element_is(got, last_bit):
    with pytest.raises(ConformanceError) as failure:
        Score().compare("f", "y", np.float32([1 + 2**-23, got]), iv.exactly(np.float32([1, 1])))
    assert failure.value.last_bit == last_bit


@kernel
def product_and_sum(a, b, product, total):
    for i in parallel(len(a)):
        product[i] = a[i] * a[i]
        total[i] = a[i] * b[i] - 1


@kernel
def times(a, b, y):
    for i in parallel(len(a)):
        y[i] = a[i] * b[i]


def test_declared_contraction_allows_a_fused_sum_but_no_wrong_product():
    device = accel.device("numpy")
    a, b = np.float32([1 + 2**-23]), np.float32([1 - 2**-23])
    step = product_and_sum.bind(device.array(a), device.array(b), device.zeros(1), device.zeros(1))
    before = {name: iv.exactly(array.numpy()) for name, array in step.arguments.items()}
    for contracts in (False, True):
        lax = accel.Device("lax:0", "lax", attrs.evolve(device.info, contracts=contracts), None)
        after = Prediction(lax).predict(step, before)
        assert iv.contains(after["total"], np.float32([0]))
        assert iv.contains(after["total"], np.float32([-(2**-46)])) == contracts
        assert not iv.contains(after["total"], np.float32([2**-22]))
        assert after["product"] == iv.exactly(a * a)


def test_what_is_subnormal_until_it_is_rounded_may_be_flushed():
    device, tiny = accel.device("numpy"), np.finfo(np.float32).smallest_normal
    a, b = device.array(np.float32([tiny, tiny])), device.array(np.float32([1 - 2**-24, 1]))
    lax = accel.Device("lax:0", "lax", attrs.evolve(device.info, flushes_subnormals=True), None)
    allowed = Prediction(lax).run(times.bind(a, b, y := device.zeros(2))).read(y)
    assert iv.contains(allowed, np.float32([0, 0])).tolist() == [True, False]


def test_a_device_pickled_without_a_declaration_gets_its_default():
    info = accel.device("numpy").info
    older = object.__new__(DeviceInfo)
    older.__setstate__({k: v for k, v in attrs.asdict(info).items() if k != "contracts"})
    assert pickle.loads(pickle.dumps(older)) == info
