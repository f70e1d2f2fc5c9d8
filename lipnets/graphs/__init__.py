"""Everything about graphs: their files, the tasks on them, the trained model, certificates and attacks."""

from lipnets.graphs.graph import Graph
from lipnets.graphs.graph_model import GraphModel
from lipnets.graphs.readers.loading import load_graph
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.vote_model import VoteModel

__all__ = ["Graph", "GraphClassifier", "GraphModel", "VoteModel", "load_graph"]
