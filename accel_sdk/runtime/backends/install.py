"""How to install the project's own plugins, from wherever this copy of the core came."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

PLUGINS = ("numpy", "cpu", "opencl", "cuda")


def install_command(plugin: str) -> str:
    """A pip command for one of `PLUGINS`. No package index has them."""
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("accel-sdk").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        origin = {}
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        where = f"{vcs['vcs']}+{url}@{vcs['commit_id']}#subdirectory=plugins/{plugin}"
        target = f"accel-sdk-{plugin} @ {where}"
    elif not url.startswith("file:"):
        target = f"./plugins/{plugin}"
        return f"pip install {shlex.quote(target)} (in a checkout of accel-sdk)"
    elif (path := Path(unquote(urlsplit(url).path))).is_dir() or "dir_info" in origin:
        target = f"{path / 'plugins' / plugin}"
    else:
        target = f"{path.with_name(path.name.replace('accel_sdk', f'accel_sdk_{plugin}'))}"
    return f"pip install {shlex.quote(target)}"
