"""Robustness properties in VNN-LIB, the format in which verifiers take their questions."""

from pathlib import Path
from typing import Any

import numpy as np

from lipnets import files
from lipnets.classifier import validation
from lipnets.classifier.classifier import Classifier
from lipnets.data.converter import Examples


def write(classifier: Classifier, folder: Path, images: Any, labels: Any, eps: float | str) -> list[Path]:
    """Writes `0.vnnlib`, `1.vnnlib` and so on. An example without a label stands for its prediction."""
    spec, classes = classifier.inputs, len(classifier.class_names)
    eps, examples = spec.check_eps(eps), Examples(images, spec)
    labels = validation.label_indices(labels, len(examples), classifier.class_names)
    paths = [folder / f"{index}.vnnlib" for index in range(len(examples))]
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for rows, x in examples:
        wanted = np.where(labels[rows] < 0, classifier.predict(x), labels[rows])
        for path, example, label in zip(paths[rows], x.astype(float), wanted.tolist(), strict=True):
            lower, upper = (np.clip(example.ravel() + side * eps, *spec.range) for side in (-1, 1))
            files.write_text(path, text(lower, upper, label, classes))
    return paths


def text(lower: np.ndarray, upper: np.ndarray, label: int, classes: int) -> str:
    """Asks for an input in the box at which another output reaches that of `label`."""
    lines = [f"; unsat means that output {label} is strictly the largest throughout the box."]
    lines += [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(classes)]
    for i, ends in enumerate(zip(lower, upper, strict=True)):
        # The format has no exponents.
        low, high = (np.format_float_positional(end, trim="0") for end in ends)
        lines += [f"(assert (>= X_{i} {low}))", f"(assert (<= X_{i} {high}))"]
    rivals = [f"    (and (>= Y_{j} Y_{label}))" for j in range(classes) if j != label]
    return "\n".join([*lines, "(assert (or", *rivals, "))", ""])
