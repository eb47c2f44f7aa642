"""A report as JSON, as JUnit XML and as one HTML file."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs
import jinja2

import accel_sdk as accel
from accel_conformance.checks.layers import LAYERS
from accel_conformance.runner import legend
from accel_conformance.runner.results import Report, Result, Totals

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_PLOT = 200, 70  # the width and height of a plot's frame


def printable(text: str) -> str:
    """With escapes for what would drive a terminal, or what XML and UTF-8 cannot hold."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}" if share < 100 else ">9999%"


def write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise accel.FileError(f"cannot write the report: {error}") from None


def as_json(report: Report) -> str:
    return json.dumps(attrs.asdict(report), indent=1, allow_nan=False) + "\n"


def as_junit(report: Report) -> str:
    def add(parent: ElementTree.Element, tag: str, text: str = "", **values: object) -> Any:
        attributes = {name: printable(str(value)) for name, value in values.items()}
        child = ElementTree.SubElement(parent, tag, attributes)
        child.text = printable(text)
        return child

    root = ElementTree.Element("testsuites", name="accel conform")
    for spec, info in report.devices.items():
        results = report.on(spec)
        counts = Totals.of(results).counts
        suite = add(
            root,
            "testsuite",
            name=spec,
            tests=len(results),
            failures=counts["failed"],
            errors=0,
            skipped=sum(counts[s] for s in ("unsupported", "blocked", "known", "excused")),
            time=round(sum(result.seconds for result in results), 3),
            timestamp=report.started,
        )
        properties = add(suite, "properties")
        facts = {"device": info["name"], "driver": info["driver"], "level": report.level}
        for name, value in (facts | {"seed": report.seed} | report.versions).items():
            add(properties, "property", name=name, value=value)
        for cause in report.causes(spec):
            add(properties, "property", name="likely cause", value=cause)
        for result in results:
            group = f"{spec}.{result.layer}"
            case = add(suite, "testcase", classname=group, name=result.check, time=result.seconds)
            summary = result.message.strip().partition("\n")[0]
            if result.status == "failed":
                summary += f" ({result.note})" * bool(result.note)
                add(case, "failure", f"{result.explanation}\n\n{result.script}", message=summary)
            elif result.status == "fixed":
                add(case, "system-out", "It passes, but is listed as a known failure.")
            elif result.status == "excused":
                text = f"{result.explanation}\n\n{result.script}"
                add(case, "skipped", text, message=f"excused: {summary} ({result.note})")
            elif result.status != "passed":
                add(case, "skipped", message=f"{result.status}: {summary}")
            elif result.message:
                add(case, "system-out", result.message)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _plot(results: list[Result]) -> dict[str, Any]:
    """One function's error against its argument's exponent, with a line for each device."""
    (width, height), points = _PLOT, [point for result in results for point in result.ulps]
    bands, limit = [band for band, _ in points], max(result.limit for result in results)
    left, right, worst = min(bands), max(bands), max(error for _, error in points)
    top = min(max(limit, worst), 4 * limit) * 1.1

    def y(error: float) -> float:
        return round(height * (1 - min(error / top, 1)), 1)

    lines = {
        result.device: " ".join(
            f"{width * (band - left) / max(right - left, 1):.1f},{y(error)}"
            for band, error in result.ulps
        )
        for result in results
    }
    return {"lines": lines, "limit": limit, "y": y, "worst": worst, "left": left, "right": right}


def as_html(report: Report, available: int) -> str:
    """`available` is the number of checks at the report's level, had none been left out."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["percent"] = percent
    template = resources.files(__package__).joinpath("report.html.j2").read_text("utf-8")
    matrix: dict[str, dict[str, dict[str, Result]]] = {}
    measured: dict[str, list[Result]] = {}
    for result in report.results:
        matrix.setdefault(result.layer, {}).setdefault(result.check, {})[result.device] = result
        if result.ulps:
            measured.setdefault(result.check.partition("/")[2], []).append(result)
    return environment.from_string(template).render(
        report=report,
        available=available,
        legend=legend,
        about={layer.name: layer.about for layer in LAYERS},
        matrix=matrix,
        totals={spec: Totals.of(report.on(spec)) for spec in report.devices},
        plots={name: _plot(results) for name, results in sorted(measured.items())},
        frame=_PLOT,
    )
