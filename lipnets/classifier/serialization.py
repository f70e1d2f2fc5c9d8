"""What the model file of a classifier holds: its layers by name, and their variables."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from lipnets.certification.certifiable import trusted_layers
from lipnets.classifier import model_file
from lipnets.classifier.model_file import Archive
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.layers import LAYERS, Sequential
from lipnets.layers.base import settings_of
from lipnets.models import MODELS

MAX_LAYERS = 1000


class Stored(NamedTuple):
    model: nn.Module
    variables: Any
    inputs: InputSpec
    class_names: tuple[str, ...]
    config: dict[str, Any]


def write(path: Path, stored: Stored) -> None:
    header: dict[str, Any] = {
        "model": _describe(stored),
        "inputs": _spec_fields(stored.inputs),
        "class_names": stored.class_names,
        "config": stored.config,
    }
    arrays: dict[str, Any] = traverse_util.flatten_dict(jax.device_get(stored.variables), sep="/")
    if {name: array.shape for name, array in arrays.items()} != _shapes(
        _build(header["model"]), stored.inputs
    ):
        raise UserError(
            "The model cannot be stored: its layers are renamed or shared, or it has spare variables."
        )
    model_file.write(path, header, arrays)


def read(stored: Archive) -> Stored:
    path, header, sizes = stored.path, stored.header, stored.sizes
    _check_description(path, header["model"], sizes)
    for name in sorted(header["inputs"].keys() - set(_field_names(InputSpec))):
        raise UserError(f"{path} sets {name!r:.80}, which this lipnets lacks. Upgrade lipnets.")
    model, inputs = _build(header["model"]), InputSpec(**header["inputs"])
    arrays = stored.arrays(_shapes(model, inputs))
    return Stored(
        model,
        traverse_util.unflatten_dict(arrays, sep="/"),
        inputs,
        stored.names("class_names"),
        header["config"],
    )


def _check_description(path: Path, description: dict[str, Any], sizes: dict[str, int]) -> None:
    """Refuses unknown parts, and a model that would take long to build only to prove too big for its file."""
    items, registry = (description["layers"], LAYERS) if "layers" in description else ([description], MODELS)
    if len(items) > MAX_LAYERS:
        raise ValueError(f"it has more than {MAX_LAYERS} layers")
    for item in items:
        if item["name"] not in registry:
            raise UserError(f"{path} needs {item['name']!r:.80}, which this lipnets lacks. Upgrade lipnets.")
        fields = item["fields"]
        for name in sorted(fields.keys() - set(_field_names(registry[item["name"]]))):
            raise UserError(f"{path} sets {name!r:.80}, which this lipnets lacks. Upgrade lipnets.")
        if fields.get("depth", 0) > len(sizes) or fields.get("kernel", 0) ** 2 > max(sizes.values()):
            raise ValueError("its header describes a larger model than it holds")


def _shapes(model: nn.Module, inputs: InputSpec) -> dict[str, tuple[int, ...]]:
    example = jax.ShapeDtypeStruct((1, *inputs.shape), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), example)
    return {name: leaf.shape for name, leaf in traverse_util.flatten_dict(variables, sep="/").items()}


def _field_names(module: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(module) if field.name not in ("parent", "name")]


def _spec_fields(spec: InputSpec) -> dict[str, Any]:
    """Without the rules for reading that are not set, which an earlier release would not know."""
    return {k: v for k, v in dataclasses.asdict(spec).items() if v or k not in ("resize", "white", "columns")}


def _fields(module: nn.Module) -> dict[str, Any]:
    values = settings_of(module)
    if values.get("pool") == 1:  # so that a release without pooling opens the file
        del values["pool"]
    return {k: _spec_fields(v) if isinstance(v, InputSpec) else v for k, v in values.items()}


def _describe(stored: Stored) -> dict[str, Any]:
    """A registered model by its name; any other sequence by its layers."""
    for name, cls in MODELS.items():
        if type(stored.model) is cls:
            return {"name": name, "fields": _fields(stored.model)}
    layers = trusted_layers(stored.model, stored.variables, stored.inputs)
    if len(layers) > MAX_LAYERS:
        raise UserError(f"A model file holds at most {MAX_LAYERS} layers; this model has {len(layers)}.")
    return {"layers": [{"name": type(layer).__name__, "fields": _fields(layer)} for layer in layers]}


def _build(description: dict[str, Any]) -> nn.Module:
    def make(registry: dict[str, Any], item: dict[str, Any]) -> Any:
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in item["fields"].items()}
        if fields.get("inputs"):
            fields["inputs"] = InputSpec(**item["fields"]["inputs"])
        return registry[item["name"]](**fields)

    if "layers" in description:
        return Sequential([make(LAYERS, item) for item in description["layers"]])
    return make(MODELS, description)
