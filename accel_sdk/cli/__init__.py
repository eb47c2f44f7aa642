"""The `accel` command. Plugins add to it through the hook `accel_commands`."""

from typing import Any

import click

from accel_sdk.cli import benchmark, listings, scaffold
from accel_sdk.errors import Error
from accel_sdk.runtime.backends import plugins


class _Refusal(click.ClickException):
    """One of the SDK's errors, as a message and an exit status."""

    exit_code = 2


class _Commands(click.Group):
    def _all(self) -> dict[str, click.Command]:
        offered = (command for _, command in plugins.collect("accel_commands"))
        named = {c.name: c for c in offered if isinstance(c, click.Command) and c.name}
        return {**named, **self.commands}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._all())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._all().get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            raise _Refusal(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[listings.devices, listings.units, benchmark.bench, benchmark.tune, scaffold.new],
)
@click.version_option(package_name="accel-sdk")
def main() -> None:
    """Lists, checks and measures the devices that accel-sdk can use."""
