"""The `Classifier`: logits, certificates, radii and attacks for any number of examples."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from lipnets import certification
from lipnets.attacks import Attacks, suite
from lipnets.batched import Evaluator
from lipnets.certification import Certificates, Prover
from lipnets.classifier import serialization, validation
from lipnets.classifier.snapshot import Snapshot
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.files import user_path
from lipnets.inputs import InputSpec

PARTS = ("model", "variables", "inputs", "class_names", "config")


class Classifier:
    """A model with its trained variables. It takes examples and labels in every form that `fit` does.

    inputs: an example's shape and range, if the model does not state them.
    config: the settings that it was trained with, kept as a record.

    An edit of an attribute, even deep inside `variables`, applies to every later call. For an edited
    copy, use `replace`.
    """

    def __init__(
        self,
        model: nn.Module,
        variables: Any,
        inputs: InputSpec | None = None,
        class_names: Sequence[str] | None = None,
        config: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.config = model, config or {}
        inputs = _with_resize(inputs or getattr(model, "inputs", None), self.config)
        self._adopt(Snapshot(model, variables, inputs, class_names))

    def _adopt(self, snapshot: Snapshot) -> None:
        self._snapshot, self.inputs, self.class_names = snapshot, snapshot.inputs, snapshot.class_names
        # The same immutable arrays, in dicts that the user may edit.
        self.variables = jax.tree.map(lambda leaf: leaf, snapshot.evaluator.variables)

    def _current(self) -> Snapshot:
        """What a call computes with, from its start to its end."""
        parts = (self.model, self.variables, self.inputs, self.class_names)
        if not self._snapshot.shows(*parts):
            self._snapshot = Snapshot(*parts)
        return self._snapshot

    @property
    def evaluator(self) -> Evaluator:
        return self._current().evaluator

    @property
    def prover(self) -> Prover:
        return self._current().prover

    def replace(self, **changes: Any) -> "Classifier":
        """An independent copy with another `model`, `variables`, `inputs`, `class_names` or `config`."""
        for name in sorted(changes.keys() - set(PARTS)):
            raise UserError(f"A classifier has no {name} to replace. It has {', '.join(PARTS)}.")
        parts = {name: getattr(self, name) for name in PARTS} | changes
        return type(self)(**parts | copy.deepcopy({name: parts[name] for name in ("model", "config")}))

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the devices and what was compiled for them."""
        state = {name: value for name, value in vars(self).items() if name != "_snapshot"}
        return state | {"variables": jax.device_get(self.variables)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(Snapshot(self.model, self.variables, self.inputs, self.class_names))

    def logits(self, images: Any) -> np.ndarray:
        """[N, classes]. The largest wins."""
        now = self._current()
        return np.concatenate([now.evaluator.logits(x) for _, x in Examples(images, now.inputs)])

    def predict(self, images: Any) -> np.ndarray:
        """Each example's class, as an index into `class_names`."""
        now = self._current()
        return np.concatenate(
            [now.evaluator.logits(x).argmax(axis=1) for _, x in Examples(images, now.inputs)]
        )

    def certify(self, images: Any, labels: Any, eps: float | str, method: str = "auto") -> Certificates:
        """Proves which examples keep their label under every change of up to `eps` per entry.

        labels: indices or class names. With None, the predictions are what is certified.
        method: "margin", "interval", "crown", or "auto" for the tightest that applies.
        """
        now = self._current()
        eps, method = now.inputs.check_eps(eps), now.prover.resolve(method)
        examples = Examples(images, now.inputs)
        labels = validation.label_indices(labels, len(examples), now.class_names)
        predicted = np.zeros(len(labels), np.int32)
        correct, certified = np.zeros((2, len(labels)), bool)
        for part, x in examples:
            predicted[part] = now.evaluator.logits(x).argmax(axis=1)
            correct[part] = (predicted[part] == labels[part]) | (labels[part] < 0)
            rows = np.flatnonzero(correct[part])
            room = now.prover.room(x[rows], predicted[part][rows], np.full(len(rows), eps), method)
            certified[part][rows] = room > 0
        return Certificates(predicted, correct, certified, eps, method)

    def radius(self, images: Any, method: str = "auto") -> np.ndarray:
        """For each example, an eps at which its prediction was proved, within 0.1% of one that failed."""
        now = self._current()
        method, examples = now.prover.resolve(method), Examples(images, now.inputs)
        return np.concatenate(
            [certification.radius(now.prover, x, now.evaluator.logits(x), method) for _, x in examples]
        )

    def attack(
        self,
        images: Any,
        labels: Any,
        eps: float | str,
        method: str = "pgd",
        *,
        restarts: int = suite.RESTARTS,
        queries: int = suite.QUERIES,
        seed: int = 0,
    ) -> Attacks:
        """Searches for changes of up to `eps` per entry that make a correct prediction wrong.

        labels: indices or class names. With None, the predictions are what is attacked.
        method: "pgd" (the paper's PGD-100, then `restarts` more runs), "square" (`queries` forward
            passes, no gradients), or "all".
        """
        now = self._current()
        eps, plan = now.inputs.check_eps(eps), suite.Plan(method, restarts, queries, seed)
        examples = Examples(images, now.inputs)
        labels = validation.label_indices(labels, len(examples), now.class_names)
        predicted = np.concatenate([now.evaluator.logits(x).argmax(axis=1) for _, x in examples])
        correct = (predicted == labels) | (labels < 0)
        adversarial = np.empty((len(labels), *now.inputs.shape), np.float32)
        broken_by = np.full(len(labels), "", "U7")
        for part in examples.chunks(suite.COPIES):
            rows, original = np.flatnonzero(correct[part]), examples.exact(part)
            adversarial[part] = original
            adversarial[part][rows], broken_by[part][rows] = suite.search(
                now.evaluator, now.inputs, original[rows], predicted[part][rows], eps, plan
            )
        return Attacks(predicted, correct, adversarial, broken_by, eps, method)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one portable file, which `lipnets.load` reads."""
        now = self._current()
        stored = serialization.Stored(
            now.evaluator.model, now.evaluator.variables, now.inputs, now.class_names, self.config
        )
        serialization.write(user_path(path, "The model file"), stored)

    def __repr__(self) -> str:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.variables.get("params", {})))
        return (
            f"Classifier({type(self.model).__name__}, {size:,} parameters, "
            f"inputs {self.inputs.shape}, {len(self.class_names)} classes)"
        )


def _with_resize(inputs: Any, config: dict[str, Any]) -> Any:
    """A run records its resizing in its config, and older model files have it only there."""
    data: Any = config.get("data")
    side = data.get("resize") if hasattr(data, "get") else None
    if side and isinstance(inputs, InputSpec) and inputs.shape[:-1] == (side, side):
        return dataclasses.replace(inputs, resize=True)
    return inputs
