"""The search itself: each option challenges the best candidate so far, fold by fold, until one is ahead."""

import dataclasses
import hashlib
import json
import math
import time
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data
from lipnets.batched import fair_sample
from lipnets.data import copies, holdout
from lipnets.images import selection
from lipnets.images.search import candidates, trials
from lipnets.images.search.candidates import Candidate, Option
from lipnets.images.selection import Selection
from lipnets.runs import forecast, preflight
from lipnets.training import batches, hosts

TRIAL_SHARE, LONGEST = 1 / 9, 2000  # of the final run's examples; and in steps, at an effort of 1
ENOUGH, MOST, FOLDS = 800, 3000, 3  # validation examples that settle a comparison, and that are ever scored
SURE = 1.0  # standard errors by which a candidate must lead, to be spared the other folds
CLOSE, LONGER = 0.03, 4  # a linear model this near is tried again in runs so much longer: it learns slowly
SMALLER = (2, 4, 8, 32, 128)  # what eps is divided by, after a poor result


@dataclasses.dataclass(eq=False)
class Entry:
    """A candidate's trials of one length. `verdicts` has those of the first folds."""

    candidate: Candidate
    steps: int
    verdicts: list[np.ndarray] = dataclasses.field(default_factory=list)


class Race:
    """own: the fields that stay as the config has them.

    journal: earlier trials' verdicts, which it adds to. It calls `save` after each.
    """

    def __init__(
        self,
        config: ConfigDict,
        own: Collection[str],
        dataset: data.Dataset,
        journal: dict[str, str],
        save: Callable[[], None],
    ) -> None:
        self.config, self.own, self.journal, self.save = config, own, journal, save
        self.data = dataclasses.replace(dataset, test=None)
        self.trials, self.folds = trials.Trials(config, self.data), _folds(self.data, config.seed)
        train, examples, shape = config.train, len(dataset.train), dataset.spec.shape
        epochs = candidates.final_epochs(examples, train.batch_size, train.effort)
        self.start = self._changed(
            configs.flatten(config), candidates.start(shape) | {"train.epochs": epochs}
        )
        steps = self.start["train.epochs"] * batches.steps_per_epoch(examples, train.batch_size)
        self.full_steps = steps * train.batch_size // self.trials.batch_size  # the final run, in trial steps
        self.steps = max(10, round(min(TRIAL_SHARE * self.full_steps, LONGEST * train.effort)))
        self.networks = candidates.networks(shape, examples, train.effort)
        self.refinements = [o for o in candidates.refinements(shape) if o.change.keys().isdisjoint(own)]
        self.entries: list[Entry] = []
        self._seconds: list[float] = []  # of each trial's steps
        self._compiling = 0.0

    def run(self) -> tuple[Candidate, Selection]:
        linear, *others = self.networks
        if not self.folds:
            preflight.say("No example can be spared for validation, so the model is the linear one.")
            return self.start | linear.change, Selection()
        scored = sum(len(held) for _, held in self.folds)
        preflight.say(
            f"Choosing a model in trials of {self.steps:,} steps, on {scored:,} validation examples"
            f"{f' in {len(self.folds)} folds' * (len(self.folds) > 1)}."
        )
        best = self._entry(self.start | linear.change, self.steps)
        for option in *others, *self.refinements:
            best = self._challenged(best, option)
        best = self._against_linear(best, linear.change)
        constant = self._constant()
        for divisor in SMALLER if self.config.eps and constant < 1 else ():
            if selection.is_of_use(self._scores(self.entries[-1] if divisor > 2 else best)[1], constant):
                break
            self._on_fold(self._entry(best.candidate | {"eps": self.config.eps / divisor}, self.steps), 0)
        return best.candidate, self._record(best, constant)

    def linear_rival(self, chosen: Candidate) -> Any:
        """The linear model, trained on all examples and for as long as the chosen one."""
        return self.trials.train(chosen | self.networks[0].change, self.data.train, self.full_steps)

    def _changed(self, candidate: Candidate, change: Candidate) -> Candidate:
        return candidate | {field: value for field, value in change.items() if field not in self.own}

    def _entry(self, candidate: Candidate, steps: int) -> Entry:
        known = (entry for entry in self.entries if (entry.candidate, entry.steps) == (candidate, steps))
        if (entry := next(known, None)) is None:
            self.entries.append(entry := Entry(candidate, steps))
        return entry

    def _challenged(self, best: Entry, option: Option) -> Entry:
        rival = self._entry(best.candidate | option.change, best.steps)
        return rival if self._lead(rival, best, option.benefit) > 0 else best

    def _against_linear(self, best: Entry, linear: Candidate) -> Entry:
        if not best.candidate["model.depth"]:
            return best
        if self._lead(best, self._entry(best.candidate | linear, self.steps), -CLOSE) > 0:
            return best
        return self._challenged(self._entry(best.candidate, LONGER * self.steps), Option(linear, 0.0))

    def _lead(self, one: Entry, other: Entry, benefit: float) -> float:
        """In certified accuracy on the same examples, with `benefit` added."""
        for count in range(1, len(self.folds) + 1):
            theirs, ours = (np.hstack([self._on_fold(e, i)[1] for i in range(count)]) for e in (other, one))
            terms = self._weights(count) * (ours.astype(float) - theirs)
            lead = terms.mean() + benefit
            if abs(lead) > SURE * math.sqrt(np.square(terms).sum() + 1) / len(terms):
                break
        return lead

    def _labels(self, count: int) -> np.ndarray:
        return np.hstack([held.labels for _, held in self.folds[:count]])

    def _weights(self, count: int) -> np.ndarray:
        """Of the first folds' examples. With `balance`, each class counts the same."""
        labels = self._labels(count)
        weights = 1 / np.bincount(labels)[labels] if self.config.train.balance else np.ones(len(labels))
        return weights / weights.mean()

    def _scores(self, entry: Entry) -> list[float]:
        return (np.hstack(entry.verdicts) * self._weights(len(entry.verdicts))).mean(axis=1).tolist()

    def _constant(self) -> float:
        labels = self._labels(len(self.folds))
        return float(np.bincount(labels, self._weights(len(self.folds))).max() / len(labels))

    def _on_fold(self, entry: Entry, fold: int) -> np.ndarray:
        if fold == len(entry.verdicts):
            rest, held = self.folds[fold]
            what = [configs.result_fields(entry.candidate), entry.steps, fold, len(held)]
            key = hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:16]
            began, is_new = time.monotonic(), key not in self.journal
            if is_new:
                model = self.trials.train(entry.candidate, rest, entry.steps)
                self.journal[key] = hosts.on_leader(
                    lambda: np.packbits(trials.verdicts(model, held, entry.candidate["eps"])).tobytes().hex()
                )
                self.save()
            bits = np.unpackbits(
                np.frombuffer(bytes.fromhex(self.journal[key]), np.uint8), count=2 * len(held)
            )
            entry.verdicts.append(bits.reshape(2, -1).astype(bool))
            if is_new:
                self._announce(entry, time.monotonic() - began)
        return entry.verdicts[fold]

    def _announce(self, entry: Entry, seconds: float) -> None:
        self._seconds.append(self.trials.seconds * self.steps / entry.steps)
        self._compiling = max(self._compiling, seconds - self.trials.seconds)
        planned = len(self.networks) + len(self.refinements) + 1
        trials_left = max(0, planned - len(self.entries)) * (1 + len(self.folds)) / 2
        left = float(np.median(self._seconds)) * (trials_left + self.full_steps / self.steps)
        left += self._compiling * (max(0, len(self.networks) - len(self.entries)) + 1)
        row, number = self._row(entry), self.entries.index(entry) + 1
        preflight.say(
            f"Trial {number} of {max(planned, len(self.entries))}: {row['model']} "
            f"({selection.settings_text(row)}) certifies {row['certified_accuracy']:.1%} of "
            f"{row['examples']:,}. Forecast: {forecast.duration(left)} more."
        )

    def _row(self, entry: Entry) -> dict[str, Any]:
        settings = {field.rpartition(".")[2]: value for field, value in entry.candidate.items()}
        names = ("depth", "width", "fan_in", *selection.SHOWN)
        return {
            "model": candidates.title(entry.candidate),
            **{name: settings[name] for name in names},
            "eps": entry.candidate["eps"],
            "steps": entry.steps,
            "examples": sum(found.shape[1] for found in entry.verdicts),
            **dict(zip(("clean_accuracy", "certified_accuracy"), self._scores(entry), strict=True)),
        }

    def _record(self, best: Entry, constant: float) -> Selection:
        first = {"model": selection.CONSTANT, "eps": self.config.eps, "chosen": False}
        first |= {"examples": len(self._labels(len(self.folds)))}
        first |= {"clean_accuracy": constant, "certified_accuracy": constant}
        return Selection([first, *(self._row(entry) | {"chosen": entry is best} for entry in self.entries)])


def _folds(dataset: data.Dataset, seed: int) -> list[tuple[data.Split, data.Split]]:
    """What to train and score on: the user's validation data, then parts of the training data."""
    train, found = dataset.train, []
    if own := dataset.validation:
        is_new = ~np.isin(copies.digests(own.images), copies.digests(train.images))
        found += [(train, own.take(np.flatnonzero(is_new)))] * bool(is_new.any())
    share = min(1 / FOLDS, max(0.2, ENOUGH / len(train)), MOST / len(train))
    for marks in holdout.folds(train.labels, train.units(), share, seed):
        if len(found) == FOLDS or sum(len(held) for _, held in found) >= 0.9 * ENOUGH:
            break
        found.append(train.parted(np.flatnonzero(marks)))
    return [(rest, held.take(fair_sample(len(held), MOST))) for rest, held in found]
