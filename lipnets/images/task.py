"""Certified classification of images or feature vectors: a recipe, a model and a data set as one task."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from ml_collections import ConfigDict

from lipnets import data, models, ops
from lipnets.config import record
from lipnets.errors import UserError
from lipnets.images import advice, classifier, fine_tuning, scores
from lipnets.images.classifier import Classifier
from lipnets.images.selection import Selection
from lipnets.layers import sequence
from lipnets.seen import Seen
from lipnets.training import batches, hosts, loop, user_parts
from lipnets.training.augmentation import Strengths, augment, distort
from lipnets.training.calibration import batch_means
from lipnets.training.loop import AXIS
from lipnets.training.pruning import Pruning, cut_steps
from lipnets.training.recipe import Loss, Recipe
from lipnets.training.state import TrainState
from lipnets.training.task import Task

QUICK_CALIBRATION = 4096  # examples behind the means of a paused or monitored model


def load_data(config: ConfigDict, init: Classifier | None = None) -> data.Dataset:
    """The config's data. With `init`, it is read by that model's rules and has its classes."""
    source, init = config.data, init if config.data.rules > 1 else None
    dataset = data.load(
        source.name,
        source.dir,
        resize=source.resize,
        validation=source.validation,
        holdout=source.holdout,
        labels=source.labels,
        label_column=source.label_column,
        groups=source.groups,
        inputs=init.inputs if init else None,
        rules=source.rules,
    )
    return fine_tuning.with_classes(init.class_names, dataset) if init else dataset


def batch_rows(labels: np.ndarray, seed: int, size: int, balance: bool) -> Callable[[int], np.ndarray]:
    """The examples of each step."""
    if balance:
        return batches.Balanced(labels, seed, size).indices
    return lambda step: batches.batch_indices(seed, step, len(labels), size)


def strengths(config: ConfigDict) -> Strengths:
    return Strengths(*(config.data[name] for name in Strengths._fields))


def positions(images: Array) -> Array:
    """Of a device's images, in the global batch."""
    return lax.axis_index(AXIS) * len(images) + jnp.arange(len(images))


class ImageTask(Task):
    """The data, model, loss and optimiser come from the config, unless they are given.

    init: a trained classifier, whose model and variables the run starts from.
    selection, rival: the search that chose the config, and the file of its linear model.
    """

    metrics: tuple[str, ...] = ("loss", "accuracy")

    def __init__(
        self,
        config: ConfigDict,
        dataset: data.Dataset | None = None,
        model: nn.Module | None = None,
        *,
        loss: Loss | None = None,
        optimizer: optax.GradientTransformation | None = None,
        init: Classifier | None = None,
        selection: Selection | None = None,
        rival: Path | None = None,
    ) -> None:
        self.selection, self.rival = selection or Selection(), rival
        self.recipe = Recipe.from_config(config, loss=config.train.loss if loss is None else loss)
        hosts.check_batch_size(config.train.batch_size)
        self.config, self.seed, self.record = config, config.seed, record(config)
        self.data = load_data(config, init) if dataset is None else dataset
        self.data.spec.check_eps(config.eps)
        classes = len(self.data.class_names)
        self.validates = self.data.validation is not None
        self.fingerprint = self.data.fingerprint
        self.given: dict[str, str] = {}
        self.example_size, shape = math.prod(self.data.spec.shape), self.data.spec.shape
        if len(shape) == 3 and config.data.crop > max(shape[:2]):
            raise UserError(
                f"data.crop is {config.data.crop:,}, but it is a shift in pixels, and the images are "
                f"{shape[0]} x {shape[1]}. Lower it."
            )
        self._seen_before = Seen() if init is None else init.seen
        if init is None:
            self.model = model or models.create(num_classes=classes, inputs=self.data.spec, **config.model)
        else:
            self.data = fine_tuning.with_inputs(init, self.data)
            self.model, self.initial = fine_tuning.adapted(
                init, self.data.class_names, loop.keys(self.seed)[0]
            )
            self.given["init"] = fine_tuning.digest(init)
            self.record["model"] |= fine_tuning.model_fields(init)
        self.steps_per_epoch = batches.steps_per_epoch(len(self.data.train), config.train.batch_size)
        self.total_steps = self.steps_per_epoch * config.train.epochs
        self._rows = batch_rows(
            self.data.train.labels, self.seed, config.train.batch_size, config.train.balance
        )

        self.pruning = self._planned_pruning()
        self.shapes = shapes = jax.eval_shape(self.init, jax.random.key(0))
        if loss is not None:
            self.given["loss"] = user_parts.loss_digest(loss, classes)
        if optimizer is None:
            self.optimizer = self.recipe.optimizer(self.model, shapes, self.total_steps)
        else:
            self.given["optimizer"] = user_parts.optimizer_digest(optimizer, shapes["params"])
            self.optimizer = user_parts.storable(optimizer)
            if self.pruning:
                self.optimizer = self.pruning.scoring(self.optimizer)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
        self.summary = (
            f"{'' if init is None else 'a trained '}{type(self.model).__name__} with {self.parameters:,} "
            f"parameters on {self.data.name} ({len(self.data.train):,} training examples, {classes} classes)"
        )

    def _planned_pruning(self) -> Pruning | None:
        """Also makes `model` the one that the run starts with."""
        if not hasattr(self.model, "fan_in"):
            return None
        train, trained = self.config.train, self.initial is not None
        fan_in = self.config.model.fan_in if trained else self.model.fan_in
        if not (fan_in and (train.prune_cuts or trained)):  # without cuts, the wiring stays as it was drawn
            return None
        first = self.model if trained else self.model.clone(fan_in=0)
        steps = cut_steps(self.total_steps, train.prune_start, train.prune_end, max(1, train.prune_cuts))
        pruning = Pruning(first, fan_in, self.data.spec.shape, steps)
        if len(pruning.stages) == 1:  # no neuron has more inputs
            return None
        self.model, self.record["model"]["fan_in"] = first, fan_in
        return pruning

    def model_of(self, variables: dict[str, Any]) -> nn.Module:
        return self.pruning.model_of(variables["params"]) if self.pruning else self.model

    def init(self, key: Array) -> dict[str, Any]:
        return dict(self.model.init(key, jnp.zeros((1, *self.data.spec.shape), jnp.float32)))

    def batch(self, step: int) -> Any:
        train, rows = self.data.train, hosts.shard(self._rows(step))
        images = (train.images if self.data.rounded is None else self.data.rounded)[rows.ravel()]
        return np.asarray(images).reshape(*rows.shape, *self.data.spec.shape), train.labels[rows]

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        (images, labels), (augment_key, mask_key) = batch, jax.random.split(key)
        return self.objective(variables, self._augmented(augment_key, images), labels, mask_key, step)

    def objective(
        self,
        variables: dict[str, Any],
        x: Array,
        labels: Array,
        key: Array,
        step: Array,
        train_eps: Array | None = None,
    ) -> tuple[Array, Any]:
        done = step.astype(jnp.float32) / self.total_steps
        loss, (means, logits) = self.recipe.objective(
            self.model_of(variables), variables, x, labels, key, done, AXIS, train_eps
        )
        accuracy = (logits.argmax(axis=1) == labels).mean(dtype=jnp.float32)
        return loss, (means, {"loss": loss, "accuracy": accuracy})

    def snapshot(self, state: TrainState, final: bool) -> Classifier:
        variables = loop.to_host({"params": state.params, **state.others})
        if state.batch_stats:
            examples = self.config.train.calibration or len(self.data.train)
            variables["batch_stats"] = self._calibrated(
                state, examples if final else min(examples, QUICK_CALIBRATION)
            )
        model = Classifier(
            self.model_of(variables),
            variables,
            self.data.spec,
            self.data.class_names,
            self.record,
            offsets=scores.class_offsets(self.data) if self.config.train.balance else (),
            seen=self._seen_before | self.data.seen,
            selection=self.selection,
        )
        return scores.with_temperature(model, self._unseen(model, "validation")) if final else model

    def _unseen(self, model: Classifier, role: str) -> data.Split | None:
        split = getattr(self.data, role)
        return split.take(scores.unseen(model, split)) if split else None

    def monitor(self, model: Classifier) -> dict[str, float]:
        role = "validation" if self.data.validation else "test"
        found = scores.accuracies(model, self._unseen(model, role), self.config.eps)
        return {f"{role}_{key}": value for key, value in found.items()}

    def evaluate(self, model: Classifier) -> dict[str, Any]:
        test = self._unseen(model, "test")
        return {
            **({"split": scores.split_name(model, "test")} if test else {}),
            "examples": len(test or ()),
            "left_out": len(self.data.test or ()) - len(test or ()),
            "eps": self.config.eps,
            "method": model.prover.resolve("auto"),
            "backend": ops.default_backend(),
            **({"user_layers": list(model.prover.user_layers)} if model.prover.user_layers else {}),
            **scores.final(model, test, self.config.eps),
            **(scores.of_linear(classifier.read(self.rival), test, self.config.eps) if self.rival else {}),
            **({"selection": self.selection} if self.selection else {}),
            **(self.monitor(model) if self.data.validation else {}),
            "temperature": model.effective_temperature,
            "temperature_split": "validation" if model.calibrated else None,
            "calibrated": model.calibrated,
        }

    def read(self, path: Path) -> Classifier:
        return classifier.read(path)

    def schedule(self, done: Array) -> dict[str, Any]:
        found = self.recipe.schedule(done)
        return {name: value for name, value in found.items() if name != "lr" or "optimizer" not in self.given}

    def introduction(self, step: int) -> list[str]:
        lines = [
            *[self.data.describe()] * (step > 0 or not self.selection),
            *([self.pruning.describe()] if self.pruning else []),
        ]
        if step >= self.steps_per_epoch or not hosts.is_leader():
            return lines
        if not self.config.train.balance:
            advice.warn_of_skew(self.data)
        advice.warn_of_overlap(self.data, self.config.eps)
        slow = self.config.model.width >= advice.WIDE and self.initial is None
        slow &= not isinstance(self.model, models.SortNetLinear)  # its logits start near 0
        return lines + [advice.slow_start(len(self.data.class_names))] * slow

    def _augmented(self, key: Array, images: Array) -> Array:
        by = strengths(self.config)
        if by.warp or by.light:
            return distort(key, images, positions(images), by, self.data.spec.range)
        return sequence.to_float(augment(key, images, positions(images), by.crop, by.flip))

    def _calibrated(self, state: TrainState, examples: int) -> Any:
        """The inference network's means over augmented training batches."""
        steps = range(min(self.steps_per_epoch, -(-examples // self.config.train.batch_size)))
        total = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:]), state.batch_stats)
        for step, (images, _) in enumerate(batches.prefetch(self.batch, steps)):
            means = self._batch_means(state.variables, images, np.int32(step))
            total = jax.tree.map(lambda a, b: a + np.asarray(b)[0], total, means)
        return jax.tree.map(lambda leaf: leaf / len(steps), total)

    @functools.cached_property
    def _batch_means(self) -> Any:
        def means(variables: Any, images: Array, step: Array) -> Any:
            x = self._augmented(jax.random.fold_in(loop.keys(self.seed)[2], step), images)
            return batch_means(self.model_of(variables), variables, x, AXIS)

        return jax.pmap(means, AXIS, in_axes=(0, 0, None))
