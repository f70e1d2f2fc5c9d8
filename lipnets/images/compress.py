"""From a trained model to a sparse one: prune it, perhaps train it a little more, and compare the two."""

import tempfile
import time
from numbers import Integral
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lipnets import config as configs
from lipnets import models
from lipnets.data import copies, sensitivity
from lipnets.data.converter import Examples
from lipnets.errors import UserError
from lipnets.images import validation
from lipnets.images.classifier import Classifier
from lipnets.images.fit import fit
from lipnets.images.pruning import pruned
from lipnets.reports import text

COMPARED = 2048  # examples behind the table that `compress` prints
RATE_SHARE = 0.05  # of the first run's learning rate
KEPT = ["train.loss", "train.theta", "train.lambda0", "train.overshoot", "train.batch_size"]
KEPT += ["data.crop", "data.flip", "data.warp", "data.light"]


def compress(
    classifier: Classifier,
    images: Any,
    fan_in: int = 128,
    *,
    labels: Any = None,
    epochs: int = 0,
    eps: float | str | None = None,
    verbose: bool = True,
) -> Classifier:
    """A smaller and faster classifier, whose hidden sort neurons keep only their most used inputs.

    It is another function, with certificates of its own. The given classifier stays as it is.

    Args:
        classifier: a trained or imported model with sort layers.
        images: examples like those it will see, usually the training set. Up to 12,800 choose the inputs.
        fan_in: the inputs that a neuron keeps.
        labels: the examples' classes, for fine-tuning and for the accuracies in the comparison.
        epochs: passes of fine-tuning over `images`.
        eps: for fine-tuning and the comparison. By default the one that the model was trained for.
        verbose: print certified accuracy, size and speed before and after, on a sample of `images`.

    Example:
        >>> x = np.random.default_rng(0).random((16, 6))
        >>> model = lipnets.models.SortNet(2, width=4, depth=2, inputs=lipnets.InputSpec((6,)))
        >>> dense = lipnets.Classifier(model, model.init(jax.random.key(0), x))
        >>> dense, lipnets.compress(dense, x, fan_in=2, verbose=False)
        (Classifier(SortNet, 35 parameters, ...), Classifier(SortNet, 19 parameters, ...))
    """
    if not isinstance(classifier, Classifier):
        raise UserError(f"compress takes a Classifier with sort layers; got a {type(classifier).__name__}.")
    if isinstance(epochs, bool) or not isinstance(epochs, Integral) or epochs < 0:
        raise UserError(f"epochs must be a whole number from 0; got {epochs!r:.80}.")
    examples, eps = Examples(images, classifier.inputs), classifier.config.get("eps") if eps is None else eps
    indices = validation.label_indices(labels, len(examples), classifier.class_names)
    if epochs and (eps is None or (indices < 0).any()):
        raise UserError("Fine-tuning needs an eps, and a label for every example.")
    eps = classifier.inputs.check_eps(eps or 0)
    sparse = pruned(classifier, images, fan_in)
    if epochs:
        sparse = _fine_tuned(sparse, images, indices, int(epochs), eps)
    if verbose:
        step = -(-len(examples) // COMPARED)
        x = sensitivity.joined([x[-part.start % step :: step] for part, x in examples])
        print(
            f"On {len(x):,} of the given examples:\n{comparison(classifier, sparse, x, indices[::step], eps)}"
        )
    return sparse


def _fine_tuned(sparse: Classifier, images: Any, labels: np.ndarray, epochs: int, eps: float) -> Classifier:
    """Goes on from the end of the schedule. Starting it again at a small p would undo what was learned."""
    stored = configs.flatten(sparse.config)
    settings = {field.rpartition(".")[2]: stored[field] for field in KEPT if field in stored}
    if settings.get("loss") == "own":  # a function, which no file holds
        settings = {
            name: value for name, value in settings.items() if name not in ("loss", "theta", "lambda0")
        }
    if isinstance(sparse.model, models.SortNetLinear):  # it has a loss of its own
        settings = {name: value for name, value in settings.items() if name not in ("loss", "theta")}
    if "batch_size" in settings:
        settings["batch_size"] += -settings["batch_size"] % jax.device_count()
    tuned = fit(
        images,
        labels,
        eps=eps,
        init=sparse,
        class_names=list(sparse.class_names),
        epochs=epochs,
        lr=RATE_SHARE * stored.get("train.lr", configs.DEFAULTS["train"]["lr"]),
        p_start=1000.0,
        p_end=1000.0,
        ramp_start=0.0,
        ramp_end=0.0,
        eps_warmup=0.0,
        **settings,
    )
    return sparse.replace(variables=tuned.variables, seen=tuned.seen)


def comparison(before: Classifier, after: Classifier, x: Any, labels: np.ndarray, eps: float) -> str:
    """A table of the two models' accuracy, size and speed. A label of -1 stands for none."""
    pair, labelled = (before, after), labels >= 0
    (correct, certified), times = np.zeros((2, 2, len(labels)), bool), [0.0, 0.0]
    for classifier in pair:
        classifier.certify(x[:256], None, eps)  # compiles
    for part, some in Examples(x, before.inputs):  # taking turns spreads a machine's slow spells over both
        for i, classifier in enumerate(pair):
            start = time.perf_counter()
            result = classifier.certify(some, validation.Indices(labels[part]), eps)
            times[i] += time.perf_counter() - start
            correct[i, part], certified[i, part] = result.correct, result.certified
    sizes = [_file_size(classifier) for classifier in pair]

    def shares(name: str, marks: np.ndarray) -> tuple[str, ...]:
        values = marks[:, labelled if labelled.any() else ~labelled].mean(axis=1)
        return name, *(f"{value:.2%}" for value in values), f"{100 * (values[1] - values[0]):+.2f} points"

    at = f"at eps {text.eps_text(eps)}"
    accuracies = [shares("clean", correct), shares(f"certified {at}", certified)]
    return text.aligned(
        [
            ("", "before", "after", ""),
            *(accuracies if labelled.any() else [shares(f"predictions certified {at}", certified)]),
            (
                "weights",
                *(f"{size / 1e6:,.2f} MB" for size in sizes),
                f"{sizes[0] / sizes[1]:.1f} times smaller",
            ),
            ("certifying", *(f"{t:.3f} s" for t in times), f"{times[0] / times[1]:.1f} times as fast"),
        ]
    )


def _file_size(classifier: Classifier) -> int:
    """Without the hashes of the training examples, which pruning does not change."""
    with tempfile.TemporaryDirectory(prefix="lipnets-") as folder:
        classifier.replace(seen=copies.UNKNOWN).save(Path(folder, "model.npz"))
        return Path(folder, "model.npz").stat().st_size
