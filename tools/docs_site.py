"""MkDocs hooks: the API reference, and pages for the files outside docs/ that the manual links to.

Links are written so that they work in the repository, and are translated here for the site.
"""

import importlib
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
ADOPTED = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[)#])")


def _address(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return ADOPTED.get(path, f"source/{path.relative_to(ROOT).as_posix()}.md")


def _targets(page: Path) -> Iterator[Path]:
    return ((page.parent / link).resolve() for link in LINK.findall(page.read_text("utf-8")))


def _as_page(path: Path) -> str:
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    front = "---\nsearch: {exclude: true}\n---\n"
    return f"{front}# {path.relative_to(ROOT)}\n\n````{path.suffix[1:]}\n{text}````\n"


def _is_ours(member: object) -> bool:
    return not (inspect.ismodule(member) or inspect.isbuiltin(member))


def _api(name: str) -> str:
    module = importlib.import_module(name)
    members = (each for each in module.__all__ if _is_ours(getattr(module, each)))
    errors_last = sorted(members, key=lambda member: (member.endswith("Error"), member.lower()))
    entries = (f"::: {name}.{member}" for member in errors_last)
    return "\n\n".join([f"# {name}", inspect.getdoc(module) or "", *entries])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    linked = {target for page in (*ADOPTED, *DOCS.rglob("*.md")) for target in _targets(page)}
    for path in sorted({*ADOPTED, *linked}):
        if path.is_file() and not path.is_relative_to(DOCS):
            files.append(File.generated(config, _address(path), content=_as_page(path)))
    (pages,) = (section["API"] for section in config.nav or () if "API" in section)
    for address in pages:
        files.append(File.generated(config, address, content=_api(Path(address).stem)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    address = page.file.src_uri
    if address.startswith(("api/", "source/")):
        return markdown
    origin = next((path for path, at in ADOPTED.items() if at == address), DOCS / address)

    def translate(link: re.Match[str]) -> str:
        target = _address((origin.parent / link[0]).resolve())
        return os.path.relpath(target, Path(address).parent)

    return LINK.sub(translate, markdown)
