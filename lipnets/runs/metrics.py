"""A run's metrics: `metrics.jsonl`, TensorBoard events and the plot, all derived from one history."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from lipnets.io import files, ownership
from lipnets.reports import curves
from lipnets.runs import folder

PLOT_SECONDS = 120
DIAGNOSTICS = ("lr", "p", "lambda", "train_eps", "grad_norm", "examples_per_second", "format_version")


def scores(row: dict[str, Any]) -> dict[str, Any]:
    """An epoch's metrics without those that only the files hold."""
    return {name: value for name, value in row.items() if name.partition("/")[0] not in DIAGNOSTICS}


class Metrics:
    """Starts from a checkpoint's history, which drops the lines that a crash left beyond it."""

    def __init__(self, workdir: Path, history: list[dict[str, Any]]) -> None:
        self.workdir, self.plotted = workdir, time.monotonic()
        with ownership.forced():  # a new run has checked that these names are free
            files.write_text(workdir / folder.METRICS, "".join(map(_line, history)))
        (workdir / folder.EVENTS).mkdir(exist_ok=True)
        for stale in (workdir / folder.EVENTS).glob("events.out.tfevents.*"):
            if stale.name.rpartition("tfevents.")[2].isdigit():  # other writers add their host
                stale.unlink()
        # This writer has no thread, so a full disk raises here and not in the background.
        self.events = RecordWriter(
            (workdir / folder.EVENTS / f"events.out.tfevents.{time.time():.0f}").open("wb")
        )
        self.events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for row in history:
            self._write_events(row)

    def append(self, row: dict[str, Any]) -> None:
        path = self.workdir / folder.METRICS
        with files.writing(path), path.open("a", encoding="utf-8") as file:
            file.write(_line(row))
        self._write_events(row)

    def plot(self, history: list[dict[str, Any]], last: bool) -> None:
        """Drawing takes a second, so a run that goes on redraws only now and then."""
        if history and (last or time.monotonic() - self.plotted > PLOT_SECONDS):
            with ownership.forced():
                files.write_figure(self.workdir / folder.CURVES, curves.training(list(map(scores, history))))
            self.plotted = time.monotonic()

    def close(self) -> None:
        with files.writing(self.workdir / folder.EVENTS):
            self.events.close()

    def _write_events(self, row: dict[str, Any]) -> None:
        event = Event(wall_time=row["time"], step=row["epoch"])
        for name in sorted(row.keys() - {"epoch", "step", "time", "format_version"}):
            event.summary.value.add(tag=name, simple_value=row[name])
        with files.writing(self.workdir / folder.EVENTS):
            self.events.write(event.SerializeToString())
            self.events.flush()


def _line(row: dict[str, Any]) -> str:
    """A row keeps the version that it was written with, which the checkpoints of 1 and 2 do not record."""
    return json.dumps({"format_version": 1} | row) + "\n"
