"""What the model file of a classifier holds: its layers by name, and their variables."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from lipnets import forking
from lipnets.certification.certifiable import trusted_layers
from lipnets.data import copies
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io import model_file
from lipnets.io.model_file import Archive
from lipnets.layers import Sequential, registry, sequence
from lipnets.layers.base import settings_of
from lipnets.models import MODELS
from lipnets.seen import Seen

MAX_LAYERS, MAX_NESTING = 1000, 32


class Stored(NamedTuple):
    model: nn.Module
    variables: Any
    inputs: InputSpec
    class_names: tuple[str, ...]
    config: dict[str, Any]
    temperature: float | None = None
    offsets: tuple[float, ...] = ()
    calibrated: bool = False
    seen: Seen = copies.UNKNOWN
    selection: Sequence[dict[str, Any]] = ()


def write(path: Path, stored: Stored) -> None:
    header: dict[str, Any] = {
        "model": describe(stored.model, stored.variables, stored.inputs),
        "inputs": dataclasses.asdict(stored.inputs),
        "class_names": stored.class_names,
        "config": stored.config,
    } | {
        key: value
        for key in ("temperature", "offsets", "calibrated", "selection")
        if (value := getattr(stored, key))
    }
    if stored.seen != copies.UNKNOWN:
        header["seen"] = stored.seen.to_text()
    arrays: dict[str, Any] = traverse_util.flatten_dict(jax.device_get(stored.variables), sep="/")
    wanted = _arrays(_build(header["model"], path), stored.inputs)
    if {k: (v.shape, v.dtype) for k, v in arrays.items()} != {
        k: (v.shape, v.dtype) for k, v in wanted.items()
    }:
        raise UserError(
            "The model cannot be stored: its layers are renamed or shared, or it has spare variables."
        )
    model_file.write(path, "images", header, arrays)


def read(stored: Archive) -> Stored:
    path, header = stored.path, stored.header
    _check_size(header["model"], stored.sizes)
    _check_fields(path, header["inputs"], InputSpec)
    model, inputs = _build(header["model"], path), InputSpec(**header["inputs"])
    wanted = _arrays(model, inputs)
    arrays = stored.arrays(
        {name: leaf.shape for name, leaf in wanted.items()},
        {name: leaf.dtype for name, leaf in wanted.items()},
    )
    return Stored(
        model,
        traverse_util.unflatten_dict(arrays, sep="/"),
        inputs,
        stored.names("class_names"),
        header["config"],
        header.get("temperature"),
        header.get("offsets", ()),
        header.get("calibrated") is True,
        Seen.from_text(header["seen"]) if "seen" in header else copies.UNKNOWN,
        header.get("selection", ()),
    )


def describe(model: nn.Module, variables: Any, inputs: InputSpec) -> dict[str, Any]:
    """A model of ours by its name; any other sequence by its layers. The result is plain JSON."""
    for name, cls in MODELS.items():
        if type(model) is cls:
            return {"name": name, "fields": _fields(model)}
    trusted_layers(model, variables, inputs)
    description = _item(model.bind(variables))["fields"]
    try:
        _check_size(description, None)
    except ValueError as error:
        raise UserError(f"The model cannot be stored: {error}.") from None
    return description


def _item(module: Any) -> dict[str, Any]:
    kind = type(module)
    if isinstance(module, sequence.Chain):
        return {"name": "Sequential", "fields": {"layers": [_item(layer) for layer in module.layers]}}
    if registry.is_ours(kind):
        return {"name": kind.__name__, "fields": _fields(module)}
    # Never a name of ours, now or in a later release.
    return {"name": f"{kind.__module__}:{kind.__qualname__}", "fields": _fields(module)}


def _fields(module: nn.Module) -> dict[str, Any]:
    def plain(value: Any, field: str) -> Any:
        if isinstance(value, nn.Module):
            return _item(value)
        if isinstance(value, InputSpec):
            return dataclasses.asdict(value)
        value = value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
        if isinstance(value, list | tuple):
            return [plain(item, field) for item in value]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise UserError(
            f"The model cannot be stored: {type(module).__name__}.{field} is a {type(value).__name__}. "
            "A model file holds numbers, text, layers and tuples of those."
        )

    return {name: plain(value, name) for name, value in settings_of(module).items()}


def _build(description: dict[str, Any], path: Path) -> nn.Module:
    def make(item: dict[str, Any], known: dict[str, Any]) -> Any:
        kind = known.get(item["name"]) or _user_layer(item["name"], path)
        _check_fields(path, item["fields"], kind)
        return kind(**{name: value(field) for name, field in item["fields"].items()})

    def value(field: Any) -> Any:
        if isinstance(field, list):
            return tuple(map(value, field))
        if isinstance(field, dict):
            return make(field, layers) if "fields" in field else InputSpec(**field)
        return field

    layers = {**registry.LAYERS, "Sequential": Sequential}
    return Sequential(value(description["layers"])) if "layers" in description else make(description, MODELS)


def _user_layer(name: str, path: Path) -> type:
    """The registered class of this name, even if it has moved, as from a notebook to a module."""
    if ":" not in name:
        raise UserError(f"{path} needs {name!r:.80}, which this lipnets lacks. Upgrade lipnets.")
    short = name.rpartition(":")[2].rpartition(".")[2]
    found = {f"{c.__module__}:{c.__qualname__}": c for c in registry.USER_LAYERS if c.__name__ == short}
    if name in found or len(found) == 1:
        return found.get(name) or found.popitem()[1]
    if found:
        raise UserError(f"{path} needs the layer {name!r:.80}, which may be any of {', '.join(found)}.")
    raise UserError(
        f"{path} needs the layer {name!r:.80}, whose code is not in the file. In Python, import it and "
        "pass it to lipnets.layers.register before loading the model."
    )


def _check_fields(path: Path, fields: dict[str, Any], kind: Any) -> None:
    known = {field.name for field in dataclasses.fields(kind)} - {"parent", "name"}
    if (name := min(fields.keys() - known, default=None)) is not None:
        if kind in registry.USER_LAYERS:
            raise UserError(f"{path} sets {name!r:.80}, which the registered {kind.__name__} lacks.")
        raise UserError(f"{path} sets {name!r:.80}, which this lipnets lacks. Upgrade lipnets.")


def _check_size(description: dict[str, Any], sizes: dict[str, int] | None) -> None:
    """Refuses a model that would take long to build, only to prove too big for its file."""

    def items(value: Any, depth: int) -> Iterator[dict[str, Any]]:
        if depth > MAX_NESTING:
            raise ValueError(f"its layers nest more than {MAX_NESTING} deep")
        is_item = isinstance(value, dict) and "fields" in value
        if is_item:
            yield value
        for part in value["fields"].values() if is_item else value if isinstance(value, list) else ():
            yield from items(part, depth + is_item)

    for count, item in enumerate(items(description.get("layers", description), 0), 1):
        if count > MAX_LAYERS:
            raise ValueError(f"it has more than {MAX_LAYERS} layers")
        if sizes is None or ":" in item["name"]:
            continue
        kernel = item["fields"].get("kernel", 0)
        area = math.prod(kernel) if isinstance(kernel, list) else kernel ** (2 if item is description else 1)
        if item["fields"].get("depth", 0) > len(sizes) or area > max(sizes.values()):
            raise ValueError("its header describes a larger model than it holds")


def _arrays(model: nn.Module, inputs: InputSpec) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape and type in which each of the model's variables is stored."""
    forking.check()
    example = jax.ShapeDtypeStruct((1, *inputs.shape), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), example)
    return {
        name: jax.ShapeDtypeStruct(leaf.shape, stored_type(name.partition("/")[0], leaf.dtype))
        for name, leaf in traverse_util.flatten_dict(variables, sep="/").items()
    }


def stored_type(collection: Any, given: np.dtype) -> np.dtype:
    """float32, except for whole numbers and flags in a collection that training leaves alone."""
    if collection in ("params", "batch_stats") or given.kind not in "biu":
        return np.dtype(np.float32)
    return np.dtype(bool if given.kind == "b" else np.int32)
