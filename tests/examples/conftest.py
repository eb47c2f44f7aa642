import importlib
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    """Imports a script of examples/, which can then import its neighbours."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module
