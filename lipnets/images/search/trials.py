"""Short training runs in memory. All trials of one network and length share a compiled step."""

import collections
import copy
import dataclasses
import itertools
import time
from typing import Any

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data
from lipnets.data.converter import Examples
from lipnets.images.classifier import Classifier
from lipnets.images.search.candidates import Candidate
from lipnets.images.task import ImageTask, batch_rows, positions, strengths
from lipnets.training import loop, strides
from lipnets.training.augmentation import Strengths, distort

BATCH = 64


class TrialTask(ImageTask):
    """Its augmentation and training eps travel with the batch, so that changing them compiles nothing."""

    def __init__(self, config: ConfigDict, dataset: data.Dataset, steps: int) -> None:
        super().__init__(config, dataset)
        self.total_steps = steps
        self.optimizer = self.recipe.optimizer(self.model, self.shapes, steps)
        self.steps_per_epoch = steps  # nothing happens between epochs
        self._stride = strides.longest(self, self.parameters, config.train.batch_size)
        self._start, self._step = loop.starter(self), loop.compiled_step(self, self._stride)

    def trained(self, config: ConfigDict, examples: data.Split) -> Classifier:
        """The means are those that training left. They are close, since nothing is masked."""
        self.data = dataclasses.replace(self.data, train=examples)
        self._rows = batch_rows(examples.labels, self.seed, config.train.batch_size, config.train.balance)
        settings = (strengths(config), config.train.overshoot * config.eps)
        self._settings = jax.tree.map(lambda value: np.full(jax.local_device_count(), value), settings)
        stepping = loop.run(self, self._start(), range(self.total_steps), self._step, self._stride)
        first, began = next(stepping), time.monotonic()  # the first call may compile
        ((state, _),) = collections.deque(itertools.chain([first], stepping), 1)
        variables = {name: tree for name, tree in loop.to_host(state.variables).items() if tree}
        self.seconds = time.monotonic() - began
        return Classifier(self.model, variables, self.data.spec, self.data.class_names)

    def batch(self, step: int) -> Any:
        return super().batch(step), self._settings

    def loss(self, variables: dict[str, Any], batch: Any, key: Array, step: Array) -> tuple[Array, Any]:
        (images, labels), (by, train_eps) = batch
        augment_key, mask_key = jax.random.split(key)
        x = distort(augment_key, images, positions(images), Strengths(*by), self.data.spec.range)
        return self.objective(variables, x, labels, mask_key, step, train_eps)


class Trials:
    def __init__(self, config: ConfigDict, dataset: data.Dataset) -> None:
        devices = jax.device_count()
        self.batch_size = min(config.train.batch_size, BATCH + -BATCH % devices)
        self.config, self.data = config, dataset
        self.seconds = 0.0  # that the last trial's steps took
        self._tasks: dict[tuple[Any, ...], TrialTask] = {}

    def train(self, candidate: Candidate, examples: data.Split, steps: int) -> Classifier:
        config = configs.override(
            copy.deepcopy(self.config), candidate | {"train.batch_size": self.batch_size}
        )
        program = (steps, *config.model.values())
        if program not in self._tasks:
            self._tasks[program] = TrialTask(config, self.data, steps)
        model = self._tasks[program].trained(config, examples)
        self.seconds = self._tasks[program].seconds
        return model


def verdicts(model: Classifier, examples: data.Split, eps: float) -> np.ndarray:
    """[2, examples]: whether each is correct, and certified. One program gives both."""
    found = np.zeros((2, len(examples)), bool)
    for part, x in Examples(examples.images, model.inputs):
        for row, reach in enumerate((0.0, eps)):
            radii = np.full(len(x), reach)
            gap = model.prover.least_gap(x, examples.labels[part], radii, "interval", cheap_first=False)
            found[row, part] = gap > 0
    return found
