"""A search in a run folder: whether one is due, resuming it, and the task that trains its choice."""

import contextlib
import copy
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets import data, ops
from lipnets.errors import UserError
from lipnets.images.search import candidates
from lipnets.images.search.race import Race
from lipnets.images.selection import Selection
from lipnets.images.task import ImageTask
from lipnets.io import files
from lipnets.runs import folder, preflight
from lipnets.training import hosts

log = logging.getLogger(__name__)


def is_due(config: ConfigDict, own: Collection[str], workdir: Path, has_own_parts: bool = False) -> bool:
    """Whether to search. If not, the config's effort becomes 0, as in the runs of earlier releases."""
    deciding = [*candidates.deciding(own), *["a loss or optimizer of your own"] * has_own_parts]
    if deciding and config.train.effort not in (0, 1):
        raise UserError(f"effort is that of the search for a model, and {deciding[0]} turns the search off.")
    if deciding or (config.train.effort and hosts.on_leader(lambda: _began_unsearched(workdir))):
        config.train.effort = 0.0
    return config.train.effort > 0


def with_recipe(config: ConfigDict, own: Collection[str]) -> None:
    """A `SortNetLinear` that is named in the config `custom` gets the settings that suit it."""
    if config.model.name == candidates.NAME:
        configs.override(config, {f: value for f, value in candidates.RECIPE.items() if f not in own})


def _began_unsearched(workdir: Path) -> bool:
    """Whether the folder holds a run of a release that did not search."""
    if not (workdir / folder.CONFIG).is_file():
        return False
    return "train.effort" not in configs.flatten(folder.read_config(workdir)["config"])


def chosen_task(config: ConfigDict, own: Collection[str], dataset: data.Dataset, workdir: Path) -> ImageTask:
    """Starts or resumes the search. The task's `config` is the one to train."""
    hosts.on_all(ops.default_backend)  # loading the kernels between two collectives could hang
    hosts.check_batch_size(config.train.batch_size)
    dataset.spec.check_eps(config.eps)
    kept = sorted(configs.result_fields(config).keys() & {*own})
    asked = {"config": configs.result_fields(config), "kept": kept, "fingerprint": dataset.fingerprint}
    hosts.check_same(asked)
    record = hosts.on_leader(lambda: _stored(workdir, asked))
    if "chosen" not in record:
        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(folder.locked(workdir)))
            record = hosts.on_leader(lambda: _stored(workdir, asked))
            _search(config, own, dataset, workdir, record)
    selection = Selection(record["selection"])
    if warning := selection.warning():
        log.warning("warning: %s", warning)
    rival = hosts.on_leader(lambda: (workdir / folder.LINEAR).is_file())
    final = configs.override(copy.deepcopy(config), record["chosen"])
    return ImageTask(final, dataset, selection=selection, rival=workdir / folder.LINEAR if rival else None)


def _search(
    config: ConfigDict, own: Collection[str], dataset: data.Dataset, workdir: Path, record: dict[str, Any]
) -> None:
    def save() -> None:
        hosts.on_leader(lambda: files.write_json(workdir / folder.SEARCH, record))

    preflight.say(dataset.describe())
    race = Race(config, own, dataset, record["trials"], save)
    chosen, selection = race.run()
    if dataset.test and chosen["model.depth"]:  # reports put its score beside the result
        rival = race.linear_rival(chosen).replace(seen=dataset.seen)
        hosts.on_leader(lambda: rival.save(workdir / folder.LINEAR))
    before = configs.flatten(config)
    record |= {
        "chosen": {f: value for f, value in chosen.items() if value != before[f]},
        "selection": selection,
    }
    save()


def _stored(workdir: Path, asked: dict[str, Any]) -> dict[str, Any]:
    """The folder's search so far, if it is the one that is asked for."""
    if not (workdir / folder.SEARCH).exists():
        if (workdir / folder.CONFIG).exists():
            raise folder.another_run(workdir, ["its model was given, and not searched for"])
        folder.check_unused(workdir, folder.LINEAR)
        return asked | {"trials": {}}
    record = folder.read_search(workdir)
    old, new = configs.result_fields(record["config"]), asked["config"]
    changes = [f"{field} was {old[field]!r}, now {new[field]!r}" for field in new if old[field] != new[field]]
    changes = changes or [
        f"{field} was {'given' if field in record['kept'] else 'left to the search'}"
        for field in sorted({*record["kept"]} ^ {*asked["kept"]})
        if field in candidates.OPEN
    ]
    if record["fingerprint"] != asked["fingerprint"]:
        changes.append(folder.OTHER_DATA)
    if changes:
        raise folder.another_run(workdir, changes)
    return record
