"""What `lipnets.plot` and `lipnets.report` show of a `Classifier`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lipnets.attacks.suite import Plan
from lipnets.data import Split
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.images import examination, scores, validation
from lipnets.images.classifier import Classifier
from lipnets.reports.curves import Picture, plain
from lipnets.reports.findings import Findings, examined
from lipnets.reports.text import radius_text
from lipnets.reports.verdicts import Reach, Verdicts

MOST_EXAMPLES, COLUMNS, GRID = 24, 8, 160


@examined.register
def findings(
    classifier: Classifier,
    x: Any,
    y: Any,
    *,
    eps: float | str | None = None,
    method: str = "auto",
    attack: str = "none",
    seed: int = 0,
) -> Findings:
    if eps is None and (eps := classifier.config.get("eps")) is None:
        raise UserError("The model records no eps. Give one, such as eps=0.1.")
    images = _opened(classifier, x)[:]
    split = Split(images, validation.label_indices(y, len(images), classifier.class_names))
    rows, name = scores.unseen(classifier, split), scores.split_name(classifier, "test")
    if len(rows) < len(split) and (split.labels[rows] < 0).all():
        rows, name = np.arange(len(split)), "train"
    plan = None if attack == "none" else Plan(attack, seed=seed)
    found = examination.examine(classifier, split, classifier.inputs.check_eps(eps), method, plan, rows=rows)
    found.scores |= {"data": "the given examples", "split": name, "left_out": len(split) - len(rows)}
    return found


def radii(classifier: Classifier, x: Any, y: Any, *, method: str = "auto") -> Findings:
    """No more than the curve needs, for every example, as `certify` scores them."""
    labels = validation.label_indices(y, len(_opened(classifier, x)), classifier.class_names)
    predicted, radius, reach = classifier.predict(x), classifier.radius(x, method), Reach.of_eps(0.0)
    proved = {method: radius > 0}
    verdicts = Verdicts(reach, method, classifier.class_names, None, labels, predicted, proved, radius)
    return Findings(reach, {}, verdicts)


def regions(named: Mapping[str, Classifier], x: Any, y: Any, *, method: str = "auto") -> Figure:
    figure = Picture(figsize=(4.2 * len(named), 4), layout="constrained")
    panels = figure.subplots(1, len(named), squeeze=False)[0]
    for axes, (name, model) in zip(panels, named.items(), strict=True):
        _regions(axes, model, x, y, method)
        axes.set_title(plain(name))
    return figure


def _opened(classifier: Classifier, x: Any) -> Examples:
    if not len(given := Examples(x, classifier.inputs)):
        raise UserError("There are no examples to show.")
    return given


def _judged(classifier: Classifier, x: Any, y: Any, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each example's label, prediction and radius."""
    predicted = classifier.predict(x)
    labels = validation.label_indices(y, len(predicted), classifier.class_names)
    return np.where(labels < 0, predicted, labels), predicted, classifier.radius(x, method)


def examples(named: Mapping[str, Classifier], x: Any, y: Any, *, method: str = "auto") -> Figure:
    classifier, *others = named.values()
    if others:
        raise UserError('kind="examples" shows one classifier at a time.')
    shape = classifier.inputs.shape
    if len(shape) != 3:
        raise UserError(f'kind="examples" shows images, but the model takes inputs of shape {shape}.')
    given = _opened(classifier, x)
    known = validation.label_indices(y, len(given), classifier.class_names)[:MOST_EXAMPLES]
    images = given[:MOST_EXAMPLES]
    labels, predicted, radius = _judged(classifier, images, validation.Indices(known), method)
    low, high = classifier.inputs.range
    if not np.isfinite(high - low):
        low, high = images.min(), max(images.max(), images.min() + 1e-9)
    columns = min(COLUMNS, len(images))
    rows = -(-len(images) // columns)
    figure = Picture(figsize=(1.3 * columns, 1.6 * rows), layout="constrained")
    for i, image in enumerate((images - low) / (high - low)):
        axes, wrong = figure.add_subplot(rows, columns, i + 1), labels[i] != predicted[i]
        axes.imshow(image if shape[2] == 3 else image.mean(axis=2), cmap="gray", vmin=0, vmax=1)
        note = f"is {classifier.class_names[labels[i]]}" if wrong else f"radius {radius_text(radius[i])}"
        title = f"{plain(classifier.class_names[predicted[i]])}\n{plain(note)}"
        axes.set_title(title, fontsize=9, color="tab:red" if wrong else "black")
        axes.set_axis_off()
    return figure


def _regions(axes: Axes, classifier: Classifier, x: Any, y: Any, method: str) -> None:
    if classifier.inputs.shape != (2,):
        raise UserError(f'kind="regions" needs two features; the model takes {classifier.inputs.shape}.')
    points = _opened(classifier, x)[:]
    labels, predicted, radius = _judged(classifier, points, y, method)
    margin = 0.15 * np.ptp(points, axis=0).max() or classifier.inputs.std
    low, high = np.clip([points.min(axis=0) - margin, points.max(axis=0) + margin], *classifier.inputs.range)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, GRID).T), axis=-1)
    colours = colormaps["tab10"](np.arange(len(classifier.class_names)) % 10)
    classes = classifier.predict(grid.reshape(-1, 2)).reshape(GRID, GRID)
    axes.imshow(colours[classes], extent=(low[0], high[0], low[1], high[1]), origin="lower", alpha=0.25)
    for point, label, reach in zip(points, predicted, radius, strict=True):
        axes.add_patch(
            Rectangle(point - reach, 2 * reach, 2 * reach, fill=False, color=colours[label], lw=0.4)
        )
    axes.scatter(
        points[:, 0], points[:, 1], c=colours[labels], s=12, edgecolors="black", linewidths=0.4, zorder=3
    )
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    for axis, name in zip((axes.xaxis, axes.yaxis), classifier.inputs.columns, strict=False):
        axis.set_label_text(plain(name))
