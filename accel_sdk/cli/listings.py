"""`accel devices` and `accel units`."""

import inspect
import json
from collections.abc import Iterable, Sequence

import attrs
import click

from accel_sdk.runtime import discovery
from accel_sdk.runtime.backends import plugins

as_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON instead of a table."
)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


@click.command()
@as_json_option
def devices(as_json: bool) -> None:
    """List the usable devices, best first, and why any backend is missing."""
    found, missing = discovery.devices(), discovery.unavailable()
    if as_json:
        listed = [{"spec": d.spec, "backend": d.backend, **attrs.asdict(d.info)} for d in found]
        return click.echo(json.dumps({"devices": listed, "unavailable": missing}, indent=2))
    print_table(
        ("spec", "kind", "name", "memory", "driver"),
        (
            (d.spec, d.info.kind, d.info.name, f"{d.info.memory / 2**30:.1f} GiB", d.info.driver)
            for d in found
        ),
    )
    for name, reason in missing.items():
        click.echo(f"\n{name} is unavailable: {reason}")


@click.command()
@as_json_option
def units(as_json: bool) -> None:
    """List the units that installed plugins offer."""
    rows = sorted(
        (plugin, unit.__name__, (inspect.getdoc(unit) or "").partition("\n")[0])
        for plugin, unit in plugins.registered_units()
    )
    header = ("plugin", "unit", "summary")
    if as_json:
        click.echo(json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=2))
    else:
        print_table(header, rows)
    for name, reason in plugins.problems.items():
        click.echo(f"{name} is unavailable: {reason}", err=True)
