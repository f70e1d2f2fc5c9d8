"""What `certify` and `attack` return for nodes and for whole graphs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from lipnets.reports import sentences
from lipnets.results import Columns, Result, accuracies

Change = TypeVar("Change")


def flips_text(flips: int) -> str:
    return f"{flips} flip{'s' * (flips != 1)}"


class _Scored(Result):
    """A result that says when its figures are no test result."""

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *sentences.cautions(self.scores)])


@dataclasses.dataclass(frozen=True, repr=False)
class NodeCertificates(_Scored):
    """What `certify` proved about nodes. Print it, or read `scores` and `to_frame()`.

    Attributes:
        predicted: by node, the class.
        flips: by node, the most flips of its own edges that the prediction provably survives; -1 if not
            even none.
        certified: by node, whether that is as many as were asked for and any label is predicted.
        report: the accuracies with both controls, and what the certificates cover. They are over the nodes
            whose labels did not teach the model. If there are none, its `split` is "train".
        correct: by node, whether any label is predicted.
        scored: by node, whether it counts in the accuracies.
    """

    predicted: dict[Any, Any]
    flips: dict[Any, int]
    certified: dict[Any, bool]
    report: dict[str, Any]
    correct: dict[Any, bool]
    scored: dict[Any, bool]

    def _scores(self) -> dict[str, Any]:
        return self.report

    def _columns(self) -> Columns:
        return {"node": [*self.predicted]} | {k: [*column.values()] for k, column in _parts(self).items()}

    def __repr__(self) -> str:
        count, asked = sum(self.certified.values()), flips_text(self.report["flips"])
        return f"NodeCertificates({len(self.flips)} nodes, {count} certified against {asked})"


@dataclasses.dataclass(frozen=True, repr=False)
class GraphCertificates(_Scored):
    """What `certify` proved about whole graphs. Print it, or read `scores` and `to_frame()`.

    Attributes:
        predicted: each graph's class.
        flips: the most edge flips that each prediction provably survives; -1 marks a tie.
        certified: whether that is as many as were asked for and any label is predicted.
        report: the accuracies with the controls, and what the certificates cover. They are over the labelled
            graphs that training had no copy of. If there are none, its `split` is "train".
        correct: whether any label is predicted.
        scored: whether the graph counts in the accuracies.
    """

    predicted: list[Any]
    flips: list[int]
    certified: list[bool]
    report: dict[str, Any]
    correct: list[bool]
    scored: list[bool]

    def _scores(self) -> dict[str, Any]:
        return self.report

    def _columns(self) -> Columns:
        return _parts(self)

    def __repr__(self) -> str:
        count, asked = sum(self.certified), flips_text(self.report["flips"])
        return f"GraphCertificates({len(self.flips)} graphs, {count} certified against {asked})"


def _parts(found: NodeCertificates | GraphCertificates) -> dict[str, Any]:
    names = ("correct", "certified", "flips", "scored")
    return {"prediction": found.predicted} | {name: getattr(found, name) for name in names}


@dataclasses.dataclass(frozen=True)
class Targets:
    """The nodes or graphs that were attacked. facts: what a report says of their split."""

    noun: str
    keys: Sequence[Any]
    predicted: Sequence[Any]
    correct: np.ndarray
    scored: np.ndarray
    facts: dict[str, Any]


class Breaks(_Scored, dict[Any, Change]):
    """What `attack` found: a dict with the change that alters each answer, by node or by a graph's position.

    Print it, or read `scores` and `to_frame()`.
    """

    def __init__(self, changes: dict[Any, Change], targets: Targets, flips: int) -> None:
        super().__init__(changes)
        self._targets, self._flips = targets, flips

    def _broken(self) -> np.ndarray:
        return np.array([key in self for key in self._targets.keys], bool)

    def _scores(self) -> dict[str, Any]:
        of = self._targets
        found = accuracies(of.scored, clean=of.correct, attacked=of.correct & ~self._broken())
        return found | {"flips": self._flips} | of.facts

    def _columns(self) -> Columns:
        of, changes = self._targets, [self.get(key) for key in self._targets.keys]
        fields = {"attack_prediction": "prediction", "added": "added", "removed": "removed"}
        return {
            of.noun: of.keys,
            "prediction": of.predicted,
            "correct": of.correct,
            "broken": self._broken(),
            **{name: [getattr(change, field, None) for change in changes] for name, field in fields.items()},
            "scored": of.scored,
        }

    def __repr__(self) -> str:
        of = self._targets
        return f"Breaks({len(of.keys)} {of.noun}s, {len(self)} changed by up to {flips_text(self._flips)})"
