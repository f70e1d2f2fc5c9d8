"""What the commands ask of a kind of model, and what they hand it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ml_collections import ConfigDict

from lipnets import config as configs
from lipnets.attacks.suite import Plan
from lipnets.errors import UserError
from lipnets.reports.findings import Findings

ANSWER_COLUMNS = ("file", "row", "class", "probability", "radius", "certified", "error")  # of a classifier


@dataclasses.dataclass(frozen=True)
class Request:
    """What to examine, and how. Each field but `fields` is a flag of the commands.

    eps: as the user wrote it, since each kind has its own units. None: what the model was trained for.
    data: new examples, in place of the split `split` of the model's own data.
    fields: config fields that say where the data is, and how to read it.
    """

    eps: str | None = None
    flips: int | None = None
    method: str = "auto"
    data: Path | None = None
    split: str = "test"
    limit: int | None = None
    no_radii: bool = False
    attack: str = "none"
    audit: bool = False
    restarts: int | None = None
    queries: int | None = None
    seed: int | None = None
    verifier: bool = False
    fields: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def flags(self) -> list[str]:
        """Those that were given."""
        names = (name for name, usual in vars(Request()).items() if vars(self)[name] != usual)
        return [f"--{name.replace('_', '-')}" for name in names if name != "fields"]

    def plan(self) -> Plan | None:
        """For the kinds that are attacked by changing numbers."""
        given = {name: vars(self)[name] for name in ("restarts", "queries", "seed")}
        settings = {name: value for name, value in given.items() if value is not None}
        return None if self.attack == "none" else Plan(self.attack, **settings)


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """settings: the dotted fields of its config, if it has one. fingerprint: of a run's training data."""

    source: Path
    model: Any
    settings: dict[str, Any]
    fingerprint: str | None = None

    def config(self, changes: Mapping[str, Any] | None = None) -> ConfigDict:
        """The stored config, without any field that this release does not know."""
        known = configs.flatten(configs.DEFAULTS)
        fields = {field: value for field, value in configs.completed(self.settings).items() if field in known}
        return configs.override(configs.defaults(), fields | dict(changes or {}))

    def lacks_data(self) -> UserError:
        return UserError(f"{self.source} does not record where its data is. Give --data PATH.")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Of training. `notes` are paragraphs for the terminal, beside the report's figures."""

    step: int
    total_steps: int
    report: dict[str, Any] | None = None  # None if the run is paused
    signal: int = 0  # the signal that paused it, if any
    notes: Sequence[str] = ()


class Answers(NamedTuple):
    """The lines that `predict` writes, a batch at a time. The last column is the error, if there is one."""

    header: Sequence[str]
    batches: Iterator[Sequence[Sequence[Any]]]
    reach: str  # what the column `certified` is about, such as "at eps 0.1"; empty if nothing is


class Kind(Protocol):
    """A module with these names is a kind. `lipnets.kinds` refuses every option that it does not list."""

    NOUN: str  # such as "a table's model"
    FLAGS: tuple[str, ...]
    ATTACKS: tuple[str, ...]  # values of --attack, beside "all"
    TRAINING_FIELDS: tuple[
        str, ...
    ]  # the config fields that training reads; one that ends in "." is a section
    READING_FIELDS: tuple[str, ...]  # those that may change once it is trained

    def train(self, config: ConfigDict, workdir: Path, given: Mapping[str, Any]) -> Outcome:
        """Starts or resumes a run. `given` has the fields that the command line set."""

    def read(self, path: Path) -> Any:
        """The model in a file."""

    def examine(self, stored: StoredModel, request: Request) -> Findings:
        """Finds the examples, certifies them and attacks them."""

    def predict(
        self, stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None
    ) -> Answers:
        """`out` is where the answers go, so it is no input."""

    def export(self, stored: StoredModel, out: Path, request: Request) -> str:
        """Writes an ONNX file, and says what it holds."""
