"""A model works wherever a Flax `Dense` does, and gives the numbers of one device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from lipnets import InputSpec, models, ops

KEY = jax.random.key(0)
# A device's 40 samples straddle the sub-batches of 32.
X = np.random.default_rng(0).random((80, 4, 4, 1), np.float32)
SIZES = {"width": 8, "depth": 2, "head_width": 4, "kernel": 3, "stride": 1, "group_size": 8}
VARIANTS = {name: (name, {}) for name in models.MODELS} | {"sparse": ("sortnet", {"fan_in": 3, "depth": 3})}
QUICK = ("sortnet", "conv_sortnet_mlp", "sparse", "groupsort")
ALL = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in VARIANTS]


def build(variant, x=X):
    name, settings = VARIANTS[variant]
    model = models.create(name, 3, InputSpec(x.shape[1:]), **SIZES | settings)
    variables = jax.device_get(jax.jit(model.init)(KEY, x))

    def loss(params, x, axis_name=None):
        options = {"train": True, "p": 8.0, "axis_name": axis_name, "rngs": {"dropout": jax.random.key(1)}}
        logits, _ = model.apply(variables | {"params": params}, x, mutable="batch_stats", **options)
        return jnp.sin(logits).sum()

    def everything(params, x):
        def infer(x):
            return model.apply(variables | {"params": params}, x)

        return jax.value_and_grad(loss, (0, 1))(params, x), infer(x), jax.grad(lambda x: infer(x).sum())(x)

    return model, variables, loss, everything


def assert_close(actual, expected, atol=2e-4):
    for a, b in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=atol)


def mesh_of(kind):
    return jax.make_mesh((2,), ("batch",), axis_types=(kind,))


def run_without_gathering(function, *arguments):
    compiled = function.lower(*arguments).compile()
    assert not re.findall(r"\S+ all-gather(?:-start)?\(", compiled.as_text())
    return compiled(*arguments)


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.slow_except("^sortnet")
def test_a_sharded_batch_stays_split(variant):
    _, variables, loss, everything = build(variant)
    params, expected = variables["params"], jax.jit(everything)(variables["params"], X)
    automatic = jax.jit(everything, in_shardings=(None, NamedSharding(mesh_of(AxisType.Auto), P("batch"))))
    assert_close(run_without_gathering(automatic, params, X), expected)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        assert_close(
            run_without_gathering(jax.jit(everything), params, jax.device_put(X, P("batch"))), expected
        )

        @jax.shard_map(in_specs=(P(), P("batch")), out_specs=P())
        def manual(params, x):
            return jax.lax.psum(loss(params, x, "batch"), "batch")

        found = jax.jit(jax.value_and_grad(manual, (0, 1)))(params, jax.device_put(X, P("batch")))
        assert_close(found, expected[0])


@pytest.mark.slow
def test_a_full_sort_in_blocks_stays_split(monkeypatch):
    monkeypatch.setattr("lipnets.layers.full_sort.CPU_BLOCK", 1000)
    _, variables, loss, _ = build("general_sortnet")
    step = jax.jit(jax.value_and_grad(loss))
    for kind in AxisType.Auto, AxisType.Explicit:
        split = jax.device_put(X, NamedSharding(mesh_of(kind), P("batch")))
        assert_close(run_without_gathering(step, variables["params"], split), step(variables["params"], X))


@pytest.mark.parametrize("backend", ["", "xla"])
@pytest.mark.parametrize("rows", [16, pytest.param(64, marks=pytest.mark.slow)])
@pytest.mark.slow_except("-$")
def test_shares_within_a_sub_batch_or_of_whole_ones(rows, backend, monkeypatch):
    monkeypatch.setenv("LIPNETS_BACKEND", backend)
    _, variables, loss, _ = build("sortnet")
    step = jax.jit(jax.value_and_grad(loss))
    expected = step(variables["params"], X[:rows])
    for kind in AxisType.Auto, AxisType.Explicit:
        split = jax.device_put(X[:rows], NamedSharding(mesh_of(kind), P("batch")))
        assert_close(run_without_gathering(step, variables["params"], split), expected)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_weights_may_be_sharded_and_the_batch_whole(kind):
    model, variables, _, _ = build("sortnet")
    with jax.set_mesh(mesh_of(kind)):
        placed = jax.tree.map(
            lambda v: jax.device_put(v, P(None, "batch") if v.ndim == 2 else P()), variables
        )
        logits = jax.jit(model.apply)(placed, X[:5])
    assert_close(logits, model.apply(variables, X[:5]))


@pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=() if name == "sortnet" else pytest.mark.slow) for name in VARIANTS]
)
@pytest.mark.slow
def test_forward_mode_and_second_derivatives(variant):
    _, variables, loss, _ = build(variant)
    rng = np.random.default_rng(1)
    point = variables["params"], X[:6]
    along = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), point)

    def slope(point):
        return sum(map(jnp.vdot, *map(jax.tree.leaves, (jax.grad(loss, (0, 1))(*point), along))))

    def forward_slope(point):
        return jax.jvp(loss, point, along)[1]

    assert_close(jax.jit(forward_slope)(point), jax.jit(slope)(point))
    forward_over_reverse = jax.jit(lambda: jax.jvp(jax.grad(loss, (0, 1)), point, along)[1])()
    assert any(leaf.any() for leaf in jax.tree.leaves(forward_over_reverse))
    for first in slope, forward_slope:
        assert_close(jax.jit(jax.grad(first))(point), forward_over_reverse, atol=5e-3)


@pytest.mark.slow
def test_the_hessian_of_an_lp_distance_is_the_textbooks():
    x, w = np.float32([0.5, -1, 2]), np.float32([[1, 1, 1]])
    d, p = np.float64(x - w[0]), 3
    norm = (abs(d) ** p).sum() ** (1 / p)
    slopes = np.sign(d) * (abs(d) / norm) ** (p - 1)
    expected = (p - 1) / norm * (np.diag((abs(d) / norm) ** (p - 2)) - np.outer(slopes, slopes))
    for outer in jax.jacfwd, jax.jacrev:
        for inner in jax.jacfwd, jax.jacrev:
            hessian = jax.jit(outer(inner(lambda x: ops.lp_distance(x[None], w, p)[0, 0])))(x)
            np.testing.assert_allclose(hessian, expected, atol=1e-5)


def test_a_model_trains_inside_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind new releases of JAX

    model, _, _, _ = build("sparse")
    module = nnx.bridge.lazy_init(nnx.bridge.ToNNX(model, rngs=nnx.Rngs(0, dropout=1)), X)
    optimizer = nnx.Optimizer(module, optax.adam(0.05), wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        def loss(module):
            return (module(X, train=True, p=8.0, mutable=["batch_stats"]) ** 2).mean()

        value, grads = nnx.value_and_grad(loss)(module)
        optimizer.update(module, grads)
        return value

    losses = [float(step(module, optimizer)) for _ in range(20)]
    assert losses[-1] < 0.5 * losses[0]
    assert np.isfinite(module(X)).all()
