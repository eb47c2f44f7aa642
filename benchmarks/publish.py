"""Runs the benchmarks, and writes the manual's page of measurements and its picture."""

import argparse
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

import accel_sdk as accel

HERE = Path(__file__).parent
RESULTS = HERE.parent / "build" / "bench"
REFERENCE = HERE.parent / "docs" / "reference"

# Each script's heading, and its label in the picture if it is there.
SUITES = {
    "loops": ("Plain loops", "plain loops\nbeside parallel Numba"),
    "run": ("Library workloads", "library workloads\nbeside the fastest library"),
    "gradients": ("Gradients", "gradients\nbeside JAX, torch or Warp"),
    "models": ("Pretrained models", "runs of pretrained models\nbeside eager torch"),
    "in_torch": ("Inside torch", None),
    "arrays": ("NumPy in kernels", None),
    "fluid_in_warp": ("A particle fluid", None),
    "overheads": ("Overheads", None),
}
WITH_PEERS_APART = ("loops", "run", "overheads")


def measure(script: str, peers: str) -> None:
    path = HERE / f"{script}.py"
    apart = script in WITH_PEERS_APART
    command = [sys.executable, path, "--peers", peers] if apart else [peers, path]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    (RESULTS / f"{script}.txt").write_text(printed, "utf-8")
    print(printed, flush=True)


def ratios(printed: str) -> list[float]:
    """The first column of that name, in the table that a script printed."""
    head, _, *rows = (line.split("|") for line in printed.splitlines() if line.startswith("|"))
    column = head.index(" Ratio ")
    return [float(row[column].split()[0]) for row in rows if row[column].strip()]


def section(script: str, printed: str) -> str:
    lines = printed.splitlines()
    table = "\n".join(line for line in lines if line.startswith("|"))
    notes = "\n".join(f"- {line}" for line in lines if re.match(r"[^|\s]", line))
    parts = f"## {SUITES[script][0]}", f"`benchmarks/{script}.py`", table, notes
    return "\n\n".join(filter(None, parts))


def draw(rows: dict[str, list[float]], title: str) -> Figure:
    figure = Figure(figsize=(8, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for y, values in enumerate(rows.values()):
        heights = [y + (n % 5 - 2) * 0.06 for n in range(len(values))]
        colours = ["tab:blue" if value >= 1 else "tab:orange" for value in values]
        axes.scatter(values, heights, s=22, c=colours, alpha=0.65, linewidths=0)
        mean = statistics.geometric_mean(values)
        axes.plot([mean, mean], [y - 0.22, y + 0.22], color="black", linewidth=2)
        axes.text(mean, y - 0.26, f"{mean:.1f}x", ha="center", va="bottom", weight="bold")
    ticks = 0.5, 1, 2, 5, 10, 20, 50, 100
    axes.set(xscale="log", ylim=(len(rows) - 0.6, -0.6), title=title)
    axes.set_xlabel("times as fast; each dot is a program, and each bar their geometric mean")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(rows)), [f"{len(values)} {label}" for label, values in rows.items()])
    axes.minorticks_off()
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def publish() -> None:
    printed = {script: (RESULTS / f"{script}.txt").read_text("utf-8") for script in SUITES}
    info, cores = accel.device("cpu").info, len(os.sched_getaffinity(0))
    machine = f"{cores} cores of an {info.name}"
    head = (
        "# Measurements\n\n<!-- Generated: run `make bench`. -->\n\n"
        f"These are from the `cpu` backend, on {machine} with {info.driver}.\n"
        "A ratio above 1 means that we are faster. [Performance](performance.md) has the method."
    )
    page = "\n\n".join([head, *map(section, printed, printed.values())])
    (REFERENCE / "measurements.md").write_text(f"{page}\n", "utf-8")
    rows = {label: ratios(printed[script]) for script, (_, label) in SUITES.items() if label}
    draw(rows, f"accel-sdk on {machine}").savefig(REFERENCE / "performance.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has the peers")
    parser.add_argument(
        "--only", nargs="*", default=SUITES, choices=SUITES, help="keep the others' last results"
    )
    options = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for script in options.only:
        measure(script, options.peers)
    publish()


if __name__ == "__main__":
    main()
