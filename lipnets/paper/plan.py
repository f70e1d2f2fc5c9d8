"""The runs behind the tables, each as the two commands that anyone could type."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.paper import quoted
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


class Experiment(NamedTuple):
    config: str
    rho: float | None = None  # in place of the config's own

    @classmethod
    def swept(cls, config: str) -> list["Experiment"]:
        own = configs.load(config).model.rho
        return [cls(config, None if rho == own else rho) for rho in sorted({own, *quoted.RHOS})]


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
        own = configs.load(experiment.config)
        fields = (_shrunk(own) if self.shrunk else {}) | dict(self.changes)
        fields |= {} if experiment.rho is None else {"model.rho": experiment.rho}
        return fields | ({"data.dir": self.data[own.data.name]} if own.data.name in self.data else {})

    def config(self, experiment: Experiment) -> ConfigDict:
        return configs.load(experiment.config, self.overrides(experiment))

    def caveat(self) -> str:
        """How these runs differ from the paper's, for every table to say."""
        shrunk = (
            f"SHRUNK: our networks have width {SHRUNK_WIDTH}, train for a few epochs and are scored on "
            f"{SHRUNK_TESTS:,} test images, so our figures do not compare with the quoted ones."
        )
        changed = ", ".join(f"{field}={value}" for field, value in self.changes.items())
        return " ".join([shrunk] * self.shrunk + [f"CHANGED: our runs have {changed}."] * bool(changed))


def _shrunk(config: ConfigDict) -> dict[str, Any]:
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
        name, rho = self.experiment
        return self.plan.out / f"{name}{'' if rho is None else f',model.rho={rho}'},seed={self.seed}"

    @property
    def is_trained(self) -> bool:
        return (self.workdir / folder.REPORT).exists()

    @property
    def is_scored(self) -> bool:
        return self.is_trained and (self.workdir / folder.PAPER / folder.REPORT).exists()

    @property
    def overrides(self) -> dict[str, Any]:
        return self.plan.overrides(self.experiment) | {"seed": self.seed}

    def commands(self) -> list[list[str]]:
        """What is left to do, as arguments of `lipnets`."""
        flags = [f"--config.{field}={value}" for field, value in self.overrides.items()]
        train = ["train", "--config", self.experiment.config, "--workdir", str(self.workdir), *flags]
        # The paper's protocol: interval certificates, and one run of PGD.
        certify = [
            "certify",
            str(self.workdir),
            "--method=interval",
            "--attack=pgd",
            "--restarts=0",
            "--no-radii",
        ]
        certify += [
            "--out",
            str(self.workdir / folder.PAPER),
            *[f"--limit={SHRUNK_TESTS}"] * self.plan.shrunk,
        ]
        certify += [flag for flag in flags if flag.startswith("--config.data.dir=")]
        return [train] * (not self.is_trained) + [certify] * (not self.is_scored)

    def check(self) -> None:
        """Refuses a folder that holds other settings, whose results would enter the tables as these."""
        folder.check_same_config(self.workdir, configs.load(self.experiment.config, self.overrides))
