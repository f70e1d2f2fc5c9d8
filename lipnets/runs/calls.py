"""What the functions that train from Python share."""

import contextlib
import difflib
import os
import signal
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.io.files import user_path
from lipnets.runs import driver, folder
from lipnets.runs.driver import Callback
from lipnets.training.task import Task


@contextlib.contextmanager
def run_folder(workdir: str | os.PathLike[str] | None) -> Iterator[Path]:
    if workdir is not None:
        yield user_path(workdir, "workdir")
        return
    with tempfile.TemporaryDirectory(prefix="lipnets-") as scratch:
        yield Path(scratch)


def trained(
    config: ConfigDict, task: Task, workdir: str | os.PathLike[str] | None, callbacks: Sequence[Callback] = ()
) -> Any:
    """The model of a finished run in `workdir`, or in a folder that is then deleted."""
    with run_folder(workdir) as place:
        outcome = driver.train(config, place, lambda _: task, callbacks)
        model = task.read(folder.model_path(place))
    if outcome.signal:  # the run has paused for it; the caller must not take the model for a finished one
        signal.raise_signal(outcome.signal)
        raise KeyboardInterrupt  # the signal is ignored here, as in a background job
    return model


def check_names(settings: dict[str, Any], known: dict[str, str], refusal: str) -> None:
    if name := min(settings.keys() - known.keys(), default=None):
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
        raise UserError(f"{refusal} {name}. {hint}")


def preset_for_devices(name: str, chosen: dict[str, Any]) -> ConfigDict:
    """A shipped config whose batch size, unless it is chosen, the devices can share."""
    config = configs.load(name, chosen)
    if "train.batch_size" not in chosen:
        config.train.batch_size += -config.train.batch_size % jax.device_count()
    return config
