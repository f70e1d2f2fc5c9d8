"""What a search may change, and the values that it tries. A candidate is a dict of config fields."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.images.selection import LINEAR
from lipnets.training import batches

Candidate = dict[str, Any]

NAME = "sortnet_linear"
STEPS, LEAST_EPOCHS = 1500, 20  # of the final run, at an effort of 1
COARSE, FINE = 1024, 64 * 64 * 3  # the most inputs of a dense first layer, and of any other
MANY_EXAMPLES = 20_000  # from here on, larger networks pay

# What a `SortNetLinear` trains with, where the user has not said otherwise.
RECIPE: Candidate = {
    "model.rho": 0.0,
    "train.lr": 0.1,
    "train.weight_decay": 0.005,
    "train.lambda0": 0.01,
    "train.p_end": 128.0,
    "train.ramp_start": 0.2,
    "train.ramp_end": 0.95,
    "train.overshoot": 1.2,
}
OPEN = (*RECIPE, "data.crop", "data.flip", "data.warp", "data.light", "train.epochs")  # set by a search
# The values of the config `custom`. One that differs is the user's own, even if they edited that file.
UNTOUCHED: Candidate = configs.flatten(configs.DEFAULTS) | {
    **{"model.width": 512, "model.depth": 3, "model.rho": 0.1, "train.epochs": 50, "train.batch_size": 128},
    **{"train.lr": 0.05, "train.loss": "soft", "train.p_rounded": True},
}
# With any of these, or a field of the model, the user has said what to train.
DECIDING = ("train.init", "train.loss", "train.theta", "train.lambda", "train.prune")


class Option(NamedTuple):
    """A change to the best candidate so far. It is taken unless it loses more than `benefit` of accuracy.

    A short trial shows what a larger model or more augmentation costs, but not yet what it gains. The benefit
    of the doubt makes up for that.
    """

    change: Candidate
    benefit: float


def own_fields(config: ConfigDict, given: Collection[str]) -> set[str]:
    """The fields that the user set: in `given`, or in the config's file."""
    usual = UNTOUCHED | {"train.theta": 4 * config.eps}
    changed = {field for field, value in configs.flatten(config).items() if value != usual[field]}
    return {field for field in (*given, *changed) if field.startswith(("model.", "train.", "data."))}


def deciding(own: Collection[str]) -> list[str]:
    return sorted(field for field in own if field.startswith(("model.", *DECIDING)))


def final_epochs(examples: int, batch_size: int, effort: float) -> int:
    per_epoch = batches.steps_per_epoch(examples, batch_size)
    return math.ceil(effort * max(LEAST_EPOCHS, STEPS / per_epoch))


def networks(shape: tuple[int, ...], examples: int, effort: float) -> list[Option]:
    """The linear model first. Pooled dense layers suit photographs; sparse ones keep fine detail cheaply."""
    coarse, fine = _pool(shape, COARSE), _pool(shape, FINE)
    found = [Option(_network(0, 1, fine), 0.0)]
    found += [Option(_network(1, 1024, fine, fan_in=64), -0.002), Option(_network(2, 256, coarse), 0.02)]
    if effort * max(1, examples / MANY_EXAMPLES * 2) >= 2:
        found += [Option(_network(2, 2048, fine, fan_in=64), 0.005), Option(_network(3, 512, coarse), 0.005)]
    return found


def start(shape: tuple[int, ...]) -> Candidate:
    """The settings that the networks are compared under."""
    plain = {"data.crop": 0, "data.flip": False, "data.light": 0.0, "train.prune_cuts": 0}
    return RECIPE | plain | {"model.name": NAME, "data.warp": 0.12 * _is_picture(shape)}


def refinements(shape: tuple[int, ...]) -> list[Option]:
    """They change no array's shape, so their trials compile nothing."""
    augmentations = [
        Option({"data.light": 0.6}, 0.0),
        Option({"data.crop": max(1, min(shape[:2]) // 16)}, 0.015),
        Option({"data.flip": True}, 0.01),
        # Near copies in the validation data reward memorising, which warping prevents.
        Option({"data.warp": 0.0}, -0.04),
    ]
    return augmentations * _is_picture(shape) + [Option({"train.overshoot": 1.0}, -0.005)]


def title(candidate: Candidate) -> str:
    depth, width, fan_in = (candidate[f"model.{name}"] for name in ("depth", "width", "fan_in"))
    return f"{depth} x {width}{f', fan-in {fan_in}' * bool(fan_in)}" if depth else LINEAR


def _network(depth: int, width: int, pool: int, fan_in: int = 0) -> Candidate:
    return {"model.depth": depth, "model.width": width, "model.pool": pool, "model.fan_in": fan_in}


def _is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[:2]) >= 4


def _pool(shape: tuple[int, ...], most: int) -> int:
    """The least pool that leaves at most `most` inputs, without going far below that."""
    if len(shape) != 3:
        return 1
    inputs = math.prod(shape)
    pools = [n for n in range(1, min(shape[:2]) + 1) if not (shape[0] % n or shape[1] % n)]
    pools = [n for n in pools if n == 1 or inputs / n**2 > most / 8]
    return next((n for n in pools if inputs / n**2 <= most), pools[-1])
