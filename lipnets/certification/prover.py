"""Runs the methods from the cheapest up, each on what the ones before it left open."""

import dataclasses
import functools
import logging

import numpy as np

from lipnets.batched import Evaluator
from lipnets.certification import certifiable, crown, propagation
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.ops.interval import Interval
from lipnets.results import Proved

log = logging.getLogger(__name__)

LADDER = ("margin", "interval", "crown")  # each method proves all that the ones before it do
METHODS = ("auto", *LADDER)


@dataclasses.dataclass(frozen=True, repr=False)
class Certificates(Proved):
    """Per example: the prediction, whether it is correct, and whether it is also proved robust.

    An example without a label (-1) counts as correct, so that its prediction is what is certified. The
    accuracies leave it out, unless no example has a label.

    Args:
        predicted: each example's class.
        correct: whether that is its label.
        certified: whether it is correct, and proved to stay so under every change of up to `eps`.
        eps: the largest change of any one entry.
        method: the method that ran.
        user_layers: the registered layers whose claims the proofs rest on, beside those of lipnets.
        labelled: whether each example had a label.

    Example:
        >>> classifier = lipnets.testing.smallest_entry(2)
        >>> result = classifier.certify([[0.1, 0.9], [0.4, 0.5]], [0, 0], eps=0.2)
        >>> result.certified.tolist(), result.clean_accuracy, result.certified_accuracy
        ([True, False], 1.0, 0.5)
        >>> print(result)
        Certificates(2 examples, 2 correct, 1 certified at eps 0.2 by interval)
          clean_accuracy      100.00%  95% interval: 34.24% to 100.00%
          certified_accuracy   50.00%  95% interval: 9.45% to 90.55%
    """

    predicted: np.ndarray
    correct: np.ndarray
    certified: np.ndarray
    eps: float
    method: str
    user_layers: tuple[str, ...] = ()
    labelled: np.ndarray | None = None

    def __repr__(self) -> str:
        trust = f", trusting your {', '.join(self.user_layers)}" if self.user_layers else ""
        return (
            f"Certificates({len(self.certified)} examples, {self.correct.sum()} correct, "
            f"{self.certified.sum()} certified at eps {self.eps:.4g} by {self.method}{trust})"
        )


class Prover:
    """Proves that a class keeps the strictly largest logit throughout an L-infinity ball."""

    def __init__(self, evaluator: Evaluator, inputs: InputSpec) -> None:
        if inputs.norm != "inf":
            raise UserError(f"These certificates are for the L-infinity norm, not the {inputs.norm} norm.")
        self.evaluator, self.inputs = evaluator, inputs
        self.layers = certifiable.trusted_layers(evaluator.model, evaluator.variables, inputs)
        certifiable.check_constants(self.layers)
        certifiable.check_arithmetic(evaluator.devices[0])
        self.user_layers = certifiable.user_layers(self.layers)
        if self.user_layers:
            log.warning(
                "This model's certificates, radii and bounds rest on the claims of your own layers: %s.",
                ", ".join(self.user_layers),
            )

    def bounds(self, x: np.ndarray, eps: float | np.ndarray) -> Interval:
        """Encloses every output over each example's box."""
        radii = np.full(len(x), eps, np.float32)
        return self.evaluator.map(propagation.outputs, x, radii, limits=self.inputs.range)

    def resolve(self, method: str) -> str:
        """The method that will run: without a tanh head, `crown` has nothing to add to `interval`."""
        if method not in METHODS:
            raise UserError(f"The method must be one of {', '.join(METHODS)}; got {method!r}.")
        if method in ("auto", "crown"):
            return "crown" if crown.applies(self.layers) else "interval"
        return method

    def least_gap(
        self, x: np.ndarray, labels: np.ndarray, eps: np.ndarray, method: str, cheap_first: bool = True
    ) -> np.ndarray:
        """A score per example that is positive only if it is certified at its eps.

        It is the least bound on a logit gap that was needed, or NaN after an overflow.
        """
        if len(x) == 0:
            return np.empty(0)
        labels, eps = labels.astype(np.int32), eps.astype(np.float32)
        cheap = cheap_first or method == "margin"
        gaps = self.evaluator.map(propagation.margin, x, labels, eps) if cheap else None
        return self._tightened(gaps, x, labels, eps, method)

    def verdicts(
        self, x: np.ndarray, labels: np.ndarray, eps: np.ndarray, method: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each example's prediction, and whether that is its label (or it has none) and is certified.

        A class that is proved to lead is the prediction, so only the other examples need their logits.
        """
        if len(x) == 0:
            return np.empty(0, np.int32), np.empty(0, bool)
        eps = eps.astype(np.float32)
        gaps = self.evaluator.map(propagation.margin, x, np.full(len(x), -1, np.int32), eps)
        leading, proved = np.isposinf(gaps).argmax(axis=1).astype(np.int32), gaps.min(axis=1) > 0
        predicted = leading.copy()
        if not proved.all():
            predicted[~proved] = self.evaluator.logits(x[~proved]).argmax(axis=1)
        gaps[predicted != leading] = np.nan  # the two passes broke a tie differently
        rows, certified = np.flatnonzero((predicted == labels) | (labels < 0)), np.zeros(len(x), bool)
        certified[rows] = self._tightened(gaps[rows], x[rows], predicted[rows], eps[rows], method) > 0
        return predicted, certified

    def _tightened(
        self, gaps: np.ndarray | None, x: np.ndarray, labels: np.ndarray, eps: np.ndarray, method: str
    ) -> np.ndarray:
        """`least_gap`, given the margin's gaps if they are known."""
        gap, rows = np.full(len(x), np.nan), np.arange(len(x))
        if gaps is not None:
            gap[:] = gaps.min(axis=1)
            rows = np.flatnonzero(~(gap > 0))
        if method == "margin" or len(rows) == 0:
            return gap
        tighter, features = self.evaluator.map(
            propagation.interval,
            x[rows],
            labels[rows],
            eps[rows],
            limits=self.inputs.range,
            keep_features=method == "crown",
        )
        best = tighter if gaps is None else np.fmax(gaps[rows], tighter)
        if method == "crown":
            gap[rows] = self._relax(
                best.astype(float), ~np.isnan(tighter).any(axis=1), features, labels[rows]
            )
        else:
            gap[rows] = best.min(axis=1)
        return gap

    def _relax(
        self, gaps: np.ndarray, finite: np.ndarray, features: Interval, labels: np.ndarray
    ) -> np.ndarray:
        def tighten(rows: np.ndarray, rivals: np.ndarray) -> None:
            if len(rows):
                gaps[rows, rivals] = np.fmax(
                    gaps[rows, rivals], self._crown.gaps(features, labels, rows, rivals)
                )

        # One rival that stays open settles an example, so the worst goes first.
        everyone, worst = np.arange(len(gaps)), gaps.argmin(axis=1)
        rows = np.flatnonzero(finite & (gaps[everyone, worst] <= 0))
        tighten(rows, worst[rows])
        first = gaps[everyone, worst]
        tighten(*np.nonzero((finite & (first > 0))[:, None] & (gaps <= 0)))
        return np.where(first > 0, gaps.min(axis=1), first)

    @functools.cached_property
    def _crown(self) -> crown.Crown:
        return crown.Crown(self.evaluator, self.layers)
