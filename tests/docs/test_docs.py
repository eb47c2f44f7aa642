"""A page's `python` blocks run in order, as one script in an empty folder.

tests/install runs the tutorials, and `make docs` checks the links.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


WITH_CODE = [page for page in PAGES if blocks(page) and page.parent.name != "tutorials"]


@pytest.mark.parametrize(
    "page",
    [README, *(pytest.param(page, marks=pytest.mark.slow) for page in WITH_CODE)],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_code_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n\n".join(blocks(page)), "utf-8")
    environment = {name: value for name, value in os.environ.items() if name != "ACCEL_MODE"}
    command = [sys.executable, "page.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readme_lists_every_page():
    text = README.read_text("utf-8")
    assert [page for page in PAGES if f"({page.relative_to(ROOT)})" not in text] == []
