"""The backend that `accel new` writes."""

import runpy

import pytest
from click.testing import CliRunner

from accel_sdk.cli import main


@pytest.mark.parametrize(
    ("given", "command"),
    [("", ["cc"]), ("gcc -m64", ["gcc", "-m64"]), ("'/my tools/cc' -g", ["/my tools/cc", "-g"])],
)
def test_it_reads_cc_as_a_shell_would(given, command, tmp_path, monkeypatch):
    assert CliRunner().invoke(main, ["new", "backend", str(tmp_path / "chip")]).exit_code == 0
    monkeypatch.setenv("CC", given)
    toolchain = runpy.run_path(str(tmp_path / "chip/src/accel_chip/toolchain.py"))
    assert toolchain["COMPILER"] == command
