"""Run a command against the emulated CUDA driver: python run.py COMMAND [ARGUMENT...]"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADERS = Path(sysconfig.get_path("platlib"), "nvidia", "cu13", "include")
# A fortified longjmp refuses to change stacks, which is how the fibers in grid.cpp switch.
CXX = ["g++", "-std=c++20", "-O2", "-fPIC", "-Wall", "-U_FORTIFY_SOURCE", "-isystem", str(HEADERS)]


def main(command: list[str]) -> int:
    if not command:
        sys.exit(__doc__)
    if not (HEADERS / "cudaProfiler.h").exists():
        sys.exit(f"The CUDA headers are missing. Run: {sys.executable} tools/build_pycuda.py")
    libraries = cached_libraries()
    with tempfile.TemporaryDirectory(prefix="cuda-emulator-") as records:
        translate = [sys.executable, "-IS", str(HERE / "translate.py"), records, str(libraries)]
        env = {
            **os.environ,
            "LD_LIBRARY_PATH": prepended(libraries, "LD_LIBRARY_PATH"),
            "PYTHONPATH": prepended(HERE / "recorder", "PYTHONPATH"),
            "CUDA_EMULATOR_RECORDS": records,
            "CUDA_EMULATOR_TRANSLATE": shlex.join(translate),
            # A cubin cached by an earlier run would have no recorded source.
            "ACCEL_CACHE_DIR": os.path.join(records, "accel"),
        }
        try:
            status = subprocess.call(command, env=env)
        except FileNotFoundError:
            sys.exit(f"Command not found: {command[0]}")
    return status if status >= 0 else 128 - status  # A signal, as shells report it.


def prepended(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def cached_libraries() -> Path:
    sources = [Path(__file__), HEADERS / "cuda.h", HERE / "kernel" / "abi.h"]
    sources += sorted((HERE / "driver").iterdir())
    key = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "accel-sdk-dev" / f"cuda-emulator-{key}"
    if not (folder / "libcuda.so.1").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            build(Path(scratch))
            for name in ("libcublas.so.13", "libcuda.so.1"):  # The last one marks completion.
                Path(scratch, name).replace(folder / name)
    return folder


def build(folder: Path) -> None:
    def cxx(*arguments: str | Path) -> None:
        subprocess.run([*CXX, *arguments], cwd=folder, check=True)

    def link(name: str, *inputs: str) -> None:
        cxx("-shared", f"-Wl,-soname,{name}", "-o", name, *inputs, "-ldl", "-pthread")

    (folder / "unsupported.cpp").write_text(unsupported_entry_points())
    sources = [*(HERE / "driver").glob("*.cpp"), folder / "unsupported.cpp"]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source: cxx("-c", source), sources))
    link("libcuda.so.1", *(f"{source.stem}.o" for source in sources if source.stem != "cublas"))
    link("libcublas.so.13", "cublas.o", "libcuda.so.1")


def unsupported_entry_points() -> str:
    """Define the whole API weakly, since pycuda does not import unless every symbol resolves."""
    preprocess = [*CXX, "-E", "-P", "-include", "cuda.h", str(HEADERS / "cudaProfiler.h")]
    declarations = subprocess.check_output(preprocess, text=True)
    names = sorted(set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", declarations)))
    return "namespace emulator { int unsupported(const char*); }\n" + "".join(
        f'extern "C" [[gnu::weak]] int {name}() {{ return emulator::unsupported("{name}"); }}\n'
        for name in names
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
