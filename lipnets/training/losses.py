"""The losses, one value per example. The recipe adds a robust one to `lambda * CE(s * z, y)`."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import ArrayLike, Float, Integer

Logits = Float[ArrayLike, "batch classes"]
Labels = Integer[ArrayLike, " batch"]
PerExample = Float[Array, " batch"]


def cross_entropy(logits: Logits, labels: Labels) -> PerExample:
    """`-log softmax(z)[y]`. Optax's gathers `z[y]`, and a gather's gradient adds atomically on a GPU.

    Args:
        logits: `z`.
        labels: `y`, each example's class number.

    Example:
        >>> lipnets.training.cross_entropy(jnp.zeros((1, 2)), jnp.array([0])).round(3)
        Array([0.693...], dtype=float32)
    """
    return -jnp.where(_own(logits, labels), jax.nn.log_softmax(logits), 0).sum(axis=-1)


def margin(logits: Logits, labels: Labels) -> PerExample:
    """`z[y] - max of the other z`, which is negative for a wrong example.

    Args:
        logits: `z`.
        labels: `y`, each example's class number.

    Example:
        >>> lipnets.training.margin(jnp.array([[3.0, 1.0, 0.0]]), jnp.array([0]))
        Array([2.], dtype=float32)
    """
    own = _own(logits, labels)
    return jnp.where(own, logits, 0).sum(axis=1) - jnp.where(own, -jnp.inf, logits).max(axis=1)


def hinge(logits: Logits, labels: Labels, theta: float | Float[Array, ""]) -> PerExample:
    """`clip(1 - margin / theta, 0, 1)`: equation 59's gradient, with a wrong example counted as 1.

    A wrong example gets no gradient, so add some cross-entropy.

    Args:
        logits: `z`.
        labels: `y`, each example's class number.
        theta: the margin to ask for, in the logits' units. Certifying needs `2 * eps / std`.

    Example:
        >>> lipnets.training.hinge(jnp.array([[1.0, 0.0], [0.0, 9.0]]), jnp.array([0, 0]), theta=4.0)
        Array([0.75, 1.  ], dtype=float32)
    """
    return jnp.clip(1 - margin(logits, labels) / theta, 0, 1)


def soft_hinge(logits: Logits, labels: Labels, theta: float | Float[Array, ""]) -> PerExample:
    """`CE(10 (z / theta - onehot(y)), y) / 10`: a smooth hinge that also pulls on wrong examples.

    Args:
        logits: `z`.
        labels: `y`, each example's class number.
        theta: the margin to ask for, in the logits' units. Certifying needs `2 * eps / std`.

    Example:
        >>> lipnets.training.soft_hinge(jnp.array([[0.0, 4.0]]), jnp.array([0]), theta=2.0)
        Array([3.], dtype=float32)
    """
    shifted = logits / theta - jax.nn.one_hot(labels, jnp.shape(logits)[1], dtype=jnp.result_type(logits))
    return cross_entropy(10 * shifted, labels) / 10


def interval_hinge(logits: Logits, labels: Labels, gaps: Float[ArrayLike, "batch rivals"]) -> PerExample:
    """`[correct] max(0, 1 - least gap)`, equation 62: the robust loss of a model with a head.

    Args:
        logits: `z`.
        labels: `y`, each example's class number.
        gaps: lower bounds on `z[y] - z[j]` under perturbation, for the other classes `j`.

    Example:
        >>> gaps = jnp.array([[0.25, 2.0]])
        >>> lipnets.training.interval_hinge(jnp.array([[3.0, 1.0, 0.0]]), jnp.array([0]), gaps)
        Array([0.75], dtype=float32)
    """
    return jnp.where(jnp.argmax(logits, axis=1) == labels, jnp.maximum(0, 1 - jnp.min(gaps, axis=1)), 0)


def forgiving_cross_entropy(logits: Logits, labels: Labels, q: float | Float[Array, ""]) -> PerExample:
    """`(1 - p^q) / q` for the label's probability p (Zhang and Sabuncu 2018), and cross-entropy at q = 0.

    Its gradient is the cross-entropy's times `p^q`, so a higher q gives up hopeless examples.
    """
    q = jnp.maximum(q, 1e-6)
    return -jnp.expm1(-q * cross_entropy(logits, labels)) / q


def _own(logits: ArrayLike, labels: ArrayLike) -> Array:
    return jax.nn.one_hot(labels, jnp.shape(logits)[-1], dtype=bool)


MARGIN_LOSSES = {"hinge": hinge, "soft": soft_hinge}
