import importlib
import runpy
import sys
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    """Imports a script of examples/, which can then import its neighbours."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, example):
    """Runs a script in an empty folder, and gives its exit status and what it printed."""
    (empty := tmp_path / "work").mkdir()
    monkeypatch.chdir(empty)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0, "".join(capsys.readouterr())
        return 0, "".join(capsys.readouterr())

    return run
