"""Starting from a trained classifier, on the same classes or on others."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from lipnets import models
from lipnets.data import Dataset
from lipnets.data.arrays import class_positions
from lipnets.data.readers import pixels
from lipnets.errors import UserError
from lipnets.images import validation
from lipnets.images.classifier import Classifier
from lipnets.inputs import parse_number
from lipnets.layers import Average, Sequential
from lipnets.layers.base import settings_of
from lipnets.layers.containers import Branching


def model_fields(init: Classifier) -> dict[str, Any]:
    """The `model` fields of a config that gives this model; none for one that is built from layers."""
    for name, kind in models.MODELS.items():
        if type(init.model) is kind:
            own = settings_of(init.model)
            return {"name": name} | {k: v for k, v in own.items() if k not in ("num_classes", "inputs")}
    return {}


def check_settings(init: Classifier, asked: Mapping[str, Any]) -> None:
    """Refuses `model` fields that the trained model contradicts. It can be pruned further."""
    fields = model_fields(init)
    for name, value in asked.items():
        if name == "fan_in" and name in fields and parse_number(value, name) <= (fields[name] or math.inf):
            continue
        if name not in fields or fields[name] != value:
            has = f"{name}={fields[name]!r}" if name in fields else f"no {name}"
            raise UserError(
                f"The model to start from has {has}, so it cannot take {value!r}. Drop that setting."
            )


def with_inputs(init: Classifier, dataset: Dataset) -> Dataset:
    """The data, to be read and normalised as the trained model does."""
    ours, theirs = init.inputs, dataset.spec
    if ours.shape[2:] == (3,) and theirs.shape == (*ours.shape[:2], 1):
        dataset = dataset.changed(
            lambda split: {"images": pixels.widened(split.images[:], 3, split.images.dtype)}
        )
    elif ours.shape != theirs.shape:
        resizable = len(theirs.shape) == 3 and ours.shape == (ours.shape[0], ours.shape[0], theirs.shape[2])
        hint = f" Set data.resize (in fit, resize) to {ours.shape[0]}." if resizable else ""
        raise UserError(
            f"The model to start from takes examples of shape {list(ours.shape)}, but these are "
            f"{list(theirs.shape)}.{hint}"
        )
    if ours.range != theirs.range:
        raise UserError(
            f"The model to start from takes values in {ours.range}, but the data's range is {theirs.range}."
        )
    if ours.columns and theirs.columns and ours.columns != theirs.columns:
        raise UserError(
            f"Give the columns of the model to start from, in its order: {', '.join(ours.columns)}."
        )
    spec = dataclasses.replace(
        ours,
        resize=ours.resize or theirs.resize,
        columns=ours.columns or theirs.columns,
    )
    return dataclasses.replace(dataset, spec=spec)


def with_classes(known: Sequence[str], dataset: Dataset) -> Dataset:
    """The data under a model's classes, in their order. New ones follow, and replace those that it lacks."""
    names = dataset.class_names
    table = class_positions(names, known)
    if dataset.numbered:
        splits = filter(None, (dataset.train, dataset.test, dataset.validation))
        used = np.unique(np.concatenate([split.labels for split in splits]))
        positions = validation.number_positions(np.array(names)[used].astype(np.int64), known)
        if positions is not None and (positions >= 0).all():
            table = np.zeros(len(names), np.int32)
            table[used] = positions
    if (table >= 0).all():
        return dataset.with_classes(known, table)
    # Numbered classes keep their order, or a label would no longer be its class's position.
    order = np.argsort(np.where(table < 0, len(known), table) * (not dataset.numbered), kind="stable")
    return dataset.with_classes([names[i] for i in order], np.argsort(order))


def adapted(init: Classifier, class_names: Sequence[str], key: jax.Array) -> tuple[nn.Module, dict[str, Any]]:
    """The model and its variables for these classes. If one of them is new, so is the whole class layer.

    A trained neuron's weights lie far from a new one's, so the two kinds would not compete on equal terms.
    """
    old, variables = tuple(init.class_names), jax.device_get(dict(init.variables))
    if tuple(class_names) == old:
        return init.model, variables
    model, example = (
        _with_classes(init.model, len(old), len(class_names)),
        np.zeros((1, *init.inputs.shape), np.float32),
    )
    # The arrays that belong to the classes are those that grow with one more.
    wider = _flat(jax.eval_shape(_with_classes(init.model, len(old), len(old) + 1).init, key, example))
    arrays = _flat(variables)
    axes = {
        path: axis
        for path, array in arrays.items()
        for axis in np.flatnonzero(np.array(array.shape) != wider[path].shape)
    }
    if set(class_names) <= set(old):
        rows = [old.index(name) for name in class_names]
        arrays |= {path: arrays[path].take(rows, axis) for path, axis in axes.items()}
    else:

        def new(key: jax.Array) -> dict[Any, Any]:
            return {path: array for path, array in _flat(model.init(key, example)).items() if path in axes}

        arrays |= jax.device_get(jax.jit(new)(key))
    return model, traverse_util.unflatten_dict(arrays)


def digest(init: Classifier) -> str:
    """Changes with the weights and the classes, and not with the file or the folder that held them."""
    unstored = [getattr(init.model, name, None) for name in ("rho", "k")]  # no weight shows these
    found = hashlib.sha256(repr((init.class_names, init.inputs.mean, init.inputs.std, unstored)).encode())
    for path, array in sorted(_flat(jax.device_get(dict(init.variables))).items()):
        found.update(repr((path, array.shape)).encode())
        found.update(np.ascontiguousarray(array).data)
    return found.hexdigest()[:16]


def _flat(variables: Any) -> dict[Any, Any]:
    return traverse_util.flatten_dict(variables)


def _with_classes(module: Any, old: int, new: int) -> nn.Module:
    for name in ("num_classes", "features"):
        if getattr(module, name, None) == old:
            return module.clone(**{name: new})
    if isinstance(module, Average):
        return module.clone(branches=[_with_classes(branch, old, new) for branch in module.branches])
    if isinstance(module, Sequential) and _sets_width(module):
        layers = list(module.layers)
        last = max(i for i, layer in enumerate(layers) if _sets_width(layer))
        layers[last] = _with_classes(layers[last], old, new)
        return module.clone(layers=layers)
    raise UserError(
        f"The model to start from cannot take other classes: its outputs come from {type(module).__name__}, "
        "and not from a layer with one neuron for each class."
    )


def _sets_width(module: Any) -> bool:
    if isinstance(module, Sequential):
        return any(map(_sets_width, module.layers))
    return isinstance(module, Branching) or hasattr(module, "features") or hasattr(module, "num_classes")
