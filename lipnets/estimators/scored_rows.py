"""The rows of a file that a report is about, and what it may call them: "test", "train" or "unverified"."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lipnets.batched import fair_sample
from lipnets.errors import UserError
from lipnets.estimators import examination, file_rows, holdout, repeats, table_task
from lipnets.estimators.base import TableModel
from lipnets.estimators.table_file import TableFile

WORDING = {
    "test": "the test rows of {}",
    "train": "the training rows of {}",
    "unverified": "rows of {} that the model may have been trained on",
}


@dataclasses.dataclass(frozen=True)
class Selection:
    """`chosen` is a mask of the frame's rows. `facts` go into the report."""

    chosen: np.ndarray
    facts: dict[str, Any]


class FileRows:
    """A file's rows as a model reads them."""

    def __init__(
        self, model: TableModel, file: TableFile, frame: pd.DataFrame, settings: Mapping[str, Any]
    ) -> None:
        self.model, self.file, self.frame, self.settings = model, file, frame, settings
        self.target = settings["table.target"].strip()
        self.labels = frame[self.target] if self.target in frame else pd.Series(np.nan, frame.index)
        if not hasattr(model, "classes_") or model.classes_.dtype.kind in "iuf":
            file.learn_decimal_mark([self.labels])
        self.values, self.faults = file_rows.values(
            model, file, frame.drop(columns=self.target, errors="ignore")
        )
        self.digests = repeats.digests(self.values)

    def new(self) -> Selection:
        """Of a file that the user names: every row, unless that mixes training rows into a test."""
        everyone, labelled = np.ones(len(self.frame), bool), self.labels.notna().to_numpy()
        if self.model.seen_ is None:
            return self._selection(everyone, "unverified")
        kept, split = repeats.untrained(self.model.seen_.holds(self.digests), labelled)
        return self._selection(kept, split, **({"left_out": int((~kept).sum())} if split == "test" else {}))

    def own(self, role: str, is_run: bool) -> Selection:
        """Of the file that the model was trained from. A row that has changed since has neither role."""
        model = self.model
        changed = table_task.fingerprint(self.frame) != model.config.get("fingerprint")
        if model.seen_ is not None:
            trained = model.seen_.holds(self.digests)
            held = ~trained if model.held_ is None else ~trained & model.held_.holds(self.digests)
            return self._selection(held if role == "test" else trained, role, data_changed=changed)
        held = holdout.by_row(
            file_rows.targets(self.model, self.file, self.labels),
            not hasattr(model, "classes_"),
            self.settings,
        )
        proved = is_run and not changed and self.target == file_rows.target_name(model)
        if role == "train":
            return self._selection(~held, role if proved else "unverified", data_changed=changed)
        new = held & ~np.isin(self.digests, self.digests[~held])
        if new.any() and not repeats.unavoidable(
            self.values, model.columns_.numeric, self.digests, len(held)
        ):
            return self._selection(new, role if proved else "unverified", data_changed=changed)
        return self._selection(held, "unverified", data_changed=changed)

    def rows(self, chosen: np.ndarray, limit: int | None = None) -> examination.ScoredRows:
        taken = np.flatnonzero(chosen)[fair_sample(int(chosen.sum()), limit)]
        lines = self.frame.index[taken]
        if faulty := [line for line in lines if line in self.faults]:
            raise UserError(f"{self.file.place(faulty[0])} {self.faults[faulty[0]]}")
        places = [f"{self.file.path.name}:{line}" for line in lines]
        return examination.ScoredRows(
            self.values[taken], file_rows.targets(self.model, self.file, self.labels.iloc[taken]), places
        )

    def _selection(self, chosen: np.ndarray, split: str, **facts: object) -> Selection:
        return Selection(chosen, {"data": WORDING[split].format(self.file.path), "split": split, **facts})
