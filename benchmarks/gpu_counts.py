"""Counts what the gpu schedule would do on an H100, with no GPU: python gpu_counts.py [PATTERN]

docs/internals/schedules.md explains the columns. It needs NVRTC and nvdisasm.
"""

import collections
import functools
import importlib.util
import itertools
import math
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gpu_workloads
import numpy as np
import ptx
import with_accel

import accel_sdk as accel
from accel_cuda import nvrtc
from accel_cuda.dialect import CUDA, OPTIONS
from accel_sdk import ir
from accel_sdk.codegen import GpuSchedule
from accel_sdk.protocols import DeviceInfo, Launch, View

H100 = GpuSchedule(dialect=CUDA, cores=132, max_group_size=1024, local_bytes=48 << 10)
SAMPLED = 8  # groups of each launch


@dataclass
class Code:
    """What NVRTC makes of one entry point."""

    entry: ptx.Entry
    registers: int
    spilled: int
    cubin: bytes
    name: str

    @functools.cached_property
    def overhead(self) -> float | None:
        """Other instructions for each multiply-add, in the widest loop that has the most."""
        listing = disassembled(self.cubin).split(f"\n.text.{self.name}:")[1].split("\n.text.")[0]
        labels, ops, loops = {}, [], [(0, 0)]
        for label, op, rest in re.findall(r"(\.L\w+):|\*/\s+(?:@\S+ )?([A-Z]\w+)(.*);", listing):
            if label:
                labels[label] = len(ops)
                continue
            ops.append(op)
            if op == "BRA" and (target := re.search(r"\.L\w+", rest)[0]) in labels:
                loops.append((ops[labels[target] :].count("FFMA"), len(ops) - labels[target]))
        fused, total = max(loops)
        return (total - fused) / fused if fused else None


@functools.cache
def disassembled(cubin: bytes) -> str:
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    tool = next(path for folder in folders for path in Path(folder).glob("*/bin/nvdisasm"))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([tool, "--print-code", file.name], text=True)


@dataclass
class Counts:
    launches: int = 0
    least: int = 0  # bytes
    traffic: ptx.Traffic = field(default_factory=ptx.Traffic)
    shares: collections.Counter = field(default_factory=collections.Counter)
    codes: dict[str, Code] = field(default_factory=dict)

    def add(self, code: Code, groups: int, size: int, traffic: ptx.Traffic, scale: float) -> None:
        self.launches += 1
        self.codes[code.name] = code
        self.shares[code.name, groups, size] += traffic.sectors * scale
        for name, value in vars(traffic).items():
            vars(self.traffic)[name] += value * scale

    @property
    def heaviest(self) -> tuple[Code, int, int]:
        """The launch that moves most: its code, its groups and their size."""
        (name, groups, size), _ = self.shares.most_common(1)[0]
        return self.codes[name], groups, size

    @property
    def adjacent(self) -> float:
        return self.traffic.needed / self.traffic.sectors

    @property
    def moved(self) -> float:
        return self.traffic.sectors * ptx.SECTOR / self.least


class CountingDriver:
    """Runs only a sample of each launch's groups, so its arrays never hold whole results."""

    def __init__(self) -> None:
        self.counts, self.numbers = Counts(), itertools.count(2)
        self.memory = weakref.WeakValueDictionary()

    def allocate(self, nbytes: int) -> np.ndarray:
        self.memory[next(self.numbers)] = buffer = np.zeros(nbytes // 16 * 16 + 16, np.uint8)
        return buffer

    def upload(self, buffer: np.ndarray, offset: int, data: np.ndarray) -> None:
        buffer[offset : offset + len(data)] = data

    def download(self, buffer: np.ndarray, offset: int, out: np.ndarray) -> None:
        out[:] = buffer[offset : offset + len(out)]

    def copy(self, source: Any, start: int, target: Any, offset: int, nbytes: int) -> None:
        target[offset : offset + nbytes] = source[start : start + nbytes]

    def synchronize(self) -> None:
        pass

    close = synchronize

    def compile(self, programs: Sequence[ir.Program]) -> list[Any]:
        module = H100.generate(programs)
        built = nvrtc.compile(module.source, 90, (*OPTIONS, "--ptxas-options=-v", "--no-cache"))
        return [(built, *pair) for pair in zip(programs, module.programs, strict=True)]

    def bind(self, executable: Any, views: Sequence[View], uniforms: Mapping[str, Any]) -> Launch:
        built, program, scheduled = executable
        launch = scheduled.bind(self, functools.partial(self.launcher, built), views, uniforms)
        read, written = {a.array for a in ir.find(program.body, ir.Load)}, ir.written(program.body)
        least = sum(
            math.prod(view.shape) * view.dtype.itemsize
            for array, view in zip(program.arrays, views, strict=True)
            if array in read | written and " " not in array.name  # as the compiler's own have
        )

        def run() -> None:
            self.counts.least += least
            launch()

        return run

    def launcher(self, built: Any, name: str, arguments: Any, groups: int, size: int) -> Launch:
        usage = rf"properties for {name}\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers"
        spilled, registers = map(int, re.search(usage, built.log).groups())
        code = Code(ptx.Entry(built.ptx, name), registers, spilled, built.cubin, name)
        count = min(groups, SAMPLED)
        sampled = (2 * np.arange(count) + 1) * groups // (2 * count)

        @functools.cache
        def interpret(variables: bytes) -> ptx.Traffic:
            """Once for each state of the kernel's own variables, which begin its scratch."""
            memory = dict(self.memory)
            addresses = {id(buffer): number << ptx.REGION for number, buffer in memory.items()}
            words = [
                int.from_bytes(x.tobytes(), "little")
                if isinstance(x, np.generic)
                else addresses.get(id(x), 0)
                for x in arguments
            ]
            return ptx.Threads(code.entry, words, memory, sampled, size).run()

        def run() -> None:
            variables = b"" if arguments[-1] is None else arguments[-1][:256].tobytes()
            traffic = (interpret if groups > 1 else interpret.__wrapped__)(variables)
            self.counts.add(code, groups, size, traffic, groups / count)

        return run


def count(prepare: Callable[[], Callable[[], object]]) -> Counts:
    """`prepare` puts a workload on `with_accel.device`, and gives what runs it."""
    driver = CountingDriver()
    info = DeviceInfo(
        name="H100", kind="gpu", driver="", memory=80 << 30, max_allocation=80 << 30,
        fetching_atomics=True,
    )  # fmt: skip
    with_accel.device = accel.Device("counted", "counted", info, lambda: driver)
    work = prepare()
    driver.counts = Counts()
    work()
    result = getattr(work, "result", None)
    for array in result if isinstance(result, tuple) else [result]:
        driver.counts.least += getattr(array, "nbytes", 0)
    return driver.counts


def table(pattern: str) -> Iterator[str]:
    yield "| Workload | Launches | Groups | Adjacent | Moved | Registers | Others per FMA |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for name, prepare in gpu_workloads.ALL.items():
        if re.search(pattern, name):
            counts = count(prepare)
            code, groups, size = counts.heaviest
            registers = f"{code.registers}" + f", spills {code.spilled} B" * bool(code.spilled)
            overhead = "" if code.overhead is None else f"{code.overhead:.2f}"
            cells = f"{groups:,} of {size}", f"{counts.adjacent:.0%}", f"{counts.moved:.2f}"
            yield f"| {name} | {counts.launches} | {' | '.join(cells)} | {registers} | {overhead} |"


if __name__ == "__main__":
    for row in table("".join(sys.argv[1:])):
        print(row, flush=True)
