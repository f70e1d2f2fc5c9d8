"""Forward passes that share no code with lipnets: in exact rationals, and in float64 with intervals."""

import decimal
import functools
import math
from fractions import Fraction

import numpy as np

# tanh and square roots are irrational; 60 digits put their error far below anything that is compared.
DIGITS = decimal.Context(prec=60)


def rational(array):
    values = np.asarray(array)
    exact = [v if isinstance(v, Fraction) else Fraction(float(v)) for v in values.ravel()]
    return np.array(exact, object).reshape(values.shape)


def exact_tanh(x):
    if abs(x) < Fraction(1, 10**15):
        return x - x**3 / 3
    x = max(-200, min(200, x))
    power = Fraction(DIGITS.exp(DIGITS.divide(2 * x.numerator, x.denominator)))
    return (power - 1) / (power + 1)


def geometric(rho, k):
    weights = [(1 - rho) * rho**i for i in range(k)]
    return np.array([w / (1 - rho**k) for w in weights])


def sort_neurons(distances, rho, k):
    """The paper's literal `c @ sort(|x - w|)` along the last axis."""
    k = min(k, distances.shape[-1])
    return np.sort(distances, axis=-1)[..., ::-1][..., :k] @ geometric(rho, k)


def patches(layer, x):
    """One image's or signal's patches as [*positions, entries]."""
    k, s, pad = (np.broadcast_to(v, x.ndim - 1) for v in (layer.kernel, layer.stride, layer.padding))
    padded = np.zeros((*(x.shape[:-1] + 2 * pad), x.shape[-1]), x.dtype)
    padded[tuple(map(slice, pad, pad + x.shape[:-1]))] = x
    counts = (padded.shape[:-1] - k) // s + 1
    found = [padded[tuple(map(slice, s * at, s * at + k))].ravel() for at in np.ndindex(*counts)]
    return np.array(found).reshape(*counts, -1)


def exact_sort(layer, v, rows):
    return sort_neurons(abs(rows[..., None, :] - v["weight"]), Fraction(layer.rho), layer.k)


def exact_sparse(layer, v, rows):
    return sort_neurons(abs(rows[..., v["index"].astype(int)] - v["weight"]), Fraction(layer.rho), layer.k)


def exact_pool(side, x):
    return sum(x[i::side, j::side] for i in range(side) for j in range(side)) / side**2


def exact_weibull(layer, v, x):
    """The literal sum of differences of distribution functions, over the sum of their densities."""
    with decimal.localcontext(DIGITS):

        def number(value):
            return decimal.Decimal(value.numerator) / value.denominator

        total = density = 0
        for alpha, log_scale, mu in v["terms"].T:
            alpha, scale = (
                number(min(max(alpha, Fraction(1, 128)), 1)),
                number(min(max(log_scale, -4), 4)).exp(),
            )
            start = (decimal.Decimal(1) / 8) ** alpha
            end = (number(Fraction(layer.slope) * max(x - mu, 0)) / scale + decimal.Decimal(1) / 8) ** alpha
            total += (-start).exp() - (-min(end, decimal.Decimal(200))).exp()
            density += alpha * start * (-start).exp() * 8 / scale
        return Fraction(total / density)


# One example in, one out, by the layer's class name. `v` holds the layer's variables as rationals.
EXACT = {
    "Normalize": lambda layer, v, x: (x - rational(layer.mean)) / Fraction(layer.std),
    "AveragePool": lambda layer, v, x: exact_pool(layer.size, x),
    "MeanShift": lambda layer, v, x: x - v["mean"],
    "Bias": lambda layer, v, x: x + v["bias"],
    "Negate": lambda layer, v, x: -x,
    "Tanh": lambda layer, v, x: np.vectorize(exact_tanh, [object])(x),
    "Dense": lambda layer, v, x: v["weight"] @ x.ravel() / Fraction(DIGITS.sqrt(x.size)) + v["bias"],
    "LinearHead": lambda layer, v, x: (
        v["weight"] @ x.ravel() * min(Fraction(1, 8), 7 / Fraction(DIGITS.sqrt(x.size))) + v["bias"] / 8
    ),
    "Threshold": lambda layer, v, x: np.maximum(x * (-1) ** np.arange(x.shape[-1]) + v["bias"] / 8, 0),
    "Weibull": lambda layer, v, x: np.array([exact_weibull(layer, v, value) for value in x]),
    "SortDense": lambda layer, v, x: exact_sort(layer, v, x.ravel()),
    "SortConv": lambda layer, v, x: exact_sort(layer, v, patches(layer, x)),
    "SparseSort": lambda layer, v, x: exact_sparse(layer, v, x.ravel()),
    "SparseSortConv": lambda layer, v, x: exact_sparse(layer, v, patches(layer, x)),
    "Sequential": lambda layer, v, x: functools.reduce(lambda x, one: exact_layer(one, x), layer.layers, x),
    "Average": lambda layer, v, x: sum(exact_layer(b, x) for b in layer.branches) / len(layer.branches),
    "Residual": lambda layer, v, x: x + Fraction(layer.alpha) * (exact_layer(layer.branch, x) - x),
    "Concat": lambda layer, v, x: np.concatenate([exact_layer(b, x) for b in layer.branches], axis=-1),
}
EXACT["SortNet"] = EXACT["SortNetMLP"] = EXACT["Sequential"]


def own_variables(bound_layer, convert):
    arrays = (item for group in bound_layer.variables.values() for item in group.items())
    return {name: convert(array) for name, array in arrays if hasattr(array, "shape")}


def exact_layer(bound_layer, x):
    return EXACT[type(bound_layer).__name__](bound_layer, own_variables(bound_layer, rational), rational(x))


def exact_logits(model, variables, x):
    """The logits of one example, as rationals."""
    for layer in model.bind(variables).layers:
        x = exact_layer(layer, x)
    return x


def float64_gaps(model, variables, x, label, eps):
    """The paper's interval bounds on `z[label] - z[j]` for one image in [0, 1], with no slack."""
    lower, upper = np.clip(x - eps, 0, 1), np.clip(x + eps, 0, 1)
    layers = model.bind(variables).layers
    for layer in layers:
        kind, v = type(layer).__name__, own_variables(layer, lambda a: np.asarray(a, float))
        if kind in ("SortDense", "SparseSort"):
            read = v["index"].astype(int) if kind == "SparseSort" else slice(None)
            low, high = lower.ravel()[read], upper.ravel()[read]
            near = np.maximum(np.maximum(v["weight"] - high, low - v["weight"]), 0)
            far = np.maximum(high - v["weight"], v["weight"] - low)
            lower, upper = (sort_neurons(d, layer.rho, layer.k) for d in (near, far))
        elif kind == "Dense":
            w, b = v["weight"] / math.sqrt(lower.size), v["bias"]
            if layer is layers[-1]:
                w, b = w[label] - w, b[label] - b
            center, radius = w @ (upper + lower).ravel() / 2 + b, abs(w) @ (upper - lower).ravel() / 2
            lower, upper = center - radius, center + radius
        elif kind == "Normalize":
            lower, upper = ((side - np.array(layer.mean)) / layer.std for side in (lower, upper))
        elif kind == "Tanh":
            lower, upper = np.tanh(lower), np.tanh(upper)
        else:
            lower, upper = np.sort([EXACT[kind](layer, v, side) for side in (lower, upper)], axis=0)
    return np.delete(lower if kind == "Dense" else lower[label] - upper, label)
