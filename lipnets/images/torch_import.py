"""From the SortNet authors' PyTorch checkpoints, which flatten channel first, to a `Classifier`."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from lipnets import models
from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.images.classifier import Classifier
from lipnets.inputs import InputSpec
from lipnets.io import torch_file
from lipnets.layers import Bias, Dense, MeanShift, SortConv
from lipnets.layers.distance import SortLayer

log = logging.getLogger(__name__)

HEAD = ("fc_linear.0", "fc_final")
OPTIMIZER = "optimizer"  # of the authors' programs, only that of their distance nets saves this entry

read_checkpoint = torch_file.read


def convert(
    state: Mapping[str, np.ndarray], config: dict[str, Any], inputs: InputSpec, class_names: Sequence[str]
) -> Classifier:
    """The model of `config` with the weights of `state`. `class_names` names its outputs as they are."""
    model = models.create(num_classes=len(class_names), inputs=inputs, **config["model"])
    if not isinstance(model, models.SortNet | models.DistanceNet) or len(inputs.shape) != 3:
        raise UserError(
            "The authors' checkpoints hold SortNets for images. Choose one of the paper's configs."
        )
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *inputs.shape), np.float32))
    layers = model.bind(shapes).layers
    source = _State(state)
    stems, head = iter(source.sort_layers(model.depth)), iter(HEAD)

    # The authors' default is to train without this factor.
    scale = source.take("scalar", ()) if "scalar" in source.left else 1.0
    variables: dict[str, Any] = {"params": {"scale": scale}}
    channels, stem = inputs.shape[-1], ""
    for layer in layers:
        own = {}
        if isinstance(layer, SortLayer | Dense):
            stem = next(head if isinstance(layer, Dense) else stems)
            outputs, size = shapes["params"][layer.name]["weight"].shape
            weight = source.take(f"{stem}.weight", (outputs, size))
            own["weight"] = weight.reshape(outputs, channels, -1).swapaxes(1, 2).reshape(outputs, size)
            channels = outputs if isinstance(layer, SortConv) else 1
        if isinstance(layer, Bias | Dense):
            own["bias"] = source.take(f"{stem}.bias", (outputs,))
        if isinstance(layer, MeanShift):
            mean = source.take(f"{stem}.mean_shift.running_mean", (outputs,))
            variables.setdefault("batch_stats", {})[layer.name] = {"mean": mean}
        if own:
            variables["params"][layer.name] = own
    source.check_used()
    return Classifier(model, variables, inputs, class_names, config)


class _State:
    """A state dict whose entries are checked as they are taken."""

    MEND = "Choose the config that it was trained with, or set its fields, as in --config.model.width=N."

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self.left = {name.removeprefix("module."): array for name, array in state.items()}

    def sort_layers(self, depth: int) -> list[str]:
        matches = (re.fullmatch(r"fc_dist\.(\d{1,9})\.weight", name) for name in self.left)
        numbers = sorted(int(match[1]) for match in matches if match)
        if not numbers:
            raise UserError("The checkpoint has no fc_dist.N.weight, so it is not a SortNet of the authors'.")
        if len(numbers) != depth:
            raise UserError(f"The checkpoint has {len(numbers)} sort layers, the config {depth}. {self.MEND}")
        return [f"fc_dist.{number}" for number in numbers]

    def take(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.left:
            raise UserError(f"The checkpoint lacks {name}. {self.MEND}")
        array = np.asarray(self.left.pop(name))
        # A convolution's weight may keep its kernel axes, and a scalar may have one axis.
        if array.size != math.prod(shape) or (len(shape) == 2 and array.shape[:1] != shape[:1]):
            raise UserError(
                f"The checkpoint's {name} is {list(array.shape)}, the config's {list(shape)}. {self.MEND}"
            )
        if not np.isfinite(array).all():
            raise UserError(f"The checkpoint's {name} holds NaN or infinity.")
        return array.reshape(shape)

    def check_used(self) -> None:
        for name in sorted(self.left):
            if name.endswith((".weight", ".bias", ".running_mean")):
                raise UserError(f"The config's model has no place for the checkpoint's {name}. {self.MEND}")
        if self.left:
            log.warning(
                "Skipping %d key(s) of the checkpoint: %s.", len(self.left), some([*map(repr, self.left)])
            )
