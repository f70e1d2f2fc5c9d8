"""What the kinds of graph model share: their tasks, files, options and data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.results import flips_text
from lipnets.graphs.tasks.base import GraphTask
from lipnets.graphs.tasks.embedding import EmbeddingTask
from lipnets.graphs.tasks.matching import MatchingTask
from lipnets.graphs.tasks.nodes import NodesTask
from lipnets.graphs.tasks.votes import VotesTask
from lipnets.graphs.tasks.whole_graphs import GraphsTask
from lipnets.runs import driver
from lipnets.runs.kind import Answers, Outcome, Request, StoredModel

TASKS: dict[str, type[GraphTask]] = {
    "nodes": NodesTask,
    "votes": VotesTask,
    "embedding": EmbeddingTask,
    "matching": MatchingTask,
    "graphs": GraphsTask,
}
TRAINING_FIELDS: tuple[str, ...] = (
    *("graph.", "ernn.", "model.", "log.", "data.name", "data.dir", "data.holdout", "data.validation"),
    *(
        f"train.{name}"
        for name in ("epochs", "batch_size", "lr", "weight_decay", "loss", "theta", "max_steps")
    ),
)
READING_FIELDS: tuple[str, ...] = ("data.dir", *(f for f in configs.READING if f not in configs.EARLIER))

# Names, classes, all probabilities, and the flips that each survives if there is a certificate.
Lines = tuple[Sequence[str], Sequence[str], np.ndarray, np.ndarray | None]


def create(config: ConfigDict) -> GraphTask:
    return TASKS[config.task](config)


def train(config: ConfigDict, workdir: Path, given: Mapping[str, Any]) -> Outcome:
    if config.train.init:
        raise UserError(f"train.init is for the task images; {config.task} would ignore it.")
    outcome = driver.train(config, workdir, create)
    return dataclasses.replace(outcome, notes=(outcome.report or {}).get("covers", ()))


def export(stored: StoredModel, out: Path, request: Request) -> str:
    raise UserError(f"{stored.source} is a model of graphs, which has no ONNX form. Export it as .npz.")


def flips_of(request: Request) -> int:
    return 1 if request.flips is None else request.flips


def answers(
    noun: str,
    answer: Callable[[Path], Lines],
    paths: Sequence[Path],
    request: Request,
    refusal: str,
    eps: float = 0.0,
) -> Answers:
    """A line for each node or graph in each path. `refusal` says why there is no certificate, if so."""
    if refusal and request.flips is not None:
        raise UserError(f"{refusal} Leave --flips out.")
    flips, proof = flips_of(request), () if refusal else ("flips", "certified")
    header = ("file", noun, "class", "probability", *proof, "error")

    def batches() -> Iterator[list[tuple[Any, ...]]]:
        for path in paths:
            try:
                names, classes, chances, survived = answer(path)
            except (UserError, OSError) as error:
                yield [(str(path), *[""] * (len(header) - 2), str(error))]
                continue
            columns = [names, classes, chances.max(axis=1).round(6).tolist()]
            if survived is not None:
                columns += [survived.tolist(), np.where(survived >= flips, "true", "false").tolist()]
            yield [(str(path), *line, "") for line in zip(*columns, strict=True)]

    return Answers(header, batches(), f"against {flips_text(flips)}" + f" and eps {eps:g}" * bool(eps))


def stored_task(stored: StoredModel, request: Request) -> Any:
    """The model's task, on the data that its files hold now."""
    config = stored.config(request.fields)
    if config.data.name == "arrays" or "data.name" not in stored.settings:  # as `fit_graph` records it
        raise stored.lacks_data()
    config.ernn.error_budget = 0.0  # it would train a network
    return create(config)


def own_facts(stored: StoredModel, task: Any, role: str) -> dict[str, Any]:
    """What can be said of the split `role`: a model knows its examples, and an old run its fingerprint."""
    facts = {} if stored.fingerprint is None else {"data_changed": stored.fingerprint != task.fingerprint}
    proved = stored.model.trained_on or facts.get("data_changed") is False
    return facts | (task.doubts() if task.leak else {"split": role if proved else "unverified"})


def choices_for(stored: StoredModel, request: Request) -> Choices:
    """How to read other files. The files and columns that are named for them must be there."""
    given = configs.override(configs.defaults(), request.fields).graph
    said = {name: given[name] for name in (field.removeprefix("graph.") for field in request.fields)}
    if strict := any(name.endswith(("_columns", "_file")) for name in said):
        said = dict.fromkeys(configs.graphs.FILES, "") | said  # training's names need not be there
    return Choices.for_model(stored.model, **said, strict=strict)
