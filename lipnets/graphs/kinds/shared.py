"""What the kinds of graph model share: their tasks, files, options and data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.graphs.readers.columns import Choices
from lipnets.graphs.tasks.base import GraphTask
from lipnets.graphs.tasks.embedding import EmbeddingTask
from lipnets.graphs.tasks.matching import MatchingTask
from lipnets.graphs.tasks.nodes import NodesTask
from lipnets.graphs.tasks.votes import VotesTask
from lipnets.graphs.tasks.whole_graphs import GraphsTask
from lipnets.reports.findings import Findings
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
ATTACK_COLUMNS = ("attack_flips", "attack_prediction", "added", "removed")


def create(config: ConfigDict) -> GraphTask:
    return TASKS[config.task](config)


def train(config: ConfigDict, workdir: Path, given: Mapping[str, Any]) -> Outcome:
    if config.train.init:
        raise UserError(f"train.init is for the task images; {config.task} would ignore it.")
    outcome = driver.train(config, workdir, create)
    return dataclasses.replace(outcome, notes=(outcome.report or {}).get("covers", ()))


def export(stored: StoredModel, out: Path, request: Request) -> str:
    raise UserError(f"{stored.source} is a model of graphs, which has no ONNX form. Export it as .npz.")


def answers(
    examine: Callable[[StoredModel, Request], Findings],
    stored: StoredModel,
    paths: Sequence[Path],
    request: Request,
) -> Answers:
    """A line for each node or graph that `examine` finds in each path."""

    def batches() -> Iterator[list[tuple[Any, ...]]]:
        for path in paths:
            try:
                found = examine(stored, dataclasses.replace(request, data=path)).columns or {}
            except (UserError, OSError) as error:
                yield [(str(path), "", "", "", "", str(error))]
                continue
            lines = zip(next(iter(found.values())), found["prediction"], found["flips"], strict=True)
            yield [(str(path), *line, "true" if line[-1] >= 1 else "false", "") for line in lines]

    return Answers(("file", "row", "class", "flips", "certified", "error"), batches(), "against one flip")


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
    """How to read other files. Columns that are chosen for them must be there."""
    given = configs.override(configs.defaults(), request.fields).graph
    said = {name: given[name] for name in (field.removeprefix("graph.") for field in request.fields)}
    return Choices.for_model(stored.model, **said, strict=any(name.endswith("_columns") for name in said))


def splits(scored: Sequence[bool], labels: list[str], report: dict[str, Any]) -> list[str]:
    """The column that tells the examples of the accuracies from those that training knew."""
    return [
        report["split"] if counts else "left out" * bool(y) for counts, y in zip(scored, labels, strict=True)
    ]
