"""Finds a stored classifier's examples: new ones, or a split of the data that it was trained on."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lipnets import data
from lipnets.batched import fair_sample
from lipnets.data import copies, examples
from lipnets.data.arrays import UnknownClassError, class_positions
from lipnets.data.dataset import describe_classes
from lipnets.data.readers.source import Labelling
from lipnets.errors import UserError
from lipnets.images import scores
from lipnets.images.class_order import UNKNOWN
from lipnets.images.classifier import Classifier
from lipnets.images.task import load_data
from lipnets.runs.kind import StoredModel

log = logging.getLogger(__name__)


def asked_eps(stored: StoredModel, given: str | None) -> float:
    if given is None and "eps" not in stored.settings:
        raise UserError(f"{stored.source} does not record the eps that it was trained for. Give --eps.")
    return stored.model.inputs.check_eps(stored.settings["eps"] if given is None else given)


class ExampleFinder:
    """`fields` may say where the model's own data has moved."""

    def __init__(self, stored: StoredModel, fields: Mapping[str, str] | None = None) -> None:
        self.stored, self.classifier, self.config = stored, stored.model, stored.config(fields)
        # What the run was told about its own labels says nothing about new examples.
        self.labelling = Labelling(
            *((fields or {}).get(f"data.{name}", "") for name in ("labels", "label_column"))
        )

    def new_examples(self, path: Path) -> data.Split:
        model = self.classifier
        try:
            split = examples.read(
                path, model.inputs, model.class_names, 0, self._is_numbered_tiny(), self.labelling
            )
        except UnknownClassError as error:
            raise UserError(f"{error}{self._naming_hint()}") from None
        labelled = split.labels[split.labels >= 0]
        present, counts = np.unique(labelled, return_counts=True)
        classes = describe_classes([model.class_names[i] for i in present], counts, "examples")
        log.info(
            "Read %s: %s examples of shape %s, %s of them labelled.%s",
            *(path, f"{len(split):,}", list(model.inputs.shape), f"{len(labelled):,}"),
            f" {classes}" if len(present) else "",
        )
        return split

    def _is_numbered_tiny(self) -> bool:
        """Whether this is a Tiny ImageNet model that was imported without its class names."""
        numbered = self.classifier.class_names == tuple(map(str, range(200)))
        return numbered and self.stored.settings.get("data.name") == "tinyimagenet"

    def _naming_hint(self) -> str:
        if self.classifier.class_names[0] == UNKNOWN.format(0):
            return (
                " Its class order is unknown: import it again with --config.data.dir=PATH or --class-order."
            )
        if self._is_numbered_tiny():
            return " Give data with all 200 classes, or import it again with --config.data.dir=PATH."
        return ""

    @functools.cached_property
    def dataset(self) -> data.Dataset:
        """The data set in the model's config."""
        name = self.stored.settings.get("data.name", "arrays")  # as `fit` records it
        if name == "arrays" or (name == "auto" and not self.config.data.dir):
            raise self.stored.lacks_data()
        return _load(self.config, self.classifier if self.config.train.init else None)

    def own_examples(self, role: str) -> tuple[data.Split, dict[str, Any]]:
        """A split of that data set as it is now, and what the report says about it."""
        dataset = self.dataset
        split = getattr(dataset, role)
        if not split:
            raise UserError(f"The data of {self.stored.source} has no {role} split. Give --data PATH.")
        facts: dict[str, Any] = {"data": f"the {role} split of {dataset.name}"}
        if self.stored.fingerprint is not None:
            facts["data_changed"] = dataset.fingerprint != self.stored.fingerprint
        return dataclasses.replace(split, labels=self._label_table(dataset)[split.labels]), facts

    def to_score(
        self, path: Path | None, role: str, limit: int | None = None
    ) -> tuple[data.Split, np.ndarray, dict[str, Any]]:
        """The examples at `path` or else the model's own, the rows to score, and the report's facts."""
        if path:
            split = self.new_examples(path)
            rows, name = scores.unseen(self.classifier, split), scores.split_name(self.classifier, "test")
            if len(rows) < len(split) and (split.labels[rows] < 0).all():
                rows, name = np.arange(len(split)), "train"
            facts: dict[str, Any] = {"data": str(path), "split": name}
        elif role == "train":
            split, facts = self.own_examples(role)
            rows, facts["split"] = np.arange(len(split)), role
        else:
            split, rows, facts = self._held_out(role)
        return split, rows[fair_sample(len(rows), limit)], facts | {"left_out": len(split) - len(rows)}

    def _held_out(self, role: str) -> tuple[data.Split, np.ndarray, dict[str, Any]]:
        model, dataset, config = self.classifier, self.dataset, copy.deepcopy(self.config)
        split, facts = self.own_examples(role)
        if model.seen == copies.UNKNOWN and facts.get("data_changed") is False and not config.train.init:
            model = model.replace(seen=dataset.seen)  # an earlier release kept no record, but the data is one
        rows, facts["split"] = scores.unseen(model, split), scores.split_name(model, role)
        if facts["split"] != role:
            facts["data"] = f"what {dataset.name} now holds out"
        elif len(rows) < len(split) and not config.data.validation:
            # One more file draws a holdout anew, which leaves most of the unseen examples outside it.
            config.data.holdout = 0.0
            pool = load_data(config, model if config.train.init else None)
            if pool.test is None:
                split = dataclasses.replace(pool.train, labels=self._label_table(pool)[pool.train.labels])
                rows, facts["data"] = scores.unseen(model, split), f"the unseen examples of {dataset.name}"
        if not len(rows):
            raise UserError(
                f"{self.stored.source} was trained on every example in the {role} split of "
                f"{dataset.name}. Give new ones with --data, or score those with --split train."
            )
        return split, rows, facts

    def _label_table(self, dataset: data.Dataset) -> np.ndarray:
        """The model's label for each of the data's, by name; by position if the model's are only numbered."""
        names, theirs = self.classifier.class_names, dataset.class_names
        if ((table := class_positions(theirs, names)) >= 0).all():
            return table
        if (
            names == tuple(map(str, range(len(theirs))))
            and self.stored.fingerprint is None
            and not copies.is_complete(self.classifier.seen)
        ):
            return np.arange(len(theirs), dtype=np.int32)
        raise UserError(
            f"The data has the class {theirs[table.argmin()]!r}, which the model in "
            f"{self.stored.source} lacks.{self._naming_hint()}"
        )


def _load(config: ConfigDict, init: Classifier | None) -> data.Dataset:
    try:
        dataset = load_data(config, init)
    except UserError as error:
        raise UserError(
            f"{error}\nIf the data has moved, add --config.data.dir=PATH. For other data, give --data."
        ) from None
    log.info("%s", dataset.describe())
    return dataset
