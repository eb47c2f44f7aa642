"""`accel conform`. `accel --help` imports this, so the suite itself is imported late."""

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
    "--device", "specs", multiple=True, metavar="SPEC", help="Repeatable. Default: every device."
)
@click.option("--level", type=click.Choice(["quick", "full"]), default="quick", show_default=True)
@click.option(
    "-k",
    "select",
    multiple=True,
    metavar="TEXT",
    help="Only checks whose names hold TEXT; * matches anything. Repeatable.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--known-failures", metavar="FILE", help="Checks that are expected to fail.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="How long one example may take before it counts as a hang.",
)
@click.option(
    "--jobs", type=click.IntRange(1), help="Worker processes. Default: the cores, up to 4."
)
@click.option("--list", "listing", is_flag=True, help="List the checks, and run none.")
@_report_option("json", "the results as JSON")
@_report_option("junit", "the results as JUnit XML")
@_report_option("html", "a report in one HTML file")
def conform(
    specs: tuple[str, ...],
    listing: bool,
    json: Path | None,
    junit: Path | None,
    html: Path | None,
    **options: Any,
) -> None:
    """Checks that devices compute what NumPy would.

    Exits with 0 if all passed, 1 if something failed, and 2 if it could not run or checked nothing.
    """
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
    terminal.show(report)
    for path, form in ((json, reports.as_json), (junit, reports.as_junit), (html, reports.as_html)):
        if path is not None:
            reports.write(path, form(report))
    if report.having("failed"):
        raise SystemExit(1)
    if report.unchecked:
        raise accel.UnsupportedError(f"nothing was checked on {', '.join(report.unchecked)}")
