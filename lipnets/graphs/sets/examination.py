"""Certifies and attacks a set of graphs, for `lipnets certify` and `lipnets.report` alike."""

from typing import Any

import numpy as np

from lipnets.graphs import findings
from lipnets.graphs.attacks import edge_list, rnd
from lipnets.graphs.node_classifier import checked_flips
from lipnets.graphs.sets.classifier import GraphClassifier
from lipnets.graphs.sets.examiner import Examiner
from lipnets.reports.findings import Findings, examined

ATTACKS = ("rl_s2v", "rnd")


@examined.register
def of_given(
    model: GraphClassifier,
    graphs: Any,
    labels: Any,
    *,
    flips: int = 1,
    attack: str = "none",
    seed: int = 0,
    **parts: Any,
) -> Findings:
    findings.check_attack(attack, ATTACKS)
    found, _ = model._read(graphs, parts, labels)
    options = checked_flips(flips), attack, checked_flips(seed, "seed")
    return examine(Examiner([model], found), {"data": f"a set of {found!r}"}, *options)


def examine(examiner: Examiner, facts: dict[str, Any], flips: int, attack: str, seed: int) -> Findings:
    graphs, class_names = examiner.graphs, examiner.models[0].class_names
    refusal = examiner.models[0]._refusal()
    predicted, truth = examiner.logits().argmax(axis=1), examiner.truth()
    # A model without a certificate is refused, unless there is an attack to report.
    certifying = attack == "none" or not refusal
    survived = examiner.flips() if certifying else np.full(len(truth), -1)
    figures = examiner.report(predicted, survived, flips)
    if not certifying:
        kept = (
            "examples",
            "labelled_examples",
            "flips",
            "clean_accuracy",
            "graph_free_accuracy",
            *examiner.scored[1],
        )
        figures = {key: figures[key] for key in kept} | {"covers": [refusal]}
    report = {"task": "graphs", **facts}
    report |= {"method": "flips" if certifying else "none", **figures, "attack": attack}
    report |= {key: facts[key] for key in ("split", "warning") if key in facts}
    columns: dict[str, Any] = {
        "graph": graphs.names,
        "label": [(*class_names, "")[y] for y in truth],
        "prediction": [class_names[y] for y in predicted],
        "flips": survived.tolist() if certifying else [""] * len(truth),
    }

    fewest, rng = np.full(len(truth), np.inf), np.random.default_rng(seed)

    def outcome(pairs: np.ndarray) -> np.ndarray:
        now = examiner.logits(pairs).argmax(axis=1)
        used = np.bincount(graphs.owner[pairs[:, 0]], minlength=len(truth))
        np.minimum(fewest, np.where(now != predicted, used, np.inf), out=fewest)
        return now

    if attack in ("rl_s2v", "all"):
        pairs = examiner.attack(flips, rng)
        now = outcome(pairs)
        share = examiner.share(now)
        report |= {"attacked_accuracy": share, "attacked_by_flips": {str(flips): share}}
        columns |= _changes(examiner, pairs, [class_names[y] for y in now])
    if attack in ("rnd", "all"):
        rate, edges = examiner.settings["attack_rate"], graphs.union.adjacency
        share = examiner.share(outcome(edge_list(abs(rnd(edges, rate, rng, graphs.owner) - edges))))
        report |= {"graph_attacks": {"rnd": share}, "attack_rate": rate}
        report.setdefault("attacked_accuracy", share)
    if attack != "none" and certifying:
        report["broken_certificates"] = [graphs.names[i] for i in np.flatnonzero(fewest <= survived)]
    columns["split"] = findings.splits(examiner.scored[0].tolist(), columns["label"], report)

    labels = np.where(examiner.scored[0], truth, -1)
    return findings.of(
        report, findings.verdicts(report, class_names, columns, labels, predicted, fewest), columns
    )


def _changes(examiner: Examiner, pairs: np.ndarray, answers: list[str]) -> dict[str, list[Any]]:
    """The attack's columns. They are empty for a graph that it left alone."""
    union, cells = examiner.graphs.union, [("", "", "", "")] * len(answers)
    flips: dict[int, tuple[list[str], list[str]]] = {}
    for a, b in np.sort(pairs).tolist():
        own = flips.setdefault(int(examiner.graphs.owner[a]), ([], []))
        own[int(union.adjacency[a, b])].append(f"{union.ids[a]} {union.ids[b]}")
    for graph, (added, removed) in flips.items():
        cells[graph] = str(len(added + removed)), answers[graph], "|".join(added), "|".join(removed)
    return dict(zip(findings.ATTACK_COLUMNS, map(list, zip(*cells, strict=True)), strict=True))
