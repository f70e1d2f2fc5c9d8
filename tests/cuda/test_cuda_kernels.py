"""What only the CUDA kernels can get wrong. tests/ops runs the shared suite on them as `emulated`."""

import re
from functools import partial

import cuda_emulation
import jax
import numpy as np
import pytest

from lipnets import ops
from lipnets.errors import UserError
from lipnets.ops import dispatch
from lipnets.training.schedules import ROUNDED_P


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    monkeypatch.setitem(dispatch.LOADERS, "emulated", cuda_emulation.load)
    monkeypatch.setenv("LIPNETS_BACKEND", "emulated")


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def value_and_gradients(layer, x, w, g):
    y, pull = jax.vjp(layer, x, w)
    return jax.device_get((y, *pull(g)))


def test_every_scheduled_power_has_the_right_chain():
    # Distances within 1 / p of each other, so that a wrong exponent shows in the gradient.
    for p in np.float64([*ROUNDED_P, 2048]):
        x = np.float32([[1, -1 + 1 / p, 1 - 0.5 / p, 0]])
        y, dx, _ = value_and_gradients(lambda x, w, p=p: ops.lp_distance(x, w, p), x, 0 * x, x[:, :1])
        norm = np.linalg.norm(np.float64(x[0]), p)
        np.testing.assert_allclose(y, [[norm]], rtol=1e-6)
        np.testing.assert_allclose(dx, np.sign(x) * (np.abs(x) / norm) ** (p - 1), rtol=1e-6 * p)


def test_a_difference_cannot_cancel_the_offset_of_a_chain():
    x = np.float32([[1, -(2.0**-60)]])
    _, dx, _ = value_and_gradients(lambda x, w: ops.lp_distance(x, w, 8), x, 0 * x, x[:, :1])
    np.testing.assert_allclose(dx, [[1, 0]], atol=1e-6)


@pytest.mark.parametrize("k", [10, 23])
@pytest.mark.parametrize("sparse", [False, True])
def test_rows_long_enough_for_spans_of_several_slabs(sparse, k):
    x, w = (np.round(8 * array) for array in normal((3, 2801), (5, 2801)))
    x[0, -11:], x[1, :11] = 90, 90  # all winners in the ragged last span, or in the first
    c = 0.9 ** np.arange(k) / (0.9 ** np.arange(k)).sum()
    d = np.float64(x)[:, None] - w[None]
    order = np.argsort(-np.abs(d), axis=2, kind="stable")[..., :k]
    slopes = np.zeros_like(d)
    np.put_along_axis(slopes, order, c[None, None], axis=2)
    slopes *= np.sign(d)

    layer = partial(ops.sparse_sort_distance, index=np.indices(w.shape)[1]) if sparse else ops.sort_distance
    y, dx, dw = value_and_gradients(partial(layer, rho=0.9, k=k), x, w, np.ones((3, 5), "f"))
    np.testing.assert_allclose(y, (slopes * d).sum(axis=2), rtol=ops.sort_rounding(0.9, k, 2801))
    np.testing.assert_array_equal(layer(x, w, rho=0.9, k=k), y)
    np.testing.assert_allclose(dx, slopes.sum(axis=1), atol=1e-6)
    np.testing.assert_allclose(dw, -slopes.sum(axis=0), atol=1e-6)


def test_no_bit_depends_on_the_order_of_blocks_and_threads():
    # Several copies of dw, and several chunks in each split of the neurons.
    x, w, g = normal((66, 40), (530, 40), (66, 530))
    index = np.random.default_rng(1).integers(20, size=(530, 7))

    def layer(x, w):
        y = ops.sort_distance(x, w, 0.5, k=2) + ops.sparse_sort_distance(x, w[:, :7], index, 0.5, k=2)
        for p in 8, np.inf:
            y += ops.lp_distance(x, w, p) + ops.sparse_lp_distance(x, w[:, :7], index, p)
        return y

    forwards = value_and_gradients(layer, x, w, g)
    with cuda_emulation.settings(backwards=True) as state:
        backwards = value_and_gradients(layer, x, w, g)
        assert state.counts.launches
    for first, second in zip(forwards, backwards, strict=True):
        assert np.isfinite(first).all()
        np.testing.assert_array_equal(first, second)


def float64_lp(x, w, p, g):
    d = np.float64(x)[:, None] - w[None]
    t = np.abs(d) / np.abs(d).max(axis=2, keepdims=True)
    sums = (t**p).sum(axis=2, keepdims=True)
    terms = g[..., None] * np.sign(d) * t ** (p - 1) * sums ** (1 / p - 1)
    return np.abs(d).max(axis=2) * sums[..., 0] ** (1 / p), terms.sum(axis=1), -terms.sum(axis=0)


@pytest.mark.parametrize("p", [1.5, 8, 20.5, 96, 255, 1000])
@pytest.mark.parametrize("kind", ["plain", "outlier", "hidden maximum", "many just below"])
@pytest.mark.parametrize("sparse", [False, True])
def test_skipping_loses_nothing(sparse, kind, p):
    x, w, g = normal((33, 600), (5, 600), (33, 5))
    x /= 4
    if kind == "outlier":  # it alone sets the ranges
        x[3] *= 1e4
    if kind == "hidden maximum":  # sample 0 leads every lane's guess away from the other samples' maxima
        x, w = x / 100, w / 100
        x[0, :32], x[1:, 40] = 100, 50
    if kind == "many just below":  # each is negligible by itself
        x, w = np.full_like(x, 2 ** (-26 / p)), 0 * w
        x[:, 77] = 1
    layer = partial(ops.sparse_lp_distance, index=np.indices(w.shape)[1]) if sparse else ops.lp_distance
    actual = value_and_gradients(partial(layer, p=np.float32(p)), x, w, g)
    y, *gradients = float64_lp(x, w, p, g)
    np.testing.assert_allclose(actual[0], y, rtol=3e-6)
    for found, right in zip(actual[1:], gradients, strict=True):
        np.testing.assert_allclose(found, right, atol=(3e-6 + 4e-7 * p) * np.abs(right).max())


@pytest.mark.parametrize("p", [8, 20.5])
def test_an_input_with_thousands_of_readers_and_one_with_none(p):
    # Two copies of dw for three tiles, so a warp also sums over tiles.
    x, w, g = normal((70, 3), (3, 1101), (70, 3))
    index = np.tile(np.random.default_rng(1).random(1101) < 0.1, (3, 1)).astype(int)
    actual = value_and_gradients(partial(ops.sparse_lp_distance, index=index, p=np.float32(p)), x, w, g)
    y, listed, dw = float64_lp(x[:, index[0]], w, p, g)
    for found, right in zip(actual, (y, listed @ np.eye(3)[index[0]], dw), strict=True):
        np.testing.assert_allclose(found, right, atol=2e-5 * np.abs(right).max())


def test_a_large_p_executes_far_fewer_instructions():
    x, w, g = normal((32, 1024), (256, 1024), (32, 256))
    counts = []
    for p in 2.5, 100.5:
        with cuda_emulation.settings(counting=True) as state:
            value_and_gradients(lambda x, w, p=p: ops.lp_distance(x, w, np.float32(p)), x / 4, w, g)
            counts.append(state.counts.instructions)
    assert counts[1] < counts[0] / 3


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (rb"bar\.sync\s+0;", b"", "race in shared memory"),
        (rb"bar\.warp\.sync\s+-1;", b"", "race in shared memory"),
        (rb"(st\.global\.f32\s+\[%rd\d+)\]", rb"\1+4]", "out of bounds"),
        (rb"(ld\.global\.v4\.f32.*%rd\d+)\]", rb"\1+4]", "misaligned"),
        (rb"add\.rn\.f32", b"add.f32", "not emulated"),
    ],
)
def test_the_emulation_exposes_faults(old, new, fault):
    x, w, g = normal((2, 70), (300, 70), (2, 300))
    wrong = re.sub(old, new, cuda_emulation.ptx())
    with cuda_emulation.settings(wrong), pytest.raises(Exception, match=fault):
        value_and_gradients(lambda x, w: ops.lp_distance(x, w, 8), x, w, g)


def test_shard_map_sums_the_gradient_of_shared_weights():
    x, w = normal((4, 9), (3, 9))
    mesh, spec = jax.sharding.Mesh(jax.devices("cpu")[:2], "batch"), jax.sharding.PartitionSpec

    def layer(x, w):
        index = np.arange(27).reshape(3, 9) % 5
        y = ops.sparse_lp_distance(x, w, index, 8) + ops.sparse_sort_distance(x, w, index, 0.3)
        return y + ops.lp_distance(x, w, 8, keep_in=np.array([[0, 4, 2]])) + ops.sort_distance(x, w, 0.3)

    sharded = jax.shard_map(layer, mesh=mesh, in_specs=(spec("batch"), spec()), out_specs=spec("batch"))
    gradients = [jax.jit(jax.grad(lambda w, f=f: f(x, w).sum()))(w) for f in (sharded, layer)]
    np.testing.assert_allclose(*gradients, atol=1e-5)


def test_an_axis_too_long_for_the_kernels_is_refused():
    x, w = jax.ShapeDtypeStruct((2**30, 1), "float32"), np.zeros((1, 1))
    with pytest.raises(UserError, match="Split the arrays"):
        jax.eval_shape(lambda x: ops.sort_distance(x, w, 0.0), x)


def test_a_sparse_layer_with_too_many_weights_to_sort_is_refused():
    w, index = (jax.ShapeDtypeStruct((2**15, 2**15), dtype) for dtype in ("float32", "int32"))
    gradient = jax.grad(lambda w, index: ops.sparse_lp_distance(np.zeros((1, 1)), w, index, 8).sum())
    with pytest.raises(UserError, match="Split the layer"):
        jax.eval_shape(gradient, w, index)
