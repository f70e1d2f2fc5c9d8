"""New examples for a trained model, labelled or not."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lipnets.data import converter, decoded
from lipnets.data.arrays import class_name, class_positions, numerals, unknown_class
from lipnets.data.dataset import Split
from lipnets.data.loading import DISTINCTIVE, recognise, with_table
from lipnets.data.readers import folders, npz, pixels
from lipnets.data.readers.imagenet import WORDNET_ID
from lipnets.data.readers.source import UNLABELLED, UNSAID, Chunk, Labelling, Part, Source
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io.file_tree import Tree, existing, list_files

_UNKNOWN = -2


def read_examples(
    path: str | os.PathLike, spec: InputSpec, class_names: Sequence[str], *, resize: int = 0
) -> Split:
    """Reads examples for a trained model. Labels are matched by class name, and are -1 where there is none.

    Args:
        path: an image, a folder or archive with or without class folders, a table of images and labels,
            an `.npz` file with or without labels, or a whole data set, whose test split is read.
        spec, class_names: what the model takes and predicts, as `classifier.inputs` and `.class_names`.
        resize: the model's side length, to stretch images even if `spec.resize` does not ask for it.

    Example:
        >>> np.savez("new.npz", x=np.eye(2), y=["dog", "cat"])
        >>> lipnets.data.read_examples("new.npz", lipnets.InputSpec((2,)), ["cat", "dog"]).labels.tolist()
        [1, 0]
    """
    return read(path, spec, class_names, resize)


def read(
    path: str | os.PathLike,
    spec: InputSpec,
    class_names: Sequence[str],
    resize: int,
    numbered: bool = False,
    labelling: Labelling = UNSAID,
) -> Split:
    """`numbered`: the model's classes are those of a complete Tiny ImageNet, numbered in sorted order."""
    if not isinstance(spec, InputSpec):
        raise UserError(f"spec must be an InputSpec, such as classifier.inputs; got {spec!r:.80}.")
    pixels.check_resize(resize)
    if resize:
        if spec.shape[:-1] != (resize, resize):
            raise UserError(f"resize is {resize}, but the model takes inputs of shape {list(spec.shape)}.")
        spec = dataclasses.replace(spec, resize=True)
    place = existing(path, "The data path")
    if len(spec.shape) == 3:
        place, labelling = with_table(place, labelling)
    known = tuple(map(class_name, class_names))
    own = [
        functools.partial(folders.read_for_model, known=known, labelling=labelling),
        functools.partial(npz.read, spec=spec),
    ]

    def decode(folder: Path) -> None:
        with Tree(place, list_files(place)) as tree:
            source = recognise(tree, [*DISTINCTIVE, *own])
            if source is None or not source.parts:
                raise UserError(
                    f"{place} holds nothing to classify. Give an .npz file, a data set, or images: "
                    f"{' '.join(pixels.SUFFIXES)}."
                )
            if source.range != spec.range:
                raise UserError(
                    f"{place} holds pixels, but the model takes values in {list(spec.range)}. Give an .npz "
                    "file in those units."
                )
            part = source.parts[source.role_to_classify]
            ids = sorted(source.class_names)
            complete = numbered and len(ids) == len(known) and all(map(WORDNET_ID.fullmatch, ids))
            fitted = Part(_fitted(source, part, spec, tuple(ids) if complete else known), part.names)
            decoded.write(Source({"test": fitted}, known, range=spec.range), folder, 0, str(place))

    return decoded.uncached(decode).splits["test"]


def _label_table(source: Source, known: tuple[str, ...]) -> np.ndarray:
    """The model's label for each of the source's. The last entry is the one that UNLABELLED indexes."""
    # Bare numbers count the model's classes, unless those are named by numbers themselves.
    if source.numbered and not all(name.removeprefix("-").isdigit() for name in known):
        known = numerals(len(known))
    table = class_positions(source.class_names, known)
    unlabelled = [source.numbered and name == str(UNLABELLED) for name in source.class_names]
    table = np.where(table >= 0, table, np.where(unlabelled, UNLABELLED, _UNKNOWN))
    return np.append(table, UNLABELLED).astype(np.int32)


def _fitted(source: Source, part: Part, spec: InputSpec, known: tuple[str, ...]) -> Iterator[Chunk]:
    table = _label_table(source, known)
    for chunk in pixels.pieces(part.chunks, spec.shape[0] * spec.resize):
        labels = table[chunk.labels]
        if (labels == _UNKNOWN).any():
            raise unknown_class(source.class_names[chunk.labels[labels.argmin()]], known, chunk.origin)
        yield Chunk(converter.fitted(chunk.images, spec, chunk.origin), labels, chunk.origin)
