"""`accel new`: the beginnings of a package of units, or of a backend."""

import importlib.util
import keyword
import re
import shlex
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

import click

from accel_sdk.errors import FileError, UsageError
from accel_sdk.runtime.backends import install, plugins


def _names(kind: str, name: str) -> dict[str, str]:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_-][A-Za-z0-9]+)*", name):
        raise UsageError(
            f"{name!r} cannot name a package: start with a letter, and go on with letters, digits, "
            "and single - or _ between them"
        )
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|-", "_", name).lower()
    module = snake if kind == "unit" else f"accel_{snake}"
    taken = snake in install.PLUGINS or plugins.manager().has_plugin(snake)
    title = snake.title().replace("_", "")
    if taken or keyword.iskeyword(module) or keyword.iskeyword(title) or _importable(module):
        raise UsageError(f"Python or a plugin already has something called {snake}: choose another")
    version = metadata.version("accel-sdk")
    return {"kind": kind, "name": snake, "module": module, "title": title, "version": version}


def _importable(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None  # a mere folder does not count


def _files(template: str, module: str) -> dict[str, Traversable]:
    """The template of each path in a new package."""
    root = resources.files(__package__) / "templates"
    sources = sorted((root / template / "src").iterdir(), key=lambda source: source.name)
    return {
        "pyproject.toml": root / "pyproject.toml.jinja",
        **{f"src/{module}/{source.name.removesuffix('.jinja')}": source for source in sources},
        f"tests/test_{module}.py": root / template / "test.py.jinja",
    }


@click.command()
@click.argument("kind", type=click.Choice(["unit", "backend"]))
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
@click.option(
    "--no-c",
    is_flag=True,
    help="For a device with no C-like language: start from an interpreter of the kernels' IR.",
)
def new(kind: str, folder: Path, no_c: bool) -> None:
    """Start a package with a unit or a backend in the folder NAME."""
    import jinja2

    if no_c and kind == "unit":
        raise UsageError("--no-c is for backends: a unit is written in Python")
    names = _names(kind, folder.name)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is there already: choose another name, or remove it")
    for path, source in _files("interpreter" if no_c else kind, names["module"]).items():
        text = jinja2.Template(source.read_text("utf-8"), keep_trailing_newline=True).render(names)
        target = folder / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text, "utf-8")
        except OSError as error:
            raise FileError(f"cannot write {target}: {error.strerror}") from None
        click.echo(f"wrote {target}")
    check = f"-k {names['title']}" if kind == "unit" else f"--device {names['name']}"
    click.echo(f"\nNext:\n  pip install -e {shlex.quote(str(folder.absolute()))}")
    click.echo(f"  accel conform {check}")
