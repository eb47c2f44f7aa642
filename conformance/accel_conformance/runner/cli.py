"""`accel conform`. `accel --help` imports this, so the suite itself is imported late."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

import accel_sdk as accel

F = TypeVar("F", bound=Callable[..., Any])


def _writable(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Refuses now what would otherwise be lost after the whole run."""
    if path == Path("-"):
        raise click.BadParameter("a report goes to a file, and not to standard output")
    if path is not None:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not (path.exists() or os.access(folder, os.W_OK)):
            raise click.BadParameter(f"cannot write in {folder}")
    return path


def _report_option(name: str, what: str) -> Callable[[F], F]:
    kind = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
    return click.option(f"--{name}", type=kind, callback=_writable, help=f"Write {what}.")


@click.command()
@click.option(
    "--device",
    "specs",
    multiple=True,
    metavar="SPEC",
    help="A device as `accel devices` names it, such as cpu or opencl:0. Repeat it for several. "
    "By default, every device is checked.",
)
@click.option(
    "--level",
    type=click.Choice(["quick", "full"]),
    default="quick",
    show_default=True,
    help="`full` adds dtypes, sizes, kernels and settings of units, and takes much longer.",
)
@click.option(
    "-k",
    "select",
    multiple=True,
    metavar="TEXT",
    help="Run only the checks whose names contain TEXT, in which * matches anything. "
    "Repeat it to add more.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="Another seed draws other random examples.",
)
@click.option(
    "--known-failures",
    metavar="FILE",
    help="A file of checks that are expected to fail. Each line is `CHECK [DEVICE] [# REASON]`.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="How long one example may take before it counts as a hang. The default is 180.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="How many processes run the checks. The default is one for each core, up to 4.",
)
@click.option("--list", "listing", is_flag=True, help="List the checks, and run none.")
@_report_option("json", "the results as JSON")
@_report_option("junit", "the results as JUnit XML")
@_report_option("html", "a report to open in a browser, as one HTML file")
def conform(
    specs: tuple[str, ...],
    listing: bool,
    json: Path | None,
    junit: Path | None,
    html: Path | None,
    **options: Any,
) -> None:
    """Checks that devices compute what NumPy would.

    Each failure comes with a small script that shows it again. The exit status is 0 if nothing
    failed, 1 if something did, and 2 if the suite could not run or checked nothing.

    \b
    accel conform                               every device, quickly
    accel conform --device cpu -k /exp/         only `exp`, on one device
    accel conform --level full --html out.html  everything, with a report
    """
    from accel_conformance.checks.layers import all_checks
    from accel_conformance.runner import reports, terminal
    from accel_conformance.runner.suite import Suite

    suite = Suite(**{name: value for name, value in options.items() if value is not None})
    if listing:
        return click.echo("\n".join(suite.names))
    specs = specs or tuple(device.spec for device in accel.devices())
    if not specs:
        raise accel.DeviceError("there is no usable device: see `accel devices`")
    with terminal.progress(len(suite.names)) as advance:
        report = suite.run(specs, advance)
    available = len(all_checks(suite.level))
    terminal.show(report, available)
    as_html = functools.partial(reports.as_html, available=available)
    for path, form in ((json, reports.as_json), (junit, reports.as_junit), (html, as_html)):
        if path is not None:
            reports.write(path, form(report))
    if report.having("failed"):
        raise SystemExit(1)
    if report.unchecked:
        raise accel.UnsupportedError(
            f"nothing was checked on {', '.join(report.unchecked)}: "
            "it supports none of the checks that were chosen"
        )
