"""What the terminal and the page both say about a report."""

from collections.abc import Mapping
from typing import Any

from lipnets import results
from lipnets.reports import text
from lipnets.reports.findings import Findings

NOT_TESTS = {
    "train": "the model was trained on these examples",
    "unverified": "the model has no full record of its training examples, so some of them may be among these",
}


def figures(findings: Findings) -> list[tuple[str, str, str]]:
    """The name, value and any 95% interval of each headline figure."""
    report = findings.report
    if findings.verdicts is None:
        return [
            (
                text.figure_name(key),
                text.figure_text(key, report[key]),
                " to ".join(text.figure_text(key, end) for end in report["intervals_95"].get(key) or ()),
            )
            for key in findings.figures
            if report.get(key) is not None
        ]
    notes = {"attacked": f" ({report.get('attack')})", "certified": f" ({findings.verdicts.method})"}
    return [
        (name + notes.get(name, ""), f"{report[key]:.2%}", "{:.2%} to {:.2%}".format(*interval))
        for key, interval in report["intervals_95"].items()
        if interval and key in results.ACCURACIES and (name := key.removesuffix("_accuracy"))
    ]


def remarks(findings: Findings) -> list[str]:
    """What the figures leave unsaid."""
    report, lines = findings.report, []
    if report.get("data_changed"):
        lines.append("The data has changed since training.")
    if report.get("left_out"):
        lines.append(f"Left out, because the model was trained on them: {report['left_out']:,}.")
    if findings.verdicts is not None:
        if unlabelled := findings.verdicts.unlabelled:
            lines.append(
                f"Without a label: {unlabelled:,}. Such examples count in no accuracy; "
                "their predictions are what is certified."
            )
        if report["labelled_examples"] and len(report["certified_by_method"]) > 1:
            shares = (f"{name} {share:.2%}" for name, share in report["certified_by_method"].items())
            lines.append(f"Certified by method: {', '.join(shares)}.")
        if "median_radius" in report:
            lines.append(f"Median certified radius: {findings.reach.radius_text(report['median_radius'])}.")
        if report.get("audit") and not report["broken_certificates"]:
            lines.append(
                f"Audit: all {report['counts']['certified']:,} certificates were attacked, and none broke."
            )
    return [*findings.remarks, *lines]


def cautions(report: Mapping[str, Any]) -> list[str]:
    """What a reader must see before trusting the figures."""
    lines = [f"Warning: {report['warning']}"] if report.get("warning") else []
    if report.get("split") in NOT_TESTS and report.get("labelled_examples", True):
        lines.append(f"These figures are not a test result: {NOT_TESTS[report['split']]}.")
    if names := report.get("user_layers"):
        lines.append(
            f"These certificates rest on the bounds that users' own layers state: {', '.join(names)}. "
            "lipnets has not proved those; lipnets.testing.check_layer tests them."
        )
    return list(map(text.visible, lines))


def details(report: Mapping[str, Any], shown: tuple[str, ...]) -> list[tuple[str, str]]:
    """The report's plain entries, except those `shown` elsewhere."""
    return [
        (text.figure_name(key), text.figure_text(key, value))
        for key, value in report.items()
        if key not in ("format_version", "task", *shown) and isinstance(value, str | int | float)
    ]
