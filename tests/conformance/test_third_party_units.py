def test_a_registered_unit_is_checked_by_the_suite(python, tmp_path):
    (tmp_path / "their_units.py").write_text(
        "import accel_sdk as accel\n"
        "@accel.define\n"
        "class Idle(accel.Unit):\n"
        "    x: accel.Array = accel.input('N')\n"
        "    y: accel.Array = accel.output('N')\n"
        "@accel.hookimpl\n"
        "def accel_units(): return [Idle]\n"
    )
    (info := tmp_path / "their_units-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-units\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accel_sdk]\ntheirs = their_units\n")
    code = "from accel_conformance import check_backend; check_backend('numpy', select='Idle')"
    said = python("-c", code, path=[tmp_path]).stderr
    assert "units/Idle failed on numpy:0: Idle never writes y[0]" in said
    assert "from their_units import Idle" in said


def test_a_plugin_that_does_not_load_fails_the_suite(python, tmp_path):
    (tmp_path / "their_units.py").write_text("import nothing_of_this_name\n")
    (info := tmp_path / "their_units-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-units\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accel_sdk]\ntheirs = their_units\n")
    code = "from accel_conformance import check_backend; check_backend('numpy', select='theirs')"
    said = python("-c", code, path=[tmp_path]).stderr
    assert "units/plugin-theirs failed" in said
    assert "No module named 'nothing_of_this_name'" in said
