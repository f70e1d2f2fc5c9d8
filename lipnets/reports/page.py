"""`report.html`: one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from lipnets import results
from lipnets.io import files
from lipnets.reports import baseline, curves, sentences, text
from lipnets.reports.findings import Exhibit, Findings
from lipnets.reports.verdicts import Verdicts

PICTURE_SIDE = 256  # larger images are shrunk, to keep the page small
MATRIX_CLASSES = 30


def write(path: Path, findings: Findings, history: Sequence[Mapping[str, Any]] = ()) -> None:
    files.write_text(path, render(findings, history))


def render(findings: Findings, history: Sequence[Mapping[str, Any]] = ()) -> str:
    """`history` holds a run's scores, a row for each epoch."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lipnets.reports", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"visible": text.visible, "percent": "{:.1%}".format, "count": "{:,}".format}
    report, verdicts, curve = findings.report, findings.verdicts, curves.accuracy(findings)
    cards = [_card(exhibit, verdicts) for exhibit in findings.exhibits] if verdicts else []
    headlines = ("model", "data", *findings.figures, *results.ACCURACIES, *baseline.KEYS)
    return environment.get_template("page.html").render(
        report=report,
        findings=findings,
        figures=sentences.figures(findings),
        remarks=sentences.remarks(findings),
        cautions=sentences.cautions(report),
        details=sentences.details(report, headlines),
        curve=curve and _svg(curve),
        training=history and _svg(curves.training(history)),
        weakest=[card for card in cards if card["status"] != "wrong"],
        mistakes=[card for card in cards if card["status"] == "wrong"],
        matrix=_matrix(verdicts) if verdicts and report["labelled_examples"] else None,
    )


def _matrix(verdicts: Verdicts) -> dict[str, Any]:
    shown, counts = verdicts.confusion(MATRIX_CLASSES)
    names = [verdicts.class_names[i] for i in shown]
    partial = not np.isin(verdicts.labels[verdicts.labels >= 0], shown).all() or counts[:, -1].any()
    rows = [(name, i, counts[i, : len(shown) + partial].tolist()) for i, name in enumerate(names)]
    return {"names": names, "partial": partial, "rows": [row for row in rows if any(row[2])]}


def _svg(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Type"]))
    return _data_url("image/svg+xml", buffer)


def _card(exhibit: Exhibit, verdicts: Verdicts) -> dict[str, Any]:
    index, status, classes = exhibit.place, verdicts.status[exhibit.place], verdicts.class_names
    return {
        "title": f"example {verdicts.row(index)}" if verdicts.names is None else verdicts.names[index],
        "prediction": classes[verdicts.predicted[index]],
        "mistaken_for": None if exhibit.mistaken_for < 0 else classes[exhibit.mistaken_for],
        "label": classes[verdicts.labels[index]] if status == "wrong" else None,
        "radius": None if verdicts.radius is None else verdicts.reach.radius_text(verdicts.radius[index]),
        "status": status,
        "note": exhibit.note,
        "pictures": {name: _picture(x) for name, x in exhibit.pictures.items()},
    }


def _picture(x: np.ndarray) -> str:
    channels = x if x.shape[-1] == 3 else x.mean(axis=-1)
    image = Image.fromarray(np.rint(255 * np.clip(channels, 0, 1)).astype(np.uint8))
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(buffer := io.BytesIO(), "png")
    return _data_url("image/png", buffer)


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
