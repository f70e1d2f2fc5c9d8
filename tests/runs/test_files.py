"""Files, and sets of files, are replaced whole or not at all."""

import errno
import os
from pathlib import Path

import pytest

from lipnets import UserError
from lipnets.io import files, ownership

NAMES = ("examples.csv", "report.html", "report.json")
OLD_TEXT, NEW_TEXT = (f"{age}\n{ownership.MARK}" for age in ("old", "new"))
OLD = dict.fromkeys((*NAMES, "mine.txt"), OLD_TEXT)


@pytest.fixture
def out(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def write_set(out, names=NAMES):
    with files.replacing_set(out, NAMES) as scratch:
        for name in names:
            files.write_text(scratch / name, NEW_TEXT)


def test_a_new_set_replaces_all_of_the_old_one_and_nothing_else(out):
    write_set(out, ["examples.csv", "report.json"])
    assert contents(out) == {"examples.csv": NEW_TEXT, "report.json": NEW_TEXT, "mine.txt": OLD_TEXT}
    assert len(os.listdir(out)) == 3


@pytest.mark.parametrize("failing", range(9))  # three files are written, three leave and three arrive
def test_a_failure_at_any_point_keeps_the_old_set_and_no_moment_mixes_them(failing, out, monkeypatch):
    replace, moments = Path.replace, []

    def flaky(source, target):
        moments.append({name: text for name, text in contents(out).items() if name in NAMES})
        if len(moments) == failing + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(UserError, match=r"No space left on device\. Free some space") as caught:
        write_set(out)
    assert Path(caught.value.filename) in [out / name for name in NAMES]
    assert (contents(out), len(os.listdir(out))) == (OLD, 4)
    for moment in moments:
        assert len(set(moment.values())) <= 1
        assert ("report.json" in moment) == (len(moment) == 3)


@pytest.mark.parametrize("caught_as", [OSError, UserError])
def test_a_failed_write_names_the_users_path(caught_as, out):
    with pytest.raises(caught_as, match=r"Cannot write .*mine\.txt.model\.npz: Not a directory"):
        files.write_text(out / "mine.txt" / "model.npz", "")


def test_what_a_killed_writer_left_is_removed(out):
    (out / ".partial-1" / "new").mkdir(parents=True)
    (out / ".partial-2.json").touch()
    files.remove_partial(out)
    assert sorted(os.listdir(out)) == sorted(OLD)
