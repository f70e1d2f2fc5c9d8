"""Vote models of format version 2 must open in every release. Never write them again."""

from pathlib import Path

import numpy as np
import pytest

import lipnets

STORED = Path(__file__).parent / "format2"


@pytest.mark.parametrize("name", ["votes_attributes", "votes_structure"])
def test_a_stored_vote_model_gives_the_same_answers(name):
    model, stored = lipnets.load(STORED / f"{name}.npz"), dict(np.load(STORED / "vote_outputs.npz"))
    edges, given = stored["edges"], {"attributes": stored["x"]} if model.reads_attributes else {}
    np.testing.assert_allclose(model.outputs(edges, **given), stored[f"{name} outputs"], atol=1e-9)
    assert model.flips(edges, **given).tolist() == stored[f"{name} flips"].tolist()
    assert model.predict(edges, **given) == dict(enumerate(["red"] * 3 + [7] * 3))
