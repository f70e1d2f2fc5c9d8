"""A run folder's files, its lock, and the check that it holds the same run."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.io import files

log = logging.getLogger(__name__)

CONFIG, METRICS, MODEL, REPORT = "config.json", "metrics.jsonl", "model.npz", "report.json"
CHECKPOINTS, CURVES, EVENTS, LOCK = "checkpoints", "curves.png", "tensorboard", ".lock"
SEARCH, LINEAR = "search.json", "linear.npz"  # the trials that chose the model, and its simplest rival
OTHER_DATA = "its data differs from what its files, or its split, give now"
PAPER = "paper"  # the reports by the SortNet paper's protocol


def model_path(path: str | os.PathLike[str]) -> Path:
    """The model file that a user names, by itself or by its run folder."""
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
    return source


def pretrained_files() -> dict[str, Path]:
    """The model files of the package, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parents[1].glob("images/trained/*.npz"))}


def is_run(path: Path) -> bool:
    return (path / CONFIG).exists() and any((path / name).exists() for name in (MODEL, METRICS))


def read_config(workdir: Path) -> dict[str, Any]:
    """The record of a run: its `config`, its data's `fingerprint`, and any parts that it was `given`."""
    record = files.read_json(workdir / CONFIG)
    if not isinstance(record.get("config"), dict) or "fingerprint" not in record:
        raise UserError(f"{workdir / CONFIG} is damaged: it lacks the config or the data's fingerprint.")
    if not isinstance(record.get("given", {}), dict):
        raise UserError(f"{workdir / CONFIG} is damaged: its entry `given` is malformed.")
    return record


def read_search(workdir: Path) -> dict[str, Any]:
    record = files.read_json(workdir / SEARCH)
    parts = {"config": dict, "kept": list, "fingerprint": str, "trials": dict}
    parts |= {"chosen": dict, "selection": list} if "chosen" in record else {}
    if not all(isinstance(record.get(name), kind) for name, kind in parts.items()):
        raise UserError(f"{workdir / SEARCH} is damaged: it is not the record of a search.")
    return record


def earlier_values(workdir: Path, config: ConfigDict) -> dict[str, Any]:
    """What a run began with in place of today's defaults, so that its own command still resumes it."""
    if not (workdir / CONFIG).is_file():
        return {}
    began = configs.completed(read_config(workdir)["config"])
    now, defaults = configs.flatten(config), configs.flatten(configs.DEFAULTS)
    return {
        field: value
        for field, value in configs.EARLIER.items()
        if began[field] == value and now[field] == defaults[field]
    }


@contextlib.contextmanager
def claimed(
    workdir: Path, config: ConfigDict, fingerprint: str, given: dict[str, str] | None = None
) -> Iterator[None]:
    """Holds the folder for this run, or refuses before anything in it is changed.

    given: the digests of the run's own `loss`, `optimizer` and `init`.
    """
    record: dict[str, Any] = {"config": configs.record(config), "fingerprint": fingerprint}
    if given:
        record |= {"given": given, "jax": jax.__version__}
    if workdir.is_dir() and not os.access(workdir, os.W_OK):
        _check_same_run(workdir, record)
        if all((workdir / name).exists() for name in (MODEL, REPORT)):
            yield  # a finished run is only read
            return
    with locked(workdir):
        _check_same_run(workdir, record)
        files.remove_partial(workdir)
        files.write_json(workdir / CONFIG, record)
        yield


@contextlib.contextmanager
def locked(workdir: Path) -> Iterator[None]:
    """Makes the folder, and keeps other processes out of it."""
    if workdir.exists() and not workdir.is_dir():
        raise UserError(f"The run folder {workdir} is a file. Choose another --workdir.")
    with files.writing(workdir):
        workdir.mkdir(parents=True, exist_ok=True)
    if not os.access(workdir, os.W_OK):
        raise UserError(
            f"The run folder {workdir} is read-only. Make it writable, or copy it and name the copy "
            "with --workdir."
        )
    try:
        # The operating system releases this lock when its process dies, however it dies.
        lock = filelock.FileLock(workdir / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {workdir}. Stop it, or choose another --workdir."
        ) from None
    with lock:
        yield


def check_unused(workdir: Path, *others: str) -> None:
    for name in (METRICS, MODEL, REPORT, CHECKPOINTS, CURVES, EVENTS, *others):
        if (workdir / name).exists():
            raise UserError(f"{workdir} holds {name} but no {CONFIG}. Choose another --workdir.")


def _check_same_run(workdir: Path, now: dict[str, Any]) -> None:
    if (workdir / SEARCH).exists() and not configs.completed(now["config"])["train.effort"]:
        raise another_run(workdir, ["its model is searched for"])
    if not (workdir / CONFIG).exists():
        check_unused(workdir)
        return
    check_same_config(workdir, now["config"])
    record = read_config(workdir)
    if record["fingerprint"] != now["fingerprint"]:
        raise another_run(workdir, [OTHER_DATA])
    if changes := list(_changed_parts(record, now)):
        raise another_run(workdir, changes)


def check_same_config(workdir: Path, config: Any) -> None:
    if not (workdir / CONFIG).exists():
        return
    old, new = configs.result_fields(read_config(workdir)["config"]), configs.result_fields(config)
    # The fingerprint tells whether these matter, so a run can be told how to read files that it once guessed.
    old = {field: value for field, value in old.items() if field not in configs.READING}
    if (old["data.name"], new["data.name"]) == ("auto", "folders"):
        del old["data.name"]
    if changed := [field for field in old if old[field] != new.get(field)]:
        raise another_run(workdir, [f"{f} was {old[f]!r}, now {new.get(f)!r}" for f in changed])


def another_run(workdir: Path, changes: list[str]) -> UserError:
    return UserError(
        f"{workdir} holds another run: {'; '.join(changes)}. Undo that, or choose another --workdir."
    )


def _changed_parts(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    old, new = before.get("given", {}), now.get("given", {})
    for part in sorted(part for part in old | new if old.get(part) != new.get(part)):
        if part not in new or part not in old:
            yield f"it was started {'with' if part in old else 'without'} an own {part}"
        elif part == "init" or before.get("jax") == now["jax"]:
            yield f"it was started with another {part}"
        else:  # the digest is of JAX's program, which each release may write differently
            log.warning("warning: JAX has changed since this run began, so its %s cannot be compared.", part)
