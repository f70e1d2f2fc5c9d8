"""Tables for terminals and spreadsheets, in which users' text stays text."""

import csv
import decimal
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from lipnets import files
from lipnets.reports import baseline
from lipnets.reports.findings import Findings

EXAMPLE_COLUMNS = ("index", "file", "label", "prediction", "radius", "status", "broken_by")
INTERVAL_COLUMNS = ("index", "file", "target", "prediction", "lower", "upper")
LISTED = 10  # up to this many examples are listed in the terminal
NOT_TESTS = {
    "train": "the model was trained on these examples",
    "unverified": "the model has no full record of its training examples, so some of them may be among these",
}
# Control characters, marks that reverse the text's direction, and the stand-ins for undecodable bytes.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Spreadsheets in many locales also split a line at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def visible(text: str) -> str:
    """Spells out the characters that would act on a terminal or a page instead of showing."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def cell(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or re.fullmatch(r"-\d+", value):
        return value
    return _FORMULA.sub(r"\1'", visible(value))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with files.replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, [header])
        write_rows(file, rows)


def write_rows(file: IO[str], rows: Iterable[Sequence[Any]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(map(cell, row) for row in rows)


def aligned(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Lines of columns: the first ones flush left, the others flush right."""
    rows = [[visible(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            text.ljust(width) if i < text_columns else text.rjust(width)
            for i, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def example_rows(findings: Findings) -> Iterator[list[Any]]:
    """The rows of `examples.csv`. A radius keeps all its digits, since rounding could raise it."""
    classes = [*findings.class_names, ""]
    for index, status in enumerate(findings.status):
        yield [
            findings.row(index),
            "" if findings.names is None else findings.names[index],
            classes[findings.labels[index]],
            classes[findings.predicted[index]],
            "" if findings.radius is None else float(findings.radius[index]),
            str(status),
            "" if findings.broken_by is None else str(findings.broken_by[index]),
        ]


def denominator(eps: float) -> int:
    """255 where eps is a number of grey levels that no short decimal spells, else 1."""
    levels = round(eps * 255) if eps < 1 else 0
    return 255 if levels % 51 and abs(eps * 255 - levels) < 1e-9 else 1


def eps_text(eps: float) -> str:
    """`8/255` where that is what the number is, else a decimal."""
    return f"{round(eps * 255)}/255" if denominator(eps) == 255 else f"{eps:.6g}"


def radius_text(radius: float, eps: float = 0.0) -> str:
    """Four digits in the units of `eps_text(eps)`, rounded down so as never to claim more than was proved."""
    unit = denominator(eps)
    digits = decimal.Context(4, decimal.ROUND_FLOOR).create_decimal(repr(float(radius) * unit))
    return f"{digits:g}" + "/255" * (unit == 255)


def user_layers_note(names: Sequence[str]) -> str:
    return visible(
        f"These certificates rest on the bounds that users' own layers state: {', '.join(names)}. "
        "lipnets has not proved those; lipnets.testing.check_layer tests them."
    )


def unprovable_note(count: int) -> str:
    return (
        f"Images that no certificate covers: {count:,}. In an image with one transparent colour, or in a "
        "colour space such as Lab, a small change of the stored values can make a large one. Save them as "
        "RGB or RGBA."
    )


def accuracy_rows(report: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Name, accuracy and 95% interval of the clean, attacked and certified figures."""
    notes = {"attacked": f" ({report['attack']})", "certified": f" ({report['method']})"}
    return [
        (kind + notes.get(kind, ""), f"{report[key]:.2%}", "{:.2%} to {:.2%}".format(*interval))
        for key, interval in report["intervals_95"].items()
        if interval and (kind := key.removesuffix("_accuracy"))
    ]


def remarks(report: dict[str, Any]) -> list[str]:
    """What the table of accuracies leaves unsaid."""
    lines, unlabelled = [], report["examples"] - report["labelled_examples"]
    if unlabelled:
        lines.append(
            f"Without a label: {unlabelled:,}. Such examples count in no accuracy; "
            "their predictions are what is certified."
        )
    if report.get("left_out"):
        lines.append(f"Left out, because the model was trained on them: {report['left_out']:,}.")
    if report.get("unprovable"):
        lines.append(unprovable_note(report["unprovable"]))
    if report["labelled_examples"] and len(report["certified_by_method"]) > 1:
        shares = (f"{name} {share:.2%}" for name, share in report["certified_by_method"].items())
        lines.append(f"Certified by method: {', '.join(shares)}.")
    if report["labelled_examples"] and "paper_protocol" in report:
        lines.append(
            "The paper's protocol: {attacked_accuracy:.2%} under one plain PGD-100, "
            "{certified_accuracy:.2%} certified by intervals.".format(**report["paper_protocol"])
        )
    if "median_radius" in report:
        unit = " times the tolerances" if "columns" in report else ""
        lines.append(f"Median certified radius: {radius_text(report['median_radius'], report['eps'])}{unit}.")
    if report["audit"] and not report["broken_certificates"]:
        lines.append(
            f"Audit: all {report['counts']['certified']:,} certificates were attacked, and none broke."
        )
    return lines


def cautions(report: dict[str, Any]) -> list[str]:
    """What a reader must see before trusting the figures."""
    lines = [f"Warning: {report['warning']}"] if report.get("warning") else []
    if report.get("split") in NOT_TESTS and report.get("labelled_examples", True):
        lines.append(f"These figures are not a test result: {NOT_TESTS[report['split']]}.")
    return lines + ([user_layers_note(report["user_layers"])] if report.get("user_layers") else [])


def terminal(report: dict[str, Any], findings: Findings) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in report["counts"].items() if count)
    noun = "example" if report["examples"] == 1 else "examples"
    reach = "within these tolerances" if "columns" in report else f"at eps {eps_text(report['eps'])}"
    parts = [f"{report['examples']:,} {noun} {reach}: {counts}."]
    if report["examples"] <= LISTED:
        eps = report["eps"]
        listed = [
            (name or str(index), label, prediction, status, "" if radius == "" else radius_text(radius, eps))
            for index, name, label, prediction, radius, status, _ in example_rows(findings)
        ]
        parts.append(aligned([("example", "label", "prediction", "status", "radius"), *listed], 4))
    if rows := accuracy_rows(report):
        parts.append(aligned([("", "accuracy", "95% interval"), *rows]))
    parts += ["\n".join(baseline.sentences(report)), "\n".join(remarks(report)), *cautions(report)]
    return "\n\n".join(filter(None, parts))


def figure_text(name: str, value: Any) -> str:
    """An entry of a run's report, for the terminal."""
    if not isinstance(value, float):
        return visible(str(value))
    if name.endswith(("accuracy", "hits_at_1", "hits_at_10")):
        return f"{value:.2%}"
    return f"{value:,.1f}" if name.endswith("seconds") else f"{value:.4g}"
