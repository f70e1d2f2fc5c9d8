import logging
import sys

import jax
import numpy as np
import pytest
from jax import numpy as jnp
from ops_backends import backend, select  # noqa: F401

from lipnets import ops
from lipnets.errors import UserError
from lipnets.ops import cpu, deferred, dispatch, ffi

# ruff: noqa: F811

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((2, 5, 20), np.float32), RNG.standard_normal((7, 20), np.float32)
INDEX = RNG.integers(20, size=W.shape)
KEEP = np.array([[[3, 0, 19, 7]], [[1, 2, 9, 4]]])


def everything(backend):
    """All operations and both gradients, as a function of one batch and its mask."""

    def loss(x, w, keep):
        y = ops.lp_distance(x, w, 8, keep_in=keep, backend=backend)
        y += ops.sparse_lp_distance(x, w, INDEX, 8, keep_in=keep, backend=backend)
        y -= ops.sparse_sort_distance(x, w, INDEX, 0.3, backend=backend)
        return jnp.sum(y * ops.sort_distance(x, w, 0.3, backend=backend))

    def run(x, w, keep):
        bounds = ops.sort_distance_bounds(x, x + 1, w, 0.3, backend=backend)
        bounds += ops.sparse_sort_distance_bounds(x, x + 1, w, INDEX, 0.3, backend=backend)
        return jax.value_and_grad(loss, (0, 1))(x, w, keep), bounds

    return run


@pytest.mark.slow_except("cpu")
def test_vmap_and_pmap_agree_with_a_loop(backend):
    run = everything(backend)
    loop = [jax.jit(run)(x, W, keep) for x, keep in zip(X, KEEP, strict=True)]
    expected = jax.tree.map(lambda *each: np.stack(each), *loop)
    for mapped in jax.jit(jax.vmap(run, (0, None, 0))), jax.pmap(run, in_axes=(0, None, 0)):
        for actual, wanted in zip(*map(jax.tree.leaves, (mapped(X, W, KEEP), expected)), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


def test_threads_neither_deadlock_under_pmap_nor_change_a_bit(monkeypatch):
    backend = select("cpu-baseline", monkeypatch)
    x, w = RNG.standard_normal((2, 70, 300), np.float32), RNG.standard_normal((150, 300), np.float32)

    def run(x, p):
        y, pull = jax.vjp(lambda x, w: ops.lp_distance(x, w, p, backend=backend), x, w)
        return y, *pull(y)

    alone, together = jax.jit(run), jax.pmap(run, in_axes=(0, None))
    for p in [8.0, 100.0, np.inf]:
        expected = alone(x[1], p)
        for _ in range(5):
            for actual, wanted in zip(together(x, p), expected, strict=True):
                np.testing.assert_array_equal(np.asarray(actual)[1], wanted)
    assert np.float32(1e-38) / np.float32(4) > 0  # this thread still has its denormals


@pytest.mark.parametrize("backend", [None, "xla"])
def test_shard_map_sums_the_gradient_of_shared_weights(backend):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:2], "batch"), jax.sharding.PartitionSpec

    def layer(x, w):
        y = ops.sparse_lp_distance(x, w, INDEX, 8, backend=backend)
        return y + ops.lp_distance(x, w, 8, backend=backend) + ops.sort_distance(x, w, 0.3, backend=backend)

    sharded = jax.shard_map(layer, mesh=mesh, in_specs=(spec("batch"), spec()), out_specs=spec("batch"))
    x = X.reshape(10, 20)
    gradients = [jax.jit(jax.grad(lambda w, f=f: f(x, w).sum()))(W) for f in (sharded, layer)]
    np.testing.assert_allclose(*gradients, atol=1e-5)


def lowered(platform, function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def test_the_default_calls_the_kernels_on_a_cpu_and_only_there(monkeypatch):
    select("cpu-baseline", monkeypatch)
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    text = lowered("cpu", everything(None), X[0], W, KEEP[0])
    assert all(f"lipnets_cpu_{operation}" in text for operation in ops.backend.Backend._fields)
    assert "stablehlo.while" not in text
    assert "lipnets_cpu" not in lowered("tpu", everything(None), X[0], W, KEEP[0])


def test_the_plain_back_end_is_traced_only_where_it_runs(monkeypatch):
    select("cpu-baseline", monkeypatch)
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    traced, layer = [], ops.xla._layer
    monkeypatch.setattr(ops.xla, "_layer", lambda *args, **kwargs: traced.append(1) or layer(*args, **kwargs))
    x, w = X[0, :3], W + 1  # a shape that no other test has traced
    lowered("cpu", everything(None), x, w, KEEP[0])
    assert not traced
    lowered("tpu", everything(None), x, w, KEEP[0])
    assert traced


def test_deferred_tracing_changes_no_result(monkeypatch):
    monkeypatch.setitem(dispatch.LOADERS, "deferred", lambda: deferred.BACKEND)
    maps = [
        jax.pmap(jax.vmap(everything(name), (0, None, None)), in_axes=(0, None, 0))
        for name in ("deferred", None)
    ]
    results = [mapped(np.stack([X, X + 1]), W, KEEP) for mapped in maps]
    for actual, wanted in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def test_a_missing_function_leaves_its_whole_operation_to_plain_jax_and_warns_once(monkeypatch, caplog):
    select("cpu-baseline", monkeypatch)
    partial = cpu.load()._replace(lp_backward=None)
    monkeypatch.setitem(dispatch.LOADERS, "partial", lambda: partial)
    monkeypatch.setattr(logging.getLogger("lipnets"), "propagate", True)
    dispatch._warn_once.cache_clear()

    def gradient(x, backend="partial"):
        return jax.grad(lambda x: jnp.vdot(*(f(x, W, a, backend=backend) for f, a in operations)))(x)

    operations = (ops.lp_distance, 8), (ops.sort_distance, 0.3)
    text = lowered("cpu", gradient, X[0])
    assert "lipnets_cpu_lp" not in text
    assert "lipnets_cpu_sort_backward" in text
    np.testing.assert_allclose(gradient(X[0]), gradient(X[0], "cpu"), atol=1e-4)
    (warning,) = caplog.messages
    assert "partial back end has no lp_distance" in warning
    assert partial.missing() == ["lp_distance"]


def test_an_unwanted_gradient_is_not_computed(monkeypatch):
    backend = select("cpu-baseline", monkeypatch)

    def results(argnum):
        gradient = jax.grad(lambda x, w: ops.lp_distance(x, w, 8, backend=backend).sum(), argnum)
        lines = lowered("cpu", gradient, X[0], W).splitlines()
        return next(line for line in lines if "lipnets_cpu_lp_backward" in line).rpartition("->")[2].strip()

    assert results(0) == "(tensor<5x20xf32>, tensor<0xf32>)"
    assert results(1) == "(tensor<0xf32>, tensor<7x20xf32>)"


def test_xla_never_stores_all_pairs():
    x, w = jax.ShapeDtypeStruct((512, 1024), "float32"), jax.ShapeDtypeStruct((1024, 1024), "float32")
    gradient = jax.grad(lambda x, w: ops.lp_distance(x, w, 8, backend="xla").sum(), (0, 1))
    temporaries = jax.jit(gradient).lower(x, w).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < 4 * 512 * 1024 * 1024 / 20


def test_the_environment_forces_a_back_end(monkeypatch):
    monkeypatch.setenv("LIPNETS_BACKEND", "xla")
    assert ops.default_backend() == "xla"
    assert "lipnets_cpu" not in lowered("cpu", lambda x: ops.sort_distance(x, W, 0.0), X[0])
    monkeypatch.setenv("LIPNETS_BACKEND", "fast")
    with pytest.raises(UserError, match=r"LIPNETS_BACKEND 'fast'.*xla, cpu"):
        ops.default_backend()


def test_an_instruction_set_that_the_machine_lacks_is_refused(monkeypatch):
    select("cpu-baseline", monkeypatch)
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    monkeypatch.setenv("LIPNETS_CPU_ISA", "mmx")
    with pytest.raises(UserError, match=r"'mmx'.*baseline"):
        ops.sort_distance(X[0], W, 0.3)


@pytest.mark.parametrize("cause", ["not compiled", "another version"])
def test_without_usable_kernels_one_warning_says_how_to_get_them(cause, monkeypatch, caplog, tmp_path):
    select("cpu-baseline", monkeypatch)
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    monkeypatch.setattr(cpu, "_library", cpu._library.__wrapped__)
    monkeypatch.setattr(logging.getLogger("lipnets"), "propagate", True)
    dispatch._warn_once.cache_clear()
    with monkeypatch.context() as patch, jax.default_device(jax.devices("cpu")[0]):
        if cause == "not compiled":
            patch.setattr(sys, "path", [])
            patch.setattr(ffi, "__file__", str(tmp_path / "ffi.py"))
        else:
            patch.setattr(ffi, "INTERFACE_VERSION", -1)
        assert ops.default_backend() == ops.default_backend() == "xla"
        with pytest.raises(UserError, match=cause):
            ops.lp_distance(X[0], W, 2, backend="cpu")
    (warning,) = caplog.messages
    assert cause in warning
    assert "compiler" in warning


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.lp_distance(X, W, 2), r"x is \(2, 5, 20\)"),
        (lambda: ops.sort_distance(X[0], W.T, 0.3), r"w is \(20, 7\)"),
        (lambda: ops.lp_distance(X[0], W, 0.5), "at least 1"),
        (lambda: ops.lp_distance(X[0], W, np.nan), "at least 1"),
        (lambda: ops.lp_distance(X[0], W, "inf"), "at least 1"),
        (lambda: ops.lp_distance(X[0], W, [2, 3]), "one number"),
        (lambda: ops.lp_distance(X[0], W, 2, group_size=0), "group_size"),
        (lambda: ops.lp_distance(X[0], W, 2, keep_in=KEEP[0], group_size=2), "3 groups"),
        (lambda: ops.lp_distance(X[0], W, 2, keep_in=KEEP[0] > 0), "integer indices"),
        (lambda: ops.lp_distance(X[0], W, 2, keep_out=KEEP[0]), r"keep_out .* \[0, 7\)"),
        (lambda: ops.lp_distance(X[0], W, 2, backend="gpu"), "Unknown backend 'gpu'"),
        (lambda: ops.sort_distance(X[0], W, 1), "rho"),
        (lambda: ops.sort_distance(X[0], W, -0.1), "rho"),
        (lambda: jax.jit(lambda rho: ops.sort_distance(X[0], W, rho))(0.3), "not traced"),
        (lambda: ops.sort_distance(X[0], W, 0.3, k=0), "k must"),
        (lambda: ops.sort_distance_bounds(X[0], X[0, :1], W, 0.3), "one shape"),
        (lambda: jax.grad(lambda x: ops.sort_distance_bounds(x, x, W, 0)[0].sum())(X[0]), "no gradient"),
        (lambda: ops.sparse_lp_distance(X, W, INDEX, 2), r"x is \(2, 5, 20\)"),
        (lambda: ops.sparse_lp_distance(X[0], W, INDEX[:, :3], 2), r"w is \(7, 20\).*\(7, 3\)"),
        (lambda: ops.sparse_sort_distance(X[0], W, W, 0.3), "index is float32"),
        (lambda: ops.sparse_sort_distance(X[0, :, :9], W, INDEX, 0.3), r"index .* \[0, 9\)"),
        (lambda: ops.sparse_sort_distance_bounds(X[0], X[0, :1], W, INDEX, 0.3), "one shape"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_empty_arrays():
    assert ops.lp_distance(X[0, :0], W, 2).shape == ops.sort_distance(X[0, :0], W, 0.3).shape == (0, 7)
    assert ops.sort_distance_bounds(X[0], X[0], W[:0], 0.3).upper.shape == (5, 0)
    assert not ops.lp_distance(X[0], W, 2, keep_in=KEEP[0, :, :0]).any()
    assert ops.sparse_sort_distance(X[0], W[:, :0], INDEX[:, :0], 0.3).tolist() == [[0] * 7] * 5
