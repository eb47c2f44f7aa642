"""What the terminal and the HTML page tell a reader, on results that are made up."""

import pytest

from accel_conformance.runner import reports, terminal
from accel_conformance.runner.results import Report, Result


def report_of(*statuses):
    results = [Result(f"memory/{n}", "dev:0", status, "", "x") for n, status in enumerate(statuses)]
    return Report("quick", 0, "now", {}, {"dev:0": {"name": "Dev", "driver": "1"}}, results)


@pytest.fixture(params=["terminal", "html"])
def shown(request, capsys):
    def text(report, available):
        if request.param == "html":
            return reports.as_html(report, available)
        terminal.show(report, available)
        return " ".join(capsys.readouterr().out.split())

    return text


def test_a_partial_run_says_so(shown):
    assert "2 of the 5 checks" in shown(report_of("passed", "passed"), 5)
    assert "partial" not in shown(report_of("passed", "passed"), 2)


def test_a_status_is_explained_only_if_it_occurs(shown):
    text = shown(report_of("failed", "blocked"), 2)
    assert "a more basic one failed first" in text
    assert "known failures" not in text


def test_a_run_that_checked_nothing_does_not_look_like_a_pass(shown):
    assert "nothing failed" in shown(report_of("passed"), 1).lower()
    assert "nothing failed" not in shown(report_of("unsupported"), 1).lower()


def test_a_script_that_is_too_long_to_print_is_saved(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    report, script = report_of(), f"x = {[0.5] * 1000}\n"
    report.results.append(Result("units/Long", "dev:0", "failed", "wrong", script))
    terminal.show(report, 1)
    (saved,) = tmp_path.iterdir()
    assert saved.read_text() == script
    assert str(saved) in capsys.readouterr().out
