"""Plots for notebooks."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.images import validation
from lipnets.images.classifier import Classifier
from lipnets.reports.text import radius_text, visible

KINDS = ("accuracy", "examples", "regions")
MOST_EXAMPLES, COLUMNS, GRID = 24, 8, 160


class Picture(Figure):
    """A figure that a notebook shows by itself, without pyplot and its global state."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot(
    classifier: Classifier | Mapping[str, Classifier],
    x: Any,
    y: Any = None,
    *,
    kind: str = "accuracy",
    method: str = "auto",
) -> Figure:
    """Draws what is proved about the examples `x`. Keep the figure with its `savefig`.

    Args:
        classifier: One, or for "accuracy" and "regions" a dict of several by name.
        x: The examples, in any form that `Classifier.certify` takes.
        y: The labels. Without them, the predictions are taken as correct.
        kind: "accuracy", the certified accuracy at every eps; "examples", the first images with their
            radii; or "regions", the classes of a plane of two features with each example's certified square.
        method: How the radii are proved: "margin", "interval", "crown", or "auto" for the tightest.

    Example:
        >>> model = lipnets.models.SortNet(num_classes=2, depth=1, inputs=lipnets.InputSpec((2,)))
        >>> x = np.array([[0.1, 0.2], [0.9, 0.7]])
        >>> classifier = lipnets.Classifier(model, model.init(jax.random.key(0), x))
        >>> figure = lipnets.plot(classifier, x, [0, 1])
        >>> figure.axes[0].get_ylabel()
        'certified accuracy'
        >>> figure.savefig("accuracy.png")
    """
    named = dict(classifier) if isinstance(classifier, Mapping) else {"": classifier}
    if not named or not all(isinstance(value, Classifier) for value in named.values()):
        raise UserError("plot takes a Classifier, or a dict of them by name.")
    if kind not in KINDS:
        raise UserError(f"kind must be one of {', '.join(KINDS)}; got {kind!r}.")
    if min(len(Examples(x, model.inputs)) for model in named.values()) == 0:
        raise UserError("There are no examples to plot.")
    if kind == "examples":
        if len(named) > 1:
            raise UserError('kind="examples" shows one classifier at a time.')
        return _examples(next(iter(named.values())), x, y, method)
    if kind == "accuracy":
        return _accuracy(named, x, y, method)
    figure = Picture(figsize=(4.2 * len(named), 4), layout="constrained")
    for axes, (name, model) in zip(
        figure.subplots(1, len(named), squeeze=False)[0], named.items(), strict=True
    ):
        _regions(axes, model, x, y, method)
        axes.set_title(_text(name))
    return figure


def _judged(classifier: Classifier, x: Any, y: Any, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each example's label, prediction and radius."""
    predicted = classifier.predict(x)
    labels = validation.label_indices(y, len(predicted), classifier.class_names)
    return np.where(labels < 0, predicted, labels), predicted, classifier.radius(x, method)


def _accuracy(named: dict[str, Classifier], x: Any, y: Any, method: str) -> Figure:
    figure = Picture(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for classifier in named.values():
        labels, predicted, radius = _judged(classifier, x, y, method)
        radii = np.sort(radius[labels == predicted])
        axes.step(np.r_[0, radii], np.arange(len(radii), -1, -1) / len(labels), where="post")
    if any(named):
        axes.legend(axes.lines, [_text(name) for name in named])
    axes.set(xlabel="eps", ylabel="certified" if y is None else "certified accuracy", ylim=(0, 1.02))
    axes.set_xlim(left=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return figure


def _examples(classifier: Classifier, x: Any, y: Any, method: str) -> Figure:
    shape = classifier.inputs.shape
    if len(shape) != 3:
        raise UserError(f'kind="examples" shows images, but the model takes inputs of shape {shape}.')
    examples = Examples(x, classifier.inputs)
    known = validation.label_indices(y, len(examples), classifier.class_names)[:MOST_EXAMPLES]
    images = examples[:MOST_EXAMPLES]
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
        title = f"{_text(classifier.class_names[predicted[i]])}\n{_text(note)}"
        axes.set_title(title, fontsize=9, color="tab:red" if wrong else "black")
        axes.set_axis_off()
    return figure


def _regions(axes: Axes, classifier: Classifier, x: Any, y: Any, method: str) -> None:
    if classifier.inputs.shape != (2,):
        raise UserError(f'kind="regions" needs two features; the model takes {classifier.inputs.shape}.')
    points = Examples(x, classifier.inputs)[:]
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
        axis.set_label_text(_text(name))


def _text(name: Any) -> str:
    """Keeps Matplotlib from reading a name as a formula."""
    return visible(str(name)).replace("$", r"\$")
