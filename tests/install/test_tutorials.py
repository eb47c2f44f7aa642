"""Follows the tutorials in order, as a reader would in one terminal.

An `sh` block is typed, a `python` block is saved under the name in its first line, and a `text`
block is part of what the commands before it printed.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROMPT = "--- next block ---"


def test_the_tutorials_run_as_written(tmp_path, repository):
    script, expected = ["set -e"], []
    for name in ("kernel", "unit", "backend"):
        page = ROOT / "docs" / "tutorials" / f"first-{name}.md"
        for language, text in BLOCK.findall(page.read_text("utf-8")):
            if language == "sh":
                script += f"echo '{PROMPT}'", text
                expected.append([])
            elif language == "python":
                script.append(f"cat > {text.split()[1]} <<'END'\n{text}END")
            else:
                expected[-1] += text.splitlines()
    assert sum(map(len, expected)) >= 5
    subprocess.run(["git", "clone", "--quiet", repository, tmp_path / "clone"], check=True)
    clean = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "ACCEL_DEVICE")}
    clean["PATH"] = f"{Path(sys.executable).resolve().parent}:{clean['PATH']}"
    done = subprocess.run(
        ["sh", "-c", "\n".join(script)],
        cwd=tmp_path / "clone",
        env=clean,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    for lines, printed in zip(expected, done.stdout.split(PROMPT)[1:], strict=True):
        assert all(line in printed for line in lines), printed
