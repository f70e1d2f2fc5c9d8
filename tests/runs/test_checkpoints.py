"""Checkpoints under odd paths, after damage and after a failed write."""

import asyncio
import errno
import gc
import itertools
import os
import shutil

import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import tensorstore

from lipnets import UserError
from lipnets.io import files
from lipnets.runs.checkpoints import Checkpoints
from lipnets.training.state import TrainState

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")

OCDBT = {"use_ocdbt": True}


def state_at(step):
    params = {"w": np.arange(6, dtype=np.float32).reshape(2, 3) + step}
    state = TrainState.create(apply_fn=None, params=params, tx=optax.identity(), batch_stats={}, totals={})
    return state.replace(step=np.array(step))


def saved(folder, *steps):
    checkpoints = Checkpoints(folder)
    for step in steps:
        checkpoints.save(state_at(step), {"history": [], "seconds": step + 0.5})
    return folder


def restored_step(folder):
    checkpoints = Checkpoints(folder)
    state, progress = checkpoints.restore(state_at(0))
    np.testing.assert_array_equal(state.params["w"], state_at(checkpoints.step).params["w"])
    assert progress["seconds"] == checkpoints.step + 0.5
    return checkpoints.step


@pytest.mark.parametrize("name", ["thesis [2026]", "a*b?{c,d}", "50%20 #1 |é:猫&x=1", "up/../down"])
def test_any_path_will_do(name, tmp_path):
    assert restored_step(saved(tmp_path / name, 1)) == 1


@pytest.mark.parametrize("name", ["back\\slash", os.fsdecode(b"caf\xe9")])
def test_a_path_that_will_not_do_is_refused_at_once(name, tmp_path):
    with pytest.raises(UserError, match="Choose another --workdir"):
        Checkpoints(tmp_path / name)


@pytest.mark.parametrize("name", ["plain", "thesis [2026]"])
def test_a_checkpoint_of_the_first_release_needs_no_digest_and_no_plain_path(name, tmp_path, monkeypatch):
    handler = ocp.PyTreeCheckpointHandler.__init__
    with monkeypatch.context() as patch:
        patch.setattr(ocp.PyTreeCheckpointHandler, "__init__", lambda self, **k: handler(self, **k | OCDBT))
        patch.setattr(Checkpoints, "_read", lambda *_: None)
        saved(tmp_path / name, 1)
    assert (tmp_path / name / "1/state/ocdbt.process_0").is_dir()
    (tmp_path / name / "1/progress/metadata").write_text(
        '{"format_version": 1, "history": [], "seconds": 1.5}'
    )
    assert restored_step(tmp_path / name) == 1


@pytest.mark.parametrize("damage", ["remove", "empty", "flip"])
def test_damage_to_any_file_is_harmless_or_leads_to_the_checkpoint_before(damage, tmp_path):
    whole, fell_back = saved(tmp_path / "whole", 1, 2, 3), set()
    for number, file in enumerate(path for path in sorted((whole / "3").rglob("*")) if path.is_file()):
        copy = shutil.copytree(whole, tmp_path / str(number))
        victim, content = copy / file.relative_to(whole), bytearray(file.read_bytes() or b" ")
        content[len(content) // 2] ^= 1
        victim.write_bytes(content if damage == "flip" else b"")
        if damage == "remove":
            victim.unlink()
        if restored_step(copy) == 2:
            fell_back.add(file.relative_to(whole / "3").as_posix())
            last = copy
    assert fell_back >= {"progress/metadata", "state/params.w/0.0", "state/step/0"}
    assert restored_step(saved(last, 3, 4)) == 4
    assert sorted(path.name[:9] for path in last.iterdir()) == ["3", "4", "damaged-3"]


def test_a_checkpoint_of_a_later_release_is_not_taken_for_a_damaged_one(tmp_path):
    (saved(tmp_path, 1, 2) / "2/progress/metadata").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade lipnets"):
        restored_step(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


def test_a_first_save_that_does_not_read_back_is_an_error(tmp_path, monkeypatch):
    read = files.read_json
    monkeypatch.setattr(files, "read_json", lambda path: read(path) | {"seconds": 9})
    with pytest.raises(OSError, match="does not read back"):
        saved(tmp_path, 1)


def test_writes_that_fail_after_the_first_log_nothing(tmp_path, monkeypatch, caplog):
    delays = itertools.count()

    async def full_disk(*args, **kwargs):
        # One write fails in each turn of the event loop, so some fail as it stops, and some never end.
        for _ in range(next(delays)):
            await asyncio.sleep(0)
        raise ValueError(f"Failed to write [os_error_code='{errno.ENOSPC}']")

    params = {f"w{index}": np.zeros(2, np.float32) for index in range(30)}
    state = TrainState.create(apply_fn=None, params=params, tx=optax.identity(), batch_stats={}, totals={})
    checkpoints = Checkpoints(tmp_path)
    monkeypatch.setattr(tensorstore, "open", full_disk)
    with pytest.raises(OSError, match="No space left"):
        checkpoints.save(state.replace(step=np.array(1)), {})
    del checkpoints
    gc.collect()  # asyncio reports a task when it is collected
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_a_template_may_depend_on_the_step(tmp_path):
    def template(step):
        return state_at(0).replace(params={"w": np.zeros((2, 3 if step == 1 else 5), np.float32)})

    state, _ = Checkpoints(saved(tmp_path, 1, 2)).restore(template)
    np.testing.assert_array_equal(state.params["w"], state_at(1).params["w"])
