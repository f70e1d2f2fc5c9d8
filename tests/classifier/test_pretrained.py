import json

import numpy as np
import pytest

import lipnets
from lipnets import cli
from lipnets.runs import folder

FILES = folder.pretrained_files()


def test_four_small_models_say_how_they_were_made():
    assert list(FILES) == ["cifar10", "cifar10_eps2", "mnist", "mnist_eps03"]
    assert sum(path.stat().st_size for path in FILES.values()) <= 10_000_000
    for name in FILES:
        model = lipnets.pretrained(name)
        assert model.inputs.check_eps(model.card["eps"]) == pytest.approx(model.config["eps"])
        assert model.card["seed"] == model.config["seed"]
        assert model.card.keys() >= {"commands", "clean_accuracy", "certified_accuracy", "credit"}
        assert model.model.fan_in
        assert not model.config["data"]["dir"]
        assert model.replace().card is None, "an edited copy has other scores"
    with pytest.raises(lipnets.UserError, match="There are cifar10, "):
        lipnets.pretrained("../mnist")


@pytest.mark.parametrize("name", ["mnist", "mnist_eps03"])
def test_a_sample_of_the_test_digits_bears_the_card_out(name):
    model, test = lipnets.pretrained(name), lipnets.data.load("mnist_sample").test
    result = model.certify(test.images[:500], test.labels[:500], model.card["eps"])
    assert result.certified_accuracy == pytest.approx(model.card["certified_accuracy"], abs=0.035)


def test_a_name_works_from_the_command_line_unless_a_run_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist").mkdir()  # as the data's folder would be
    test = lipnets.data.load("mnist_sample").test
    np.savez("digits.npz", x=test.images[:8], y=test.labels[:8])
    assert cli.main(["certify", "mnist", "--data", "digits.npz", "--no-radii"]) == 0
    (report,) = tmp_path.glob("pretrained-mnist-certify*/report.json")
    assert json.loads(report.read_text())["clean_accuracy"] == 1
    lipnets.testing.smallest_entry(2).save("mnist/model.npz")
    assert cli.main(["export", "mnist", "--out", "own.npz"]) == 0
    assert lipnets.load("own.npz").inputs.shape == (2,)
