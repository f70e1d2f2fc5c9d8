"""From a name and a path to a data set: finds the files, and recognises their format."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lipnets.data import decoded
from lipnets.data.catalog import PUBLISHED
from lipnets.data.dataset import (
    Dataset,
    Decoded,
    assemble,
    check_fractions,
    check_reading,
    warn_of_shifted_labels,
)
from lipnets.data.readers import cifar, folders, idx, imagenet, label_tables, npz, tfds
from lipnets.data.readers.pixels import check_resize
from lipnets.data.readers.source import RULES, Labelling, Source
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io import download
from lipnets.io.file_tree import ARCHIVE, Tree, existing, list_files
from lipnets.io.files import cache_folder

log = logging.getLogger(__name__)

NAMES = ("mnist_sample", *PUBLISHED, "tfds:NAME", "auto", "folders")
Reader = Callable[[Tree], Source | None]

# Formats with file names of their own. They go before the readers that take any image or `.npz` file.
DISTINCTIVE: tuple[Reader, ...] = (
    idx.read,
    cifar.read_10,
    cifar.read_100,
    imagenet.read_64,
    imagenet.read_tiny,
    tfds.read,
)
# A folder with more archives than this is somebody's downloads, not one data set.
MOST_ARCHIVES = 16


def load(
    name: str,
    dir: str | os.PathLike = "",
    *,
    resize: int = 0,
    validation: float = 0.0,
    holdout: float = 0.2,
    labels: str | os.PathLike = "",
    label_column: str = "",
    groups: str = "",
    inputs: InputSpec | None = None,
    rules: int = RULES,
) -> Dataset:
    """Loads a data set. The first load decodes it into the cache folder, and later ones map that into memory.

    Args:
        name: `mnist_sample`, `mnist`, `fashion_mnist`, `cifar10`, `cifar100`, `tinyimagenet`, `imagenet64`,
            `tfds:NAME`, `auto` to recognise the format, or `folders` for a folder of images per class.
        dir: the folder, archive or file that holds the data. If empty: the cache folder, then a download.
        resize: the side length to stretch every image to. With 0, only images of mixed sizes are stretched.
        validation: the fraction of the training data to hold out for validation.
        holdout: the fraction of the data that becomes the test split, if it has none.
        labels: a table of file names and labels. One that lies among the images is found without this.
        label_column: that table's column of labels, where its name does not show it.
        groups: what keeps examples together in every split: a column of such a table, a regular expression
            that finds the group in a file's name, or an array in an `.npz` file.
        inputs: those of a model to train further. Its rule for pixels and its resizing then apply.
        rules: 1 reads and splits as the first releases did, which only their runs need.

    Example:
        >>> lipnets.data.load("mnist_sample").spec.shape
        (28, 28, 1)
    """
    check_fractions(validation=validation, holdout=holdout)
    check_reading(inputs, rules)
    check_resize(resize)
    given = existing(dir, "data.dir") if dir else None
    labelling = Labelling(os.fspath(labels), label_column, groups)
    if given:
        given, labelling = with_table(given, labelling)
    if any(labelling) and name not in ("auto", "folders"):
        raise UserError(f"data.labels, data.label_column and data.groups need data.name=auto; got {name}.")
    if name == "mnist_sample" and given:
        name = "mnist"
    resize = int(resize or (inputs.shape[0] if inputs and inputs.resize else 0))
    path, readers, wanted = _locate(name, given, inputs, rules, labelling, resize)
    files = list_files(path)
    state = files | ({f"/{labelling.labels}": os.stat(labelling.labels)} if labelling.labels else {})
    said: list[str] = []

    def decode(folder: Path, rounded: bool) -> None:
        with Tree(path, files) as tree:
            source = recognise(tree, readers)
            needed = {"train", "test"} if name in PUBLISHED and readers != [tfds.read] else {"train"}
            if source is None or not needed <= source.parts.keys():
                found = (
                    f"only a {' and a '.join(source.parts)} split" if source and source.parts else "no data"
                )
                raise UserError(f"{path} holds {found} for data.name={name}, which needs {wanted}.")
            if (labelling.groups and source.parts["train"].groups is None) or (
                any(labelling[:2]) and not source.parts["train"].names
            ):
                raise UserError(
                    f"The format of {path} takes no data.labels, data.label_column or data.groups."
                )
            if source.side and inputs and inputs.shape[:-1] == (inputs.shape[0],) * 2:
                source = dataclasses.replace(source, side=inputs.shape[0])
            log.info("Decoding %s. Later runs read the result from the cache.", path)
            decoded.write(source, folder, resize, str(path), lambda: _warnings(tree, source), rounded)
            said.extend(tree.warnings)

    def cached(rounded: bool) -> Decoded:
        options: tuple = (name, resize, *["rounded"] * rounded)
        if name in ("auto", "folders") and (inputs or rules != RULES):
            options += (rules, inputs and (inputs.known_white, inputs.range, inputs.shape))
        options += labelling * any(labelling)
        stable = name in PUBLISHED and not resize
        return decoded.cached(path, state, options, functools.partial(decode, rounded=rounded), stable)

    found = cached(rounded=False)
    has_fractions = (
        found.splits["train"].images.dtype.kind == "f" and len(found.splits["train"].images.shape) == 4
    )
    rounded = cached(rounded=True) if rules == 1 and has_fractions else None
    for warning in () if said else found.warnings:
        log.warning("warning: %s", warning)
    if found.name == "imagenet64" and not resize and found.splits["train"].images.shape[1] != 64:
        found = dataclasses.replace(found, name="imagenet_resized")
    statistics = PUBLISHED[found.name].statistics if found.name in PUBLISHED else None
    title = found.name or "custom" if name in ("auto", "folders") else name
    made = assemble(title, found, validation, holdout, statistics, rules, rounded)
    if not inputs:
        warn_of_shifted_labels(made.class_names)
    published = found.name in (*PUBLISHED, "imagenet_resized") or name.startswith("tfds:")
    return dataclasses.replace(made, published=published and len(found.splits) > 1)


def with_table(given: Path, labelling: Labelling) -> tuple[Path, Labelling]:
    """A table in place of the data's folder stands for the images that it lists, beside or below it."""
    if given.name.lower().endswith(label_tables.SUFFIXES) and not labelling.labels:
        given, labelling = given.parent, labelling._replace(labels=str(given))
    table = str(existing(labelling.labels, "data.labels").absolute()) if labelling.labels else ""
    return given, labelling._replace(labels=table)


def recognise(tree: Tree, readers: Sequence[Reader]) -> Source | None:
    """The first reader's find. A folder's archives are opened only if its other files are not enough."""

    def first() -> Source | None:
        return next(filter(None, (read(tree) for read in readers)), None)

    archives = tree.archives()
    if (source := first()) or not 0 < len(archives) <= MOST_ARCHIVES:
        return source
    for name in archives:
        # train.zip beside test.zip reads as train/ beside test/, and a lone archive as its contents.
        tree.mount(name, ARCHIVE.sub("/", name) if len(archives) > 1 else "")
    return first()


def _warnings(tree: Tree, source: Source) -> list[str]:
    """Those of the reader, and one for the files that it never opened."""
    if source.spare:
        tree.mark_spare(filter(re.compile(source.spare).search, tree.sizes))
    tree.skip(tree.sizes, "that are not read as part of the data set")
    return tree.warnings


def _locate(
    name: str, given: Path | None, inputs: InputSpec | None, rules: int, labelling: Labelling, resize: int
) -> tuple[Path, Sequence[Reader], str]:
    """Where the data is, the readers to try there, and what they look for."""
    if name == "mnist_sample":
        return Path(__file__).with_name("mnist_sample"), [PUBLISHED["mnist"].read], "an intact installation"
    if name in ("auto", "folders"):
        if given is None:
            raise UserError(f"data.name={name} needs data.dir: the folder, archive or file with the data.")
        classes = functools.partial(
            folders.read, confirmed=name == "folders", rules=rules, labelling=labelling, resize=resize
        )
        if name == "folders":
            return given, [classes], "a folder of images per class"
        wanted = "a folder of images per class, images with a table of labels, or an .npz file of examples"
        return (
            given,
            [
                *DISTINCTIVE,
                classes,
                functools.partial(npz.read, inputs=inputs, rules=rules, groups=labelling.groups),
            ],
            wanted,
        )
    if isinstance(name, str) and name.startswith("tfds:"):
        name = name.removeprefix("tfds:")
        return tfds.find(name, given) or tfds.prepare(name, given), [tfds.read], "a labelled train split"
    if name not in NAMES:
        raise UserError(f"data.name is {name!r}. Choose one of {', '.join(NAMES)}.")

    published = PUBLISHED[name]
    path = _narrowed(given or cache_folder(), published.places)
    if given is None:
        home = cache_folder() / name
        present = set(list_files(home)) if path == home else set()
        incomplete = present <= {item.name for item in published.downloads}
        if path in (cache_folder(), home) and incomplete:
            if name == "imagenet64":
                return _imagenet64_from_tfds(home), [tfds.read], "a labelled train split"
            download.fetch(published.downloads, home)
            path = _narrowed(home, published.places)
    return path, [published.read], f"{published.files}. For another format, set data.name=auto"


def _narrowed(path: Path, places: Sequence[str]) -> Path:
    """Steps into the set's usual folder or archive, so that a folder of many data sets is not searched."""
    for _ in range(3):
        path = next((path / place for place in places if os.path.exists(path / place)), path)
    return path


def _imagenet64_from_tfds(home: Path) -> Path:
    if prepared := tfds.find("imagenet_resized/64x64", None):
        return prepared
    raise UserError(
        "ImageNet64 needs a registration at https://image-net.org, so it is not downloaded for you. Put "
        "Imagenet64_train_part1_npz.zip, Imagenet64_train_part2_npz.zip and Imagenet64_val_npz.zip in "
        f"{home}, or set data.dir to their folder. Or use TFDS: data.name=tfds:imagenet_resized/64x64."
    )
