"""Replace a cubin file with a shared library that runs the same source on the CPU.

The driver calls this as `translate.py RECORDS LIBRARIES FILE` when it loads a module.
"""

import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CXX = [
    *("g++", "-std=c++17", "-Og", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,defs"),
    *("-fvisibility=hidden", "-fno-exceptions", "-fno-threadsafe-statics", "-fno-stack-protector"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fwrapv"),
    *("-fsanitize=alignment,bounds", "-fno-sanitize-recover"),  # Reported by driver/grid.cpp.
    *("-include", str(Path(__file__).parent / "kernel" / "language.h")),
]
DYNAMIC_SHARED = re.compile(
    r"extern\s+(?:__align__\(\w+\)\s+)?__shared__\s+(?:__align__\(\w+\)\s+)?"
    r"(?P<type>[^;]+?)\s*\b(?P<name>\w+)\s*\[\s*\]"
)
# The only inline PTX that is understood: a conversion to or from half precision.
CONVERSION = re.compile(
    r'asm\("cvt(?:\.rn)?(?:\.f\d\d){2} %0, %1;" : "=\w"(\(\w+\)) : "\w"(\(\w+\))\)'
)
# A function that a kernel calls might synchronise too.
SYNCHRONISES = re.compile(r"\b(bar|barrier|shfl|vote)\.|\bcall\b")

# Attributes in a cubin's .nv.info sections, which `cuobjdump -elf` lists as EIATTR_*.
MAX_THREADS, FRAME_SIZE, REGCOUNT = 0x05, 0x11, 0x2F


class Cubin:
    """The resources that NVIDIA's compiler gave each kernel."""

    def __init__(self, image: bytes) -> None:
        self.image = image
        start, stride, count, names = struct.unpack_from("<Q10xHHH", image, 0x28)
        headers = [
            struct.unpack_from("<I20xQQ4xI", image, start + i * stride) for i in range(count)
        ]
        strings = image[headers[names][1] :]
        self.sections: dict[str, tuple[int, int, int]] = {
            strings[name : strings.index(0, name)].decode(): (offset, size, info)
            for name, offset, size, info in headers
        }

    def attributes(self, section: str, wanted: int) -> Iterator[tuple[int, ...]]:
        at, size, _ = self.sections[section]
        end = at + size
        while at < end:
            form, attribute, value = struct.unpack_from("<BBH", self.image, at)
            length = value if form == 4 else 0  # The other forms hold their value in place.
            if attribute == wanted:
                yield struct.unpack_from(f"<{length // 4}I", self.image, at + 4)
            at += 4 + length

    def usage(self, kernel: str, attribute: int) -> int:
        symbol = self.sections[f".text.{kernel}"][2] & 0xFFFFFF
        return next((n for s, n in self.attributes(".nv.info", attribute) if s == symbol), 0)

    def launch_bound(self, kernel: str) -> int:
        x, y, z = next(self.attributes(f".nv.info.{kernel}", MAX_THREADS), (1024, 1, 1))
        return x * y * z

    def shared_bytes(self, kernel: str) -> int:
        return self.sections.get(f".nv.shared.{kernel}", (0, 0, 0))[1]


def spelled(symbol: str) -> str:
    """How the source names a kernel, with or without C linkage."""
    if not symbol.startswith("_Z"):
        return symbol
    signature = subprocess.check_output(["c++filt", "--no-params", symbol], text=True)
    return signature.strip()


def module_table(cubin: Cubin, ptx: str) -> str:
    """Spell out the emulator::Module of kernel/abi.h."""
    rows = [
        f'{{"{name}", emulator::call<&::{spelled(name)}>, '
        f"emulator::argument_bytes(&::{spelled(name)}), "
        f"{cubin.launch_bound(name)}, {cubin.usage(name, REGCOUNT)}, {cubin.shared_bytes(name)}, "
        f"{cubin.usage(name, FRAME_SIZE)}, {int(bool(SYNCHRONISES.search(body)))}}},"
        for name, body in re.findall(r"\.entry (\w+)\((.*?)(?=\.entry |\Z)", ptx, re.DOTALL)
    ]
    constants = [
        f'{{"{name}", (void*)&::{name}, sizeof ::{name}}},'
        for name in re.findall(
            r"^(?:\.\w+ )?\.const .*?\.[a-z]\d+ ([a-zA-Z]\w*)", ptx, re.MULTILINE
        )
    ]
    architecture = re.findall(r"\.target sm_(\d+)", ptx)[0]
    return f"""
        static const emulator::Kernel emulator_kernels[] = {{{"".join(rows)} {{}}}};
        static const emulator::Constant emulator_constants[] = {{{"".join(constants)} {{}}}};
        extern "C" [[gnu::visibility("default")]] const emulator::Module emulator_module =
            {{{architecture}, emulator_kernels, emulator::touch_shared, emulator_constants}};
    """


def compile_library(image: bytes, record_path: Path, libraries: Path, library: Path) -> None:
    record = json.loads(record_path.read_text())
    source = DYNAMIC_SHARED.sub(
        r"static \g<type>* const& \g<name> = (\g<type>* const&)emulator::dynamic_shared",
        CONVERSION.sub(r"emulator::convert(\1, \2)", record["source"]),
    )
    macros = [option for option in record["options"] if option.startswith(("-D", "-U"))]
    scratch = library.with_suffix(f".{os.getpid()}")
    link = [str(libraries / "libcuda.so.1"), "-lm", "-lc", "-lgcc", "-o", str(scratch)]
    text = source + "\n" + module_table(Cubin(image), record["ptx"])
    command = [*CXX, *macros, "-xc++", "-", "-xnone", *link]
    if subprocess.run(command, input=text.encode(), check=False).returncode:
        sys.exit("NVRTC compiled this source and g++ did not: kernel/*.h may lack a built-in.")
    scratch.replace(library)


def main(records: Path, libraries: Path, file: Path) -> None:
    image = file.read_bytes()
    record = records / f"{hashlib.sha256(image).hexdigest()}.json"
    if not record.exists():
        sys.exit("no source was recorded for this cubin: make it with cuda.bindings.nvrtc")
    library = record.with_suffix(".so")
    if not library.exists():
        compile_library(image, record, libraries, library)
    shutil.copyfile(library, file)  # A copy, so that each load has its own __device__ variables.


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
