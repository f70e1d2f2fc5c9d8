"""The kinds of model. Nothing else knows which exist; `runs.kind` says what one provides."""

import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.io import model_file
from lipnets.runs import folder
from lipnets.runs.kind import Kind, Request, StoredModel

log = logging.getLogger(__name__)


# Each is imported when it is asked for: tables need an extra, and no command should wait for the others.
def _images() -> Kind:
    from lipnets.images import kind

    return kind


def _tables() -> Kind:
    from lipnets.estimators import kind

    return kind


def _nodes() -> Kind:
    from lipnets.graphs.kinds import nodes

    return nodes


def _whole_graphs() -> Kind:
    from lipnets.graphs.kinds import whole_graphs

    return whole_graphs


def _uncertified() -> Kind:
    from lipnets.graphs.kinds import uncertified

    return uncertified


# By a config's `task`, which a model file keeps as its `kind`.
KINDS: dict[str, Callable[[], Kind]] = {
    "images": _images,
    "table": _tables,
    "nodes": _nodes,
    "votes": _nodes,
    "graphs": _whole_graphs,
    "embedding": _uncertified,
    "matching": _uncertified,
}


def named(task: str) -> Kind:
    if task not in KINDS:
        raise UserError(f"task must be one of {', '.join(KINDS)}; got {task!r}.")
    return KINDS[task]()


def load(path: str | os.PathLike[str]) -> Any:
    """The model of a run folder or a model file: a `Classifier`, a model of graphs, or a table's estimator.

    Args:
        path: a run folder that has paused or ended, or a file that `save` or `lipnets export` wrote.

    Example:
        >>> network = lipnets.constructions.nearest_neighbour(np.float32([[0, 0], [1, 1]]), [0, 1])
        >>> lipnets.Classifier(*network).save("model.npz")
        >>> lipnets.load("model.npz").predict([[0.9, 0.8]]).tolist()
        [1]
    """
    file = folder.model_path(path)
    return _of_file(file).read(file)


def opened(source: Path, request: Request) -> tuple[Kind, StoredModel]:
    """The model of a run folder, a file or a pretrained one's name, if its kind takes the request."""
    record = folder.read_config(source) if (source / folder.CONFIG).is_file() else {}
    # A folder called mnist is more often the data than a run.
    is_own = record or source.is_file() or any((source / n).exists() for n in (folder.MODEL, folder.SEARCH))
    if not is_own and (shipped := folder.pretrained_files().get(str(source))):
        log.info("Using the pretrained model %s.", source)
        file, source = shipped, Path(f"pretrained-{source}")  # which names its reports
    else:
        file = folder.model_path(source)
    kind = _of_file(file)
    refuse_others(kind, request.flags(), request.fields, request.attack)
    model = kind.read(file)
    if record and not (source / folder.REPORT).exists():
        log.warning("%s is unfinished: this is its model as of the last pause.", source)
    settings = configs.flatten(record.get("config", model.config))
    return kind, StoredModel(source, model, settings, record.get("fingerprint"))


def refuse_others(
    kind: Kind, flags: Iterable[str], fields: Iterable[str], attack: str = "none", training: bool = False
) -> None:
    """An option that a kind would ignore is a mistake."""
    if flag := next((flag for flag in flags if flag not in kind.FLAGS), None):
        raise UserError(f"{flag} does not apply to {kind.NOUN}. Leave it out.")
    if attack not in ("none", "all", *kind.ATTACKS):
        raise UserError(f"For {kind.NOUN}, --attack takes {', '.join(kind.ATTACKS)} or all; got {attack}.")
    known = ("task", "seed", *kind.TRAINING_FIELDS) if training else kind.READING_FIELDS
    for field in fields:
        if field in known or f"{field.partition('.')[0]}." in known:
            continue
        if training:
            raise UserError(f"{field} has no effect on {kind.NOUN}. Leave it out.")
        raise UserError(f"Once {kind.NOUN} is trained, {field} cannot change. These can: {', '.join(known)}.")


def _of_file(path: Path) -> Kind:
    task = model_file.kind_of(path)
    if task not in KINDS:
        raise UserError(
            f"{path} holds a model of the kind {task!r:.80}, which this lipnets lacks. Upgrade lipnets."
        )
    return KINDS[task]()
