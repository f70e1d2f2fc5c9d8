"""Losses, schedules, batches and augmentation against values worked out by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lipnets.training import batches, losses, schedules
from lipnets.training.augmentation import augment

LOGITS, LABELS = jnp.float32([[3, 1, 0], [1, 0.5, 0], [0, 1, -1]]), jnp.int32([0, 0, 0])


def test_the_hinge_counts_a_wrong_example_as_one_and_gives_it_no_gradient():
    np.testing.assert_allclose(losses.hinge(LOGITS, LABELS, 2.0), [0, 0.75, 1])
    grads = jax.grad(lambda z: losses.hinge(z, LABELS, 1.0).sum())(LOGITS)
    np.testing.assert_allclose(grads, [[0, 0, 0], [-1, 1, 0], [0, 0, 0]])


def test_the_soft_hinge():
    expected = math.log(1 + math.exp(7.5) + math.exp(5)) / 10
    assert losses.soft_hinge(LOGITS, LABELS, 2.0)[1] == pytest.approx(expected)


def test_the_interval_hinge_skips_wrong_examples():
    gaps = jnp.float32([[jnp.inf, 1.5, 2], [jnp.inf, 0.3, -0.5], [jnp.inf, -2, 0]])
    np.testing.assert_allclose(losses.interval_hinge(LOGITS, LABELS, gaps), [0, 1.5, 0])


def test_p_and_lambda_follow_the_ramp():
    ramped = schedules.ramp(jnp.float32([0, 0.25, 0.5, 0.75, 1]), 0.25, 0.75)
    np.testing.assert_allclose(
        schedules.exponent(ramped, 8, 1000, False), [8, 8, 8000**0.5, np.inf, np.inf], 1e-6
    )
    np.testing.assert_allclose(schedules.mixing(ramped, 0.1), [0.1, 0.1, 0.01, 0.001, 0.001], 1e-6)
    rounded = jax.vmap(lambda r: schedules.exponent(r, 8, 1000, True))(jnp.linspace(0, 0.999, 500))
    assert sorted(set(rounded.tolist())) == [*(m << e for e in range(1, 8) for m in (4, 5, 6, 7)), 1024]


def test_eps_warms_up_as_a_quartic_and_then_a_line():
    share = schedules.warmup(jnp.float32([0, 0.1, 0.2, 0.35, 0.5, 1]), 0.5)
    np.testing.assert_allclose(share, [0, 0.2**4 / 0.1792, 1 / 7, 4 / 7, 1, 1], 1e-5)
    assert schedules.warmup(jnp.float32(0), 0) == 1


def test_an_epoch_repeats_no_example_and_epochs_differ():
    first, second = (
        np.concatenate([batches.batch_indices(0, s + 3 * e, 14, 4) for s in range(3)]) for e in (0, 1)
    )
    assert len(set(first)) == len(set(second)) == 12
    assert first.tolist() != second.tolist()
    assert sorted(batches.batch_indices(0, 5, 3, 6)) == [0, 0, 1, 1, 2, 2]


def test_prefetching_keeps_the_order_and_a_bounded_lead():
    asked = []
    stream = batches.prefetch(lambda step: asked.append(step) or step, range(50), ahead=3)
    assert next(stream) == 0
    assert len(asked) <= 4
    assert list(stream) == list(range(1, 50))


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_every_edge_padded_crop_and_nothing_else(flip):
    image = np.arange(12, dtype=np.uint8).reshape(3, 4, 1)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    crops = [padded[i : i + 3, j : j + 4] for i in range(3) for j in range(3)]
    expected = {crop.tobytes() for crop in crops} | {crop[:, ::-1].tobytes() for crop in crops if flip}
    out = augment(jax.random.key(0), jnp.repeat(image[None], 200, axis=0), jnp.arange(200), 1, flip)
    assert {crop.tobytes() for crop in np.asarray(out)} == expected
