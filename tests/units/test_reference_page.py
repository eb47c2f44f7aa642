import runpy
from pathlib import Path

from accel_sdk import units

ROOT = Path(__file__).parents[2]


def test_the_page_of_units_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "unit_reference.py"))
    page = tool["PAGE"].read_text("utf-8")
    assert page == tool["page"](), "run `python tools/unit_reference.py`"
    assert all(f"\n## {name}\n" in page for name in units.__all__)
