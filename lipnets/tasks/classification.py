"""Certified classification of images or feature vectors: the recipe of the SortNet paper."""

import functools
import math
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
from lipnets.batched import chunks
from lipnets.classifier import Classifier
from lipnets.classifier.validation import Indices
from lipnets.config import record
from lipnets.errors import UserError
from lipnets.layers import Normalize, sequence
from lipnets.layers.base import Mode
from lipnets.training import batches, hosts, loop, losses, schedules
from lipnets.training.batches import augment
from lipnets.training.head import least_gap
from lipnets.training.loop import AXIS
from lipnets.training.task import TrainState

EPS_OVERSHOOT = 1.1  # the head trains at this multiple of eps
QUICK_CALIBRATION = 4096  # examples behind the means of a paused or monitored model


def load_data(config: ConfigDict) -> data.Dataset:
    source = config.data
    return data.load(
        source.name, source.dir, resize=source.resize, validation=source.validation, holdout=source.holdout
    )


class ImageTask:
    """The data and the model come from the config, unless they are given."""

    metrics: tuple[str, ...] = ("loss", "accuracy")

    def __init__(
        self, config: ConfigDict, dataset: data.Dataset | None = None, model: nn.Module | None = None
    ) -> None:
        if config.train.loss not in losses.MARGIN_LOSSES:
            raise UserError(
                f"train.loss must be {' or '.join(losses.MARGIN_LOSSES)}; got {config.train.loss!r}."
            )
        hosts.check_batch_size(config.train.batch_size)
        self.config, self.seed = config, config.seed
        self.data = load_data(config) if dataset is None else dataset
        self.data.spec.check_eps(config.eps)
        classes = len(self.data.class_names)
        self.model = model or models.create(num_classes=classes, inputs=self.data.spec, **config.model)
        self.fingerprint = self.data.fingerprint
        self.steps_per_epoch = batches.steps_per_epoch(len(self.data.train), config.train.batch_size)
        self.total_steps = self.steps_per_epoch * config.train.epochs

        shapes = jax.eval_shape(self.init, jax.random.key(0))
        backbone, head = sequence.split_head(self.model.bind(shapes).layers)
        decayed = {"scale", *(getattr(layer, "name", None) for layer in head)}
        self.optimizer = optax.adamw(
            optax.cosine_decay_schedule(config.train.lr, self.total_steps),
            b2=0.99,
            eps=1e-10,
            weight_decay=config.train.weight_decay,
            mask={name: name in decayed for name in shapes["params"]},
        )
        # eps and theta are in the data's units, and the normalisation stretches those.
        self.stretch = float(
            np.prod([layer.lipschitz() for layer in backbone if isinstance(layer, Normalize)])
        )
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
        self.summary = (
            f"{type(self.model).__name__} with {self.parameters:,} parameters on {self.data.name} "
            f"({len(self.data.train):,} training examples, {classes} classes)"
        )

    def init(self, key: Array) -> dict[str, Any]:
        return dict(self.model.init(key, jnp.zeros((1, *self.data.spec.shape), jnp.float32)))

    def batch(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        train = self.data.train
        rows = hosts.shard(batches.batch_indices(self.seed, step, len(train), self.config.train.batch_size))
        return train.images[rows.ravel()].reshape(*rows.shape, *self.data.spec.shape), train.labels[rows]

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        recipe, (images, labels) = self.config.train, batch
        done = step.astype(jnp.float32) / self.total_steps
        ramped = schedules.ramp(done, recipe.ramp_start, recipe.ramp_end)
        mode = Mode(
            True, schedules.exponent(ramped, recipe.p_start, recipe.p_end, recipe.p_rounded), axis_name=AXIS
        )
        augment_key, mask_key = jax.random.split(key)

        def forward(model: sequence.Chain, x: Array) -> tuple[Array, Array]:
            backbone, head = sequence.split_head(model.layers)
            features = sequence.run(backbone, x, mode)
            logits = sequence.run(head, features, mode)
            if not head:
                return logits, losses.MARGIN_LOSSES[recipe.loss](logits, labels, recipe.theta * self.stretch)
            reach = EPS_OVERSHOOT * self.config.eps * self.stretch * schedules.warmup(done, recipe.eps_warmup)
            gap = least_gap(head, features, reach, labels)
            return logits, losses.interval_hinge(logits, labels, gap[:, None])

        x = self._augmented(augment_key, images)
        (logits, robust), updated = self.model.apply(
            variables, x, method=forward, rngs={"dropout": mask_key}, mutable="batch_stats"
        )
        plain = losses.cross_entropy(variables["params"]["scale"] * logits, labels)
        loss = (schedules.mixing(ramped, recipe.lambda0) * plain + robust).mean()
        accuracy = (logits.argmax(axis=1) == labels).mean(dtype=jnp.float32)
        return loss, (updated.get("batch_stats", {}), {"loss": loss, "accuracy": accuracy})

    def snapshot(self, state: TrainState, final: bool) -> Classifier:
        variables = {"params": loop.to_host(state.params)}
        if state.batch_stats:
            examples = self.config.train.calibration or len(self.data.train)
            variables["batch_stats"] = self._calibrated(
                state, examples if final else min(examples, QUICK_CALIBRATION)
            )
        return Classifier(self.model, variables, self.data.spec, self.data.class_names, record(self.config))

    def monitor(self, model: Classifier) -> dict[str, float]:
        name, split = (
            ("validation", self.data.validation) if self.data.validation else ("test", self.data.test)
        )
        return {f"{name}_{key}": value for key, value in self._accuracies(model, split).items()}

    def evaluate(self, model: Classifier) -> dict[str, Any]:
        return {
            "examples": len(self.data.test or ()),
            "eps": self.config.eps,
            "method": model.prover.resolve("auto"),
            "backend": ops.default_backend(),
            **self._accuracies(model, self.data.test),
            **(self.monitor(model) if self.data.validation else {}),
        }

    def save(self, model: Classifier, path: Path) -> None:
        model.save(path)

    def _augmented(self, key: Array, images: Array) -> Array:
        positions = lax.axis_index(AXIS) * len(images) + jnp.arange(len(images))
        return sequence.to_float(
            augment(key, images, positions, self.config.data.crop, self.config.data.flip)
        )

    def _calibrated(self, state: TrainState, examples: int) -> Any:
        """The inference network's means over augmented training batches."""
        steps = range(min(self.steps_per_epoch, -(-examples // self.config.train.batch_size)))
        total = jax.tree.map(lambda leaf: np.zeros(leaf.shape[1:]), state.batch_stats)
        for step, (images, _) in enumerate(batches.prefetch(self.batch, steps)):
            means = self._batch_means(state.params, state.batch_stats, images, np.int32(step))
            total = jax.tree.map(lambda a, b: a + np.asarray(b)[0], total, means)
        return jax.tree.map(lambda leaf: leaf / len(steps), total)

    @functools.cached_property
    def _batch_means(self) -> Any:
        def means(params: Any, stats: Any, images: Array, step: Array) -> Any:
            x = self._augmented(jax.random.fold_in(loop.keys(self.seed)[2], step), images)
            variables = {"params": params, "batch_stats": stats}
            return self.model.apply(variables, x, calibrate=True, axis_name=AXIS, mutable="batch_stats")[1][
                "batch_stats"
            ]

        return jax.pmap(means, AXIS, in_axes=(0, 0, 0, None))

    def _accuracies(self, model: Classifier, split: data.Split | None) -> dict[str, float]:
        if not split:
            return {}
        mine, correct, certified = np.arange(len(split))[hosts.share(len(split))], 0, 0
        for part in chunks(len(mine), 4 * math.prod(self.data.spec.shape)):
            rows = mine[part]
            result = model.certify(split.images[rows], Indices(split.labels[rows]), self.config.eps)
            correct, certified = correct + int(result.correct.sum()), certified + int(result.certified.sum())
        correct, certified = hosts.total([correct, certified])
        return {"clean_accuracy": correct / len(split), "certified_accuracy": certified / len(split)}
