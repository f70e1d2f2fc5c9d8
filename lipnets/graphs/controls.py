"""Certified accuracy beside the two controls that say what it is worth.

A model that repeats the answers that it memorised in training is robust to any number of flips, and so is
one that ignores the graph.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipnets.graphs import spelling
from lipnets.graphs.graph import Graph
from lipnets.reports import baseline

LISTED, MOST_LISTED = 10, 100  # a report has each number of flips up to the first, or on to those asked for
EVASION = (
    "A certificate covers flips of the node's own edges after training (evasion), both removals and "
    "additions. No other edge affects its prediction."
)
NO_POISONING = "Training read the edges, so flips before training (poisoning) are not covered."


class Truth:
    """The labels of `nodes`, in a model's order of classes."""

    def __init__(
        self, graph: Graph, nodes: np.ndarray, class_names: Sequence[str], multilabel: bool = False
    ) -> None:
        self.class_names, counts = class_names, graph.label_counts[nodes]
        self.labelled, self.table = counts > 0, np.zeros((len(nodes), len(class_names) + 1), bool)
        if graph.labels is not None:
            rows, columns = graph.labels[nodes].nonzero()
            self.table[rows, spelling.find_classes(graph.class_names, class_names, "The graph")[columns]] = (
                True
            )
            self.table[counts > 1] &= multilabel
        self.classes = np.where(counts == 1, self.table.argmax(axis=1), -1)

    def right(self, predicted: np.ndarray) -> np.ndarray:
        """-1 stands for no answer."""
        return self.table[np.arange(len(predicted)), predicted]

    def share(self, good: np.ndarray) -> float | None:
        return float(good[self.labelled].mean()) if self.labelled.any() else None


def listed(flips: int, eps: float) -> list[int]:
    """The numbers of flips that a report tabulates."""
    return sorted({*range(0 if eps else 1, min(max(flips, LISTED), MOST_LISTED) + 1), flips})


def figures(
    truth: Truth,
    predicted: np.ndarray,
    survived: np.ndarray,
    flips: int = 1,
    eps: float = 0.0,
    seen: np.ndarray | bool = True,
    graph_free: Sequence[np.ndarray] = (),
) -> dict[str, Any]:
    """A report's accuracies.

    seen: the nodes that training saw.
    graph_free: the answers of classifiers that read no edge. The best counts, or the constant answer.
    """
    correct, classes = truth.right(predicted), len(truth.class_names)
    constant = np.full(len(predicted), truth.table[:, :classes].sum(axis=0).argmax())
    free = max(map(truth.right, [*graph_free, constant]), key=np.count_nonzero)
    tally = baseline.tally(truth.classes, correct, correct & (survived >= flips), classes)
    return {
        "examples": len(predicted),
        "labelled_examples": int(truth.labelled.sum()),
        "unseen_examples": int((~np.broadcast_to(seen, len(predicted))).sum()),
        "flips": flips,
        "eps": eps,
        "clean_accuracy": truth.share(correct),
        "certified_accuracy": truth.share(correct & (survived >= flips)),
        # Nothing can be memorised of an unseen node, so there the best robust answer ignores the graph.
        "memorised_accuracy": truth.share(np.where(seen, correct, free)),
        "graph_free_accuracy": truth.share(free),
        "certified_by_flips": {str(k): truth.share(correct & (survived >= k)) for k in listed(flips, eps)},
        **baseline.figures(tally, truth.class_names),
    }


def seen_sentence(examples: int, unseen: int) -> str:
    if unseen == examples:
        return "Training saw none of these nodes and none of their edges, so no answer can be memorised."
    how_many = f"{examples - unseen:,} of these {examples:,} nodes" if unseen else "these nodes"
    return f"Training saw {how_many}, so memorising their answers would be as robust as any certificate."
