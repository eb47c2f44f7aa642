#!/usr/bin/env python3
"""Checks this machine's NVIDIA GPU, with no package index and no compiler. See `run --help`.

This is the `run` of a kit from build_gpu_kit.py. It unpacks the kit's wheels into a temporary
folder, and installs nothing.
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent


def main() -> int:
    wanted, found = (KIT / "python-version").read_text(), "{}.{}".format(*sys.version_info)
    if found != wanted:
        print(
            f"This kit is for Python {wanted}, not {found}: start it as `python{wanted} "
            f"{sys.argv[0]}`, or build another with `make gpu-kit KIT_PYTHON=python{found}`.",
            file=sys.stderr,
        )
        return 2
    with tempfile.TemporaryDirectory(prefix="gpu-kit-") as site:
        for wheel in (KIT / "wheels").glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        paths = filter(None, [site, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        sys.path.insert(0, str(KIT / "tools"))
        import gpu_check

        return gpu_check.main()


if __name__ == "__main__":
    sys.exit(main())
