import json
import os
import random
import subprocess
import sys

import pytest

import accel_sdk as accel
from accel_sdk.runtime import discovery

CLI = "from accel_sdk.cli import main; main()"


def python(source, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-c", source, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_opens_no_driver_and_loads_no_plugin():
    loaded = python("import sys, accel_sdk.units; print(*sys.modules)").split()
    heavy = {"pyopencl", "pycuda", "cuda", "accel_opencl", "accel_numpy", "hypothesis", "mpi4py"}
    assert heavy.isdisjoint(loaded)


def test_one_spec_is_one_device_however_it_is_spelled():
    devices = {accel.device(spec) for spec in ("numpy", "numpy:0", " NumPy : 00 ")}
    assert [device.spec for device in devices] == ["numpy:0"]
    assert devices < {*accel.devices(), None}


def test_the_environment_gives_the_default_and_is_never_replaced(monkeypatch):
    monkeypatch.setenv("ACCEL_DEVICE", "numpy")
    assert accel.device().spec == "numpy:0"
    monkeypatch.setenv("ACCEL_DEVICE", "numpy:7")
    with pytest.raises(accel.DeviceError, match="there is only numpy:0"):
        accel.device()


@pytest.mark.parametrize(
    ("spec", "error", "cause"),
    [
        ("", accel.UsageError, "not a device spec"),
        ("numpy:-1", accel.UsageError, "not a device spec"),
        ("numpy,a=1,a=2", accel.UsageError, "an option twice"),
        ("numpy,fast=yes", accel.UsageError, "no `fast`"),
        ("nunpy", accel.DeviceError, "there are: .*numpy"),
        (0, accel.ArgumentError, "a Device or a spec string"),
    ],
)
def test_a_bad_spec_is_refused_with_the_cause(spec, error, cause):
    with pytest.raises(error, match=cause):
        accel.device(spec)


def test_any_text_opens_the_device_that_it_names_or_is_an_error_of_ours():
    rng, outcomes = random.Random(0), set()
    pieces = [*":,= -.0019\n\0é٣²İ", "numpy", "NUMPY", "x", ":0", ",a=b", "9" * 5000]
    for _ in range(3000):
        spec = rng.choice(["numpy", ""]) + "".join(rng.choices(pieces, k=rng.randrange(5)))
        try:
            outcomes.add(accel.device(spec).spec)
        except accel.Error as error:
            outcomes.add(type(error))
        else:
            assert discovery.parse(spec) == ("numpy", 0, {})
    assert outcomes == {"numpy:0", accel.UsageError, accel.DeviceError}


@pytest.mark.usefixtures("opencl")
def test_with_no_opencl_driver_numpy_works_and_the_remedy_is_given():
    source = """
import pyopencl as cl
import accel_sdk as accel

def no_platforms():  # the loader's answer when it finds no ICD, wherever this one looks for them
    raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")

cl.get_platforms = no_platforms
try:
    accel.device("opencl")
except accel.DeviceError as error:
    print(error)
print(accel.device("numpy").array([1]).numpy())
"""
    refusal, result, *listing = python(source + CLI, "devices").splitlines()
    assert "no OpenCL driver is installed: install your vendor's" in refusal
    assert result == "[1]"
    assert any(line.startswith("numpy:0") for line in listing)
    assert any(line.startswith("opencl is unavailable: no OpenCL driver") for line in listing)


BACKEND = """
import accel_sdk as accel
from accel_numpy import NumpyBackend

class Backend(NumpyBackend):
    {}

@accel.hookimpl
def accel_backends():
    return [Backend()]
"""

PLUGINS = {  # the entry point, its source, and why it is unavailable
    "good": (BACKEND.format("name = 'good'"), None),
    "broken": ("import nothing_of_this_name", "failed to load: ModuleNotFoundError"),
    "exits": ("raise SystemExit(3)", "failed to load: SystemExit"),
    "misspelt": (
        BACKEND.format("pass").replace("accel_backends", "accel_backend"),
        "unknown hook 'accel_backend'",
    ),
    "raises": (BACKEND.format("__init__ = lambda self: 1 / 0"), "ZeroDivisionError"),
    "old": (BACKEND.format("name, contract = 'old', 0"), "version 0 of the driver contract"),
    "blind": (BACKEND.format("name, probe = 'blind', lambda self: []"), "it found no device"),
    "faulty": (BACKEND.format("name, probe = 'faulty', lambda self: 1 / 0"), "ZeroDivisionError"),
}


def install(folder, module, entry, source):
    (folder / f"{module}.py").write_text(source)
    (info := folder / f"{module}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[accel_sdk]\n{entry} = {module}\n")


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, (source, _) in PLUGINS.items():
        install(folder, f"plugin_{name}", name, source)
    install(folder, "plugin_rival", "rival", BACKEND.format("name = 'good'"))
    install(folder, "plugin_twin_a", "twin", "")
    install(folder, "plugin_twin_b", "twin", "")
    return json.loads(python(CLI, "devices", "--json", PYTHONPATH=str(folder)))


def test_good_plugins_load_among_bad_ones(listing):
    specs = [device["spec"] for device in listing["devices"]]
    assert (specs.count("numpy:0"), specs.count("good:0")) == (1, 1)
    assert not {"numpy", "good"} & set(listing["unavailable"])


@pytest.mark.parametrize("name", [name for name, (_, why) in PLUGINS.items() if why])
def test_a_bad_plugin_is_listed_with_its_reason(listing, name):
    assert PLUGINS[name][1] in listing["unavailable"][name]
    assert name not in {device["backend"] for device in listing["devices"]}


def test_a_name_that_is_taken_twice_is_reported(listing):
    assert "good already has a backend of this name" in listing["unavailable"]["good (rival)"]
    (reason,) = (why for name, why in listing["unavailable"].items() if name.startswith("twin "))
    assert "its name is taken by plugin_twin_" in reason


@pytest.mark.parametrize(("first", "setting"), [("sys", "0"), ("pyopencl", "None")])
def test_pocl_compiles_once_unless_the_program_uses_pyopencl_itself(opencl, first, setting):
    name = "POCL_WORK_GROUP_SPECIALIZATION"
    source = f"import os, {first}, accel_sdk; os.environ.pop({name!r}); accel_sdk.device('opencl')"
    assert python(f"{source}; print(os.environ.get({name!r}))").strip() == setting
