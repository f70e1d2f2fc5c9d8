"""Robustness properties in VNN-LIB, the format in which verifiers take their questions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lipnets.data import sensitivity
from lipnets.data.converter import Examples
from lipnets.images import validation
from lipnets.images.predictor import Predictor
from lipnets.io import files


def write(
    classifier: Predictor,
    folder: Path,
    images: Any,
    labels: Any,
    eps: float | str,
    names: Sequence[str] = (),
) -> list[Path]:
    """Writes `0.vnnlib`, `1.vnnlib` and so on. An example without a label stands for its prediction."""
    spec, classes = classifier.inputs, len(classifier.class_names)
    eps, examples = spec.check_eps(eps), Examples(images, spec)
    labels = validation.label_indices(labels, len(examples), classifier.class_names)
    paths = [folder / f"{index}.vnnlib" for index in range(len(examples))]
    earlier = sorted(path.name for path in folder.glob("*.vnnlib") if path.stem.isdigit())
    with files.replacing_set(folder, earlier) as scratch:
        for rows, x in examples:
            wanted = np.where(labels[rows] < 0, classifier.predict(x), labels[rows])
            centres, reach = _centres(examples, rows), sensitivity.input_eps(x, eps)
            for i, index in enumerate(range(rows.start, rows.stop)):
                lower, upper = (
                    np.clip(centres[i].ravel() + side * reach[i], *spec.range) for side in (-1, 1)
                )
                origin = f"; It is about {names[index]!a}.\n" if names else ""
                files.write_text(scratch / paths[index].name, text(lower, upper, wanted[i], classes) + origin)
    return paths


def _centres(examples: Examples, rows: slice) -> np.ndarray:
    """The user's own numbers, which float32 may miss by more than eps. A byte k is the real k / 255."""
    x = examples.exact(rows)
    if not examples.spec.pixels or x.dtype != np.float32:
        return x.astype(float)
    level = np.rint(x.astype(float) * 255) / 255
    return np.where(level.astype(np.float32) == x, level, x)


def text(lower: np.ndarray, upper: np.ndarray, label: int, classes: int) -> str:
    """Asks for an input in the box at which another output reaches that of `label`."""
    lines = [
        f"; unsat means that output {label} is strictly the largest throughout the box.",
        "; The format is VNN-LIB 1.0.",
    ]
    lines += [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{j} Real)" for j in range(classes)]
    for i, ends in enumerate(zip(lower, upper, strict=True)):
        # The format has no exponents.
        low, high = (np.format_float_positional(end, trim="0") for end in ends)
        lines += [f"(assert (>= X_{i} {low}))", f"(assert (<= X_{i} {high}))"]
    rivals = [f"    (and (>= Y_{j} Y_{label}))" for j in range(classes) if j != label]
    return "\n".join([*lines, "(assert (or", *rivals, "))", ""])
