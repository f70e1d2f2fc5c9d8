"""The runs behind the tables, each as the commands that anyone could type."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.reports.typeset import Table
from lipnets.runs import folder


class DataSet(NamedTuple):
    shape: tuple[int, int, int]
    classes: int
    train: int
    test: int


DATA_SETS = {
    "mnist": DataSet((28, 28, 1), 10, 60_000, 10_000),
    "cifar10": DataSet((32, 32, 3), 10, 50_000, 10_000),
    "tinyimagenet": DataSet((64, 64, 3), 200, 100_000, 10_000),
    "imagenet64": DataSet((64, 64, 3), 1000, 1_281_167, 50_000),
}
SHRUNK_WIDTH, SHRUNK_EXAMPLES, SHRUNK_TESTS = 128, 300_000, 1000
GRAPHS = ("cora", "citeseer", "blogcatalog", "acm-dblp", "foursquare-twitter", "phone-email")
SHRUNK_GRAPHS = {"model.width": 32, "train.epochs": 1}
RIVALS = "rivals.json"  # in a run folder


@functools.cache
def _preset(name: str) -> ConfigDict:
    return configs.load(name)


class Experiment(NamedTuple):
    config: str
    fields: tuple[tuple[str, Any], ...] = ()  # in place of the config's own

    @property
    def task(self) -> str:
        return _preset(self.config).task

    @property
    def data(self) -> str:
        return dict(self.fields).get("data.name") or _preset(self.config).data.name


@dataclasses.dataclass(frozen=True)
class Campaign:
    """changes: config fields for every run. data: where each data set is, unless it is in the cache."""

    out: Path
    seeds: tuple[int, ...]
    shrunk: bool = False
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    data: Mapping[str, Path] = dataclasses.field(default_factory=dict)

    def runs(self, experiments: Iterable[Experiment]) -> list["Run"]:
        """Seed by seed, so that every table fills early."""
        once = list(dict.fromkeys(experiments))
        return [Run(self, experiment, seed) for seed in self.seeds for experiment in once]

    def overrides(self, experiment: Experiment) -> dict[str, Any]:
        shrunk = _shrunk(_preset(experiment.config)) if self.shrunk else {}
        place = {"data.dir": self.data[experiment.data]} if experiment.data in self.data else {}
        return shrunk | dict(self.changes) | dict(experiment.fields) | place

    def config(self, experiment: Experiment) -> ConfigDict:
        return configs.load(experiment.config, self.overrides(experiment))

    def caveat(self, graphs: bool = False) -> str:
        """How these runs differ from the paper's, for every table to say."""
        shrunk = (
            f"SHRUNK: our networks have width {SHRUNK_WIDTH}, train for a few epochs and are scored on "
            f"{SHRUNK_TESTS:,} test images, so our figures do not compare with the quoted ones."
        )
        if graphs:
            shrunk = (
                f"SHRUNK: our networks have width {SHRUNK_GRAPHS['model.width']} and train for one epoch, "
                "so our figures do not compare with the quoted ones."
            )
        changed = ", ".join(f"{field}={value}" for field, value in self.changes.items())
        return " ".join([shrunk] * self.shrunk + [f"CHANGED: our runs have {changed}."] * bool(changed))


class Result(NamedTuple):
    experiments: Callable[[], list[Experiment]]
    table: Callable[[Campaign], Table]
    plot: Callable[[Path, Table], None] | None = None


def _shrunk(config: ConfigDict) -> dict[str, Any]:
    if config.task != "images":
        return dict(SHRUNK_GRAPHS)
    data = DATA_SETS[config.data.name]
    fields: dict[str, Any] = {"model.width": SHRUNK_WIDTH, "model.head_width": SHRUNK_WIDTH, "model.depth": 3}
    fields |= {"model.pool": max(1, data.shape[0] // 16), "model.kernel": 15, "model.stride": 1}
    # A short run needs larger steps, and has no time to grow out of the identity start.
    fields |= {
        "train.epochs": max(1, SHRUNK_EXAMPLES // data.train),
        "train.batch_size": 256,
        "train.lr": 0.1,
    }
    return fields | {"model.identity_init": False, "train.p_rounded": True, "train.calibration": 8192}


@dataclasses.dataclass(frozen=True)
class Run:
    plan: Campaign
    experiment: Experiment
    seed: int

    @property
    def workdir(self) -> Path:
        name, fields = self.experiment
        return self.plan.out / ",".join([name, *(f"{k}={v}" for k, v in (*fields, ("seed", self.seed)))])

    @property
    def lacks_data(self) -> bool:
        """No graph can be downloaded."""
        return self.experiment.data in GRAPHS and self.experiment.data not in self.plan.data

    @property
    def is_trained(self) -> bool:
        return (self.workdir / folder.REPORT).exists()

    @property
    def is_scored(self) -> bool:
        return self._is_attacked and not self._lacks_rivals

    @property
    def _is_attacked(self) -> bool:
        return self.is_trained and (self.workdir / folder.PAPER / folder.REPORT).exists()

    @property
    def _lacks_rivals(self) -> bool:
        """They belong to the run of the plain ERNN, whose one field names its data."""
        is_plain = self.experiment.task in ("nodes", "embedding") and len(self.experiment.fields) == 1
        return is_plain and not (self.is_trained and (self.workdir / RIVALS).exists())

    @property
    def overrides(self) -> dict[str, Any]:
        return self.plan.overrides(self.experiment) | {"seed": self.seed}

    def commands(self) -> list[list[str]]:
        """What is left to do, as arguments of `lipnets`."""
        flags = [f"--config.{field}={value}" for field, value in self.overrides.items()]
        train = ["train", "--config", self.experiment.config, "--workdir", str(self.workdir), *flags]
        if self.experiment.task == "images":  # the paper's protocol: interval certificates, one run of PGD
            protocol = ["--method=interval", "--attack=pgd", "--restarts=0", "--no-radii"]
            protocol += [f"--limit={SHRUNK_TESTS}"] * self.plan.shrunk
        else:
            protocol = [
                f"--attack={'rnd' if self.experiment.task == 'matching' else 'all'}",
                f"--seed={self.seed}",
            ]
        moved = [flag for flag in flags if flag.startswith("--config.data.dir=")]
        certify = ["certify", str(self.workdir), *protocol, "--out", str(self.workdir / folder.PAPER), *moved]
        rivals = ["paper", "--rivals", str(self.workdir), *moved]
        return (
            [train] * (not self.is_trained)
            + [certify] * (not self._is_attacked)
            + [rivals] * self._lacks_rivals
        )

    def check(self) -> None:
        """Refuses a folder that holds other settings, whose results would enter the tables as these."""
        folder.check_same_config(self.workdir, configs.load(self.experiment.config, self.overrides))
