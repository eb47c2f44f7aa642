"""Builds a folder whose `run` checks a GPU on a machine that has no package index.

The kit is for this machine's processor, and for the version of Python that runs this script.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT_MIB = 20
OURS = (".", "plugins/numpy", "plugins/cuda")
# With cuda-bindings and NVRTC, which are not asked for, it is left to the machine for its size.
TOO_LARGE = "numpy"
FILES = (
    "pyproject.toml",  # pytest's settings
    "tools/gpu_check.py",
    "tools/gpu_timings*.py",
    "tests/*.py",
    "tests/codegen/*.py",
    "tests/cuda/*.py",
    "tests/cuda/peers/*.py",
)


def collect_wheels(wheels: Path, scratch: Path) -> None:
    def pip(*arguments: str | Path) -> None:
        quiet = "--quiet", "--disable-pip-version-check"
        subprocess.run([python, "-m", "pip", *quiet, *arguments], cwd=ROOT, check=True)

    venv.create(scratch, with_pip=True, symlinks=True)
    python = scratch / "bin" / "python"
    subprocess.run([python, ROOT / "tools" / "build_pycuda.py", "--wheel-dir", wheels], check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], "pytest", "pytest-timeout", *wheels.glob("*.whl")]
    pip("download", "--only-binary=:all:", "-c", "constraints.txt", "--dest", wheels, *needed)
    pip("wheel", "--no-deps", "--wheel-dir", wheels, *(ROOT / project for project in OURS))
    for wheel in wheels.glob(f"{TOO_LARGE}-*.whl"):
        wheel.unlink()


def copy_files(kit: Path) -> None:
    for path in (path for pattern in FILES for path in ROOT.glob(pattern)):
        target = kit / path.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    shutil.copyfile(ROOT / "tools" / "gpu_kit_run.py", kit / "run")
    (kit / "run").chmod(0o755)
    (kit / "python-version").write_text("{}.{}".format(*sys.version_info))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    kit = ROOT / "build" / "gpu-kit"
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "kit")  # so that a build that fails leaves the last kit whole
        copy_files(draft)
        collect_wheels(draft / "wheels", Path(scratch, "venv"))
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file()) / 2**20
        if size > LIMIT_MIB:
            sys.exit(f"The kit would take {size:.1f} MiB, and may take {LIMIT_MIB}.")
        shutil.rmtree(kit, ignore_errors=True)
        kit.parent.mkdir(exist_ok=True)
        shutil.move(draft, kit)
    print(f"{kit} takes {size:.1f} MiB, and is for Python {(kit / 'python-version').read_text()}.")


if __name__ == "__main__":
    main()
