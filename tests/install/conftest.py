import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A repository of its own, since this tree may have changes, or have come from an archive."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-C", folder]
    subprocess.run([*git, "init", "--quiet"], check=True)
    for command in (["add", "--all"], ["commit", "--quiet", "--no-gpg-sign", "--message=Source"]):
        subprocess.run([*git, "--work-tree", ROOT, *command], check=True)
    return folder
