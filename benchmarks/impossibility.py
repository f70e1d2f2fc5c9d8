"""Trains each family on the data of Theorems 3.5, 3.6 and 3.9, and draws the picture in docs/how_it_works.md.

python benchmarks/impossibility.py [--out runs/impossibility] [--picture docs/impossibility.png]
"""

import argparse
import functools
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

from lipnets import Classifier, InputSpec, constructions, models
from lipnets.io import files

DIMENSIONS = (2, 4, 8, 16, 32)
WIDTH, AFFINE_DEPTH = 64, 3
POOL, BATCH, STEPS = 1024, 32, 2000
FAMILIES = {  # with the learning rate
    "standard, abs": (
        functools.partial(models.StandardNet, width=WIDTH, depth=AFFINE_DEPTH, activation="abs"),
        0.02,
    ),
    "MaxMin": (functools.partial(models.MaxMinNet, width=WIDTH, depth=AFFINE_DEPTH), 0.02),
    "GroupSort, one group": (
        functools.partial(models.GroupSortNet, width=WIDTH, depth=2, group_size=WIDTH),
        0.02,
    ),
    "distance net": (functools.partial(models.DistanceNet, width=WIDTH, depth=2), 0.05),
    "SortNet, rho 0.1": (functools.partial(models.SortNet, width=WIDTH, depth=2, rho=0.1), 0.05),
    "general SortNet": (functools.partial(models.GeneralSortNet, depth=2, width=8), 0.03),
}
# The theorems' data grows as "d choose k", so the middle rank stops at 8 inputs.
RANKS = {"top": lambda d: 1, "middle": lambda d: d // 2 if d <= 8 else None}


def statistic(x: np.ndarray, k: int) -> np.ndarray:
    """The k-th largest input. On bits it is the threshold function, so one target serves both experiments."""
    return np.sort(x)[:, -k]


@jax.jit(static_argnums=(0, 1))
def train(model, rate, pool, targets):
    """Fits the outputs `(1 - target, target)`, under a loss that hardens into the worst error."""
    variables = model.init(jax.random.key(0), pool[:1])
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, STEPS), b2=0.99)
    wanted = jnp.stack([1 - targets, targets], axis=1)

    def loss(params, step):
        batch_key = jax.random.fold_in(jax.random.key(1), step)
        rows, done = jax.random.randint(batch_key, (BATCH,), 0, POOL), step / STEPS
        # The means stay at zero: batches this small and this alike would make them noisy.
        y = model.apply(variables | {"params": params}, pool[rows], p=8 * 125**done)
        sharpness = 50**done
        return jax.nn.logsumexp(sharpness * jnp.abs(y - wanted[rows])) / sharpness

    def update(carry, step):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, step), state)
        return (optax.apply_updates(params, updates), state), None

    start = (variables["params"], optimizer.init(variables["params"]))
    return variables | {"params": jax.lax.scan(update, start, jnp.arange(STEPS))[0][0]}


def measure(family: str, d: int) -> dict[str, dict[str, float]]:
    """By rank: the least certified radius on the Boolean data, and the worst error found on the cube."""
    make, rate = FAMILIES[family]
    # Centred inputs would start an abs activation as an even function, a minimum that training rarely leaves.
    model, results = make(2, inputs=InputSpec((d,), mean=(-0.5,))), {}
    for rank, choose in RANKS.items():
        if (k := choose(d)) is None:
            continue
        rng, (bits, labels) = np.random.default_rng(0), constructions.threshold_dataset(d, k)
        balanced = np.concatenate([np.resize(bits[labels == c], (POOL // 2, d)) for c in (0, 1)])
        classifier = Classifier(model, train(model, rate, balanced, statistic(balanced, k)))
        # The theorem is about the margin certificate; intervals may prove more.
        radius = np.where(classifier.predict(bits) == labels, classifier.radius(bits, "margin"), 0).min()

        pool = np.r_[balanced[::4], cube_points(rng, 3 * POOL // 4, d)]
        regressor = Classifier(model, train(model, rate, pool, statistic(pool, k)))
        fresh = np.r_[bits, cube_points(rng, 4096, d)]
        error = np.abs(regressor.logits(fresh)[:, 1] - statistic(fresh, k)).max()
        results[rank] = {"radius": float(radius), "error": float(error)}
    return results


def cube_points(rng: np.random.Generator, count: int, d: int) -> np.ndarray:
    """Corners and inner points of sub-cubes; on uniform points an order statistic is nearly constant."""
    ends, inner = rng.beta(0.5, 0.5, (2, count, 1)), rng.random((count, d))
    points = np.where(rng.random((count, 1)) < 0.5, inner, inner < rng.random((count, 1)))
    return np.float32(ends[0] + (ends[1] - ends[0]) * points)


def draw(results: dict[str, dict[int, dict]], path: Path) -> None:
    figure = Figure(figsize=(10, 7.4), layout="constrained")
    titles = (("OR", "majority"), ("maximum", "median"))
    for row, (panels, kind) in enumerate(zip(figure.subplots(2, 2), ("radius", "error"), strict=True)):
        for axes, rank, title in zip(panels, RANKS, titles[row], strict=True):
            sizes = [d for d in DIMENSIONS if RANKS[rank](d)]
            for family, by_size in results.items():
                axes.plot(sizes, [by_size[d][rank][kind] for d in sizes], marker="o", label=family)
            d = np.geomspace(sizes[0], sizes[-1])
            if kind == "radius":
                bounds = {"1/(2d), Theorem 3.5": 1 / (2 * d), "1/2, Proposition 3.2": np.full_like(d, 0.5)}
            else:
                maxmin = np.maximum(0.5 - 2 ** (AFFINE_DEPTH - 2) / d, 0)
                bounds = {"standard, Theorem 3.6": 0.5 - 0.5 / d, "MaxMin, Theorem 3.9": maxmin}
            lines = [
                axes.plot(d, y, style)[0] for y, style in zip(bounds.values(), ("k--", "k:"), strict=True)
            ]
            axes.legend(lines, bounds, fontsize=8)
            axes.set_xscale("log", base=2)
            axes.set_xticks(sizes, map(str, sizes))
            label = "least certified radius" if kind == "radius" else "worst error"
            axes.set(title=title, xlabel="d", ylabel=label, ylim=(-0.02, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/impossibility"), help="keeps finished cells")
    parser.add_argument("--picture", type=Path, help="by default, impossibility.png in --out")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[int, dict]] = {family: {} for family in FAMILIES}
    for family, d in itertools.product(FAMILIES, DIMENSIONS):
        path = args.out / f"{family} {d}.json"
        if not path.exists():
            files.write_json(path, {"ranks": measure(family, d)})
        results[family][d] = files.read_json(path)["ranks"]
        cells = (
            f"{rank}: radius {r['radius']:.3f}, error {r['error']:.3f}"
            for rank, r in results[family][d].items()
        )
        print(f"{family:<21} d = {d:<3}", "; ".join(cells), flush=True)
    draw(results, args.picture or args.out / "impossibility.png")


if __name__ == "__main__":
    main()
