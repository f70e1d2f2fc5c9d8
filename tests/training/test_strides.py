import numpy as np
import pytest
from training_runs import metrics, train, weights, write_bars

from lipnets.training import strides


def test_calls_cover_every_step_and_stop_at_each_epoch_and_stage():
    calls = list(strides.parts([range(3, 12), range(12, 25)], 10, 4))
    assert [step for call in calls for step in call] == list(range(3, 25))
    assert [call.stop for call in calls] == [7, 10, 12, 16, 20, 24, 25]
    assert list(strides.parts([range(10, 20)], 10, 16)) == [range(10, 20)]


def test_several_steps_in_a_call_train_as_single_steps_do(tmp_path, monkeypatch):
    data, chosen, longest = write_bars(tmp_path / "bars.npz"), [], strides.longest
    monkeypatch.setattr(strides, "longest", lambda *args: chosen.append(longest(*args)) or chosen[-1])
    assert train(tmp_path / "several", data) == 0
    assert chosen == [4]
    monkeypatch.setattr(strides, "longest", lambda *_: 1)
    assert train(tmp_path / "single", data) == 0
    for ours, theirs in zip(metrics(tmp_path / "several"), metrics(tmp_path / "single"), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    ours, theirs = weights(tmp_path / "several"), weights(tmp_path / "single")
    for name in ours:
        np.testing.assert_allclose(*(np.frombuffer(w[name], np.float32) for w in (ours, theirs)), atol=1e-3)
