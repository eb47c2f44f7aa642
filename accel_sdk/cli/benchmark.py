"""`accel bench` and `accel tune`."""

import json
import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import attrs
import click
import numpy as np
from numpy.typing import NDArray

from accel_sdk.cli import probes
from accel_sdk.cli.listings import as_json_option, print_table
from accel_sdk.errors import Error
from accel_sdk.runtime import discovery
from accel_sdk.runtime.backends import tuning
from accel_sdk.runtime.builtin import copy, matmul
from accel_sdk.runtime.device import Device
from accel_sdk.runtime.launch.step import Step, link
from accel_sdk.runtime.memory.array import Array
from accel_sdk.units import arithmetic, layer

_SECONDS = 0.15  # for each workload
_WORTHWHILE = 1.03  # a smaller gain may well be noise
_SIDE = 1024

_device = click.option("--device", "spec", metavar="SPEC", help="The default is the best device.")


@attrs.frozen
class _Workload:
    name: str
    step: Step
    result: Array
    answer: NDArray[Any]
    flops: int = 0
    rounding: float = 0
    """The inputs are small integers, so that only library functions can round."""

    @property
    def nbytes(self) -> int:
        return sum(layout.nbytes for layout in {*self.step.reads, *self.step.writes})

    def right(self) -> bool:
        self.result[...] = np.nan
        self.step()
        return bool(np.allclose(self.result.numpy(), self.answer, self.rounding, 0))

    def seconds(self) -> float:
        times: list[float] = []
        while len(times) < 3 or sum(times) < _SECONDS:
            batch = max(1, min(100, int(2e-3 / times[-1]))) if len(times) == 1 else 1
            start = time.perf_counter()
            for _ in range(batch):
                self.step()
            self.step.device.synchronize()
            times += [(time.perf_counter() - start) / batch] * batch
        return statistics.median(times)


def _workloads(device: Device) -> Iterator[_Workload]:
    rng = np.random.default_rng(0)
    rows = min(1 << 14, device.info.max_allocation // (4 * _SIDE), device.info.memory >> 17)
    host = rng.integers(-2, 3, (rows, _SIDE)).astype(np.float32)
    x, y = device.array(host), device.empty(host.shape, np.float32)
    rise = np.exp(host - host.max(1, keepdims=True), dtype=np.float64)
    loose = _SIDE * float(np.finfo(np.float32).eps)  # the bound on a row's sum
    yield _Workload("copy", copy.bind(x, y), y, host)
    yield _Workload("add", arithmetic.add.bind(x, x.clone(), y), y, 2 * host, host.size)
    chained = np.tanh((host * 1.5 + 0.25) * host - 0.5)
    yield _Workload("tanh chain", probes.chain.bind(x, y), y, chained, rounding=loose)
    one, row = device.empty((), np.float32), device.empty(_SIDE, np.float32)
    yield _Workload("sum", probes.total.bind(x.reshape(-1), one), one, host.sum(), host.size)
    yield _Workload("column sums", layer.sum_columns.bind(x, row), row, host.sum(0), host.size)
    shares = rise / rise.sum(1, keepdims=True)
    yield _Workload("softmax", probes.softmax.bind(x, y), y, shares, rounding=loose)
    turned = y.reshape(_SIDE, rows)
    yield _Workload("transpose", probes.transpose.bind(x, turned), turned, host.T)
    for m, k, n in ((min(rows, _SIDE),) * 3, (min(rows, 64), min(rows, 784), 100)):
        out = device.empty((m, n), np.float32)
        step = matmul.bind(x[:m, :k].clone(), x[:k, :n].clone(), out)
        answer = host[:m, :k] @ host[:k, :n]
        yield _Workload(f"product {m}x{k}x{n}", step, out, answer, 2 * m * k * n)


def _ready(workloads: list[_Workload]) -> list[str]:
    """Compiles them in one batch, and gives the names of those that compute wrongly."""
    link([workload.step for workload in workloads])
    return [workload.name for workload in workloads if not workload.right()]


def _checked(device: Device) -> list[_Workload]:
    if wrong := _ready(workloads := list(_workloads(device))):
        raise click.ClickException(
            f"{device.spec} gets {', '.join(wrong)} wrong: run `accel conform`"
        )
    return workloads


@click.command()
@_device
@as_json_option
def bench(spec: str | None, as_json: bool) -> None:
    """Measure a device on common workloads, against its own limits."""
    device = discovery.device(spec)
    rows: list[dict[str, Any]] = []
    for workload in _checked(device):
        seconds = workload.seconds()
        rates = {"GB/s": workload.nbytes / seconds / 1e9, "GFLOP/s": workload.flops / seconds / 1e9}
        rows.append({"workload": workload.name, "ms": seconds * 1e3, **rates})
    limits = {"GB/s": rows[0]["GB/s"], "GFLOP/s": max(row["GFLOP/s"] for row in rows)}
    for row in rows:
        row["limit"] = "GFLOP/s" if row["workload"].startswith("product") else "GB/s"
        row["share"] = row[row["limit"]] / limits[row["limit"]]
    if as_json:
        report = {"device": device.spec, "limits": limits, "rows": rows}
        return click.echo(json.dumps(report, indent=2))
    click.echo(f"{device.spec} ({device.info.name}), float32. Its limits, as measured here:")
    click.echo(
        "{:.1f} GB/s in a copy, {:.1f} GFLOP/s in a matrix product.\n".format(*limits.values())
    )
    print_table(
        ("workload", "ms", "GB/s", "GFLOP/s", "share of its limit"),
        (
            (
                row["workload"],
                f"{row['ms']:.3f}",
                f"{row['GB/s']:.1f}",
                f"{row['GFLOP/s']:.1f}" if row["GFLOP/s"] else "",
                f"{row['share']:.0%} of {row['limit']}",
            )
            for row in rows
        ),
    )


def _cost(device: Device, workloads: list[_Workload], settings: dict[str, int]) -> float:
    """The geometric mean of the workloads' times, or infinity if these settings will not do."""
    try:
        tuning.attempt(device, settings)
        if wrong := _ready(workloads):
            click.echo(f"  {settings} gets {', '.join(wrong)} wrong, and is left out")
            return math.inf
    except Error as error:
        click.echo(f"  {settings} fails, and is left out: {str(error).splitlines()[0]}")
        return math.inf
    return statistics.geometric_mean(workload.seconds() for workload in workloads)


@click.command()
@_device
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=180,
    show_default=True,
    help="Start no trial later than this.",
)
@click.option("--reset", is_flag=True, help="Forget the device's tuning instead.")
def tune(spec: str | None, seconds: float, reset: bool) -> None:
    """Search for a device's best lane, tile, chunk and group sizes, and store them."""
    device, deadline = discovery.device(spec), time.monotonic() + seconds
    if not (knobs := tuning.knobs(device.driver)):
        return click.echo(f"{device.spec} has nothing to tune")
    best: dict[str, int] = {}
    tuning.attempt(device, best)
    if reset:
        tuning.store(device, best)
        return click.echo(f"{device.spec} has its defaults again")
    workloads, gain = _checked(device), 1.0
    for name, value in ((name, value) for name, values in knobs.items() for value in values):
        if time.monotonic() > deadline:
            click.echo(f"time ran out before {name}={value}: raise --seconds to try all")
            break
        tuning.attempt(device, best)
        if getattr(device.driver.schedule, name) == value:
            continue
        trial = best | {name: value}
        # The best so far is timed again beside each candidate, and a gain has to show twice.
        ratio = _cost(device, workloads, best) / _cost(device, workloads, trial)
        if ratio > _WORTHWHILE:
            ratio = min(ratio, _cost(device, workloads, best) / _cost(device, workloads, trial))
        click.echo(f"{name}={value}: {ratio:.2f}x")
        if ratio > _WORTHWHILE:
            best, gain = trial, gain * ratio
    tuning.attempt(device, best)
    path = tuning.store(device, best)
    click.echo(
        f"stored {best}, {gain:.2f}x the defaults, in {path}" if best else "the defaults stay"
    )
