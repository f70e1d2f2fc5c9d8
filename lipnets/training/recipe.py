"""The recipe of the SortNet paper as a value: its loss, schedules and optimiser."""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import ArrayLike, Float, Shaped
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.layers import sequence
from lipnets.layers.base import Mode
from lipnets.training import head, losses, schedules

FORGIVENESS = 0.7  # the q that a linear head's loss reaches at the ramp's end
_PAPER = configs.DEFAULTS["train"]

Loss = Callable[[Array, Array], Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a certified classifier is trained. The defaults are the paper's for MNIST.

    It minimises `lambda * cross_entropy(s * logits) + loss`, where `s` is the model's parameter `scale`.
    A model with a head has `interval_hinge` in place of "hinge" or "soft", and beside a function of yours.
    One that ends in a `LinearHead` has the cross-entropy of its worst case there, and needs no `theta`.

    Args:
        eps: the radius that a head is trained for, in the data's units.
        loss: "hinge", "soft", or a function `loss(logits, labels)` that gives one value per example.
        theta: the margin that "hinge" and "soft" ask for, in the data's units. Certifying needs `2 * eps`.
        lambda0: lambda's first value.
        lambda_ratio: its value after the ramp, over `lambda0`.
        lr: AdamW's first rate, which decays to 0 along a cosine.
        scale_lr_ratio: the rate of `s`, over that of the weights.
        weight_decay: on the head and `s` only.
        p_start: p before the ramp.
        p_end: p at the ramp's end. After it, p is infinite.
        p_rounded: round p to the values whose powers are fastest.
        ramp_start: the fraction of the run at which the ramp begins.
        ramp_end: the fraction at which it ends.
        eps_warmup: the fraction at which a head's training eps reaches `overshoot * eps`.
        overshoot: the multiple of `eps` that a head trains at.

    Example:
        >>> import optax
        >>> recipe = lipnets.training.Recipe(loss="soft", theta=0.4, lr=0.1)
        >>> model, key = lipnets.models.SortNet(2, width=4, depth=2), jax.random.key(0)
        >>> x, y = jnp.eye(2), jnp.arange(2)
        >>> variables = model.init(key, x)
        >>> optimizer = recipe.optimizer(model, variables, steps=100)
        >>> def objective(params):
        ...     return recipe.objective(model, variables | {"params": params}, x, y, key, done=0.0)
        >>> params = variables["params"]
        >>> grads, (means, logits) = jax.jit(jax.grad(objective, has_aux=True))(params)
        >>> updates, _ = optimizer.update(grads, optimizer.init(params), params)
        >>> bool(objective(optax.apply_updates(params, updates))[0] < objective(params)[0])
        True
    """

    eps: float = configs.DEFAULTS["eps"]
    loss: str | Loss = _PAPER["loss"]
    theta: float = _PAPER["theta"]
    lambda0: float = _PAPER["lambda0"]
    lambda_ratio: float = _PAPER["lambda_ratio"]
    lr: float = _PAPER["lr"]
    scale_lr_ratio: float = _PAPER["scale_lr_ratio"]
    weight_decay: float = _PAPER["weight_decay"]
    p_start: float = _PAPER["p_start"]
    p_end: float = _PAPER["p_end"]
    p_rounded: bool = _PAPER["p_rounded"]
    ramp_start: float = _PAPER["ramp_start"]
    ramp_end: float = _PAPER["ramp_end"]
    eps_warmup: float = _PAPER["eps_warmup"]
    overshoot: float = _PAPER["overshoot"]

    def __post_init__(self) -> None:
        if not callable(self.loss) and self.loss not in list(losses.MARGIN_LOSSES):
            raise UserError(f"train.loss must be {' or '.join(losses.MARGIN_LOSSES)}; got {self.loss!r}.")
        fields = {name: field for name, field in _FIELDS.items() if name != "loss"}
        checked = configs.override(configs.defaults(), {f: getattr(self, name) for name, f in fields.items()})
        for name, field in fields.items():
            object.__setattr__(self, name, checked[field])

    @classmethod
    def from_config(cls, config: ConfigDict, **changes: Any) -> "Recipe":
        """The recipe of a config.

        Args:
            config: from `lipnets.config.load`.
            changes: fields of the recipe that replace the config's.

        Example:
            >>> lipnets.training.Recipe.from_config(lipnets.config.load("quickstart"), lr=0.05).loss
            'soft'
        """
        return cls(**{name: config[field] for name, field in _FIELDS.items()} | changes)

    def optimizer(self, model: nn.Module, variables: Any, steps: int) -> optax.GradientTransformation:
        """AdamW with a cosine decay, for `variables["params"]`.

        Args:
            model: a model of `lipnets.models`, or a `layers.Sequential`.
            variables: all that `model.init` returns. Their shapes are enough.
            steps: the length of the run.

        Example:
            >>> model = lipnets.layers.Sequential([lipnets.layers.Bias()])
            >>> variables = model.init(jax.random.key(0), jnp.ones((1, 2)))
            >>> optimizer = lipnets.training.Recipe().optimizer(model, variables, steps=100)
            >>> state = optimizer.init(variables["params"])
        """
        decayed = [("scale",), *(layer.path for layer in head.head_layers(model.bind(variables).layers))]

        def decays(path: Any, _: Any) -> bool:
            names = tuple(entry.key for entry in path)
            return any(names[: len(start)] == start for start in decayed)

        adamw = optax.adamw(
            optax.cosine_decay_schedule(self.lr, steps),
            b2=0.99,
            eps=1e-10,
            weight_decay=self.weight_decay,
            mask=jax.tree.map_with_path(decays, variables["params"]),
        )

        def update(grads: Any, state: Any, params: Any = None) -> Any:
            updates, state = adamw.update(grads, state, params)
            return {**updates, "scale": self.scale_lr_ratio * updates["scale"]}, state

        return adamw if self.scale_lr_ratio == 1 else optax.GradientTransformation(adamw.init, update)

    def schedule(self, done: Array | float) -> dict[str, Array | float]:
        """The rate, p, lambda and a head's training eps, when the fraction `done` of the run is done.

        Example:
            >>> {name: round(float(x), 3) for name, x in lipnets.training.Recipe().schedule(0.0).items()}
            {'lr': 0.02, 'p': 8.0, 'lambda': 0.1, 'train_eps': 0.0}
        """
        ramped = schedules.ramp(done, self.ramp_start, self.ramp_end)
        return {
            "lr": optax.cosine_decay_schedule(self.lr, 1)(done),
            "p": schedules.exponent(ramped, self.p_start, self.p_end, self.p_rounded),
            "lambda": schedules.mixing(ramped, self.lambda0, self.lambda_ratio),
            "train_eps": self.overshoot * self.eps * schedules.warmup(done, self.eps_warmup),
        }

    def objective(
        self,
        model: nn.Module,
        variables: Any,
        x: Shaped[ArrayLike, "batch ..."],
        labels: losses.Labels,
        key: Array,
        done: Array | float,
        axis_name: str | None = None,
        train_eps: Array | None = None,
    ) -> tuple[Float[Array, ""], tuple[Any, Float[Array, "batch classes"]]]:
        """A batch's mean loss, and `(the new "batch_stats", the logits)`, for `jax.grad(has_aux=True)`.

        Args:
            model: a model of `lipnets.models`, or a `layers.Sequential`.
            variables: all that `model.init` returns.
            x: the examples, as `model.apply` takes them.
            labels: their class numbers.
            key: draws the masks. Use a new one in each step.
            done: the fraction of the run that is done, which sets p, lambda and a head's eps.
            axis_name: the `pmap` axis over which the batch is split, if any.
            train_eps: stands in for `overshoot * eps`, so that one compiled step serves several.

        Example:
            >>> model, key = lipnets.layers.Sequential([lipnets.layers.Bias()]), jax.random.key(0)
            >>> x, y = jnp.eye(2), jnp.arange(2)
            >>> recipe = lipnets.training.Recipe(theta=4.0, lambda0=0.0)
            >>> float(recipe.objective(model, model.init(key, x), x, y, key, done=0.0)[0])
            0.75
        """
        labels = jnp.asarray(labels)
        now = self.schedule(done)
        mode = Mode(True, now["p"], axis_name=axis_name)
        eps = self.overshoot * self.eps if train_eps is None else train_eps

        def forward(model: sequence.Chain, x: Array) -> tuple[Array, Array]:
            backbone, free = sequence.split_head(model.layers)
            if not free:
                logits = sequence.run(backbone, x, mode)
                if isinstance(self.loss, str):
                    theta = self.theta * head.stretch(backbone)
                    return logits, losses.MARGIN_LOSSES[self.loss](logits, labels, theta)
                return logits, per_example(self.loss, logits, labels)
            share = schedules.warmup(done, self.eps_warmup)
            if head.is_linear(free):
                limits = inputs.range if (inputs := getattr(model, "inputs", None)) else (-jnp.inf, jnp.inf)
                logits, worst = head.logits_and_worst_case(model.layers, x, mode, labels, eps * share, limits)
                q = FORGIVENESS * schedules.ramp(done, self.ramp_start, self.ramp_end)
                robust = losses.forgiving_cross_entropy(worst, labels, q)
            else:
                logits, gap = head.logits_and_gap(model.layers, x, mode, labels, eps, share)
                robust = losses.interval_hinge(logits, labels, gap[:, None])
            return logits, robust + per_example(self.loss, logits, labels) if callable(self.loss) else robust

        (logits, robust), updated = model.apply(
            variables,
            sequence.to_float(jnp.asarray(x)),
            method=forward,
            rngs={"dropout": key},
            mutable="batch_stats",
        )
        plain = losses.cross_entropy(variables["params"]["scale"] * logits, labels)
        loss = (now["lambda"] * plain + robust).mean()
        return loss, (updated.get("batch_stats", {}), logits)


_FIELDS = {f.name: f.name if f.name == "eps" else f"train.{f.name}" for f in dataclasses.fields(Recipe)}


def per_example(loss: Loss, logits: Array, labels: Array) -> Array:
    """A user's loss. One of another shape would broadcast into a wrong mean."""
    values = loss(logits, labels)
    shape = getattr(values, "shape", None)
    if shape != labels.shape or not jnp.issubdtype(values.dtype, jnp.floating):
        got = type(values).__name__ if shape is None else f"{values.dtype}{list(shape)}"
        raise UserError(
            f"loss(logits, labels) must give one float per example, shape [{len(labels)}]; got {got}. "
            "Leave the mean to the recipe."
        )
    return values
