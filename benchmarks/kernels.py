"""Every operation and back end, beside plain JAX autodiff and a dense layer of the same shape, in one run.

python benchmarks/kernels.py                                  # batch 128, 1024 x 1024, random numbers
python benchmarks/kernels.py --p schedule --peers none        # every p of the rounded schedule
python benchmarks/kernels.py --batch 512 --width 5120 --rho 0.3 --peers none
python benchmarks/kernels.py --fan-in 64 --peers none         # the sparse operations, wired at random
python benchmarks/kernels.py --model runs/mnist_cpu           # a trained layer and its real inputs
python benchmarks/kernels.py --peers torch                    # PyTorch's cdist and topk
"""

import argparse
import resource
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp
from timing import compare, machine

import lipnets
from lipnets import ops
from lipnets.ops.rounding import sort_weights
from lipnets.training.schedules import ROUNDED_P

RHO, K, RADIUS = 0.3, 10, 0.1

Calls = dict[str, Callable[[], Any]]


def with_gradients(layer: Callable[..., Array], argnums: tuple[int, ...] = (0, 1)) -> Callable[..., Any]:
    """A jitted function of `(x, w, g, *rest)` that runs the forward and the backward pass."""

    def weighted(x: Array, w: Array, g: Array, *rest: Any) -> Array:
        return jnp.vdot(layer(x, w, *rest), g)

    return jax.jit(jax.value_and_grad(weighted, argnums))


def dense(x: Array, w: Array) -> Array:
    return x @ w.T


def plain_lp(x: Array, w: Array, p: float) -> Array:
    d = jnp.abs(x[:, None] - w[None])
    if p == np.inf:
        return d.max(axis=2)
    largest = lax.stop_gradient(d.max(axis=2))
    return largest * jnp.sum((d / largest[..., None]) ** p, axis=2) ** (1 / p)


def plain_sort(x: Array, w: Array, rho: float) -> Array:
    d, c = jnp.abs(x[:, None] - w[None]), sort_weights(rho, K, w.shape[1])
    return lax.top_k(d, len(c))[0] @ c if rho else d.max(axis=2)


def torch_calls(x: Array, w: Array, g: Array) -> tuple[Callable[[float], Any], Callable[[], Any]]:
    import torch

    x, w, g = (torch.tensor(np.asarray(array)) for array in (x, w, g))

    def cdist(p: float) -> Any:
        inputs = [array.detach().requires_grad_() for array in (x, w)]
        return torch.autograd.grad(torch.cdist(*inputs, p=p), inputs, g)

    c = torch.tensor(sort_weights(RHO, K, w.shape[1]))
    return cdist, lambda: [(row - w).abs().topk(len(c)).values @ c for row in x]


def cases(x: Array, w: Array, options: argparse.Namespace) -> dict[str, Calls]:
    """For each operation, the dense layer that it is held against, our back end, and the peers."""
    rng = np.random.default_rng(1)
    g = jnp.asarray(rng.standard_normal((len(x), len(w)), np.float32))
    ours, peers = options.backend, options.peers
    backends = [ours, "xla"] if "xla" in peers else [ours]
    cdist, topk = torch_calls(x, w, g) if "torch" in peers else (None, None)

    def survivors(size: int) -> Array:
        kept = max(1, round((1 - options.rho) * size))
        return jnp.asarray([rng.permutation(size)[:kept] for _ in range(0, len(x), 32)])

    masks = {"keep_in": survivors(w.shape[1]), "keep_out": survivors(len(w))} if options.rho else {}
    prefix, weights, wiring = "", w, ()
    if options.fan_in:
        index = np.sort([rng.permutation(w.shape[1])[: options.fan_in] for _ in w])
        prefix, weights, wiring = "sparse_", jnp.take_along_axis(w, index, 1), (jnp.asarray(index),)
    lp_distance, sort_distance, bounds = (
        getattr(ops, prefix + name) for name in ("lp_distance", "sort_distance", "sort_distance_bounds")
    )
    lp = {b: with_gradients(partial(lp_distance, backend=b, **masks)) for b in backends}
    forward, training, attack = jax.jit(dense), with_gradients(dense), with_gradients(dense, (0,))
    box = x - RADIUS, x + RADIUS

    table: dict[str, Calls] = {}
    for p in options.p:
        calls: Calls = {"dense": partial(training, x, w, g)}
        calls |= {b: partial(lp[b], x, weights, g, *wiring, jnp.float32(p)) for b in backends}
        if "jax" in peers:
            calls["jax"] = partial(with_gradients(partial(plain_lp, p=p)), x, w, g)
        if cdist:
            calls["torch"] = partial(cdist, p)
        table[f"Lp and both gradients, p = {p:g}"] = calls

    for name, rho in ("max", 0.0), (f"top-{K}", RHO):
        sorts = {b: partial(sort_distance, rho=rho, k=K, backend=b) for b in backends}
        sorts |= {"jax": partial(plain_sort, rho=rho)} if "jax" in peers else {}
        table[name] = {"dense": partial(forward, x, w)}
        table[name] |= {b: partial(jax.jit(sort), x, weights, *wiring) for b, sort in sorts.items()}
        table[name] |= {"torch": topk} if topk and rho else {}
        table[f"{name} and dx"] = {"dense": partial(attack, x, w, g)} | {
            b: partial(with_gradients(sort, (0,)), x, weights, g, *wiring) for b, sort in sorts.items()
        }
        table[f"{name} bounds"] = {"dense": partial(forward, x, w)} | {
            b: partial(jax.jit(partial(bounds, rho=rho, k=K, backend=b)), *box, weights, *wiring)
            for b in backends
        }
    return table


def trained_layer(options: argparse.Namespace) -> tuple[Array, Array]:
    """The inputs and weights of one sort layer of a trained model, on test images."""
    from lipnets.data import load
    from lipnets.layers.distance import SortLayer

    classifier, seen = lipnets.load(options.model), []

    def record(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        output, layer = method(*args, **kwargs), context.module
        if isinstance(layer, SortLayer) and context.method_name == "forward":
            w = layer.get_variable("params", "weight")
            seen.append((layer.rows(args[0]).reshape(-1, w.shape[1]), jnp.asarray(w)))
        return output

    images = load(options.data, options.data_dir).test.images[: options.batch]
    with nn.intercept_methods(record):
        classifier.model.apply(classifier.variables, np.asarray(images))
    return seen[options.layer]


def powers(text: str) -> list[float]:
    if text == "schedule":
        return [*(float(p) for p in ROUNDED_P if 8 <= p <= 1024), np.inf]
    return [float(p) for p in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument(
        "--p", type=powers, default="8,16,20.5,64,150.5,1000,inf", help="a list, or: schedule"
    )
    parser.add_argument("--rho", type=float, default=0, help="drop this share of inputs and outputs in Lp")
    parser.add_argument("--fan-in", type=int, default=0, help="the inputs of a sparse neuron")
    parser.add_argument("--backend", default=None)
    parser.add_argument("--peers", type=lambda text: text.split(","), default="xla,jax", help="xla,jax,torch")
    parser.add_argument("--only", default="", help="only the operations whose name contains this")
    parser.add_argument("--seconds", type=float, default=0.3, help="time spent on each figure")
    parser.add_argument("--model", help="a run folder or model file to take the layer from")
    parser.add_argument("--layer", type=int, default=1, help="which of its sort layers, from 0")
    parser.add_argument("--data", default="mnist_sample", help="the data set that feeds it")
    parser.add_argument("--data-dir", default="")
    options = parser.parse_args()
    ours = options.backend = options.backend or ops.default_backend()
    if options.fan_in and {"jax", "torch"} & set(options.peers):
        parser.error("only xla is a peer of the sparse operations: add --peers xla or --peers none")

    if options.model:
        x, w = trained_layer(options)
    else:
        rng, shapes = np.random.default_rng(0), ((n, options.width) for n in (options.batch, options.width))
        x, w = (jnp.asarray(rng.standard_normal(shape, np.float32)) for shape in shapes)
    peers = [peer for peer in ("xla", "jax", "torch") if peer in options.peers and peer != ours]
    print(f"{machine()}\nbatch {len(x)}, {w.shape[1]} inputs, {len(w)} outputs\n")
    columns = ["Operation", f"{ours} ms", "dense ms", f"{ours} / dense", *(f"{p} / {ours}" for p in peers)]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for name, calls in cases(x, w, options).items():
        if options.only in name:
            t = compare(calls, options.seconds)
            cells = [name, f"{1e3 * t[ours]:.1f}", f"{1e3 * t['dense']:.1f}", f"{t[ours] / t['dense']:.2f}"]
            cells += [f"{t[peer] / t[ours]:.0f}" if peer in t else "" for peer in peers]
            print("| " + " | ".join(cells) + " |", flush=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"\npeak memory of the process: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
