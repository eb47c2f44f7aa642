"""Installs what `make dist` built, and the source by a git URL, in clean environments."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
(NUMPY,) = (needed for needed in PROJECT["dependencies"] if needed.startswith("numpy"))
# Where the whole suite does not run, a sample of it shows that the installation works.
SAMPLE = ["-k", "memory", "-k", "primitives/exp/", "-k", "units/Softmax"]


def wheel(name):
    (path,) = (ROOT / "dist").glob(f"{name}-*.whl")
    return str(path)


def pythons():
    """The oldest and the newest that this machine has of those that the project supports."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser() / "versions"
    found = {sys.version_info[1]: sys.executable}
    for minor in range(11, 20):
        name = f"python3.{minor}"
        for path in filter(None, [*pyenv.glob(f"3.{minor}.*/bin/{name}"), shutil.which(name)]):
            if (
                subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode
                == 0
            ):
                found.setdefault(minor, str(path))
    return found[min(found)], found[max(found)]


OLDEST, NEWEST = pythons()


class Environment:
    def __init__(self, folder, tool, python):
        self.folder, self.tool = folder, tool
        self.python = str(folder / "venv" / "bin" / "python")
        self.run(python, "-m", "venv", *["--without-pip"] * (tool == "uv"), "venv")

    def run(self, *command, status=0):
        clean = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "ACCEL_DEVICE")}
        done = subprocess.run(command, cwd=self.folder, env=clean, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def pip(self, verb, *arguments):
        if self.tool == "uv":
            self.run(sys.executable, "-m", "uv", "pip", verb, "--python", self.python, *arguments)
        else:
            quick = "--yes" if verb == "uninstall" else "--no-compile"
            self.run(self.python, "-m", "pip", verb, quick, *arguments)

    def accel(self, *arguments, status=0):
        return self.run(str(Path(self.python).with_name("accel")), *arguments, status=status)

    def backends(self):
        return set(re.findall(r"^(\w+):\d", self.accel("devices"), re.MULTILINE))

    def run_the_readme(self):
        readme = (ROOT / "README.md").read_text("utf-8")
        (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
        (self.folder / "example.py").write_text(example, "utf-8")
        assert self.run(self.python, "example.py").splitlines() == ["5.0", "[-2. -2.  4.]"]

    def follow_advice(self, plugin):
        (command,) = re.findall(
            rf"{plugin} is unavailable: .*: pip install (.*)", self.accel("devices")
        )
        self.pip("install", *shlex.split(command))


@pytest.fixture
def url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("tool", ["pip", pytest.param("uv", marks=pytest.mark.exhaustive)])
def test_wheels_work_alone_together_and_when_some_are_removed(tmp_path, tool):
    """pip gets the oldest Python and NumPy, and uv the newest."""
    there = Environment(tmp_path, tool, OLDEST if tool == "pip" else NEWEST)
    there.pip("install", wheel("accel_sdk"), NUMPY.replace(">=", "==") if tool == "pip" else NUMPY)
    assert there.backends() == {"numpy"}
    there.run_the_readme()
    there.accel("conform", *SAMPLE)
    there.follow_advice("opencl")
    there.pip("install", *map(str, (ROOT / "dist").glob("*.whl")))
    assert there.backends() == {"numpy", "cpu", "opencl"}
    there.run_the_readme()
    there.accel("conform", *SAMPLE)
    there.pip("uninstall", "accel-sdk-numpy", "accel-sdk-cpu", "accel-sdk-opencl")
    assert there.backends() == {"numpy"}
    there.accel("conform", *SAMPLE)


@pytest.mark.exhaustive
def test_the_oldest_numpy_and_the_example_backend_conform(tmp_path):
    there = Environment(tmp_path, "uv", OLDEST)
    there.pip("install", wheel("accel_sdk"), NUMPY.replace(">=", "=="))
    there.pip("install", str(ROOT / "examples" / "backend-c"))
    there.accel("conform", "--device", "numpy", "--device", "c")


@pytest.mark.skipif(not find_spec("pycuda"), reason="`make test-cuda` sets up the emulated driver")
def test_wheels_alone_give_a_cuda_device_on_the_emulated_driver(tmp_path):
    """With the newest cuda-bindings and NVRTC, where the other tests have the oldest."""
    there = Environment(tmp_path, "uv", NEWEST)
    there.pip("install", wheel("accel_sdk"), wheel("accel_sdk_cuda"))
    emulated = sys.executable, ROOT / "tests" / "cuda" / "emulator" / "run.py"
    accel = *emulated, Path(there.python).with_name("accel")
    assert "binding=cuda-bindings" in there.run(*accel, "devices", "--json")
    there.run(*accel, "conform", "--device", "cuda", *SAMPLE[:4], "-k", "hardware")


@pytest.mark.parametrize("tool", ["uv", pytest.param("pip", marks=pytest.mark.exhaustive)])
def test_a_git_url_works_alone_and_with_a_plugin_from_its_subdirectory(tmp_path, tool, url):
    there = Environment(tmp_path, tool, NEWEST if tool == "pip" else OLDEST)
    there.pip("install", url)
    there.run_the_readme()
    there.accel("conform", *SAMPLE)
    assert "#subdirectory=plugins/opencl" in there.accel("devices")
    there.follow_advice("opencl")
    assert there.backends() == {"numpy", "opencl"}
    there.accel("conform", *SAMPLE)


def test_the_cpu_plugin_is_the_default_and_its_extra_brings_a_compiler(tmp_path, url, monkeypatch):
    there = Environment(tmp_path, "uv", NEWEST)
    default = "import accel_sdk; d = accel_sdk.device(); print(d.spec, d.info.driver)"
    there.pip("install", url, f"{url}#subdirectory=plugins/cpu")
    assert there.run(there.python, "-c", default).startswith("cpu:0 gcc")
    there.accel("conform", "--device", "cpu", *SAMPLE)
    with monkeypatch.context() as no_compiler:
        no_compiler.setenv("PATH", str(tmp_path))
        assert "there is no C compiler: `pip install ziglang`" in there.accel("devices")
    there.pip("install", f"accel-sdk-cpu[zig] @ {url}#subdirectory=plugins/cpu")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert re.match("cpu:0 clang .* from zig", there.run(there.python, "-c", default))
    there.accel("conform", "--device", "cpu", *SAMPLE)


def test_a_stranger_adds_a_unit_and_backends(tmp_path):
    there = Environment(tmp_path, "uv", NEWEST)
    there.pip("install", wheel("accel_sdk"), "pytest")
    there.accel("new", "unit", "leaky")
    there.accel("new", "backend", "abacus", "--no-c")
    there.accel("new", "backend", "slide")
    there.pip("install", "./leaky", "./abacus", "./slide", str(ROOT / "examples" / "backend-c"))
    assert re.search(r"leaky +Leaky", there.accel("units"))
    assert there.backends() == {"numpy", "abacus", "slide", "c"}
    assert "12 passed" in there.run(there.python, "-m", "pytest", "leaky")
    for spec in ("abacus", "slide:0,schedule=gpu", "c"):
        there.accel("conform", "--device", spec, "-k", "Leaky", *SAMPLE)
