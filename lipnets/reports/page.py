"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from lipnets import files
from lipnets.inputs import InputSpec
from lipnets.reports import tables
from lipnets.reports.findings import Exhibit, Findings

PICTURE_SIDE = 256  # larger images are shrunk, to keep the page small
MATRIX_CLASSES = 30


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda file: (resources.files("lipnets.reports") / file).read_text("utf-8")
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"visible": tables.visible, "percent": "{:.1%}".format, "count": "{:,}".format}
    return environment.get_template(name)


def write(
    path: Path,
    report: dict[str, Any],
    findings: Findings,
    inputs: InputSpec | None,
    columns: Sequence[Sequence[str]] = (),
) -> None:
    """A table has no `inputs`, but `columns`: a header, and a row for each column."""
    status = findings.status
    cards = [_card(exhibit, status[exhibit.index], findings, inputs) for exhibit in findings.exhibits]
    html = template("page.html").render(
        report=report,
        columns=columns,
        eps=tables.eps_text(report["eps"]),
        accuracies=tables.accuracy_rows(report),
        remarks=tables.remarks(report),
        curve=_curve(report) if "curve" in report else None,
        cautions=tables.cautions(report),
        weakest=[card for card in cards if card["status"] != "wrong"],
        mistakes=[card for card in cards if card["status"] == "wrong"],
        matrix=_matrix(findings) if report["labelled_examples"] else None,
    )
    files.write_text(path, html)


def _matrix(findings: Findings) -> dict[str, Any]:
    shown, counts = findings.confusion(MATRIX_CLASSES)
    names = [findings.class_names[i] for i in shown]
    partial = not np.isin(findings.labels[findings.labels >= 0], shown).all() or counts[:, -1].any()
    rows = [(name, i, counts[i, : len(shown) + partial].tolist()) for i, name in enumerate(names)]
    return {"names": names, "partial": partial, "rows": [row for row in rows if any(row[2])]}


def _curve(report: dict[str, Any]) -> str:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    unit = tables.denominator(report["eps"])
    grid, shares = unit * np.array(report["curve"]["eps"]), report["curve"]["certified"]
    eps = unit * report["eps"]
    # A share holds for every smaller eps, so the steps never claim more than was proved.
    axes.step(grid, shares, where="pre", color="#1b7f5c", label="certified")
    axes.fill_between(grid, shares, step="pre", color="#1b7f5c", alpha=0.12, linewidth=0)
    axes.axvline(eps, color="#555", linestyle=":", label=f"eps {tables.eps_text(report['eps'])}")
    if report.get("attacked_accuracy") is not None:
        axes.plot(eps, report["attacked_accuracy"], "v", color="#c2410c", label="under attack")
    if report["labelled_examples"]:
        axes.axhline(report["constant_accuracy"], color="#555", linestyle="--", lw=1, label="constant answer")
    if unit != 1:
        axes.xaxis.set_major_formatter(f"{{x:g}}/{unit}")
    name = "certified accuracy" if report["labelled_examples"] else "certified predictions"
    axes.set(xlabel="eps", ylabel=name, xlim=(0, grid[-1]), ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return svg(figure)


def svg(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return _data_url("image/svg+xml", buffer)


def _card(exhibit: Exhibit, status: str, findings: Findings, inputs: InputSpec | None) -> dict[str, Any]:
    index, pictures = exhibit.index, {}
    if inputs and len(inputs.shape) == 3 and np.isfinite(inputs.range).all():
        low, high = inputs.range
        pictures["original"] = _picture((exhibit.x - low) / (high - low))
        if exhibit.adversarial is not None:
            pictures["attacked"] = _picture((exhibit.adversarial - low) / (high - low))
            pictures["change"] = _picture(0.5 + (exhibit.adversarial - exhibit.x) / (2 * findings.eps))
    radius = None if findings.radius is None else tables.radius_text(findings.radius[index], findings.eps)
    return {
        "title": f"example {findings.row(index)}" if findings.names is None else findings.names[index],
        "prediction": findings.class_names[findings.predicted[index]],
        "mistaken_for": None if exhibit.adversarial is None else findings.class_names[exhibit.mistaken_for],
        "label": findings.class_names[findings.labels[index]] if status == "wrong" else None,
        "radius": radius,
        "status": status,
        "note": exhibit.note,
        "pictures": pictures,
    }


def _picture(x: np.ndarray) -> str:
    channels = x if x.shape[-1] == 3 else x.mean(axis=-1)
    image = Image.fromarray(np.rint(255 * np.clip(channels, 0, 1)).astype(np.uint8))
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return _data_url("image/png", buffer)


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
