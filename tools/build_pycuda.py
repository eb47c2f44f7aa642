"""Install pycuda and NVRTC in the running virtual environment, with no CUDA toolkit.

pycuda publishes no wheels, and its build looks for a toolkit beside nvcc. All that it needs is the
headers, which NVIDIA ships as wheels, and some libcuda to link against. The wheel is built once
and kept in the user's cache folder. It binds to whichever libcuda.so.1 the loader finds.
"""

import argparse
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PYCUDA = "2026.1"
CUDA = "13.0"
# nvidia-cuda-runtime and nvidia-cuda-profiler-api hold the headers.
CUDA_PACKAGES = (
    "cuda-bindings",
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-profiler-api",
    "nvidia-cuda-runtime",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel-dir", type=Path, help="copy the wheel here, and do not install it")
    folder = parser.parse_args().wheel_dir
    if sys.prefix == sys.base_prefix:
        sys.exit("build_pycuda.py installs packages: run it with a virtual environment's python.")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(cached_wheel(), folder)
        return
    install_cuda()
    if installed_version("pycuda") != PYCUDA:
        pip("install", "numpy", cached_wheel())
    print(f"pycuda {PYCUDA} and NVRTC {CUDA} are installed in {sys.prefix}")


def install_cuda() -> None:
    if not all(installed_version(name).startswith(f"{CUDA}.") for name in CUDA_PACKAGES):
        pip("install", *(f"{name}=={CUDA}.*" for name in CUDA_PACKAGES))


def installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""


def pip(*arguments: str | Path, env: dict[str, str] | None = None) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet", *arguments]
    subprocess.run(command, check=True, env=env)


def cached_wheel() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    tag = f"{sys.implementation.cache_tag}-{platform.machine()}-{''.join(platform.libc_ver())}"
    folder = cache / "accel-sdk-dev" / f"pycuda-{PYCUDA}-cuda-{CUDA}-{tag}"
    if not any(folder.glob("*.whl")):
        print(f"Building pycuda {PYCUDA} into {folder}; this takes a few minutes.", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        # Building beside the destination lets a rename publish the wheel whole or not at all.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            wheel = build_wheel(Path(scratch))
            wheel.replace(folder / wheel.name)
    return next(folder.glob("*.whl"))


def build_wheel(scratch: Path) -> Path:
    if not shutil.which("g++"):
        sys.exit("Building pycuda needs g++. Install it and run this again.")
    install_cuda()
    pip("download", "--no-deps", "--no-binary=pycuda", "--dest", scratch, f"pycuda=={PYCUDA}")
    source = scratch / f"pycuda-{PYCUDA}"
    subprocess.run(["tar", "-xf", f"{source}.tar.gz", "-C", scratch], check=True)

    # The stub only lends its soname. The linker would drop a library that defines nothing, hence
    # --no-as-needed below.
    stub = ["g++", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", os.devnull]
    subprocess.run([*stub, "-o", scratch / "libcuda.so"], check=True)

    settings = {
        "CUDA_ROOT": str(Path(sysconfig.get_path("platlib"), "nvidia", "cu13")),
        "CUDADRV_LIB_DIR": [str(scratch)],
        "CUDA_ENABLE_CURAND": False,  # Otherwise every import of pycuda needs libcurand.
        "CXXFLAGS": ["-O1", "-g0", "-w"],
    }
    lines = (f"{name} = {value!r}\n" for name, value in settings.items())
    (source / "siteconf.py").write_text("".join(lines))
    env = {**os.environ, "LDFLAGS": "-Wl,--no-as-needed"}
    pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", scratch, source, env=env)
    return next(scratch.glob("*.whl"))


if __name__ == "__main__":
    main()
