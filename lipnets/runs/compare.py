"""Sorts finished runs into groups that share their data and, but for the seed, their config."""

import dataclasses
import json
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lipnets import config as configs
from lipnets.errors import UserError
from lipnets.io import files
from lipnets.reports.summary import Group
from lipnets.runs import folder

log = logging.getLogger(__name__)

# The first of these that a report holds leads its group. Any other accuracy follows.
HEADLINES = ("certified_accuracy", "clean_accuracy", "dunn", "hits_at_1", "certified_r2", "r2")
ALWAYS_SHOWN = ("data.name", "model.name")


@dataclasses.dataclass(frozen=True)
class _Run:
    path: Path
    seed: Any
    settings: dict[str, Any]
    fingerprint: str
    scores: dict[str, float]


def collect(paths: Sequence[Path]) -> list[Group]:
    """Names and skips whatever is not a finished run. A folder of runs stands for them all."""
    members: dict[tuple[str, str], list[_Run]] = {}
    for path in _expanded(paths):
        try:
            run = _read(path)
        except (UserError, OSError) as error:
            log.warning("Skipped: %s", error)
            continue
        peers = members.setdefault((json.dumps(run.settings, sort_keys=True), run.fingerprint), [])
        if twin := next((peer for peer in peers if peer.seed == run.seed), None):
            log.warning("%s repeats the seed of %s, so their spread says little.", path, twin.path)
        peers.append(run)
    if not members:
        raise UserError("There is no finished run to summarize. Name run folders, as in runs/*.")

    firsts = [runs[0] for runs in members.values()]
    fields = [
        field
        for field in dict.fromkeys(field for run in firsts for field in run.settings)
        if field in ALWAYS_SHOWN
        or any(run.settings.get(field) != firsts[0].settings.get(field) for run in firsts)
    ]
    groups = []
    for (key, fingerprint), runs in members.items():
        settings = {field: runs[0].settings[field] for field in fields if field in runs[0].settings}
        if sum(key == other for other, _ in members) > 1:
            # Both ends, since a graph's fingerprint is followed by that of its split file.
            settings["data.fingerprint"] = fingerprint[:4] + fingerprint[4:][-4:]
        metrics = dict.fromkeys(metric for run in runs for metric in run.scores)
        scores = {m: {str(run.path): run.scores[m] for run in runs if m in run.scores} for m in metrics}
        groups.append(Group(settings, scores))
    return sorted(groups, key=lambda group: [_sort_key(value) for value in group.settings.values()])


def one_group(paths: Sequence[Path]) -> Group:
    """For finished runs that must differ in their seed alone."""
    for path in paths:
        _read(path)  # names the cause, where `collect` would skip the run
    group, *others = collect(paths)
    if others:
        raise UserError(f"The runs {', '.join(map(str, paths))} differ in their data or settings.")
    return group


def _expanded(paths: Sequence[Path]) -> Iterator[Path]:
    seen = set()
    for given in paths:
        holds_runs = not (given / folder.CONFIG).exists() and any(given.glob(f"*/{folder.CONFIG}"))
        for path in sorted(filter(Path.is_dir, given.iterdir())) if holds_runs else [given]:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                yield path


def _read(path: Path) -> _Run:
    if not (path / folder.CONFIG).is_file():
        raise UserError(f"{path} {'is not a run folder' if path.exists() else 'does not exist'}.")
    record = folder.read_config(path)
    if not (path / folder.REPORT).exists():
        raise UserError(f"{path} is unfinished.")
    report = files.read_json(path / folder.REPORT)
    if "accuracy" in report:  # as the formats 1 and 2 call it for graphs and tables
        report.setdefault("clean_accuracy", report["accuracy"])
    if (path / folder.PAPER / folder.REPORT).exists():
        attacked = files.read_json(path / folder.PAPER / folder.REPORT)
        figures = {"clean_accuracy": attacked.get("clean_accuracy")} | attacked.get("paper_protocol", {})
        report |= {f"paper_{name}": value for name, value in figures.items()}
        if attacked.get("broken_certificates"):
            raise UserError(f"{path} failed its audit, so none of its figures can be trusted.")
    scores = {
        name: float(value)
        for name in (*HEADLINES, *report)
        if name in HEADLINES or name.endswith(("_accuracy", "dunn", "nmi", "hits_at_1", "hits_at_10"))
        if name != "constant_accuracy"  # the data's figure, and no score of the run
        if isinstance(value := report.get(name), int | float) and math.isfinite(value)
    }
    if not scores:
        raise UserError(f"{path} has no result in its {folder.REPORT}.")
    asked = folder.read_search(path) if (path / folder.SEARCH).exists() else record  # seeds may choose apart
    settings = configs.result_fields(asked["config"]) | record.get("given", {})
    for field in configs.EARLIER:  # the fingerprint shows whether they matter
        del settings[field]
    if settings["task"] == "table":  # which has none of these
        settings = {field: value for field, value in settings.items() if field not in ALWAYS_SHOWN}
    data, _, _ = str(record["fingerprint"]).partition("/")  # the rest depends on the seed
    return _Run(path, settings.pop("seed"), settings, data, scores)


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))
