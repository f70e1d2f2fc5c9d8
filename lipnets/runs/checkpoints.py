"""The resume state, in Orbax checkpoints that the leader alone reads and writes."""

import asyncio
import contextlib
import errno
import hashlib
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import serialization, traverse_util

from lipnets.errors import UserError
from lipnets.io import files
from lipnets.training.loop import Diverged
from lipnets.training.state import TrainState

log = logging.getLogger(__name__)

KEPT = 2
DIGEST = "sha256"  # the key in a checkpoint's progress; the first release wrote none

Infos = Sequence[ocp.type_handlers.ParamInfo]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax logs a traceback from each of its threads before it raises the error that we report.

    It also warns that we store no JAX arrays.
    """
    absl = logging.getLogger("absl")
    level = absl.level
    absl.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        absl.setLevel(level)


async def _each_to_its_end(transfer: Callable[..., Any], *columns: Any) -> list[Any]:
    """At the first failure Orbax would close its event loop, and each other array then print a traceback."""
    calls = (transfer(*([item] for item in row)) for row in zip(*columns, strict=True))
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    if error := next((outcome for outcome in outcomes if isinstance(outcome, BaseException)), None):
        raise error
    return outcomes


class _ArrayHandler(ocp.type_handlers.NumpyHandler):
    """The stock handler prints tracebacks on a full disk or a damaged checkpoint, after we report either.

    Its writes have no public hook. If Orbax renames this private one, only those tracebacks come back.
    """

    async def _background_serialize(
        self, values: Sequence[np.ndarray], infos: Infos, args: Sequence[ocp.SaveArgs] | None = None
    ) -> None:
        await _each_to_its_end(super()._background_serialize, values, infos, args)

    async def deserialize(
        self, infos: Infos, args: Sequence[ocp.RestoreArgs] | None = None
    ) -> list[np.ndarray]:
        return [array for (array,) in await _each_to_its_end(super().deserialize, infos, args)]


class Checkpoints:
    """Keeps the newest checkpoint, and the one before it in case that is damaged."""

    @_quietly()
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # Orbax fails late on a relative path
        # TensorStore would write elsewhere for a backslash, and takes only UTF-8.
        if re.search(r"[\\\ud800-\udfff]", self.folder.as_posix()):
            raise UserError(
                f"Checkpoints cannot be stored under {str(self.folder)!r}, whose path has a backslash or is "
                "not UTF-8. Choose another --workdir."
            )
        self.folder.mkdir(exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(active_processes={0}, barrier_sync_key_prefix="leader")
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,  # the next step overwrites the state's buffers
            multiprocessing_options=alone,
        )
        # A save blocks, so it needs no copy of the arrays; and weights hardly compress.
        in_place = _ArrayHandler(deepcopy_host_arrays=False)
        registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, in_place))
        handlers = {
            "state": ocp.PyTreeCheckpointHandler(
                multiprocessing_options=alone,
                type_handler_registry=registry,
                use_compression=False,
                # Orbax finds the parts of an OCDBT store by a glob, which misses them under a path with [ ].
                use_ocdbt=False,
            ),
            "progress": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        self.manager = ocp.CheckpointManager(self.folder, options=options, item_handlers=handlers)
        self._read_back = False

    @property
    def step(self) -> int | None:
        return self.manager.latest_step()

    @_quietly()
    def save(self, state: TrainState, progress: dict[str, Any]) -> None:
        """Stores an unreplicated state, unless it is not finite. The first one is also read back."""
        step, arrays = int(state.step), _arrays(state)
        if step == self.step:
            return
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(f"{name} is no longer finite at step {step}.")
        record = {"format_version": files.FORMAT_VERSION, **progress}
        record[DIGEST] = _digest(arrays, record)
        try:
            self.manager.save(
                step,
                args=ocp.args.Composite(
                    state=ocp.args.PyTreeSave(arrays), progress=ocp.args.JsonSave(record)
                ),
                force=True,
            )
        except ValueError as error:  # how TensorStore reports a failed write
            code = re.search(r"os_error_code='(\w+)'", str(error))
            text = code[1] if code else "EIO"  # a name or a number, by TensorStore's version
            number = int(text) if text.isdigit() else getattr(errno, text, errno.EIO)
            cause = os.strerror(number) if code else _first_line(error)
            raise files.WriteError(number, cause, str(self.folder)) from None
        if not self._read_back:
            try:
                self._read(step, arrays)
            except ValueError as error:
                cause = f"the checkpoint does not read back ({error})"
                raise files.WriteError(errno.EIO, cause, str(self.folder)) from None
            self._read_back = True

    @_quietly()
    def restore(
        self, template: TrainState | Callable[[int], TrainState]
    ) -> tuple[TrainState, dict[str, Any]]:
        """The newest whole state, as NumPy arrays of the template's shapes, and its progress.

        Damaged ones after it are set aside, so `step` is then that of the result. A template whose shapes
        change during a run is a function of the step.
        """
        damaged = {}
        for step in sorted(self.manager.all_steps(), reverse=True):
            shapes = template(step) if callable(template) else template
            try:
                arrays, progress = self._read(step, _arrays(shapes))
                break
            except files.LaterFormatError:
                raise
            except ValueError as error:
                damaged[step] = f"The checkpoint {self.folder / str(step)} is damaged: {error}."
        else:
            raise UserError(
                f"{' '.join(damaged.values())} Restore a backup, or start again in another --workdir."
            )
        for newer, message in damaged.items():
            aside = self.folder / f"damaged-{newer}.{uuid.uuid4().hex[:8]}"
            (self.folder / str(newer)).rename(aside)
            log.warning("warning: %s It is now %s, and step %d is used instead.", message, aside.name, step)
        if damaged:
            self.manager.reload()
        empty = traverse_util.flatten_dict(
            serialization.to_state_dict(shapes), keep_empty_nodes=True, sep="."
        )
        tree = traverse_util.unflatten_dict(empty | arrays, sep=".")
        return serialization.from_state_dict(shapes, tree), progress

    def _read(self, step: int, wanted: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A checkpoint's arrays and progress. A ValueError says what is wrong with it."""
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in wanted}
        try:
            progress = files.read_json(self.folder / str(step) / "progress" / "metadata")
            _complete_store(self.folder / str(step) / "state")
            request = ocp.args.Composite(state=ocp.args.PyTreeRestore(restore_args=as_numpy))
            arrays = self.manager.restore(step, args=request)["state"]
        except (files.LaterFormatError, MemoryError):
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare one among them
            raise ValueError(_first_line(error).rstrip(".")) from None
        if jax.tree.map(np.shape, arrays) != jax.tree.map(np.shape, wanted):
            raise ValueError("its arrays do not fit the model")
        _check_progress(progress)
        if progress.pop(DIGEST, None) not in (None, _digest(arrays, progress)):
            raise ValueError("its contents differ from their digest")
        if arrays["step"] != step:
            raise ValueError(f"it holds step {arrays['step']}, so its folder was renamed")
        return arrays, progress


def _complete_store(state: Path) -> None:
    """Under a path with [ ], the first release left its arrays a folder too deep."""
    part, manifest = state / "ocdbt.process_0", "manifest.ocdbt"
    if (part / manifest).exists() and not (state / manifest).exists():
        shutil.copytree(part / "d", state / "d", dirs_exist_ok=True)
        with files.replacing(state / manifest) as scratch:
            shutil.copyfile(part / manifest, scratch)


def _digest(arrays: dict[str, Any], progress: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.name}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _check_progress(progress: dict[str, Any]) -> None:
    rows = progress.get("history")
    if not (
        isinstance(progress.get("seconds"), int | float)
        and isinstance(rows, list)
        and all(isinstance(row, dict) and {"epoch", "loss", "seconds", "time"} <= row.keys() for row in rows)
        and all(isinstance(value, int | float) for row in rows for value in row.values())
    ):
        raise ValueError("its record of past epochs is malformed")


def _arrays(state: TrainState) -> dict[str, Any]:
    """Plain names, so that no class is stored. The optimiser's names are Optax's, which a fixture pins."""
    return traverse_util.flatten_dict(serialization.to_state_dict(state), sep=".")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:300]
