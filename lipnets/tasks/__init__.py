"""What is learned, behind the config's `task` field."""

from collections.abc import Callable

from ml_collections import ConfigDict

from lipnets.errors import UserError
from lipnets.graphs.tasks.embedding import EmbeddingTask
from lipnets.graphs.tasks.matching import MatchingTask
from lipnets.graphs.tasks.nodes import NodesTask
from lipnets.graphs.tasks.votes import VotesTask
from lipnets.graphs.tasks.whole_graphs import GraphsTask
from lipnets.tasks.classification import ImageTask
from lipnets.training.task import Task

TASKS: dict[str, Callable[[ConfigDict], Task]] = {
    "images": ImageTask,
    "nodes": NodesTask,
    "votes": VotesTask,
    "embedding": EmbeddingTask,
    "matching": MatchingTask,
    "graphs": GraphsTask,
}


def create(config: ConfigDict) -> Task:
    if config.task not in TASKS:
        raise UserError(f"task must be one of {', '.join(TASKS)}; got {config.task!r}.")
    return TASKS[config.task](config)
