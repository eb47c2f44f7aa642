"""The live display, and the summary that follows it. Names and messages are never markup."""

import contextlib
import itertools
import operator
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column, Table
from rich.text import Text

from accel_conformance.runner import legend
from accel_conformance.runner.reports import percent, printable
from accel_conformance.runner.results import Report, Result, Totals

_DETAILED = 3  # failures of each device that are shown with their scripts
_WIDEST = 2000  # characters of a script's line


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """On a terminal, a bar for each device. In a log, a line as each layer begins."""
    console, lock = Console(stderr=True, markup=False, highlight=False), threading.Lock()
    device = TextColumn("{task.description}", markup=False)
    check = TextColumn("{task.fields[check]}", markup=False)
    columns = device, BarColumn(), MofNCompleteColumn(), check
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}
    begun: set[tuple[str, str]] = set()

    def advance(result: Result) -> None:
        with lock:
            if result.device not in tasks:
                tasks[result.device] = bars.add_task(result.device, total=total, check="")
            bars.update(tasks[result.device], advance=1, check=printable(result.check))
            if not console.is_terminal and (result.device, result.layer) not in begun:
                begun.add((result.device, result.layer))
                console.print(f"{result.device}: {result.layer}")
            if result.status == "failed":
                line = printable(f"{result.device}: {_heading(result)}")
                console.print(line, style="red", soft_wrap=True)

    with bars:
        yield advance


def _table(report: Report, spec: str) -> Table:
    rows = report.layers(spec) | {"all": Totals.of(report.on(spec))}
    counted = legend.statuses(report.on(spec))
    numbers = (Column(name, justify="right") for name in (*counted, "undecided", "error used"))
    table = Table("layer", *numbers, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name, totals in rows.items():
        styles = {"failed": "bold red"} if totals.counts["failed"] else {}
        counts = (Text(str(totals.counts[s]), styles.get(s, "")) for s in counted)
        worst = percent(totals.worst.share if totals.worst else 0)
        style = "bold" if name == "all" else None
        table.add_row(name, *counts, percent(totals.undecided), worst, style=style)
    return table


def _legend(report: Report) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(max_width=84), padding=(0, 2))
    for term, meaning in legend.meanings(report.results).items():
        table.add_row(term, meaning, style="dim")
    return table


def _heading(failure: Result, where: str = "") -> str:
    return f"FAILED {failure.check}{where}" + f" ({failure.note})" * bool(failure.note)


def _some(results: Sequence[Result]) -> str:
    return results[0].check + f" and {len(results) - 1} more" * (len(results) > 1)


def _show_failures(say: Callable[..., None], failures: Sequence[Result]) -> None:
    """Those without a cause come first. Of those with the same causes, one stands for all."""
    samples = {tuple(each.causes): each for each in reversed(failures) if each.causes}
    shown = [each for each in failures if not each.causes] + list(samples.values())
    for result in shown[:_DETAILED]:
        say(f"\n{_heading(result, f' on {result.device}')}", "bold red")
        fits = max(map(len, result.script.splitlines())) <= _WIDEST
        say(f"{result.message}\n")
        if fits:
            say(f"To see it again, run this script:\n\n{result.script}")
        else:
            with tempfile.NamedTemporaryFile(prefix="accel-", suffix=".py", delete=False) as file:
                file.write(result.script.encode())
            say(f"To see it again, run this script, which is too long to print: {file.name}")
    for result in shown[_DETAILED:]:
        say(f"{_heading(result)}: {result.message.strip().partition(chr(10))[0]}")


def show(report: Report, available: int) -> None:
    """`available` is the number of checks at the report's level, had none been left out."""
    console = Console(markup=False, highlight=False, emoji=False)
    outcome = operator.attrgetter("status", "message")

    def say(text: str = "", style: str | None = None) -> None:
        console.print(printable(text), style=style, soft_wrap=True)

    for spec, info in report.devices.items():
        _show_failures(say, report.on(spec, "failed"))
        for result in report.on(spec, "excused"):
            say(f"\nEXCUSED {result.check} on {spec} ({result.note})", "bold yellow")
            say(f"{result.message}\nFor its script: accel conform --device numpy -k {result.check}")
        say(f"\n{spec}: {info['name']}, {info['driver']}", "bold")
        console.print(_table(report, spec))
        if worst := Totals.of(report.on(spec)).worst:
            share = percent(worst.share)
            say(f"The worst result, in {worst.check}, used {share} of its allowed error.")
        for cause, results in report.causes(spec).items():
            say(f"Likely cause of {_some(results)}: {cause.name}", "bold yellow")
            say(f"  Seen: {cause.evidence}.\n  Remedy: {cause.remedy}")
        idle = sorted(report.on(spec, "blocked", "unsupported"), key=outcome)
        for (status, why), alike in itertools.groupby(idle, outcome):
            say(f"{status.capitalize()}: {_some(list(alike))}: {why}")
        noted = sorted((r for r in report.on(spec, "passed") if r.message), key=outcome)
        for (_, why), alike in itertools.groupby(noted, outcome):
            say(f"Passed, but {why}: {', '.join(result.check for result in alike)}")
        for result in report.on(spec, "fixed"):
            say(f"Fixed: {result.check} passes, but is listed as a known failure.", "yellow")
    say()
    console.print(_legend(report))
    if report.having("failed"):
        console.print(f"\n{legend.UNWRITTEN}", style="dim", width=min(console.width, 100))
    say()
    if len(report.checks) < available:
        say(f"This was a partial run: -k chose {len(report.checks)} of the {available} checks.")
    run = f"at the {report.level} level, with seed {report.seed}"
    if failed := len(report.having("failed")):
        say(f"{failed} failed {run}.", "red")
    elif excused := {result.check for result in report.having("excused")}:
        say(f"No device failed {run}, but {len(excused)} of other packages' units did.", "yellow")
    elif not report.unchecked:
        say(f"Nothing failed {run}.", "green")
