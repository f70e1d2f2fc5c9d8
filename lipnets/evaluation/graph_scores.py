"""`certify` for an embedding or a matching. Neither has a certificate, so it is only attacked."""

from pathlib import Path
from typing import Any

from lipnets import files
from lipnets.errors import UserError
from lipnets.evaluation import nodes
from lipnets.evaluation.stored_run import Subject
from lipnets.graphs.attacks import ATTACKS
from lipnets.reports import graph_page, tables
from lipnets.runs import folder

TASKS = ("embedding", "matching")
FILES = (nodes.EXAMPLES, nodes.PAGE, folder.REPORT)


def examine(subject: Subject, request: nodes.Request, out: Path) -> dict[str, Any]:
    """Scores the model on its own data, clean and under each attack, and writes the reports to `out`."""
    model, kind = subject.classifier, subject.settings["task"]
    if request.attack == "none":
        raise UserError(
            f"This model cannot be certified: task is {kind}. It can still be attacked, with --attack all."
        )
    if request != nodes.Request(
        moved_to=request.moved_to, attack=request.attack, seed=request.seed, reading=request.reading
    ):
        raise UserError(f"--data, --split, --limit, --flips and --eps do not apply to the task {kind}.")
    task = nodes.stored_task(subject, request)
    if model.trained_on:
        task.split_as_for(model)
    task.attack_seed, known = request.seed, (*ATTACKS, *task.model_attacks)
    if request.attack not in (*known, "all"):
        raise UserError(f"The task {kind} takes --attack {', '.join(known)} or all; got {request.attack}.")
    task.config.graph.attacked_file = ""  # it would stand in for every attack
    report = {"task": kind, "model": str(subject.source), "data": repr(task.data), **task.facts()}
    report |= nodes.own_facts(subject, task, "test")
    if kind == "embedding":  # it learns from no label, so nothing is held out
        del report["split"]
    scores = {"none": task.scores(model, task.data, "test")}
    for name in (name for name in known if request.attack in (name, "all")):
        attacked = task.attack(name) if name in ATTACKS else task.attack_model(model)
        scores[name] = task.scores(model, attacked, "test")
    report |= scores["none"] | {"method": "none", "attack": request.attack, "scores_by_attack": scores}
    report["attack_rate"] = task.config.graph.attack_rate
    with files.replacing_set(out, FILES) as scratch:
        graph_page.write(scratch / nodes.PAGE, report)
        files.write_json(scratch / folder.REPORT, report)
    return report


def terminal(report: dict[str, Any]) -> str:
    changed = " The data differs from that in training." if report.get("data_changed") else ""
    parts = f"Attacked {report['data']}.{changed}", tables.aligned(graph_page.by_attack(report))
    return "\n\n".join([*parts, *tables.cautions(report)])
