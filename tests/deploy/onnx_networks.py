"""Small networks with random weights, and ways to run their ONNX graphs."""

import jax
import numpy as np

from lipnets import Classifier, InputSpec, layers
from lipnets.images.onnx_export import for_services
from lipnets.io.onnx import runtime


def network(model, spec, seed=0, scale=1.0):
    """A list of layers stands for their sequence."""
    model, rng = layers.Sequential(model) if isinstance(model, list) else model, np.random.default_rng(seed)
    spec = spec if isinstance(spec, InputSpec) else InputSpec(spec)
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *spec.shape), np.float32))

    def drawn(leaf):
        if leaf.dtype.kind == "i":  # a sparse layer's inputs; the tests give it at least seven
            return rng.integers(0, 7, leaf.shape, leaf.dtype)
        return np.float32(scale * rng.normal(size=leaf.shape))

    return Classifier(model, jax.tree.map(drawn, shapes), spec)


def runner(classifier, optimised=True):
    """x -> (logits, radius), without the export's own check."""
    session = runtime.session(for_services.build(classifier)[0].SerializeToString(), optimised)
    return lambda x: session.run(None, {"x": np.asarray(x, np.float32)})


def toward(x, step):
    """The float32 furthest from `x` that is no further than `x + step`."""
    wanted = x.astype(float) + step
    rounded = wanted.astype(np.float32)
    return np.where(np.abs(rounded - x.astype(float)) > np.abs(step), np.nextafter(rounded, x), rounded)


def broken_by_search(run, x, radius, steps=30):
    """Which predictions a search over the corners of the balls changes. It asks nothing but the graph."""
    rng, labels = np.random.default_rng(0), run(x)[0].argmax(axis=1)
    reach = np.asarray(radius, float).reshape(-1, *[1] * (x.ndim - 1))
    own = np.arange(run(x[:1])[0].shape[1]) == labels[:, None]
    signs, least = np.ones(x.shape), np.full(len(x), np.inf)
    for step in range(steps):
        trial = signs * np.where(rng.random(x.shape) < max(0.5 / (1 + step / 4), 1.5 / x[0].size), -1, 1)
        logits = run(toward(x, reach * trial))[0]
        margin = logits[own] - np.where(own, -np.inf, logits).max(axis=1)
        signs[margin <= least], least = trial[margin <= least], np.minimum(margin, least)
    return least <= 0
