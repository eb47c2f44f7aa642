"""The results of `run.py` as a table and as JSON."""

import json
import statistics
from pathlib import Path

from workloads import ELEMENTS, WORKLOADS

import accel_sdk as accel

Times = dict[str, list[float]]  # each contender's seconds, round by round
Results = dict[str, Times]  # by workload

HEAD = "| Workload | Ours, ms | Fastest peer, ms | Ratio | Other peers, ms |\n" + "|---" * 5 + "|"


def _medians(times: Times) -> dict[str, float]:
    return dict(sorted(((w, statistics.median(t)) for w, t in times.items()), key=lambda p: p[1]))


def ratio(times: Times) -> float | None:
    """Our speed over the fastest peer's, if there is a peer."""
    medians = _medians(times)
    ours = medians.pop("accel")
    return min(medians.values()) / ours if medians else None


def _ms(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def _spread(times: list[float]) -> str:
    middle = statistics.median(times)
    return f"{_ms(middle)} ±{(max(times) - min(times)) / 2 / middle:.0%}"


def line(name: str, times: Times) -> str:
    peers = [who for who in _medians(times) if who != "accel"]
    fastest = f"{peers[0]} {_spread(times[peers[0]])}" if peers else ""
    others = ", ".join(f"{who} {_ms(statistics.median(times[who]))}" for who in peers[1:])
    gain, target = ratio(times), WORKLOADS[name].target
    verdict = f"{gain:.2f}" + f" (short of {target})" * (gain < (target or 0)) if gain else ""
    return f"| {name} | {_spread(times['accel'])} | {fastest} | {verdict} | {others} |"


def summary(results: Results) -> str:
    def best(name: str) -> float:
        return min(_medians(results[name]).values())

    parts = []
    if ratios := [r for times in results.values() if (r := ratio(times))]:
        mean = statistics.geometric_mean(ratios)
        parts.append(f"The geometric mean of the {len(ratios)} rows is {mean:.2f}.")
    if "copy" in results:
        parts.append(f"The fastest copy moved {8 * ELEMENTS / best('copy') / 1e9:.0f} GB/s.")
    if large := [name for name in results if name.startswith("product 1024")]:
        rate = 2 * 1024**3 / min(map(best, large)) / 1e9
        parts.append(f"The fastest matrix product reached {rate:.0f} GFLOP/s.")
    return "\n".join(parts)


def write(results: Results, spec: str, folder: Path) -> None:
    info = accel.device(spec).info
    folder.mkdir(parents=True, exist_ok=True)
    record = {"device": info.name, "driver": info.driver, "seconds": results}
    (folder / "results.json").write_text(json.dumps(record, indent=1), "utf-8")
