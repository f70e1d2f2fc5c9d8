"""Cuts a trained model's sort neurons to the inputs that decide their outputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lipnets.batched import BLOCK_BYTES, rows_within
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.images.classifier import Classifier
from lipnets.layers import Residual, Sequential, registry, sequence
from lipnets.layers.base import settings_of
from lipnets.layers.containers import Branching
from lipnets.layers.distance import SortLayer
from lipnets.layers.sparse import as_sparse, best_columns
from lipnets.models import MODELS

SAMPLE, BLOCK = 12_800, 256  # the examples that score the inputs, and how many at once
SCORING_P = 100.0  # an input that comes close to winning scores too
Place = tuple[str, ...]  # a layer's path in its model


def pruned(classifier: Classifier, images: Any, fan_in: int) -> Classifier:
    """A copy whose hidden sort neurons keep their `fan_in` most used inputs over `images`."""
    if isinstance(fan_in, bool) or not isinstance(fan_in, Integral) or fan_in < 1:
        raise UserError(f"fan_in must be a whole number from 1; got {fan_in!r:.80}.")
    hidden = _hidden(classifier.prover.layers, len(classifier.class_names))
    if not hidden:
        raise UserError("Only hidden sort layers can be made sparse, and this model has none.")
    widths = {layer.path: np.shape(layer.get_variable("params", "weight"))[1] for layer in hidden}
    if max(widths.values()) <= fan_in:
        raise UserError(
            f"No hidden neuron reads more than {max(widths.values())} inputs. Choose a smaller fan_in."
        )
    scores = _scores(classifier, images, tuple(path for path, width in widths.items() if width > fan_in))
    bound = classifier.model.bind(jax.device_get(classifier.evaluator.variables))
    model, variables = _rebuilt(bound, {path: best_columns(s, int(fan_in)) for path, s in scores.items()})
    variables["params"]["scale"] = bound.variables["params"]["scale"]
    if type(bound) in MODELS.values() and hasattr(bound, "fan_in") and bound.inputs:
        model = classifier.model.clone(fan_in=int(fan_in))  # the same layers, under the family's name
    return classifier.replace(model=model, variables=variables)


def _hidden(layers: Sequence[Any], classes: int | None) -> list[SortLayer]:
    """Our sort layers, but for those that give the logits: they are small, and need all their inputs."""
    found: list[SortLayer] = []
    for layer in reversed(layers):
        if isinstance(layer, Branching) and registry.is_ours(type(layer)):
            found += [one for path in layer.paths() for one in _hidden(path, classes)]
        elif isinstance(layer, SortLayer) and registry.is_ours(type(layer)) and layer.features != classes:
            found.append(layer)
        classes = None if hasattr(layer, "features") else classes
    return found


def _scores(classifier: Classifier, images: Any, paths: tuple[Place, ...]) -> dict[Place, np.ndarray]:
    """How much each weight moves its neuron's output, summed over an even sample of the examples."""
    examples, evaluator = Examples(images, classifier.inputs), classifier.evaluator
    if not len(examples):
        raise UserError("Choosing the inputs needs examples, such as those that the model was trained on.")

    @jax.jit
    def usage(variables: Any, x: Array) -> dict[Place, Array]:
        seen: dict[Place, tuple[Any, Array, Array]] = {}

        def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.method_name == "distances" and context.module.path in paths:
                seen[context.module.path] = (context.module, *args)
            return method(*args, **kwargs)

        with nn.intercept_methods(watch):
            evaluator.model.bind(variables)(x)
        return {path: _usage(*parts) for path, parts in seen.items()}

    # Data is often sorted by class, so the first examples would not do.
    chosen = np.isin(np.arange(len(examples)), np.linspace(0, len(examples) - 1, SAMPLE).round())
    size, totals = rows_within(BLOCK_BYTES, examples.row_bytes, BLOCK), dict.fromkeys(paths, np.float32(0))
    for block in _blocks((x[chosen[part]] for part, x in examples), size):
        totals = jax.tree.map(np.add, totals, jax.device_get(usage(evaluator.variables, block)))
    return {path: np.asarray(total) for path, total in totals.items()}


def _usage(layer: SortLayer, rows: Array, w: Array) -> Array:
    exact = jax.grad(lambda w: layer.distances(rows, w).sum())(w)
    return jnp.abs(exact) + jnp.abs(jax.grad(lambda w: layer.relaxed(rows, w, SCORING_P).sum())(w))


def _blocks(parts: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Regroups arrays into blocks of `size` rows and a shorter last one, so that two programs serve."""
    rest = None
    for part in parts:
        rest = part if rest is None else np.concatenate([rest, part])
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if rest is not None and len(rest):
        yield rest


def _rebuilt(module: Any, columns: dict[Place, np.ndarray]) -> tuple[nn.Module, dict[str, Any]]:
    """An unbound copy of a bound module and its variables, with the layers among `columns` cut."""
    if module.path in columns:
        keep, index = columns[module.path], module.get_variable("constants", "index")
        return as_sparse(module, keep.shape[1]), {
            "params": {"weight": np.take_along_axis(module.get_variable("params", "weight"), keep, axis=1)},
            "constants": {"index": keep if index is None else np.take_along_axis(index, keep, axis=1)},
        }
    is_chain = isinstance(module, sequence.Chain)
    if not (is_chain or (isinstance(module, Branching) and registry.is_ours(type(module)))):
        return module.unbind()
    field = "layers" if is_chain else "branch" if isinstance(module, Residual) else "branches"
    parts = [_rebuilt(child, columns) for child in sequence.children(module)]
    variables: dict[str, Any] = {}
    for number, (_, own) in enumerate(parts):
        for collection, tree in own.items():
            if tree:
                variables.setdefault(collection, {})[field if field == "branch" else f"{field}_{number}"] = (
                    tree
                )
    children = [child for child, _ in parts]
    if is_chain:
        return Sequential(children), variables
    return type(module)(
        **settings_of(module) | {field: children[0] if field == "branch" else children}
    ), variables
