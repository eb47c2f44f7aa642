import pytest


@pytest.fixture
def suite_with(python, tmp_path):
    """What the suite says of the selected checks, with `source` installed as a plugin."""

    def run(source, select):
        (tmp_path / "their_units.py").write_text(source)
        (info := tmp_path / "their_units-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: their-units\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[accel_sdk]\ntheirs = their_units\n")
        code = f"import accel_conformance as c; c.check_backend('numpy', select={select!r})"
        return python("-c", code, path=[tmp_path]).stderr

    return run


def test_a_registered_unit_is_checked_by_the_suite(suite_with):
    source = (
        "import accel_sdk as accel\n"
        "@accel.define\n"
        "class Idle(accel.Unit):\n"
        "    x: accel.Array = accel.input('N')\n"
        "    y: accel.Array = accel.output('N')\n"
        "@accel.hookimpl\n"
        "def accel_units(): return [Idle]\n"
    )
    said = suite_with(source, "Idle")
    assert "units/Idle failed on numpy:0: Idle never writes y[0]" in said
    assert "from their_units import Idle" in said


def test_a_plugin_that_does_not_load_fails_the_suite(suite_with):
    said = suite_with("import nothing_of_this_name\n", "theirs")
    assert "units/plugin-theirs failed" in said
    assert "No module named 'nothing_of_this_name'" in said
