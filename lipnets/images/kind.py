"""A classifier of images or features, as the commands see it."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from lipnets.data import sensitivity, streaming
from lipnets.errors import UserError
from lipnets.images import advice, examination, fine_tuning, scores, vnnlib
from lipnets.images.classifier import Classifier, load_init
from lipnets.images.classifier import read as read
from lipnets.images.own_examples import ExampleFinder, asked_eps
from lipnets.images.search import candidates
from lipnets.images.search import run as search
from lipnets.images.task import ImageTask, load_data
from lipnets.images.validation import Indices
from lipnets.io import files
from lipnets.reports import text
from lipnets.reports.findings import Findings
from lipnets.runs import driver, folder
from lipnets.runs.kind import ANSWER_COLUMNS, Answers, Outcome, Request, StoredModel
from lipnets.training import hosts

log = logging.getLogger(__name__)

NOUN = "a model of images"
FLAGS: tuple[str, ...] = ("--eps", "--method", "--data", "--split", "--limit", "--no-radii", "--verifier")
FLAGS += ("--attack", "--audit", "--restarts", "--queries", "--seed", *hosts.FLAGS)
ATTACKS: tuple[str, ...] = ("pgd", "square")
TRAINING_FIELDS: tuple[str, ...] = ("eps", "data.", "model.", "train.", "log.")
READING_FIELDS: tuple[str, ...] = ("data.dir", "data.labels", "data.label_column")

PROPERTIES, INSTANCES, TIMEOUT_SECONDS = 100, "instances.csv", 300  # for verifiers


def train(config: ConfigDict, workdir: Path, given: Mapping[str, Any]) -> Outcome:
    def create(config: ConfigDict) -> ImageTask:
        if not config.train.init:
            advice.warn_if_long(config)
            return ImageTask(config)
        init = load_init(config.train.init)
        asked = {field.removeprefix("model."): v for field, v in given.items() if field.startswith("model.")}
        fine_tuning.check_settings(init, asked)
        return ImageTask(config, init=init)

    own = candidates.own_fields(config, given)
    if config.train.effort:
        search.with_recipe(config, own)
    if not search.is_due(config, own, workdir):
        return driver.train(config, workdir, create)
    task = search.chosen_task(config, own, hosts.on_all(lambda: load_data(config)), workdir)
    outcome = driver.train(task.config, workdir, lambda _: task)
    return dataclasses.replace(outcome, notes=[repr(task.selection)] * bool(task.selection))


def examine(stored: StoredModel, request: Request) -> Findings:
    eps, plan = asked_eps(stored, request.eps), request.plan()
    method = stored.model.prover.resolve(request.method)
    if request.method == "crown" and method != "crown":
        log.info("This model has no tanh head for crown to relax, so the method is %s.", method)
    split, rows, facts = ExampleFinder(stored, request.fields).to_score(
        request.data, request.split, request.limit
    )
    found = examination.examine(
        stored.model, split, eps, method, plan, request.audit, not request.no_radii, rows
    )
    found.scores = facts | found.scores
    if (rival := stored.source / folder.LINEAR).is_file():
        labelled = split.take(rows[split.labels[rows] >= 0])
        found.scores |= scores.of_linear(read(rival), labelled, eps)
    if selection := stored.model.selection:
        found.scores["selection"] = selection
        found.tables = {"How the model was chosen": selection.table()}
        found.remarks = [*found.remarks, *selection.sentences()]
    return found


def predict(stored: StoredModel, paths: Sequence[Path], request: Request, out: Path | None) -> Answers:
    model = stored.model
    eps = None if request.eps is None and "eps" not in stored.settings else asked_eps(stored, request.eps)
    model.prover.resolve("auto")  # before any row, this warns of users' own layers
    items = streaming.items(paths, model.inputs, [out] if out else [])

    def batches() -> Iterator[list[tuple[Any, ...]]]:
        unprovable = 0
        for batch in streaming.batches(items, model.inputs):
            x = sensitivity.joined([item.x[None] for item in batch if not item.error] or [_nothing(model)])
            answers, unprovable = _answers(model, x, eps), unprovable + sensitivity.unprovable(x).sum()
            yield [(i.file, i.row, *(("",) * 4 if i.error else next(answers)), i.error) for i in batch]
        if unprovable:
            log.info("%s", examination.unprovable_note(unprovable))

    return Answers(ANSWER_COLUMNS, batches(), "" if eps is None else f"at eps {text.eps_text(eps)}")


def _nothing(classifier: Classifier) -> np.ndarray:
    return np.zeros((0, *classifier.inputs.shape), np.float32)


def _answers(classifier: Classifier, x: np.ndarray, eps: float | None) -> Iterator[tuple[Any, ...]]:
    """Class, probability, radius and verdict. A radius keeps all its digits: rounding could raise it."""
    radius, (predicted, probability) = classifier.radius(x), scores.answers(classifier, x)
    verdicts = [""] * len(x)
    if eps is not None:
        result = classifier.certify(x, None, eps)
        # The search may stop just short of an eps that was proved too.
        radius = np.maximum(radius, eps * result.certified)
        verdicts = np.where(result.certified | ((radius >= eps) & (radius > 0)), "true", "false").tolist()
    names = [classifier.class_names[index] for index in predicted]
    yield from zip(names, probability.astype(float).round(6).tolist(), radius.tolist(), verdicts, strict=True)


def export(stored: StoredModel, out: Path, request: Request) -> str:
    if not request.verifier:
        stored.model.export_onnx(out)
        return "Checked under ONNX Runtime. Input: x. Outputs: logits and radius."
    properties = out.with_name(f"{out.stem}-properties")
    try:
        eps = asked_eps(stored, request.eps)
        split, rows, _ = ExampleFinder(stored).to_score(request.data, "test", request.limit or PROPERTIES)
    except UserError as error:
        if request.data or request.eps or request.limit:
            raise
        stored.model.export_onnx(out, verifier=True)
        return f"No properties are written. {error}"
    stored.model.export_onnx(out, verifier=True)
    names = [f"example {row}" if split.names is None else split.names[row] for row in rows]
    earlier = [path.name for path in properties.glob("*.vnnlib") if path.stem.isdigit()]
    with files.replacing_set(properties, [*earlier, INSTANCES]) as scratch:
        paths = vnnlib.write(
            stored.model, scratch, split.images[rows], Indices(split.labels[rows]), eps, names
        )
        with (scratch / INSTANCES).open("w", encoding="utf-8", newline="") as file:
            text.write_rows(file, [(f"../{out.name}", path.name, TIMEOUT_SECONDS) for path in paths])
    return (
        f"Wrote VNN-LIB 1.0 properties at eps {text.eps_text(eps)} for {len(paths):,} of {len(split):,} "
        f"examples in {properties}. A verifier's unsat confirms that one is robust."
    )
