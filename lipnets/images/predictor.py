"""What a `Classifier` computes: logits, certificates, radii and attacks for any number of examples."""

import contextlib
import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np

from lipnets import certification, forking
from lipnets import temperature as temperatures
from lipnets.attacks import Attacks, suite
from lipnets.batched import Evaluator
from lipnets.certification import Certificates, Prover
from lipnets.data import copies, sensitivity, streaming
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.images import validation
from lipnets.images.selection import Selection
from lipnets.images.snapshot import Snapshot
from lipnets.inputs import InputSpec, parse_number
from lipnets.layers.sequence import Chain
from lipnets.ops.interval import Interval
from lipnets.seen import Seen

PARTS = (
    "model",
    "variables",
    "inputs",
    "class_names",
    "config",
    "temperature",
    "offsets",
    "calibrated",
    "seen",
    "selection",
)
CALIBRATED_WITH = {"model", "variables", "temperature", "offsets"}


class Predictor:
    """A `Classifier` without its files, which is all that the exports need."""

    def __init__(
        self,
        model: nn.Module,
        variables: Any,
        inputs: InputSpec | None = None,
        class_names: Sequence[str] | None = None,
        config: dict[str, Any] | None = None,
        temperature: float | None = None,
        offsets: Sequence[float] = (),
        calibrated: bool = False,
        seen: Seen = copies.UNKNOWN,
        selection: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.model, self.config, self.temperature = model, config or {}, checked_temperature(temperature)
        inputs = _with_resize(inputs or getattr(model, "inputs", None), self.config)
        self._adopt(Snapshot(model, variables, inputs, class_names))
        self.offsets, self.calibrated = checked_offsets(offsets, len(self.class_names)), bool(calibrated)
        if not isinstance(seen, Seen):
            raise UserError(f"seen must be that of another classifier; got {seen!r:.80}.")
        self.seen, self.selection = seen, Selection(selection)

    def _adopt(self, snapshot: Snapshot) -> None:
        self._snapshot, self.inputs, self.class_names = snapshot, snapshot.inputs, snapshot.class_names
        # The same immutable arrays, in dicts that the user may edit.
        self.variables = jax.tree.map(lambda leaf: leaf, snapshot.evaluator.variables)

    def _current(self) -> Snapshot:
        """What a call computes with, from its start to its end."""
        forking.check()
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

    def replace(self, **changes: Any) -> Self:
        """An independent copy with another `model`, `variables`, `inputs`, `class_names` and so on.

        Args:
            changes: new values for the arguments of `Classifier`.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.replace(class_names=["left", "right"]).class_names
            ('left', 'right')
        """
        if (name := min(changes.keys() - set(PARTS), default=None)) is not None:
            raise UserError(f"A classifier has no {name} to replace. It has {', '.join(PARTS)}.")
        parts = {name: getattr(self, name) for name in PARTS}
        parts |= {"calibrated": self.calibrated and CALIBRATED_WITH.isdisjoint(changes)} | changes
        return type(self)(**parts | copy.deepcopy({name: parts[name] for name in ("model", "config")}))

    def __getstate__(self) -> dict[str, Any]:
        """Everything but the devices and what was compiled for them."""
        state = {name: value for name, value in vars(self).items() if name != "_snapshot"}
        return state | {"variables": jax.device_get(self.variables)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A pool would wait for ever for a worker that failed to unpickle. The first call fails instead.
        with contextlib.suppress(forking.ForkedError):
            self._adopt(Snapshot(self.model, self.variables, self.inputs, self.class_names))

    def logits(self, images: Any) -> Any:
        """[N, classes]. The largest wins. Given floats, it also works under `jax.grad` and `jax.jit`.

        Args:
            images: the examples.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.logits([[0.25, 1.0]]).tolist()
            [[-0.25, -1.0]]
        """
        if not isinstance(images, jax.core.Tracer):
            return self._logits(images)
        now = self._current()
        return now.evaluator.model.apply(now.evaluator.variables, _traced(images, now.inputs))

    def _logits(self, images: Any) -> np.ndarray:
        now = self._current()
        return np.concatenate([now.evaluator.logits(x) for _, x in Examples(images, now.inputs)])

    def predict(self, images: Any) -> np.ndarray:
        """Each example's class, as an index into `class_names`.

        Args:
            images: the examples, or the path of an image, a folder, an array or a table, or a list of paths.
                A folder is read in the order of its names, with img2 before img10.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.predict([[0.25, 1.0], [0.5, 0.0]]).tolist()
            [0, 1]
        """
        now = self._current()
        paths = streaming.as_paths(images)
        parts = streaming.arrays(paths, now.inputs) if paths else (x for _, x in Examples(images, now.inputs))
        return np.concatenate([now.evaluator.logits(x).argmax(axis=1) for x in parts])

    def probabilities(self, images: Any) -> np.ndarray:
        """[N, classes]: the softmax of the logits over the temperature, plus any offsets.

        They are not certified, and they are calibrated only if the attribute `calibrated` says so.

        Args:
            images: the examples.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.replace(temperature=0.1).probabilities([[0.4, 0.6]]).round(2).tolist()
            [[0.88, 0.12]]
        """
        offsets = checked_offsets(self.offsets, len(self.class_names))
        return temperatures.probabilities(self._logits(images), self.effective_temperature, offsets or 0.0)

    @property
    def effective_temperature(self) -> float:
        """`temperature`, or without one the inverse of the scale that training learned."""
        scale = self.variables["params"]["scale"] if isinstance(self.model, Chain) else 1
        return checked_temperature(self.temperature) or (1 / float(scale) if scale > 0 else 1.0)

    def fit_temperature(self, images: Any, labels: Any) -> Self:
        """A copy whose `probabilities` are calibrated on these examples.

        Args:
            images: the examples.
            labels: indices or class names. Examples without a label are left out, and so are those that
                the model was trained on.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> x = [[0.4, 0.6]] * 99
            >>> classifier.fit_temperature(x, [0] * 90 + [1] * 9).probabilities(x[:1]).round(1).tolist()
            [[0.9, 0.1]]
        """
        logits = self._logits(images)
        labels = validation.label_indices(labels, len(logits), self.class_names)
        usable = (labels >= 0) & np.isfinite(logits).all(axis=1)
        if not usable.any():
            raise UserError("Fitting a temperature needs examples with labels.")
        usable &= ~self.was_trained_on(images)
        if not usable.any():
            raise UserError("The model was trained on these examples. Fit its temperature on others.")
        logits, labels = logits[usable], labels[usable]
        if not self.offsets:
            return self.replace(temperature=temperatures.fit(logits, labels), calibrated=True)
        temperature, offsets = temperatures.fit_with_offsets(logits, labels, np.array(self.offsets))
        return self.replace(temperature=temperature, offsets=offsets, calibrated=True)

    def was_trained_on(self, images: Any) -> np.ndarray:
        """Which examples are exact copies of training examples, as far as the model has a record of those.

        Args:
            images: the examples.

        Example:
            >>> classifier = lipnets.fit([[0.0], [1.0]], [0, 1], eps=0.1, width=4, depth=1, epochs=1)
            >>> classifier.was_trained_on([[1.0], [0.5]]).tolist()
            [True, False]
        """
        return self.seen.holds(np.concatenate([copies.digests(x) for _, x in Examples(images, self.inputs)]))

    def certify(self, images: Any, labels: Any, eps: float | str, method: str = "auto") -> Certificates:
        """Proves which examples keep their label under every change of up to `eps` per entry.

        Args:
            images: the examples.
            labels: indices or class names. With None, the predictions are what is certified.
            eps: the largest change of any one entry, in the inputs' units.
            method: "margin", "interval", "crown", or "auto" for the tightest that applies.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.certify([[0.1, 0.9], [0.4, 0.5]], [0, 0], eps=0.2)
            Certificates(2 examples, 2 correct, 1 certified at eps 0.2 by interval)
        """
        now = self._current()
        eps, method = now.inputs.check_eps(eps), now.prover.resolve(method)
        examples = Examples(images, now.inputs)
        labels = validation.label_indices(labels, len(examples), now.class_names)
        predicted = np.zeros(len(labels), np.int32)
        certified = np.zeros(len(labels), bool)
        for part, x in examples:
            reach = sensitivity.input_eps(x, eps)
            predicted[part], certified[part] = now.prover.verdicts(x, labels[part], reach, method)
        correct = (predicted == labels) | (labels < 0)
        return Certificates(predicted, correct, certified, eps, method, now.prover.user_layers, labels >= 0)

    def radius(self, images: Any, method: str = "auto") -> np.ndarray:
        """For each example, an eps at which its prediction was proved, within 0.1% of one that failed.

        Args:
            images: the examples.
            method: as in `certify`.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> round(classifier.radius([[0.1, 0.9]]).item(), 2)
            0.4
        """
        now = self._current()
        method, examples = now.prover.resolve(method), Examples(images, now.inputs)
        radii = []
        for _, x in examples:
            found = certification.radius(now.prover, x, now.evaluator.logits(x), method)
            radii.append(sensitivity.stored_radius(x, found))
        return np.concatenate(radii)

    def bounds(self, images: Any, eps: float | str) -> Interval:
        """`lower` and `upper`, each [N, classes], that hold every logit under any change of up to `eps`.

        They cover rounding. `certify` is tighter than comparing them, since it bounds differences directly.

        Args:
            images: the examples.
            eps: the largest change of any one entry, in the inputs' units.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> [side.round(3).tolist() for side in classifier.bounds([[0.25, 1.0]], eps=0.25)]
            [[[-0.5, -1.0]], [[0.0, -0.75]]]
        """
        now = self._current()
        eps = now.inputs.check_eps(eps)
        parts = [now.prover.bounds(x, sensitivity.input_eps(x, eps)) for _, x in Examples(images, now.inputs)]
        return jax.tree.map(lambda *sides: np.concatenate(sides), *parts)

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

        Args:
            images: the examples.
            labels: indices or class names. With None, the predictions are what is attacked.
            eps: the largest change of any one entry, in the inputs' units.
            method: "pgd" (the paper's PGD-100, then restarts), "square" (no gradients), or "all".
            restarts: how many more runs of PGD follow the first.
            queries: the forward passes that "square" may spend on each example.
            seed: the seed of the searches.

        Example:
            >>> classifier = lipnets.testing.smallest_entry(2)
            >>> classifier.attack([[0.1, 0.9], [0.4, 0.5]], [0, 0], eps=0.2, restarts=0).broken.tolist()
            [False, True]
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
        return Attacks(predicted, correct, adversarial, broken_by, eps, method, labels >= 0)

    def __repr__(self) -> str:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.variables.get("params", {})))
        return (
            f"{type(self).__name__}({type(self.model).__name__}, {size:,} parameters, "
            f"inputs {self.inputs.shape}, {len(self.class_names)} classes)"
        )


def _traced(images: jax.Array, inputs: InputSpec) -> jax.Array:
    if inputs.shape not in (images.shape[1:], (*images.shape[1:], 1)) or images.dtype.kind != "f":
        raise UserError(
            f"Under jax.grad or jit, logits takes floats, each example of shape {list(inputs.shape)}; got "
            f"{images.dtype}{list(images.shape)}."
        )
    return images.reshape(len(images), *inputs.shape)


def checked_temperature(value: Any) -> float | None:
    if value is not None and not parse_number(value, "The temperature") > 0:
        raise UserError(f"The temperature must be above 0; got {value!r}.")
    return None if value is None else parse_number(value, "The temperature")


def checked_offsets(given: Any, classes: int) -> tuple[float, ...]:
    if not np.iterable(given) or len(values := list(given)) not in (0, classes):
        raise UserError(
            f"offsets must hold a number for each of the {classes} classes, or none; got {given!r:.80}."
        )
    return tuple(parse_number(value, "Each offset") for value in values)


def _with_resize(inputs: Any, config: dict[str, Any]) -> Any:
    """A run records its resizing in its config, and older model files have it only there."""
    data: Any = config.get("data")
    side = data.get("resize") if hasattr(data, "get") else None
    if side and isinstance(inputs, InputSpec) and inputs.shape[:-1] == (side, side):
        return dataclasses.replace(inputs, resize=True)
    return inputs
