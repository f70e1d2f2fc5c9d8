"""The usual alternative: a small CNN trained on interval bounds (Gowal et al. 2018), on our data readers.

python benchmarks/ibp.py mnist --dir DIR --eps 0.1 --epochs 20 [--validation]

As Shi et al. (2021) advise, it has batch norms, and starts from weights that keep the intervals narrow.
Its certificates are plain float32 intervals, with no room for rounding.
"""

import argparse
import functools
import json
import math
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lipnets import data
from lipnets.inputs import parse_number
from lipnets.training import batches, losses, schedules
from lipnets.training.augmentation import augment

KERNEL, STRIDE = 4, 2


def initial(key, shape, channels, hidden, classes):
    side, sizes = shape[0], []
    for before, after in zip((shape[2], *channels), channels, strict=False):
        side, sizes = -(-side // STRIDE), [*sizes, (KERNEL, KERNEL, before, after)]
    sizes += [(side * side * channels[-1], hidden), (hidden, classes)]
    keys = jax.random.split(key, len(sizes))
    return [
        (
            jax.random.normal(k, size) * math.sqrt(2 * math.pi) / math.prod(size[:-1]),
            jnp.ones(size[-1]),
            jnp.zeros(size[-1]),
        )
        for k, size in zip(keys, sizes, strict=True)
    ]


def linear(x, w):
    if w.ndim == 2:
        return x.reshape(len(x), -1) @ w
    # A 4x4 convolution of stride 2, as a 2x2 one over blocks: strides have slow gradients on a CPU.
    batch, side = len(x), -(-x.shape[1] // 2) + 1
    margin = (1, 2 * side - x.shape[1] - 1)
    blocks = jnp.pad(x, ((0, 0), margin, margin, (0, 0))).reshape(batch, side, 2, side, -1)
    blocks = blocks.swapaxes(2, 3).reshape(batch, side, side, -1)
    w = w.reshape(2, 2, -1, w.shape[-1])
    return jax.lax.conv_general_dilated(
        blocks, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def worst_logits(params, spec, x, labels, eps, stats=None):
    """Upper bounds on `z[j] - z[label]`, and the batch norms' statistics: this batch's, unless given."""
    used = []
    lower, upper = ((jnp.clip(x + step, 0, 1) - jnp.array(spec.mean)) / spec.std for step in (-eps, eps))
    for layer, (w, gain, b) in enumerate(params[:-1]):
        center, radius = linear((upper + lower) / 2, w), linear((upper - lower) / 2, jnp.abs(w))
        rows = center.reshape(-1, len(b))
        used.append(stats[layer] if stats else (rows.mean(axis=0), jnp.sqrt(rows.var(axis=0) + 1e-5)))
        mean, std = used[-1]
        center, radius = (center - mean) * (gain / std) + b, radius * (jnp.abs(gain) / std)
        lower, upper = jax.nn.relu(center - radius), jax.nn.relu(center + radius)
    w, _, b = params[-1]
    w, b = w[None] - w.T[labels][:, :, None], b[None] - b[labels][:, None]
    worst = (((upper + lower)[..., None] * w + (upper - lower)[..., None] * jnp.abs(w)) / 2).sum(axis=1) + b
    return worst, used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--dir", default="")
    parser.add_argument("--eps", type=functools.partial(parse_number, name="eps"), default=0.1)
    parser.add_argument("--overshoot", type=float, default=1.5, help="train at this multiple of eps")
    parser.add_argument("--channels", type=int, nargs="+", default=[16, 32])
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--warmup", type=float, default=0.4, help="the share of the run in which eps rises")
    parser.add_argument("--crop", type=int, default=1)
    parser.add_argument("--flip", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="score a tenth of the training set instead")
    parser.add_argument("--workdir", type=Path, help="write the scores to report.json here")
    args = parser.parse_args()
    dataset = data.load(args.name, args.dir, validation=0.1 * args.validation)
    train, scored, spec = dataset.train, dataset.validation or dataset.test, dataset.spec
    steps = args.epochs * batches.steps_per_epoch(len(train), args.batch)
    rate = optax.warmup_cosine_decay_schedule(0, args.lr, steps // 50, steps)
    optimizer, key = optax.chain(optax.clip_by_global_norm(10), optax.adam(rate)), jax.random.key(args.seed)

    @jax.jit(donate_argnums=(0, 1))
    def update(params, state, images, labels, step):
        x = (
            augment(jax.random.fold_in(key, step), images, jnp.arange(len(images)), args.crop, args.flip)
            / 255
        )
        eps = args.overshoot * args.eps * schedules.warmup(step / steps, args.warmup)
        grads = jax.grad(
            lambda p: losses.cross_entropy(worst_logits(p, spec, x, labels, eps)[0], labels).mean()
        )
        updates, state = optimizer.update(grads(params), state)
        return optax.apply_updates(params, updates), state

    params = initial(key, spec.shape, args.channels, args.hidden, len(dataset.class_names))
    state, began = optimizer.init(params), time.monotonic()
    for step in range(steps):
        rows = batches.batch_indices(args.seed, step, len(train), args.batch)
        params, state = jax.block_until_ready(
            update(params, state, train.images[rows], train.labels[rows], step)
        )
    seconds, bound = time.monotonic() - began, jax.jit(worst_logits, static_argnums=1)
    rows = batches.batch_indices(args.seed, 0, len(train), min(len(train), 4096))
    _, stats = bound(
        params, spec, train.images[rows] / np.float32(255), train.labels[rows], args.overshoot * args.eps
    )

    def accuracy(eps):
        parts = np.array_split(np.arange(len(scored)), max(1, len(scored) // 500))
        worst = [
            bound(params, spec, scored.images[i] / np.float32(255), scored.labels[i], eps, stats)[0]
            for i in parts
        ]
        return ((np.concatenate(worst) >= 0).sum(axis=1) == 1).mean()

    clean, certified = accuracy(0.0), accuracy(args.eps)
    print(f"{seconds:.0f} s of training: {clean:.2%} clean, {certified:.2%} certified")
    if args.workdir:
        args.workdir.mkdir(parents=True, exist_ok=True)
        report = {"clean_accuracy": clean, "certified_accuracy": certified, "training_seconds": seconds}
        (args.workdir / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
