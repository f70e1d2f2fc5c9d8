"""Runs the searches in turn, each on what the ones before it left unbroken."""

import dataclasses
import numbers
from typing import Any

import numpy as np

from lipnets.attacks import pgd, search_state, square
from lipnets.attacks.search_state import SearchState
from lipnets.batched import Evaluator
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.results import Attacked

METHODS = ("pgd", "square", "all")
RESTARTS, QUERIES = 3, 1000
COPIES = 4  # how many times as much memory an example takes under attack as under a proof


@dataclasses.dataclass(frozen=True, repr=False)
class Attacks(Attacked):
    """What `Classifier.attack` found, with an entry per example.

    Attributes:
        predicted: the class of the example itself.
        correct: whether that is its label. An example without one (-1) counts as correct.
        adversarial: float32 inputs; the example itself where it is wrong already or was not broken.
        broken_by: "pgd100" (the paper's attack), "relaxed", "restart", "square", or "".
        eps, method: what was asked for.
        labelled: whether each example had a label. If any had, the accuracy is over those.

    Example:
        >>> x = np.float32([[0.2], [0.6]])
        >>> nearest = lipnets.Classifier(*lipnets.constructions.nearest_neighbour([[0], [1]], [0, 1]))
        >>> found = nearest.attack(x, [0, 1], eps=0.2, restarts=0)
        >>> found.broken.tolist(), found.attacked_accuracy
        ([False, True], 0.5)
    """

    predicted: np.ndarray
    correct: np.ndarray
    adversarial: np.ndarray
    broken_by: np.ndarray
    eps: float
    method: str
    labelled: np.ndarray | None = None

    def __repr__(self) -> str:
        return (
            f"Attacks({len(self.correct)} examples, {self.correct.sum()} correct, "
            f"{self.broken.sum()} of those broken at eps {self.eps:.4g} by {self.method})"
        )


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which searches run, and for how long."""

    method: str = "pgd"
    restarts: int = RESTARTS
    queries: int = QUERIES
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"The attack must be one of {', '.join(METHODS)}; got {self.method!r}.")
        for name, least in (("restarts", 0), ("queries", 1), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or int(value) < least:
                raise UserError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def search(
    evaluator: Evaluator, inputs: InputSpec, given: np.ndarray, labels: np.ndarray, eps: float, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Attacks examples that the model gives `labels`. Returns `adversarial` and `broken_by`."""
    if inputs.norm != "inf":
        raise UserError(f"These attacks are for the L-infinity norm, not the {inputs.norm} norm.")
    box = search_state.inner_box(given, inputs, eps)
    state = SearchState(
        evaluator, inputs.to_float(given), box, labels, min(eps, search_state.LARGEST), plan.seed
    )
    with np.errstate(over="ignore", invalid="ignore"):  # `SearchState.clip` mends both
        if eps > 0 and state and plan.method != "square":
            pgd.paper(state)
            for number in range(plan.restarts):
                if state:
                    pgd.restart(state, number)
        if eps > 0 and state and plan.method != "pgd":
            square.square(state, plan.queries)
    return state.adversarial, state.broken_by


def facts(plan: Plan | None) -> dict[str, Any]:
    """What a report says of its attack."""
    settings = dataclasses.asdict(plan) if plan else {}
    return {"attack": settings.pop("method", "none")} | ({"attack_settings": settings} if plan else {})
