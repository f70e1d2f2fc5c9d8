"""The search for a model. Most tests script the trials' verdicts, so that they compile nothing."""

import json

import numpy as np
import pytest

import lipnets
from lipnets import UserError, cli, data
from lipnets import config as configs
from lipnets.images.search import candidates, race, run, trials
from lipnets.images.selection import Selection
from lipnets.training.augmentation import Strengths, distort


def arrows(count=96, seed=0):
    """The class is the brighter half, so mirroring would destroy it."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    x = rng.integers(0, 100, (count, 4, 4, 1))
    return (x + 150 * (np.arange(4)[:, None] // 2 == y[:, None, None, None])).astype(np.uint8), y


@pytest.fixture
def script(monkeypatch):
    """`script.accuracy(candidate, steps)` stands in for training. `script.calls` lists the trials."""

    def train(self, candidate, examples, steps):
        script.calls.append((candidate, examples, steps))
        return candidate, steps

    def verdicts(model, examples, eps):
        script.scored.append(examples)
        return np.tile(np.arange(len(examples)) < script.accuracy(*model) * len(examples), (2, 1))

    script = type("Script", (), {"calls": [], "scored": [], "accuracy": lambda *_: 0.9})
    monkeypatch.setattr(trials.Trials, "train", train)
    monkeypatch.setattr(trials, "verdicts", verdicts)
    return script


def raced(dataset=None, own=(), journal=None, **fields):
    config = configs.load("custom", {"eps": 0.1} | fields)
    dataset = dataset or data.from_arrays(*arrows(600))
    return race.Race(config, own, dataset, {} if journal is None else journal, lambda: None).run()


def test_what_helps_is_taken_and_what_hurts_is_not(script):
    script.accuracy = lambda c, _: (
        0.6 + 0.2 * (c["model.depth"] == 1) + 0.1 * bool(c["data.light"]) - 0.2 * c["data.flip"]
    )
    chosen, selection = raced()
    assert (chosen["model.depth"], chosen["data.light"], chosen["data.flip"]) == (1, 0.6, False)
    assert chosen["data.crop"] == 1, "a tie goes to the augmentation"
    assert [row["model"] for row in selection[:2]] == ["constant", "linear"]
    assert [row["certified_accuracy"] for row in selection if row["chosen"]] == [pytest.approx(0.9, abs=0.01)]


def test_a_linear_model_that_catches_up_in_a_longer_run_wins(script):
    script.accuracy = lambda c, steps: 0.8 if c["model.depth"] else 0.79 if steps < 500 else 0.9
    assert raced()[0]["model.depth"] == 0


def test_the_user_s_settings_stay_in_every_trial(script):
    script.accuracy = lambda c, _: 0.9 - 0.2 * c["data.flip"]
    own = {"data.flip": True, "train.lr": 0.003, "train.epochs": 7, "data.warp": 0.0}
    chosen, _ = raced(own=own, **own)
    assert all(
        own.items() <= candidate.items() for candidate in (chosen, *(call[0] for call in script.calls))
    )


def test_small_sets_use_folds_that_part_no_group_and_no_copy(script):
    x, y = arrows(120)
    x[60:90] = x[:30]
    raced(data.from_arrays(x, y, groups=np.arange(120) // 3))
    assert len({held.images[:].tobytes() for held in script.scored}) == 3
    for (_, rest, _), held in zip(script.calls, script.scored, strict=True):
        assert len(rest) + len(held) == 120
        assert not np.isin(held.groups, rest.groups).any()
        assert not {image.tobytes() for image in held.images} & {image.tobytes() for image in rest.images}


def test_the_user_s_validation_data_scores_the_trials(script):
    x, y = arrows(900, seed=1)
    raced(data.from_arrays(*arrows(), validation=(x, y)))
    assert all((held.images[:] == x).all() for held in script.scored)


def test_effort_lengthens_the_runs_and_adds_models(script):
    (usual, few), (more, many) = raced(), raced(**{"train.effort": 2})
    assert more["train.epochs"] == 2 * usual["train.epochs"]
    assert many[1]["steps"] == pytest.approx(2 * few[1]["steps"], abs=1)
    assert {row["model"] for row in many} > {row["model"] for row in few}


def test_too_large_an_eps_is_named_with_the_scores_at_smaller_ones(script):
    script.accuracy = lambda c, _: 0.8 if c["eps"] < 0.03 else 0.5
    warning = raced()[1].warning()
    assert "eps 0.1 is too large" in warning
    assert "50.0% at 0.05, 80.0% at 0.025." in warning
    script.accuracy = lambda c, _: 0.5
    assert "no trial learned much" in raced()[1].warning()
    script.accuracy = lambda c, _: 0.8
    assert raced()[1].warning() is None


def test_a_resumed_search_repeats_no_trial(script):
    journal = {}
    whole, total = raced(journal=journal), len(script.calls)
    assert raced(journal=dict(list(journal.items())[:4])) == whole
    assert len(script.calls) == 2 * total - 4


def test_with_nothing_to_validate_on_the_model_is_linear(script):
    chosen, selection = raced(data.from_arrays(*arrows(2)))
    assert (chosen["model.depth"], selection, script.calls) == (0, [], [])


@pytest.mark.parametrize(
    ("fields", "due"),
    [
        ({}, True),
        ({"eps": 0.3, "data.flip": True, "train.lr": 0.01, "train.epochs": 3, "seed": 4}, True),
        *(
            ({field: value}, False)
            for field, value in (("model.width", 512), ("model.name", "sortnet"), ("model.pool", 2))
        ),
        *(
            ({field: value}, False)
            for field, value in (("train.init", "a.npz"), ("train.loss", "hinge"), ("train.theta", 1))
        ),
    ],
)
def test_naming_the_model_or_its_loss_turns_the_search_off(fields, due, tmp_path):
    config = configs.load("custom", fields)
    assert run.is_due(config, candidates.own_fields(config, fields), tmp_path) == due


def test_an_edited_config_file_counts_as_given():
    config = configs.load("custom")
    assert candidates.deciding(candidates.own_fields(config, ())) == []
    assert set(candidates.OPEN).isdisjoint(candidates.own_fields(config, ()))
    config.model.depth = 4
    assert candidates.deciding(candidates.own_fields(config, ())) == ["model.depth"]


@pytest.mark.parametrize(
    ("shape", "pools"),
    [((32, 32, 3), [1, 1, 2]), ((224, 224, 3), [4, 4, 14]), ((97, 97, 1), [1, 1, 1]), ((9,), [1, 1, 1])],
)
def test_pools_divide_the_image_and_leave_some_of_it(shape, pools):
    assert [option.change["model.pool"] for option in candidates.networks(shape, 100, 1)] == pools


def test_distortions_copy_pixels_and_do_nothing_at_strength_0():
    import jax

    x, key = np.random.default_rng(0).random((64, 5, 7, 2), np.float32), jax.random.key(0)

    def changed(*by):
        return np.asarray(distort(key, x, np.arange(64), Strengths(*by), (0.0, 1.0)))

    np.testing.assert_array_equal(changed(0, False, 0.0, 0.0), x)
    mirrored = (changed(0, True, 0.0, 0.0) == x[:, :, ::-1]).all(axis=(1, 2, 3))
    assert 16 < mirrored.sum() < 48
    assert all(
        np.isin(new, old).all() and (new != old).any()
        for new, old in zip(changed(3, True, 0.9, 0.0), x, strict=True)
    )
    lit = changed(0, False, 0.0, 0.5)
    gains = np.log(lit / x)[lit < 1]
    assert lit.max() == 1
    assert -0.501 < gains.min() < -0.4 < 0.4 < gains.max() < 0.501


@pytest.mark.parametrize("rows", [[{"model": "linear"}], "text", [3], 7])
def test_a_damaged_record_is_refused(rows):
    with pytest.raises(UserError, match="selection must be"):
        Selection(rows)


def test_a_whole_run_resumes_reports_and_ignores_its_test_split(tmp_path, capsys, monkeypatch):
    (x, y), (x_test, y_test) = arrows(), arrows(40, seed=1)
    np.savez(tmp_path / "a.npz", x=x, y=y, x_test=x_test, y_test=y_test)
    np.savez(tmp_path / "b.npz", x=x, y=y, x_test=255 - x_test[:7], y_test=y_test[:7])
    networks = [candidates.Option(candidates._network(depth, 8, 1), 0.5 * depth) for depth in (0, 1)]
    monkeypatch.setattr(candidates, "networks", lambda *_: networks)
    monkeypatch.setattr(race, "CLOSE", -1)

    def train(name, *more):
        flags = [f"--config.data.dir={tmp_path / name}.npz", "--config.eps=0.05", "--config.train.effort=0.1"]
        return cli.main(["train", "--config", "custom", "--workdir", str(tmp_path / name), *flags, *more])

    def stored(name, file):
        return json.loads((tmp_path / name / file).read_text())

    assert train("a") == 0
    report = stored("a", "report.json")
    assert min(report["certified_accuracy"], report["linear_certified_accuracy"]) > 0.9
    assert stored("a", "config.json")["config"]["data"]["flip"] is False
    assert "Linear model: " in capsys.readouterr().out

    real, budget = trials.verdicts, iter(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(trials, "verdicts", lambda *args: (next(budget), real(*args))[1])
        with pytest.raises((StopIteration, RuntimeError)):
            train("b")
    assert len(stored("b", "search.json")["trials"]) == 3
    assert train("b", "--config.data.flip=false") == 2
    assert "data.flip was left to the search" in capsys.readouterr().err
    assert train("b", "--config.model.width=8", "--config.train.effort=1") == 2
    assert train("b") == 0
    first, second = (lipnets.load(tmp_path / name) for name in "ab")
    assert first.selection == second.selection == report["selection"]
    np.testing.assert_array_equal(first.logits(x), second.logits(x))

    assert cli.main(["certify", str(tmp_path / "a"), "--no-radii", "--out", str(tmp_path / "out")]) == 0
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(words in page for words in ("Linear model<", "Constant answer<", "How the model was chosen"))


@pytest.mark.parametrize("validation", [0.25, arrows(20, seed=1)], ids=["share", "data"])
def test_fit_scores_its_validation_data_every_epoch(validation):
    rows, (x, y) = [], arrows()
    model = lipnets.fit(
        x, y, eps=0.05, width=4, depth=1, epochs=3, validation=validation, callbacks=[rows.append]
    )
    assert ["validation_certified_accuracy" in row for row in rows] == [True] * 3
    assert model.was_trained_on(x).sum() == (72 if validation == 0.25 else 96)
    assert model.calibrated
    assert model.selection == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": 0}, "effort must be above 0"),
        ({"effort": 3, "width": 8}, "model.width turns the search off"),
        ({"groups": [1, 2]}, "a group for each of the 96 examples"),
        ({"groups": [None] * 96}, "groups"),
        ({"validation": 1.5}, "fraction"),
        ({"validation": (1, 2, 3)}, "must be a pair"),
        ({"callbacks": print}, "callbacks must be"),
    ],
)
def test_mistakes_are_refused_before_any_trial(options, message, script):
    with pytest.raises(UserError, match=message):
        lipnets.fit(*arrows(), eps=0.1, **options)
    assert not script.calls
