"""Reads a model of graphs from its file."""

from pathlib import Path

from lipnets.graphs import graph_model, vote_model
from lipnets.graphs.sets import classifier
from lipnets.io import model_file


def read(path: Path) -> graph_model.GraphNetwork | vote_model.VoteModel:
    with model_file.opened(path) as stored:
        if classifier.KEY in stored.header:
            return classifier.read(stored)
        return vote_model.read(stored) if vote_model.KEY in stored.header else graph_model.read(stored)
