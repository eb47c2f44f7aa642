"""Judges the times from gpu_timings.py against the targets."""

PASSES = {"copy": 2, "add": 3, "tanh chain": 2, "softmax": 2, "sum": 1, "column sums": 1}
"""How many whole arrays each workload must move at least."""
BANDWIDTH_TARGET = 0.9


def table(seconds: dict[str, dict[str, float]]) -> str:
    """From each library's seconds for each workload. Any of them may be missing."""
    copies = [found["copy"] for found in seconds.values() if "copy" in found]
    one_pass = min(copies, default=0) / PASSES["copy"]
    rows = [["workload", *seconds, "of copy", "target"]]
    for name, time in seconds["accel"].items():
        share = one_pass * PASSES.get(name, 0) / time
        missed = ["bandwidth"] * (0 < share < BANDWIDTH_TARGET)
        rival = seconds.get("cupy", {}).get(name)
        missed += ["CuPy"] * (rival is not None and time > rival)
        judged = bool(share) or rival is not None
        cells = [f"{1e3 * found[name]:.3f}" if name in found else "" for found in seconds.values()]
        verdict = f"missed {', '.join(missed)}" if missed else "met" * judged
        rows.append([name, *cells, f"{share:.0%}" * bool(share), verdict])
    lines = (
        f"{name:<15}{''.join(f'{c:>9}' for c in cells)}  {last}" for name, *cells, last in rows
    )
    return "\n".join(line.rstrip() for line in lines)
