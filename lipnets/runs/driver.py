"""Drives a task in a run folder: resume, train, save, evaluate."""

import contextlib
import functools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import ops
from lipnets.errors import UserError
from lipnets.io import files
from lipnets.neuron import INFINITE_P
from lipnets.runs import folder, forecast, metrics, preflight
from lipnets.runs.checkpoints import Checkpoints
from lipnets.runs.kind import Outcome
from lipnets.runs.metrics import Metrics
from lipnets.runs.progress import Progress
from lipnets.training import allocator, hosts, loop, strides
from lipnets.training.loop import Diverged
from lipnets.training.state import TrainState
from lipnets.training.task import Task

log = logging.getLogger(__name__)

AGREE_EVERY = 8  # steps between the hosts' checks for a signal or a due checkpoint, which stall the devices

Callback = Callable[[dict[str, float]], Any]  # sees an epoch's metrics, and returns True to pause the run


def check_callbacks(callbacks: Sequence[Callback]) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UserError(
            f"callbacks must be a list of functions of an epoch's metrics; got {callbacks!r:.80}."
        )


def train(
    config: ConfigDict,
    workdir: Path,
    create: Callable[[ConfigDict], Task],
    callbacks: Sequence[Callback] = (),
) -> Outcome:
    """Starts or resumes the run in `workdir`, until its end, `train.max_steps`, a signal or a callback."""
    check_callbacks(callbacks)
    # This loads the kernels on every device. One that loaded them between two collectives could hang.
    backend = hosts.on_all(ops.default_backend)
    configs.override(config, hosts.on_leader(lambda: folder.earlier_values(workdir, config)))
    hosts.check_same({k: v for k, v in configs.flatten(config).items() if k not in configs.PATHS})
    task = hosts.on_all(lambda: create(config))
    given = dict(task.given)
    hosts.check_same({"the data's fingerprint": task.fingerprint, **given})
    hosts.on_leader(lambda: preflight.check(task, config))
    with contextlib.ExitStack() as stack:
        hosts.on_leader(lambda: stack.enter_context(folder.claimed(workdir, config, task.fingerprint, given)))
        run = _Run(config, workdir, task, stack)
        report = hosts.on_leader(run.finished_report)
        if report is not None:
            log.info("%s is already finished.", workdir)
            return Outcome(run.total_steps, run.total_steps, report)
        try:
            return run.advance(backend, callbacks)
        except Diverged as error:
            kept = (
                "No checkpoint was written"
                if run.saved is None
                else f"The checkpoint of step {run.saved} is kept"
            )
            raise Diverged(f"{error} {kept}. Try a lower train.lr.") from None


class _Run:
    """Every process runs this. Only the leader has `checkpoints` and `metrics`, and so writes."""

    def __init__(self, config: ConfigDict, workdir: Path, task: Task, stack: contextlib.ExitStack) -> None:
        self.config, self.workdir, self.task, self.stack = config, workdir, task, stack
        self.total_steps = task.steps_per_epoch * config.train.epochs
        self._schedule_at = jax.jit(task.schedule)
        self.saved: int | None = None
        self.history: list[dict[str, Any]] = []
        self.seconds = 0.0  # spent on the unfinished epoch

    def finished_report(self) -> dict[str, Any] | None:
        if not all((self.workdir / name).exists() for name in (folder.REPORT, folder.MODEL)):
            return None
        try:
            self.task.read(self.workdir / folder.MODEL)
            return files.read_json(self.workdir / folder.REPORT)
        except UserError as error:
            raise UserError(f"{error}\nIf you delete that file, this command writes it again.") from None

    def advance(self, backend: str, callbacks: Sequence[Callback]) -> Outcome:
        self.callbacks = callbacks
        start, first = self._resume(), self.saved or 0
        last = max(first, min(self.total_steps, self.config.train.max_steps or self.total_steps))
        preflight.introduce(self.task, backend, self.workdir, first, self.total_steps)
        with _deferred_signals() as received, allocator.reusing_memory(self.parameters):
            stride = strides.longest(self.task, self.parameters, self.config.train.batch_size)
            compiled, steps = loop.compiled_step(self.task, stride), range(first, last)
            # The trials use up a state before the real one is made, so the two never share the memory.
            expected = self._forecast(compiled, stride, start, steps) if steps else None
            state, step, stop = start(), first, 0
            del start  # it holds the restored state
            if expected:
                stepping = loop.run(self.task, state, steps, compiled, stride)
                state, step, stop = self._steps(stepping, steps, expected, received)
            self._save(state, step, last=True)
        final = step == self.total_steps and not stop
        model = self.task.snapshot(state, final)
        del state  # evaluation can use the optimiser's memory
        hosts.on_leader(lambda: self.task.save(model, self.workdir / folder.MODEL))
        if not final:
            return Outcome(step, self.total_steps, signal=stop)
        report = {"task": self.config.task, **self.task.evaluate(model)}
        report["training_seconds"] = sum(row["seconds"] for row in self.history)
        hosts.on_leader(
            lambda: self.task.write_page(self.workdir, report, [*map(metrics.scores, self.history)])
        )
        hosts.on_leader(lambda: files.write_json(self.workdir / folder.REPORT, report))
        return Outcome(step, self.total_steps, report)

    def _resume(self) -> Callable[[], TrainState]:
        state = loop.template(self.task)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(state.params))

        def restore() -> tuple[int | None, dict[str, Any]]:
            nonlocal state
            self.checkpoints = Checkpoints(self.workdir / folder.CHECKPOINTS)
            progress: dict[str, Any] = {"history": [], "seconds": 0.0}
            if self.checkpoints.step is not None:
                state, progress = self.checkpoints.restore(functools.partial(loop.template, self.task))
            elif (self.workdir / folder.MODEL).exists():
                raise UserError(
                    f"{self.workdir} has lost its checkpoint, and starting again would replace its trained "
                    f"{folder.MODEL}. Move that file away, or choose another --workdir."
                )
            self.metrics = self.stack.enter_context(
                contextlib.closing(Metrics(self.workdir, progress["history"]))
            )
            return self.checkpoints.step, progress

        self.saved, progress = hosts.on_leader(restore)
        self.history, self.seconds = progress["history"], progress["seconds"]
        if self.saved is None:
            return loop.starter(self.task)
        if not hosts.is_leader():
            state = jax.tree.map(
                lambda leaf: np.zeros(leaf.shape, leaf.dtype), loop.template(self.task, self.saved)
            )
        return loop.starter(self.task, hosts.broadcast(state))

    def _forecast(
        self, step: Callable, stride: int, start: Callable[[], TrainState], steps: range
    ) -> forecast.Forecast:
        rest = range(steps.start, self.total_steps)
        loop.compile_stages(self.task, step, rest, stride)
        expected = forecast.measure(self.task, step, start(), rest, stride)
        preflight.say(expected.describe(steps.stop, self.task.steps_per_epoch))
        return expected

    def _steps(
        self,
        stepping: Iterator[tuple[TrainState, loop.Readings]],
        steps: range,
        expected: forecast.Forecast,
        received: list[int],
    ) -> tuple[TrainState, int, int]:
        """Trains; returns the state, its step, and the signal that stopped it early, if any."""
        every, per_epoch = self.config.log, self.task.steps_per_epoch
        progress = Progress(steps, per_epoch, self.config.train.epochs, hosts.is_leader(), expected)
        last_save = clock = time.monotonic()
        with contextlib.closing(progress):
            for state, readings in stepping:
                step = readings.step
                epoch, within = divmod(step, per_epoch)
                totals = {} if within else jax.device_get(state.totals)
                self.seconds += time.monotonic() - clock
                progress.step(step, readings.recent_loss)
                if totals:
                    row = self._end_epoch(state, step, totals, readings)
                    progress.epoch(metrics.scores(row))
                    if self._called_off(row, state):
                        return state, step, 0
                stop = late = 0
                if jax.process_count() == 1 or step % AGREE_EVERY == 0:
                    late = 0 < 60 * every.checkpoint_minutes < time.monotonic() - last_save
                    *signals, late = hosts.total([*(number in received for number in SIGNALS), late])
                    stop = max(number * bool(seen) for number, seen in zip(SIGNALS, signals, strict=True))
                if stop:
                    return state, step, stop
                if late or (not within and _due(epoch, every.checkpoint_epochs)):
                    self._save(state, step)
                    last_save = time.monotonic()
                clock = time.monotonic()
        return state, step, 0

    def _end_epoch(
        self, state: TrainState, step: int, totals: dict[str, np.ndarray], readings: loop.Readings
    ) -> dict[str, Any]:
        epochs = step // self.task.steps_per_epoch
        means = {name: float(totals[name][0]) / self.task.steps_per_epoch for name in self.task.metrics}
        if not np.isfinite(means["loss"]):
            raise Diverged(f"The loss became {means['loss']} by step {step}.")
        row = {
            "epoch": epochs - 1,
            "step": step,
            **means,
            **self._schedule(step - 1),
            **readings.gradient_norms(),
            "examples_per_second": round(
                self.task.steps_per_epoch * self.config.train.batch_size / self.seconds, 1
            ),
            "seconds": round(self.seconds, 3),
            "time": round(time.time(), 3),
            "format_version": files.FORMAT_VERSION,
        }
        every = self.config.log
        if _due(epochs, every.eval_epochs) or (self.task.validates and _due(epochs, every.validation_epochs)):
            row |= self.task.monitor(self.task.snapshot(state, final=False))
        self.history.append(row)
        self.seconds = 0.0
        hosts.on_leader(lambda: self.metrics.append(row))
        return row

    def _schedule(self, step: int) -> dict[str, float]:
        found = jax.device_get(self._schedule_at(np.float32(step) / np.float32(self.total_steps)))
        # JSON has no infinity.
        return {
            name: min(float(value), INFINITE_P) if name == "p" else float(value)
            for name, value in found.items()
        }

    def _called_off(self, row: dict[str, Any], state: TrainState) -> bool:
        def ask() -> bool:
            answers = [callback(dict(row)) for callback in self.callbacks]
            return any(answer is True or answer is np.True_ for answer in answers)

        try:
            return bool(self.callbacks) and hosts.on_leader(ask)
        except Exception:
            if jax.process_count() == 1:  # a mistake in a callback costs no training
                self._save(state, row["step"])
            raise

    def _save(self, state: TrainState, step: int, last: bool = False) -> None:
        def write() -> None:
            self.checkpoints.save(loop.to_host(state), {"history": self.history, "seconds": self.seconds})
            self.metrics.plot(self.history, last)

        hosts.on_leader(write)
        self.saved = step


def _due(epochs: int, interval: int) -> bool:
    return interval > 0 and epochs % interval == 0


SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM for the next step's end to act on. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in SIGNALS if in_main}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
