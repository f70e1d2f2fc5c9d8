"""Every config field with its default, and the reading of config files and overrides."""

import difflib
import math
import runpy
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from lipnets.config import data, graphs, tables
from lipnets.errors import UserError
from lipnets.inputs import parse_number
from lipnets.io.files import user_path

__all__ = ["defaults", "load"]

# The paper's recipe on MNIST.
DEFAULTS: dict[str, Any] = {
    "task": "images",
    "seed": 0,
    "eps": 0.1,
    **data.DEFAULTS,
    "model": {
        "name": "sortnet",
        "width": 5120,
        "depth": 5,
        "rho": 0.3,
        "k": 10,
        "identity_init": False,
        "head_width": 512,
        "kernel": 60,
        "stride": 4,
        "padding": 0,
        "group_size": 2,
        "activation": "",
        "pool": 1,
        "fan_in": 0,
    },
    "train": {
        "epochs": 1500,
        "batch_size": 512,
        "lr": 0.02,
        "weight_decay": 0.02,
        "loss": "hinge",
        "theta": 0.6,
        "lambda0": 0.1,
        "lambda_ratio": 0.01,
        "scale_lr_ratio": 1.0,
        "p_start": 8.0,
        "p_end": 1000.0,
        "p_rounded": False,
        "ramp_start": 100 / 1500,
        "ramp_end": 1450 / 1500,
        "eps_warmup": 0.5,
        "overshoot": 1.1,
        "calibration": 0,
        "max_steps": 0,
        "init": "",
        "balance": False,
        "prune_start": 0.1,
        "prune_end": 0.3,
        "prune_cuts": 2,
        "effort": 0.0,
    },
    **graphs.DEFAULTS,
    **tables.DEFAULTS,
    "log": {"checkpoint_epochs": 50, "checkpoint_minutes": 10.0, "eval_epochs": 50, "validation_epochs": 1},
}

# Files may move, since a run checks their contents.
PATHS = ("data.dir", "data.labels", "graph.split_file", "graph.attacked_file", "train.init")
READING = graphs.READING

# What a stored config that lacks a field ran with, where that is not the field's default.
EARLIER: dict[str, Any] = data.EARLIER | graphs.EARLIER | tables.EARLIER

RULES = {
    "at least 0": "eps model.depth model.padding model.fan_in train.weight_decay train.lambda0 "
    "train.calibration train.max_steps log.checkpoint_epochs log.checkpoint_minutes log.eval_epochs "
    "log.validation_epochs train.prune_cuts train.effort",
    "at least 1": "model.width model.k model.head_width model.kernel model.stride "
    "model.group_size model.pool train.epochs train.batch_size train.p_start train.p_end",
    "at most 16": "train.prune_cuts",  # each one compiles the step again
    # Larger sizes overflow 32-bit indices, or take minutes to build, before the memory check can see them.
    "at most 1,000": "model.depth train.effort",
    "at most 1,000,000,000": "model.width model.head_width model.kernel model.stride model.padding "
    "model.group_size train.batch_size",
    "above 0": "train.lr train.theta train.lambda_ratio train.scale_lr_ratio train.overshoot",
    "in [0, 1)": "model.rho",
    "in [0, 1]": "train.ramp_start train.ramp_end train.eps_warmup train.prune_start train.prune_end",
    "in [0, 2**32)": "seed",
}
HOLDS: dict[str, Callable[[Any], bool]] = {
    "at least 0": lambda v: v >= 0,
    "at least 1": lambda v: v >= 1,
    "at least 2": lambda v: v >= 2,
    "at most 16": lambda v: v <= 16,
    "at most 1,000": lambda v: v <= 1000,
    "at most 1,000,000,000": lambda v: v <= 10**9,
    "above 0": lambda v: v > 0,
    "in (0, 1)": lambda v: 0 < v < 1,
    "in [0, 1)": lambda v: 0 <= v < 1,
    "in [0, 1]": lambda v: 0 <= v <= 1,
    "in [0, 2**32)": lambda v: 0 <= v < 2**32,
}


def defaults() -> ConfigDict:
    """A fresh config that refuses unknown fields: the paper's recipe on MNIST.

    Example:
        >>> config = lipnets.config.defaults()
        >>> config.model.width = 1024
        >>> config.data.name, config.eps
        ('mnist', 0.1)
    """
    return ConfigDict(DEFAULTS).lock()


def bundled() -> dict[str, Path]:
    """The shipped configs by name: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load(source: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Reads a config, applies overrides and checks the result.

    Args:
        source: a Python file with a function `get_config()`, which is run; or a shipped config's name.
        overrides: values, or their text, by dotted field.

    Example:
        >>> config = lipnets.config.load("quickstart", {"model.rho": 0.2, "eps": "1/4"})
        >>> config.model.rho, config.eps
        (0.2, 0.25)
    """
    path = user_path(source, "The config")
    if not path.is_file():
        if str(source) not in bundled():
            hint = _suggest(path.stem, list(bundled())) or f" These are shipped: {', '.join(bundled())}."
            raise UserError(f"There is no config file {source}.{hint}")
        path = bundled()[str(source)]
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        hint = "" if path.suffix == ".py" else ". A config is a Python file with a function get_config()."
        raise UserError(f"{where}: {type(error).__name__}: {error}{hint}") from None
    if not isinstance(config, ConfigDict | dict):
        raise UserError(f"{path} needs a function get_config() that returns a config.")
    # A complete config of the right types is kept as it is, with the references between its fields.
    if isinstance(config, dict | FrozenConfigDict) or _types(config) != _types(DEFAULTS):
        config = override(defaults(), flatten(config))
    return override(config, overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Sets dotted fields in place, from values or from their text, and checks the result."""
    known = flatten(DEFAULTS)
    for field, value in overrides.items():
        if field not in known:
            raise UserError(f"There is no config field {field}.{_suggest(field, list(known))}")
        section, _, name = field.rpartition(".")
        (config[section] if section else config)[name] = _convert(field, value, type(known[field]))
    values = flatten(config)
    for field, value in values.items():
        _convert(field, value, type(known[field]))
    for rule, fields in (*RULES.items(), *data.RULES.items(), *graphs.RULES.items(), *tables.RULES.items()):
        for field in fields.split():
            if not HOLDS[rule](values[field]):
                raise UserError(f"{field} must be {rule}; got {values[field]}.")
    for phase in ("train.ramp", "train.prune"):
        if values[f"{phase}_start"] > values[f"{phase}_end"]:
            raise UserError(f"{phase}_start must not lie after {phase}_end.")
    return config


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, ConfigDict | dict)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def completed(stored: Any) -> dict[str, Any]:
    """A stored config's dotted fields. Those that it lacks take the values that it ran with."""
    return flatten(DEFAULTS) | EARLIER | flatten(stored)


def result_fields(config: Any) -> dict[str, Any]:
    """The fields that change a run's result."""
    fields = completed(config)
    return {
        k: v for k, v in fields.items() if k not in (*PATHS, "train.max_steps") and not k.startswith("log.")
    }


def record(config: ConfigDict) -> dict[str, Any]:
    """The config as files store it: with absolute paths, which hold in any current folder."""
    stored = config.to_dict()
    for section, name in (field.split(".") for field in PATHS):
        if stored[section][name]:
            stored[section][name] = str(user_path(stored[section][name], name).absolute())
    return stored


def _types(config: Any) -> dict[str, type]:
    return {field: type(value) for field, value in flatten(config).items()}


def _convert(field: str, value: Any, kind: type) -> Any:
    if kind is str:
        if not isinstance(value, str | Path) and not field.startswith("ernn."):  # those spell numbers
            raise UserError(f"{field} must be text; got {value!r}.")
        return str(value)
    if kind is bool:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise UserError(f"{field} must be true or false; got {value!r}.")
        return str(value).lower() in ("true", "1")
    if isinstance(value, bool):
        raise UserError(f"{field} must be a number; got {value}.")
    number = parse_number(value, field)
    if kind is int and number != math.floor(number):
        raise UserError(f"{field} must be a whole number; got {value}.")
    return kind(number)


def _suggest(name: str, known: list[str]) -> str:
    close = [k for k in known if k.split(".")[-1] == name.split(".")[-1]] or difflib.get_close_matches(
        name, known, 1
    )
    return f" Did you mean {close[0]}?" if close else ""
