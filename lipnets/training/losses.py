"""The robust terms of the losses, one value per example. Each is added to `lambda * CE(s * z, y)`."""

import jax
import jax.numpy as jnp
from jax import Array


def cross_entropy(logits: Array, labels: Array) -> Array:
    """`-log softmax(z)[y]`. Optax's gathers `z[y]`, and a gather's gradient adds atomically on a GPU."""
    own = jax.nn.one_hot(labels, logits.shape[-1], dtype=bool)
    return -jnp.where(own, jax.nn.log_softmax(logits), 0).sum(axis=-1)


def margin(logits: Array, labels: Array) -> Array:
    """`z[y] - max of the other z`."""
    own = jax.nn.one_hot(labels, logits.shape[1], dtype=bool)
    return jnp.where(own, logits, 0).sum(axis=1) - jnp.where(own, -jnp.inf, logits).max(axis=1)


def hinge(logits: Array, labels: Array, theta: float) -> Array:
    """`clip(1 - margin / theta, 0, 1)`: equation 59's gradient, with a wrong example counted as 1."""
    return jnp.clip(1 - margin(logits, labels) / theta, 0, 1)


def soft_hinge(logits: Array, labels: Array, theta: float) -> Array:
    """`CE(10 (z / theta - onehot(y)), y) / 10`: a smooth hinge that also pulls on wrong examples."""
    shifted = logits / theta - jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
    return cross_entropy(10 * shifted, labels) / 10


def interval_hinge(logits: Array, labels: Array, gaps: Array) -> Array:
    """`[correct] max(0, 1 - least gap)`, equation 62; `gaps` bound `z[y] - z[j]` from below."""
    return jnp.where(logits.argmax(axis=1) == labels, jnp.maximum(0, 1 - gaps.min(axis=1)), 0)


MARGIN_LOSSES = {"hinge": hinge, "soft": soft_hinge}
