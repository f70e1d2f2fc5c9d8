"""Training on arrays in one call."""

import contextlib
import dataclasses
import difflib
import math
import os
import signal
import tempfile
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data, models
from lipnets.certification.certifiable import trusted_layers
from lipnets.classifier import Classifier
from lipnets.errors import UserError
from lipnets.files import user_path
from lipnets.layers.base import settings_of
from lipnets.layers.sequence import Chain
from lipnets.runs import driver, folder
from lipnets.tasks.classification import ImageTask
from lipnets.training import batches

STEPS, LEAST_EPOCHS = 1500, 10  # the default length of a run
# Config fields by their last name. The other fields describe files, or have arguments of their own.
SETTINGS = {
    field.rpartition(".")[2]: field
    for field in configs.flatten(configs.DEFAULTS)
    if field in ("seed", "data.crop", "data.flip", "data.resize")
    or (field.startswith(("model.", "train.", "log.")) and field != "model.name")
}


def fit(
    x: Any,
    y: Any,
    *,
    eps: float | str,
    model: str | nn.Module = "sortnet",
    range: tuple[float, float] | None = None,
    class_names: list[str] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Classifier:
    """Trains a classifier to be certified at `eps`.

    Args:
        x: images, [N, H, W] or [N, H, W, C], uint8 or float in [0, 1]; or features, [N, D]. Arrays,
            tensors, tables and lists of PIL images will do.
        y: a class number or name per example, or one-hot rows.
        eps: the largest change of any one entry, in the units of `x` (for images, of [0, 1]).
        model: a name such as "sortnet" or "maxmin", or a `layers.Sequential` or another model of ours.
        range: the values that an input can take. Features are unbounded by default.
        class_names: the name of each class number.
        workdir: a run folder, which keeps the metrics and lets the same call resume.
        settings: config fields by their last name, such as width, depth, epochs, lr, theta, resize or seed.
    """
    dataset = data.from_arrays(x, y, range=range, class_names=class_names, resize=settings.get("resize", 0))
    config = _config(dataset, eps, model, settings)
    task = ImageTask(config, dataset, None if isinstance(model, str) else model)
    with contextlib.ExitStack() as stack:
        if workdir is None:
            workdir = stack.enter_context(tempfile.TemporaryDirectory(prefix="lipnets-"))
        outcome = driver.train(config, user_path(workdir, "workdir"), task)
        classifier = folder.load(workdir)
    if outcome.signal:  # the run has paused for it; the caller must not take the model for a finished one
        signal.raise_signal(outcome.signal)
        raise KeyboardInterrupt  # the signal is ignored here, as in a background job
    return classifier


def _config(dataset: data.Dataset, eps: float | str, model: Any, settings: dict[str, Any]) -> ConfigDict:
    for name in sorted(settings.keys() - SETTINGS.keys()):
        close = difflib.get_close_matches(name, SETTINGS, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(SETTINGS)}."
        raise UserError(f"fit has no setting {name}. {hint}")
    eps = dataset.spec.check_eps(eps)
    if eps == 0 and "theta" not in settings:
        raise UserError("The margin that training aims for is 4 * eps. Give an eps above 0, or a theta.")
    chosen = {
        "eps": eps,
        "data.name": dataset.name,
        "data.crop": 0,  # nothing says that a shift keeps these labels
        "train.theta": 4 * eps,
        "log.checkpoint_epochs": 0,  # a small set's epoch is a single step
    }
    if isinstance(model, str):
        # The model's own size, since the general SortNet cannot afford the others' width.
        default = models.create(model, len(dataset.class_names), dataset.spec)
        chosen |= {"model.name": model, "model.width": default.width, "model.depth": default.depth}
        fields = {field.name for field in dataclasses.fields(default)}
    else:
        # A run folder compares this name, so it never resumes another network.
        chosen["model.name"], fields = _describe(model, dataset), set()
    for name in settings:
        if SETTINGS[name].startswith("model.") and name not in fields:
            owner = f"The model {model!r}" if isinstance(model, str) else "A model that is already built"
            raise UserError(f"{owner} has no setting {name}.")
    config = configs.load("custom", chosen | {SETTINGS[name]: value for name, value in settings.items()})
    if "batch_size" not in settings:
        config.train.batch_size += -config.train.batch_size % jax.device_count()
    if "epochs" not in settings:
        per_epoch = batches.steps_per_epoch(len(dataset.train), config.train.batch_size)
        config.train.epochs = max(LEAST_EPOCHS, math.ceil(STEPS / per_epoch))
    return config


def _describe(model: Any, dataset: data.Dataset) -> str:
    """A user's network as text. One that could not be certified is refused now, not after training."""
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be a name or a layers.Sequential; got {model!r}.")
    example = jax.ShapeDtypeStruct((1, *dataset.spec.shape), np.float32)
    if isinstance(model, Chain):
        logits, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), example)
    else:
        logits, variables = example, {}
    layers = trusted_layers(model, variables, dataset.spec)
    if logits.shape[1:] != (len(dataset.class_names),):
        classes = len(dataset.class_names)
        raise UserError(f"The data has {classes} classes, but the model's output is {logits.shape[1:]}.")

    def text(layer: nn.Module) -> str:
        return f"{type(layer).__name__}({', '.join(f'{k}={v}' for k, v in settings_of(layer).items())})"

    return " ".join(map(text, layers))
