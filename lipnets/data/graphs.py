"""An earlier import path of two names in `lipnets.graphs`."""

from lipnets.graphs import Graph, load_graph

__all__ = ["Graph", "load_graph"]
