import numpy as np
import pytest
from scipy import special

import lipnets
from lipnets import UserError
from lipnets.testing import smallest_entry

X = np.random.default_rng(0).random((4000, 3), np.float32)


def test_the_temperature_behind_the_labels_is_found_and_stored(tmp_path):
    noise = np.random.default_rng(1).gumbel(size=X.shape)
    labels = (-X / 0.2 + noise).argmax(axis=1)  # drawn from softmax(-x / 0.2)
    plain = smallest_entry(3)
    plain.fit_temperature(X, labels).save(tmp_path / "m.npz")
    fitted = lipnets.load(tmp_path / "m.npz")
    assert fitted.temperature == pytest.approx(0.2, rel=0.05)
    assert plain.temperature is None
    np.testing.assert_allclose(fitted.probabilities(X), special.softmax(-X / 0.2, axis=1), atol=0.02)
    assert np.array_equal(fitted.logits(X), plain.logits(X))


@pytest.mark.parametrize(("scale", "used"), [(4.0, 4.0), (-2.0, 1.0)])
def test_without_one_the_learned_scale_is_used(scale, used):
    classifier = smallest_entry(3).replace(variables={"params": {"scale": scale}})
    np.testing.assert_allclose(classifier.probabilities(X), special.softmax(-used * X, axis=1), atol=1e-6)


def test_a_few_right_answers_do_not_make_it_certain():
    fitted = smallest_entry(2).fit_temperature([[0, 1]] * 5, [0, 0, 0, 0, -1])
    assert fitted.probabilities([[0, 1]])[0, 0] == pytest.approx(0.9, abs=1e-3)


def test_misuse():
    with pytest.raises(UserError, match="needs examples with labels"):
        smallest_entry(3).fit_temperature(X, None)
    for wrong in (0, -1, np.nan, "hot"):
        with pytest.raises(UserError, match="temperature must be"):
            smallest_entry(3).replace(temperature=wrong)
