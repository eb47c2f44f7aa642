PYTEST = "-m", "pytest", "-q", "-rA", "-p", "no:cacheprovider"


def test_the_device_fixture_gives_each_named_device_and_a_missing_one_fails(python, tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(device):\n    assert device.zeros(1).size\n")
    done = python(*PYTEST, "--accel-device=numpy", "--accel-device=nowhere", cwd=tmp_path)
    assert "PASSED test_it.py::test_it[numpy]" in done.stdout
    assert "ERROR test_it.py::test_it[nowhere]" in done.stdout


def test_other_projects_keep_their_own_device_and_import_nothing(python, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys, pytest\n"
        "@pytest.fixture\n"
        "def device(): return 'mine'\n"
        "def test_it(device):\n"
        "    assert device == 'mine' and not {'accel_sdk', 'numpy'} & set(sys.modules)\n"
    )
    assert "PASSED test_it.py::test_it\n" in python(*PYTEST, cwd=tmp_path).stdout


def test_opening_a_device_does_not_import_the_suite(python):
    code = "import sys, accel_sdk; accel_sdk.device('numpy'); print(*sys.modules)"
    assert not {"hypothesis", "rich", "click"} & set(python("-c", code).stdout.split())
