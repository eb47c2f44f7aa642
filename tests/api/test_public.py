"""What is public is kept for good. To add to it: `python tests/api/test_public.py`."""

import importlib
import inspect
import re
import typing
from pathlib import Path

import click

from accel_sdk.cli import main

PINNED = Path(__file__).with_name("public.txt")
MODULES = [
    *(
        f"accel_sdk{part}"
        for part in ("", ".lang", ".units", ".workflow", ".protocols", ".ir", ".codegen")
    ),
    "accel_conformance",
    "accel_numpy",
    "accel_cpu",
    "accel_opencl",
    "accel_cuda",
]


def ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("accel_")


def signature(thing):
    """Names, kinds and defaults. Annotations are spelled differently by each Python."""
    function = thing.__init__ if inspect.isclass(thing) else thing
    if not (callable(function) and ours(function)):
        return ""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    text = str(inspect.Signature(bare))
    return re.sub(r"<(function|class) '?([\w.<>]+)'?( at \w+)?>", r"\2", text)


def exports():
    for name in MODULES:
        module = importlib.import_module(name)
        yield from ((f"{name}.{each}", getattr(module, each)) for each in module.__all__)


def members(cls):
    exported = [thing for _, thing in exports() if inspect.isclass(thing) and thing is not cls]
    for owner in filter(ours, cls.__mro__):
        if not any(owner in other.__mro__ for other in exported if other in cls.__mro__):
            for name, member in vars(owner).items():
                if not name.startswith("_") and not inspect.ismemberdescriptor(member):
                    yield name, getattr(cls, name)


def commands():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            yield from (f"accel {name} {flag}" for flag in parameter.opts)


def public():
    lines = set(commands())
    for name, thing in exports():
        lines.add(name + signature(thing))
        if inspect.isclass(thing):
            lines |= {f"{name}.{each}{signature(member)}" for each, member in members(thing)}
    return sorted(lines)


def test_the_public_names_signatures_and_flags_are_those_pinned():
    assert public() == PINNED.read_text("utf-8").splitlines()


def is_documented(thing):
    """A docstring that an instance only has from its class says nothing of that instance."""
    return bool(inspect.getdoc(thing)) and thing.__doc__ != type(thing).__doc__


def test_every_name_in_the_reference_has_a_docstring_and_so_have_its_methods():
    bare = []
    for name, thing in exports():
        if name.rpartition(".")[0] in ("accel_sdk", "accel_sdk.lang", "accel_sdk.protocols"):
            methods = members(thing) if inspect.isclass(thing) else ()
            for path, each in [(name, thing), *((f"{name}.{n}", m) for n, m in methods)]:
                is_alias = typing.get_origin(each) is not None
                if isinstance(each, property) or (callable(each) and ours(each) and not is_alias):
                    bare += [path] * (not is_documented(each))
    assert bare == []


def test_public_classes_and_functions_have_docstrings():
    defined = (
        (n, t) for n, t in exports() if ours(t) and (inspect.isclass(t) or inspect.isfunction(t))
    )
    assert not [name for name, thing in defined if not thing.__doc__]


if __name__ == "__main__":
    PINNED.write_text("\n".join([*public(), ""]), "utf-8")
