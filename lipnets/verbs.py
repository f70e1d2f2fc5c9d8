"""`plot` and `report`, which take a model of any kind."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from lipnets.errors import UserError
from lipnets.graphs import node_examination  # noqa: F401  (each registers its models with `examined`)
from lipnets.graphs.sets import examination  # noqa: F401
from lipnets.images import plots
from lipnets.images.classifier import Classifier
from lipnets.reports import curves
from lipnets.reports.findings import examined
from lipnets.reports.report import Report

KINDS = ("accuracy", "examples", "regions")


def plot(model: Any, x: Any, y: Any = None, *, kind: str = "accuracy", **options: Any) -> Figure:
    """Draws what is proved about the examples `x`. Keep the figure with its `savefig`.

    Args:
        model: any model of lipnets, or for "accuracy" and "regions" a dict of several by name.
        x, y: the examples and labels, as its `certify` takes them. Without labels, the predictions are taken
            as correct.
        kind: "accuracy", the certified accuracy at every radius. For a `Classifier` also "examples", the
            first images with their radii; or "regions", the classes of a plane of two features with each
            example's certified square.
        options: further keywords of its `certify`, such as `method` or `attributes`.

    Example:
        >>> figure = lipnets.plot(lipnets.testing.smallest_entry(2), [[0.1, 0.2], [0.9, 0.7]], [0, 1])
        >>> figure.axes[0].get_ylabel()
        'certified accuracy'
        >>> figure.savefig("accuracy.png")
    """
    named = dict(model) if isinstance(model, Mapping) else {"": model}
    if not named:
        raise UserError("plot takes a model, or a dict of them by name.")
    if kind not in KINDS:
        raise UserError(f"kind must be one of {', '.join(KINDS)}; got {kind!r}.")
    if kind == "accuracy":
        found = {
            name: _call(plots.radii if isinstance(each, Classifier) else _examiner(each), each, x, y, options)
            for name, each in named.items()
        }
        return curves.compared(found)
    if not all(isinstance(each, Classifier) for each in named.values()):
        raise UserError(f'kind="{kind}" is for a Classifier of images or features. Use kind="accuracy".')
    return _call(plots.examples if kind == "examples" else plots.regions, named, x, y, options)


def report(model: Any, x: Any, y: Any = None, **options: Any) -> Report:
    """The report that `lipnets certify` writes. Print it, show it in a notebook, or `save` it as HTML.

    Labelled examples that the model was trained on count in no score, unless there are no others.

    Args:
        model: any model of lipnets.
        x, y: the examples and labels, as its `certify` takes them.
        options: further keywords of its `certify`, such as `eps` or `flips`; and `attack="all"`, or one
            attack's name, with its `seed`.

    Example:
        >>> model = lipnets.testing.smallest_entry(2)
        >>> found = lipnets.report(model, [[0.1, 0.9], [0.4, 0.5]], [0, 0], eps=0.2)
        >>> found.scores["certified_accuracy"], found.to_frame()["status"].tolist()
        (0.5, ['certified', 'undecided'])
        >>> found.save("report.html")
    """
    return Report(_call(_examiner(model), model, x, y, options))


def _examiner(model: Any) -> Callable[..., Any]:
    return examined.dispatch(type(model))


def _call(function: Callable[..., Any], model: Any, x: Any, y: Any, options: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters.values()
    known = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    if (unknown := options.keys() - known) and all(each.kind != each.VAR_KEYWORD for each in parameters):
        raise UserError(f"{min(unknown)} does not apply to this model. These do: {', '.join(known)}.")
    return function(model, x, y, **options)
