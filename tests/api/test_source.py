"""Rules for the source that neither ruff nor mypy can state."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ["accel_sdk", "conformance", "plugins/*/src"]
OUTSIDERS = ["conformance", "plugins/*/src", "examples"]
# Their kernel bodies are plain functions, with no decorator to show it.
IN_THE_KERNEL_LANGUAGE = "accel_sdk/frontend/library.py", "accel_sdk/frontend/arrays/routines/"


def nodes(folder):
    paths = sorted(ROOT.glob(f"{folder}/**/*.py"))
    assert paths
    for path in paths:
        name = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            yield f"{name}:{getattr(node, 'lineno', 1)}", node


def is_public(module, name):
    parts = module.split(".")
    if len(parts) == 1 and name in ("codegen", "ir", "lang", "protocols", "units", "workflow"):
        return True
    listed = getattr(importlib.import_module(module), "__all__", ())
    return len(parts) <= 2 and name in listed


@pytest.mark.parametrize("folder", OUTSIDERS)
def test_plugins_the_suite_and_the_examples_import_only_public_names(folder):
    private = [
        f"{where} {alias.name}"
        for where, node in nodes(folder)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("accel_sdk")
        for alias in node.names
        if not is_public(node.module, alias.name)
    ]
    assert private == []


@pytest.mark.parametrize("folder", SOURCE)
def test_no_module_imports_a_private_name_of_another(folder):
    """A package's private modules are for the whole package."""
    private = [
        f"{where} {alias.name}"
        for where, node in nodes(folder)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("accel_")
        for alias in node.names
        if alias.name.startswith("_")
        if not (ROOT / where).with_name(f"{alias.name}.py").exists()
    ]
    assert private == []


@pytest.mark.parametrize("folder", SOURCE)
def test_only_kernel_bodies_go_without_annotations(folder):
    """mypy excuses whole modules, since it cannot tell a kernel from the code beside it."""
    bare = [
        where
        for where, node in nodes(folder)
        if isinstance(node, ast.FunctionDef) and node.returns is None
        if not any(ast.unparse(d).startswith(("kernel", "function")) for d in node.decorator_list)
        if not where.startswith(IN_THE_KERNEL_LANGUAGE)
    ]
    assert bare == []
