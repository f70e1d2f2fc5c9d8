"""Training on arrays in one call."""

import dataclasses
import math
import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data, forking, models
from lipnets.certification.certifiable import trusted_layers
from lipnets.errors import UserError
from lipnets.images import fine_tuning
from lipnets.images.classifier import Classifier, load_init
from lipnets.images.search import candidates
from lipnets.images.search import run as search
from lipnets.images.task import ImageTask
from lipnets.inputs import InputSpec, parse_number
from lipnets.io.files import user_path
from lipnets.layers.base import settings_of
from lipnets.layers.sequence import Chain
from lipnets.runs import driver, folder
from lipnets.runs.calls import check_names, preset_for_devices, run_folder, trained
from lipnets.runs.driver import Callback
from lipnets.training import batches
from lipnets.training.recipe import Loss

STEPS, LEAST_EPOCHS = 1500, 10  # the default length of a run
# Config fields by their last name. The other fields describe files, or have arguments of their own.
SETTINGS = {
    field.rpartition(".")[2]: field
    for field in configs.flatten(configs.DEFAULTS)
    if field in ("seed", "data.crop", "data.flip", "data.warp", "data.light", "data.resize")
    or (
        field.startswith(("model.", "train.", "log."))
        and field not in ("model.name", "train.init", "train.balance", "train.effort")
    )
}


def fit(
    x: Any,
    y: Any,
    *,
    eps: float | str,
    model: str | nn.Module | None = None,
    range: tuple[float, float] | None = None,
    class_names: list[str] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    loss: str | Loss | None = None,
    optimizer: optax.GradientTransformation | None = None,
    init: Classifier | str | os.PathLike[str] | None = None,
    balance: bool = False,
    effort: float = 1.0,
    validation: float | tuple[Any, Any] | None = None,
    groups: Any = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Classifier:
    """Chooses a model and its settings in short trials, and trains it to be certified at `eps`.

    The result's `selection` lists what was tried. A setting that you give, such as `flip`, is kept. If you
    give the model or one of its fields, `init`, a loss or its `theta`, or an optimizer, nothing is searched
    for: the defaults are then those of the config `custom`, with no augmentation and about 1,500 steps.
    For features in different units, see `lipnets.estimators`.

    Args:
        x: images, [N, H, W] or [N, H, W, C], uint8 or float in [0, 1]; or features, [N, D]. Arrays,
            tensors, tables and lists of PIL images will do.
        y: a class number or name per example, or one-hot rows.
        eps: the largest change of any one entry, in the units of `x` (for images, of [0, 1]).
        model: a name such as "sortnet" or "sortnet_linear", a model of ours, or a `layers.Sequential`,
            which normalises its inputs only if it starts with a `Normalize`.
        range: the values that an input can take. Features are unbounded by default.
        class_names: the name of each class number.
        workdir: a run folder, which keeps the metrics and lets the same call resume.
        loss: "soft" (the default), "hinge", or a JAX function `loss(logits, labels)` that gives one value
            per example. A function is the whole loss, unless `lambda0` adds cross-entropy to it. A model
            with a head also keeps the interval loss that makes it certifiable.
        optimizer: an Optax transformation, in place of AdamW with `lr` and `weight_decay`. It may need only
            gradients and weights. A run folder keeps a digest of it and of `loss`, and refuses another,
            except after an upgrade of JAX, which may change the digest: then it warns.
        init: a classifier to fine-tune, or its run folder or file. It brings the model, its rule for
            reading `x` and, unless `class_names` is given, its classes. It is left as it is. If `y` has a
            class that it lacks, the class layer is new.
        balance: draw every class equally often, so that a rare one is not given up.
        effort: scales the length of the trials and of the final run. From 2, larger models are tried too.
        validation: a share of `x` to hold out, or `(x, y)` of other examples. They are never trained on.
            They score the trials and every epoch, and calibrate the probabilities.
        groups: a name or number for each example, such as its patient. No split parts a group.
        callbacks: functions of each epoch's metrics. One that returns True pauses the run, and the model
            so far is returned. With a `workdir`, the same call resumes it.
        settings: config fields by their last name, such as width, depth, fan_in, epochs, lr, theta or seed.

    Example:
        >>> x, y = np.float32([[0, 0], [1, 1]]), ["low", "high"]
        >>> classifier = lipnets.fit(x, y, eps=0.1, width=4, depth=1, epochs=40, lr=0.2)
        >>> classifier.certify(x, y, eps=0.1).certified.tolist()
        [True, True]
    """
    forking.check()
    start = None if init is None else load_init(init)
    if start is not None:
        range = start.inputs.range if range is None else range
        settings = ({"resize": start.inputs.shape[0]} if start.inputs.resize else {}) | settings
    rules = _rules(workdir)
    keeps = start if rules > 1 else None
    dataset = data.from_arrays(
        x,
        y,
        range=range,
        class_names=class_names,
        resize=settings.get("resize", 0),
        validation=0.0 if validation is None else validation,
        groups=groups,
        inputs=keeps.inputs if keeps else None,
        rules=rules,
    )
    if keeps and class_names is None:
        dataset = fine_tuning.with_classes(keeps.class_names, dataset)
    _check_settings(settings, loss, optimizer)
    driver.check_callbacks(callbacks)
    if not parse_number(effort, "effort") > 0:
        raise UserError(f'effort must be above 0; got {effort}. For no search, pass model="sortnet".')
    given = {SETTINGS[name]: value for name, value in settings.items()}
    named = {"model.name": model, "train.loss": loss, "train.init": init}
    own = {*given, *(field for field, value in named.items() if value is not None)}
    chosen: dict[str, Any] = {"train.balance": balance, "train.effort": effort, "data.rules": rules}
    chosen |= {"data.validation": validation} if isinstance(validation, Real) else {}
    if start is None:
        chosen |= _model_fields("sortnet" if model is None else model, dataset, settings)
    else:
        chosen |= _init_fields(start, model, settings)
    chosen |= _loss_fields(dataset.spec.check_eps(eps), loss, settings, chosen["model.name"])
    config = _config(dataset, chosen | given)
    search.with_recipe(config, {*own, *chosen})
    with run_folder(workdir) as place:
        if search.is_due(config, own, place, optimizer is not None):
            task = search.chosen_task(config, own, dataset, place)
        else:
            built, own_loss = None if isinstance(model, str) else model, loss if callable(loss) else None
            task = ImageTask(config, dataset, built, loss=own_loss, optimizer=optimizer, init=start)
        return trained(task.config, task, place, callbacks)


def _rules(workdir: Any) -> int:
    """A stored run goes on with the rules for reading that it began with."""
    place = None if workdir is None else user_path(workdir, "workdir")
    if place and (place / folder.CONFIG).is_file():
        return configs.completed(folder.read_config(place)["config"])["data.rules"]
    return configs.DEFAULTS["data"]["rules"]


def _check_settings(settings: dict[str, Any], loss: Any, optimizer: Any) -> None:
    check_names(settings, SETTINGS, "fit has no setting")
    if not (loss is None or isinstance(loss, str) or callable(loss)):
        raise UserError(f'loss must be "soft", "hinge" or a function loss(logits, labels); got {loss!r:.80}.')
    replaced = dict.fromkeys(("lr", "weight_decay") if optimizer is not None else (), "optimizer")
    replaced |= {"theta": "loss"} if callable(loss) else {}
    if (name := min(replaced.keys() & settings.keys(), default=None)) is not None:
        raise UserError(f"{name} would have no effect beside your {replaced[name]}. Set it there instead.")


def _loss_fields(eps: float, loss: Any, settings: dict[str, Any], model: str) -> dict[str, Any]:
    if callable(loss):
        return {"eps": eps, "train.loss": "own", "train.lambda0": 0.0, "train.theta": 1.0}  # theta is unused
    if model == candidates.NAME:
        if loss is not None or "theta" in settings:
            raise UserError(f"The model {model} has a loss of its own, which takes no theta. Leave them out.")
        return {"eps": eps, "train.theta": 1.0}
    if eps == 0 and "theta" not in settings:
        raise UserError("The margin that training aims for is 4 * eps. Give an eps above 0, or a theta.")
    return {"eps": eps, "train.theta": 4 * eps} | ({} if loss is None else {"train.loss": loss})


def _model_fields(model: Any, dataset: data.Dataset, settings: dict[str, Any]) -> dict[str, Any]:
    if isinstance(model, str):
        # The model's own size, since the general SortNet cannot afford the others' width.
        default = models.create(model, len(dataset.class_names), dataset.spec)
        chosen = {"model.name": model, "model.width": default.width, "model.depth": default.depth}
        fields = {field.name for field in dataclasses.fields(default)}
    else:
        # A run folder compares this name, so it never resumes another network.
        chosen, fields = {"model.name": _describe(model, dataset.spec, len(dataset.class_names))}, set()
    for name in settings:
        if SETTINGS[name].startswith("model.") and name not in fields:
            owner = f"The model {model!r}" if isinstance(model, str) else "A model that is already built"
            raise UserError(f"{owner} has no setting {name}.")
    return chosen


def _init_fields(init: Classifier, model: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The model's settings may be repeated beside `init`, but not changed."""
    asked = {name: value for name, value in settings.items() if SETTINGS[name].startswith("model.")}
    fine_tuning.check_settings(init, asked | ({"name": model} if isinstance(model, str) else {}))
    classes = len(init.class_names)
    own = _describe(init.model, init.inputs, classes)
    if not (model is None or isinstance(model, str) or _describe(model, init.inputs, classes) == own):
        raise UserError("init brings its model, and this one differs. Drop the argument model.")
    return {
        f"model.{name}": value for name, value in (fine_tuning.model_fields(init) or {"name": own}).items()
    }


def _config(dataset: data.Dataset, chosen: dict[str, Any]) -> ConfigDict:
    usual = {
        "data.name": dataset.name,
        "data.crop": 0,  # nothing says that a shift keeps these labels
        "log.checkpoint_epochs": 0,  # a small set's epoch is a single step
    }
    config = preset_for_devices("custom", usual | chosen)
    if "train.epochs" not in chosen:
        per_epoch = batches.steps_per_epoch(len(dataset.train), config.train.batch_size)
        config.train.epochs = max(LEAST_EPOCHS, math.ceil(STEPS / per_epoch))
    return config


def _describe(model: Any, inputs: InputSpec, classes: int) -> str:
    """A user's network as text. One that could not be certified is refused now, not after training."""
    if not isinstance(model, nn.Module):
        raise UserError(f"model must be a name or a layers.Sequential; got {model!r}.")
    example = jax.ShapeDtypeStruct((1, *inputs.shape), np.float32)
    if isinstance(model, Chain):
        logits, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), example)
    else:
        logits, variables = example, {}
    trusted_layers(model, variables, inputs)
    if logits.shape[1:] != (classes,):
        raise UserError(f"The data has {classes} classes, but the model's output is {logits.shape[1:]}.")

    return " ".join(map(_text, model.bind(variables).layers))


def _text(value: Any) -> str:
    if isinstance(value, Chain):
        return f"[{' '.join(map(_text, value.layers))}]"
    if isinstance(value, nn.Module):
        # Stored runs hold this text, from before sort layers had that setting.
        shown = (
            f"{k}={_text(v)}" for k, v in settings_of(value).items() if (k, repr(v)) != ("initial_std", "1.0")
        )
        return f"{type(value).__name__}({', '.join(shown)})"
    if isinstance(value, list | tuple) and any(isinstance(item, nn.Module) for item in value):
        return f"({', '.join(map(_text, value))})"
    return str(value)
