"""An embedding or a matching, as the commands see it. Neither has a certificate, so it is only attacked."""

from collections.abc import Sequence
from pathlib import Path

from lipnets.errors import UserError
from lipnets.graphs import attacks, findings
from lipnets.graphs.kinds import shared
from lipnets.graphs.kinds.shared import READING_FIELDS as READING_FIELDS
from lipnets.graphs.kinds.shared import TRAINING_FIELDS as TRAINING_FIELDS
from lipnets.graphs.kinds.shared import export as export
from lipnets.graphs.kinds.shared import train as train
from lipnets.graphs.model_files import read as read
from lipnets.reports.findings import Findings
from lipnets.runs.kind import Answers, Request, StoredModel
from lipnets.training import hosts

NOUN = "an embedding or a matching"
FLAGS: tuple[str, ...] = ("--attack", "--seed", *hosts.FLAGS)
ATTACKS: tuple[str, ...] = (*attacks.ATTACKS, "gma")


def examine(stored: StoredModel, request: Request) -> Findings:
    """Scores the model on its own data, clean and under each attack."""
    model, kind = stored.model, stored.settings["task"]
    if request.attack == "none":
        raise UserError(
            f"This model cannot be certified: task is {kind}. It can still be attacked, with --attack all."
        )
    task = shared.stored_task(stored, request)
    if model.trained_on:
        task.split_as_for(model)
    task.attack_seed, known = request.seed or 0, (*attacks.ATTACKS, *task.model_attacks)
    if request.attack not in (*known, "all"):
        raise UserError(f"The task {kind} takes --attack {', '.join(known)} or all; got {request.attack}.")
    task.config.graph.attacked_file = ""  # it would stand in for every attack
    report = {"task": kind, "data": repr(task.data), **task.facts()}
    report |= shared.own_facts(stored, task, "test")
    if kind == "embedding":  # it learns from no label, so nothing is held out
        del report["split"]
    scores = {"none": task.scores(model, task.data, "test")}
    for name in (name for name in known if request.attack in (name, "all")):
        attacked = task.attack(name) if name in attacks.ATTACKS else task.attack_model(model)
        scores[name] = task.scores(model, attacked, "test")
    report |= scores["none"] | {"method": "none", "attack": request.attack, "scores_by_attack": scores}
    report["attack_rate"] = task.config.graph.attack_rate
    return findings.of(report)


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    raise UserError(
        f"{stored.source} is {NOUN}, which predicts no class. Its run folder has its results as CSV."
    )
