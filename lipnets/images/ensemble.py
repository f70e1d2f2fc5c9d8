"""Several classifiers as one."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from lipnets.errors import UserError
from lipnets.images.classifier import Classifier
from lipnets.inputs import InputSpec
from lipnets.layers import Average, Sequential
from lipnets.layers.sequence import Chain


def ensemble(classifiers: Iterable[Classifier]) -> Classifier:
    """A classifier whose logits are the mean of the members'. It certifies and saves like any other.

    Each member keeps its own normalisation. One with larger logits has more say.

    Args:
        classifiers: the members. They must take the same inputs and have the same classes.

    Example:
        >>> spec, x = lipnets.InputSpec((3,)), np.full((1, 3), 0.5)
        >>> model = lipnets.models.SortNet(2, width=4, depth=1, inputs=spec)
        >>> members = [lipnets.Classifier(model, model.init(jax.random.key(i), x)) for i in range(2)]
        >>> np.allclose(lipnets.ensemble(members).logits(x), np.mean([m.logits(x) for m in members], axis=0))
        True
    """
    members = list(classifiers) if isinstance(classifiers, Iterable) else []
    if not members or not all(isinstance(member, Classifier) for member in members):
        raise UserError("ensemble takes a list of classifiers, such as lipnets.fit and lipnets.load return.")
    first = members[0]
    variables: dict[str, Any] = {"params": {"scale": np.mean([1 / m.effective_temperature for m in members])}}
    for number, member in enumerate(members):
        _check_alike(first, member, number)
        for collection, tree in member.evaluator.variables.items():
            is_outermost = collection == "params" and isinstance(member.model, Chain)
            if own := {name: part for name, part in tree.items() if not (is_outermost and name == "scale")}:
                variables.setdefault(collection, {}).setdefault("layers_0", {})[f"branches_{number}"] = own
    # Copies, since Flax gives one set of variables to a module that appears twice.
    branches = [member.model.clone(_deep_clone=True, name=None) for member in members]
    offsets = [member.offsets for member in members if member.offsets]
    return Classifier(
        Sequential([Average(branches)]),
        variables,
        _inputs(members),
        first.class_names,
        _shared(members),
        offsets=[sum(column) / len(members) for column in zip(*offsets, strict=True)],
        seen=functools.reduce(operator.or_, (member.seen for member in members)),
    )


def _inputs(members: list[Classifier]) -> InputSpec:
    """Members that were trained on floats have no scale for whole numbers, and take the others'."""
    whites = {member.inputs.white for member in members} - {0}
    if len(whites) > 1:
        raise UserError(f"The members of an ensemble must agree in inputs.white, but have {sorted(whites)}.")
    return dataclasses.replace(members[0].inputs, white=max(whites, default=0))


def _check_alike(first: Classifier, member: Classifier, number: int) -> None:
    fields = [
        field.name for field in dataclasses.fields(InputSpec) if field.name not in ("mean", "std", "white")
    ]
    pairs = {f"inputs.{name}": (getattr(first.inputs, name), getattr(member.inputs, name)) for name in fields}
    pairs["class_names"] = tuple(first.class_names), tuple(member.class_names)
    for name, (ours, theirs) in pairs.items():
        if ours != theirs:
            raise UserError(
                f"The members of an ensemble must agree in {name}, but number 0 has {ours!r:.80} and "
                f"number {number} has {theirs!r:.80}."
            )


def _shared(members: list[Classifier]) -> dict[str, Any]:
    """The first member's record, by which `certify` finds the data, if it is true of the others' data too."""
    config = members[0].config
    agree = all(member.config.get(key) == config.get(key) for member in members for key in ("data", "eps"))
    return config if agree else {}
