"""A run folder's files, its lock, and the check that it holds the same run."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import files
from lipnets.classifier import Classifier, model_file, serialization
from lipnets.errors import UserError
from lipnets.graphs import graph_model

CONFIG, METRICS, MODEL, REPORT = "config.json", "metrics.jsonl", "model.npz", "report.json"
CHECKPOINTS, CURVES, EVENTS, LOCK = "checkpoints", "curves.png", "tensorboard", ".lock"


def load(path: str | os.PathLike[str]) -> Any:
    """The model of a run folder or a model file: a `Classifier`, or for a graph task a `GraphModel`."""
    source = files.user_path(path, "The run folder or model file")
    if not os.path.exists(source):
        raise UserError(f"There is no run folder or model file {source}.")
    if source.is_dir():
        if not (source / MODEL).exists():
            started = (source / CONFIG).exists()
            hint = (
                "A run writes it when it pauses or ends: resume the run."
                if started
                else "Is it a run folder?"
            )
            raise UserError(f"{source} holds no {MODEL}. {hint}")
        source /= MODEL
    with model_file.opened(source) as stored:
        if graph_model.KEY in stored.header:
            return graph_model.read(stored)
        parts = serialization.read(stored)
    return Classifier(*parts)


def read_config(workdir: Path) -> dict[str, Any]:
    """The record of a run: its `config` and its data's `fingerprint`."""
    record = files.read_json(workdir / CONFIG)
    if not isinstance(record.get("config"), dict) or "fingerprint" not in record:
        raise UserError(f"{workdir / CONFIG} is damaged: it lacks the config or the data's fingerprint.")
    return record


@contextlib.contextmanager
def claimed(workdir: Path, config: ConfigDict, fingerprint: str) -> Iterator[None]:
    """Holds the folder for this run, or refuses before anything in it is changed."""
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"The run folder {workdir} is a file. Choose another --workdir.")
    with files.writing(workdir):
        workdir.mkdir(parents=True, exist_ok=True)
    if not os.access(workdir, os.W_OK):
        _check_same_run(workdir, config, fingerprint)
        if not all((workdir / name).exists() for name in (MODEL, REPORT)):
            raise UserError(
                f"The run folder {workdir} is read-only. Make it writable, or copy it and name the copy "
                "with --workdir."
            )
        yield  # a finished run is only read
        return
    try:
        # The operating system releases this lock when its process dies, however it dies.
        lock = filelock.FileLock(workdir / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {workdir}. Stop it, or choose another --workdir."
        ) from None
    with lock:
        _check_same_run(workdir, config, fingerprint)
        files.remove_partial(workdir)
        files.write_json(workdir / CONFIG, {"config": configs.record(config), "fingerprint": fingerprint})
        yield


def _check_same_run(workdir: Path, config: ConfigDict, fingerprint: str) -> None:
    if not (workdir / CONFIG).exists():
        for name in (METRICS, MODEL, REPORT, CHECKPOINTS, CURVES, EVENTS):
            if (workdir / name).exists():
                raise UserError(f"{workdir} holds {name} but no {CONFIG}. Choose another --workdir.")
        return
    record = read_config(workdir)
    old, new = configs.decisive(record["config"]), configs.decisive(config)
    # The fingerprint tells whether these matter, so a run can be told how to read files that it once guessed.
    old = {field: value for field, value in old.items() if field not in configs.READING}
    if (old["data.name"], new["data.name"]) == ("auto", "folders"):
        del old["data.name"]
    changes = [
        f"{field} was {old[field]!r}, now {new.get(field)!r}" for field in old if old[field] != new.get(field)
    ]
    if not changes and record["fingerprint"] != fingerprint:
        changes = ["its data differs from what its files, or its split, give now"]
    if changes:
        raise UserError(
            f"{workdir} holds another run: {'; '.join(changes)}. Undo that, or choose another --workdir."
        )
