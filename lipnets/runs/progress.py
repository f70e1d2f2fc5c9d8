"""What a run shows while it trains: a bar on a terminal, plain lines anywhere else."""

import logging
import math
import sys
import time
from typing import Any

from tqdm.auto import tqdm

from lipnets.runs.forecast import Forecast

log = logging.getLogger(__name__)

QUIET_SECONDS = 30  # the longest silence within an epoch
BUSY_SECONDS = 1  # the shortest time between two lines


class Progress:
    def __init__(
        self, steps: range, steps_per_epoch: int, epochs: int, shown: bool, forecast: Forecast
    ) -> None:
        self.forecast = forecast
        self.steps, self.steps_per_epoch, self.epochs, self.shown = steps, steps_per_epoch, epochs, shown
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.bar = tqdm(
            initial=steps.start,
            total=steps.stop,
            unit="step",
            disable=not (shown and interactive),
            # tqdm's own time left would take every step to cost the same.
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {rate_fmt}{postfix}]",
        )
        self.began = self.spoke = time.monotonic()
        self.done = steps.start

    def step(self, done: int, loss: float) -> None:
        taken, self.done = done - self.done, done
        epoch = (done - 1) // self.steps_per_epoch + 1
        if not self.bar.disable:
            self.bar.set_description_str(f"epoch {epoch}/{self.epochs}, {self._left()} left", refresh=False)
        self.bar.update(taken)
        if time.monotonic() - self.spoke > QUIET_SECONDS and not math.isnan(loss):
            self._say(f"step {done}/{self.steps.stop}  loss {loss:.4f}")

    def epoch(self, row: dict[str, Any]) -> None:
        names = [name for name in row if name not in ("epoch", "step", "seconds", "time")]
        text = "  ".join(f"{name} {row[name]:.4f}" for name in names)
        self.bar.set_postfix_str(text, refresh=False)
        if time.monotonic() - self.spoke > BUSY_SECONDS or self.done == self.steps.stop:
            self._say(f"epoch {row['epoch'] + 1}/{self.epochs}  {text}")

    def close(self) -> None:
        self.bar.close()

    def _say(self, text: str) -> None:
        self.spoke = time.monotonic()
        if self.shown and self.bar.disable:
            log.info("%s  %s left", text, self._left())

    def _left(self) -> str:
        """The forecast for the steps to come, scaled by how it did on those so far."""
        pace = (time.monotonic() - self.began) / self.forecast.seconds(self.steps.start, self.done)
        return tqdm.format_interval(pace * self.forecast.seconds(self.done, self.steps.stop))
