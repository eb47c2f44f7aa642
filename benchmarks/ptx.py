"""Interprets some groups of a launch from their PTX, and counts the memory that each warp asks for.

All their threads advance together, as NumPy arrays. Floats are only roughly right.
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Array = np.ndarray

SECTOR, WARP = 32, 32  # the bytes of memory's least transfer, and the threads of a warp
REGION = 40  # the bits of an address that lie within a buffer; those above are its number
_SHARED, _LOCAL = 0, 1  # the numbers of two buffers
_DONE = 1 << 30
_TYPES = {
    f"{kind}{bits}": np.dtype(f"{code}{bits // 8}")
    for kind, code in zip("busf", "uuif", strict=True)
    for bits in (8, 16, 32, 64)[kind == "f" :]
} | {"pred": np.dtype("?")}
_TESTS = {name: getattr(operator, name) for name in "eq ne lt le gt ge".split()}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_PLAIN: dict[str, Callable] = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "rem": np.fmod,
    "min": np.fmin,
    "max": np.fmax,
    "sqrt": np.sqrt,
    "ex2": np.exp2,
    "lg2": np.log2,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "rcp": np.reciprocal,
    "mul": np.multiply,
    **dict.fromkeys(("mov", "cvta"), lambda a: a),
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a * b + c),
    "rsqrt": lambda a: a**-0.5,
    "copysign": lambda a, b: np.copysign(b, a),
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "bfe": lambda a, at, n: a >> at & (1 << n) - 1,
    "bfi": lambda a, b, at, n: b & ~((1 << n) - 1 << at) | (a & (1 << n) - 1) << at,
}


@dataclass
class Traffic:
    """Sectors of device memory, summed over the accesses of all warps."""

    read: float = 0
    written: float = 0
    needed: float = 0  # if the bytes of each access lay side by side

    @property
    def sectors(self) -> float:
        return self.read + self.written


class Entry:
    """An entry point's instructions, each as its predicate, the words of its name and operands."""

    def __init__(self, ptx: str, name: str) -> None:
        head, text = re.search(rf"\.entry {name}\((.*?)\).*?\n{{(.*?)\n}}\n", ptx, re.S).groups()
        self.parameters = re.findall(rf"{name}_param_\d+", head)
        self.symbols, self.bytes = {}, {"shared": 0, "local": 0}
        self.labels, self.code = {}, []
        for line in re.sub(r"//.*|(?m:^\s*[{}])", "", text).replace(":\n", ":;").split(";"):
            line = line.strip()
            if found := re.match(r"\.(shared|local) .*?(\S+?)(?:\[(\d+)\])?$", line):
                self.symbols[found[2]] = found[1], self.bytes[found[1]]
                self.bytes[found[1]] += -(-int(found[3] or 8) // 16) * 16
            elif line.endswith(":"):
                self.labels[line[:-1]] = len(self.code)
            elif line and line[0] != ".":
                guard, op, rest = re.match(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", line, re.S).groups()
                self.code.append((guard, op.split("."), re.findall(r"[^\s,{}]+", rest)))


class Threads:
    """Those of the `sampled` groups. `memory` has the buffers by their numbers, from 2 on."""

    def __init__(
        self, entry: Entry, arguments: Sequence[int], memory: dict, sampled: Array, size: int
    ) -> None:
        self.entry, self.traffic, self.count = entry, Traffic(), len(sampled) * size
        lanes = np.arange(self.count)
        self.group, self.item = np.divmod(lanes, size)
        self.warp = self.group * size + self.item // WARP
        self.memory = memory | {
            _SHARED: np.zeros(len(sampled) * entry.bytes["shared"], np.uint8),
            _LOCAL: np.zeros(self.count * entry.bytes["local"], np.uint8),
        }
        given = {"%tid.x": self.item, "%ctaid.x": sampled[self.group]}
        for name, (space, at) in entry.symbols.items():
            own = (_LOCAL << REGION) + lanes * entry.bytes[space]
            given[name] = at + (own if space == "local" else self.group * entry.bytes[space])
        given |= dict(zip(entry.parameters, map(np.uint64, arguments), strict=True))
        self.registers = {k: np.full(self.count, v).astype(np.uint64) for k, v in given.items()}

    def get(self, name: str, dtype: np.dtype) -> Array:
        if name[0] == "!":
            return ~self.get(name[1:], dtype)
        if name not in self.registers:
            is_float = name[:2] in ("0f", "0d")
            bits = int(name[2:], 16) if is_float else 0 if name[0] == "%" else int(name, 0)
            self.registers[name] = np.full(self.count, bits % 2**64, np.uint64)
        return self.registers[name].astype(f"u{dtype.itemsize}").view(dtype)

    def set(self, name: str, value: Array, on: Array) -> None:
        bits = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
        self.get(name, value.dtype)
        np.copyto(self.registers[name], bits, "unsafe", on)

    def run(self) -> Traffic:
        """The threads that are furthest behind go first, so that branches meet again."""
        code, starts = self.entry.code, set(self.entry.labels.values())
        at, waits = np.zeros(self.count, int), np.zeros(self.count, int)
        while (turn := (rank := np.where(at == _DONE, 3 * _DONE, at + waits)).min()) < 3 * _DONE:
            here, line, released = rank == turn, turn % _DONE, turn >= _DONE
            waits[here] = 0
            while True:
                guard, words, operands = code[line]
                on = here & self.get(guard, _TYPES["pred"]) if guard else here
                if words[0] in ("bar", "shfl") and not released:
                    is_group = words[:2] == ["bar", "sync"]
                    at[here], waits[here] = line, _DONE * (1 + is_group)
                    break
                line, released = line + 1, False
                if words[0] in ("bra", "ret"):
                    at[here] = line
                    at[on] = self.entry.labels[operands[0]] if operands else _DONE
                    break
                if words[0] != "bar" and on.any():
                    with np.errstate(all="ignore"):
                        self.execute(words, operands, on)
                if line in starts:
                    at[here] = line
                    break
        return self.traffic

    def execute(self, words: list[str], operands: list[str], on: Array) -> None:
        op, dtype = words[0], _TYPES[next(w for w in reversed(words) if w in _TYPES)]
        if op in ("ld", "st", "atom", "red"):
            return self.access(words, operands, dtype, on)
        target, *sources = operands
        if op == "mov" and sources[1:]:
            return self.repack(operands, dtype, on)
        values = [self.get(name, dtype) for name in sources]
        if op == "selp":
            result = np.where(self.get(sources[2], _TYPES["pred"]), *values[:2])
        elif op == "setp":
            unordered = (values[0] != values[0]) | (values[1] != values[1])
            if test := _TESTS.get(words[1][:2]):
                holds = test(*values)
                result = holds | unordered if words[1][2:] else holds & ~unordered
            else:
                result = unordered == (words[1] == "nan")
        elif op == "cvt":
            result = _ROUNDINGS.get(words[1], lambda a: a)(values[0]).astype(_TYPES[words[-2]])
            result = result.clip(0, 1) if "sat" in words else result
        elif op == "shfl":
            target, lane, gap = target.split("|")[0], self.item % WARP, values[1].astype(int)
            source = {"down": lane + gap, "idx": gap, "bfly": lane ^ gap}[words[2]]
            result = values[0][np.arange(self.count) + np.where(source < WARP, source - lane, 0)]
        elif op == "shf":
            low, high, by = (each.astype(np.uint64) for each in values)
            shift = 32 - by % 32 if words[1] == "l" else by % 32
            result = ((high << 32 | low) >> shift).astype(dtype)
        elif "wide" in words or "hi" in words:
            wide = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}" if dtype.itemsize < 8 else object)
            result = values[0].astype(wide) * values[1].astype(wide)
            result = (result >> 8 * dtype.itemsize).astype(dtype) if "hi" in words else result
            result = result + self.get(sources[2], result.dtype) if op == "mad" else result
        else:
            if op in ("shl", "shr"):
                values[1] = self.get(sources[1], _TYPES["u32"]).astype(dtype)
            result = _PLAIN[op](*values)
        return self.set(target, result, on)

    def repack(self, operands: list[str], dtype: np.dtype, on: Array) -> None:
        """A `mov` between a register and its two halves."""
        half, (a, b, c) = np.dtype(f"u{dtype.itemsize // 2}"), operands
        if a.rstrip("0123456789") == b.rstrip("0123456789") or "_" in (a, b) or "%temp" in (a, b):
            for name, part in zip((a, b), self.get(c, dtype).view(half).reshape(-1, 2).T):  # noqa: B905
                self.set(name.replace("_", "%temp"), part, on)
        else:
            self.set(a, np.stack([self.get(b, half), self.get(c, half)], 1).view(dtype)[:, 0], on)

    def access(self, words: list[str], operands: list[str], dtype: np.dtype, on: Array) -> None:
        op, place = words[0], next(each for each in operands if each[0] == "[")
        names, (base, _, offset) = [n for n in operands if n != place], place[1:-1].partition("+")
        if "param" in words:
            return self.set(names[0], self.get(base, dtype), on)
        address = self.get(base, _TYPES["s32" if "shared" in words else "s64"])[on].astype(int)
        address += int(offset or 0)
        names = names if op in ("ld", "st") else names[:1]
        if (regions := address >> REGION).min() > _LOCAL:
            self.note(op, address, len(names) * dtype.itemsize, self.warp[on])
        for n, name in enumerate(names):
            value = self.get(name, dtype)
            for region in np.unique(regions):
                cells = self.memory[region].view(dtype)
                lanes = np.flatnonzero(on)[regions == region]
                at = address[regions == region] % (1 << REGION) // dtype.itemsize + n
                if op == "st":
                    cells[at] = value[lanes]
                elif "cas" in words:  # as if no other thread came between
                    value[lanes] = self.get(operands[2], dtype)[lanes]
                else:
                    value[lanes] = cells[at]
                    if "add" in words:
                        value[lanes] += _earlier(at, added := self.get(operands[-1], dtype)[lanes])
                        np.add.at(cells, at, added)
            if op in ("ld", "atom"):
                self.set(name, value, on)
        return None

    def note(self, op: str, address: Array, nbytes: int, warp: Array) -> None:
        distinct = np.unique(warp << 50 | address % (1 << 50))
        sectors = len(np.unique(distinct // SECTOR))
        self.traffic.needed += np.ceil(np.bincount(distinct >> 50) * nbytes / SECTOR).sum()
        self.traffic.read += sectors * (op == "ld")
        self.traffic.written += sectors * (op != "ld")


def _earlier(at: Array, values: Array) -> Array:
    """For each thread, the sum of what those before it add to the same element."""
    order = np.argsort(at, kind="stable")
    before, result = np.cumsum(values[order]) - values[order], np.empty_like(values)
    result[order] = before - before[np.searchsorted(at[order], at[order])]
    return result
