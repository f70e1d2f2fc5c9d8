"""The small ImageNets: Tiny ImageNet's folders and the `.npz` batches of ImageNet64."""

import functools
import importlib.util
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lipnets.data.arrays import check_labels, match_classes
from lipnets.data.readers import folders, npz
from lipnets.data.readers.source import Chunk, Part, Source, from_planes
from lipnets.errors import UserError
from lipnets.io.file_tree import Tree

_TINY_IMAGE = re.compile(r"(.*/)?(train|val)/(?:(?!images/)([^/]+)/)?(?:images/)?([^/]+)")
_TINY_SPARE = (
    r"test/images/test_\d+\.JPEG$|(_boxes|wnids|words|val_annotations)\.txt$|tiny-imagenet-200\.zip$"
)
WORDNET_ID = re.compile(r"n\d{8}")


def _annotations(tree: Tree) -> dict[str, str]:
    """The class of each validation image, by its lower-case file name."""
    name = tree.find(r"val_annotations\.txt")
    classes: dict[str, str] = {}
    for line in tree.lines(name) if name else ():
        fields = re.findall(r"""[^\s,;|"']+""", line)
        for image, wnid in itertools.pairwise(fields):
            if folders.is_image(image) and classes.setdefault(image.lower(), wnid) != wnid:
                raise UserError(f"{tree.origin(name or '')} gives {image} two classes. Remove one line.")
    return classes


def read_tiny(tree: Tree, certain: bool = False) -> Source | None:
    """Reads `val` as the test split, since `test` has no labels. Classes follow the sorted folder names."""
    above = "val/" if "val_annotations.txt" in tree.sizes else ""  # the path is `val` itself
    images = filter(folders.is_image, tree.sizes)
    matches = [m for name in images if (m := _TINY_IMAGE.fullmatch(above + name))]
    wnids = sorted({m[3] for m in matches if m[3]})
    typical = len(wnids) == 200 and all(map(WORDNET_ID.fullmatch, wnids))
    if not matches or not (certain or typical or tree.find(r"wnids\.txt|val_annotations\.txt")):
        return None
    roots = sorted({m[1] or "" for m in matches})
    if len(roots) > 1:
        raise UserError(
            f"{tree.path} holds images in both {roots[0] or '.'} and {roots[1]}. Name one folder."
        )
    # Both layouts of `val` come out in the publisher's order: val_0, val_1, ...
    matches.sort(key=lambda m: (m[3] or "" if m[2] == "train" else "", folders.natural(m[4])))
    annotated = _annotations(tree) if any(not m[3] for m in matches) else {}
    if any(m[2] == "val" and not m[3] for m in matches):
        # Scripts that sort `val` into class folders often copy, and leave the originals behind.
        flat = {m[4] for m in matches if not m[3]}
        matches = [m for m in matches if not (m[2] == "val" and m[3] and m[4] in flat)]
        if absent := sorted(annotated.keys() - {m[4].lower() for m in matches}):
            tree.warn(f"{len(absent)} images in val_annotations.txt are missing, such as {absent[0]}.")
    classes: dict[str, dict[str, str]] = {}
    for m in matches:
        name = m[0].removeprefix(above)
        if not (wnid := m[3] or annotated.get(m[4].lower())):
            raise UserError(f"{tree.origin(name)} has no class folder and no line in val_annotations.txt.")
        classes.setdefault("train" if m[2] == "train" else "test", {})[name] = wnid
    names = tuple(sorted(set((classes.get("train") or classes["test"]).values())))
    parts = {}
    for role, files in classes.items():
        labels = match_classes(list(files.values()), names, f"The val folder of {tree.path}").tolist()
        parts[role] = folders.part(tree, dict(zip(files, labels, strict=True)), channels=3)
    return Source(parts, names, "tinyimagenet", spare=_TINY_SPARE)


@functools.cache
def downsampled_classes() -> tuple[str, ...]:
    """The WordNet ids in the labels' order, which is not sorted. The batches lack them; TFDS has them."""
    package = importlib.util.find_spec("tensorflow_datasets")
    if package is None or package.origin is None:
        raise UserError("ImageNet64's class names come from tensorflow-datasets. Install that package.")
    path = Path(package.origin).parent / "image_classification" / "imagenet_resized_labels.txt"
    return tuple(path.read_text(encoding="utf-8").split())


def _batches(tree: Tree, names: list[str]) -> Iterator[Chunk]:
    for name in names:
        with npz.open_arrays(tree, name) as arrays:
            labels = check_labels(arrays.whole("labels"), 1, 1000, arrays.origin)
            shape = arrays.shape("data")
            side = math.isqrt(math.prod(shape[1:]) // 3)
            wrong = UserError(f"{arrays.origin} must hold one uint8 row of three square planes per label.")
            if shape != (len(labels), 3 * side * side) or not side:
                raise wrong
            for rows, block in arrays.rows("data"):
                if block.dtype != np.uint8:
                    raise wrong
                yield Chunk(from_planes(block, side), labels[rows], arrays.origin)


def read_64(tree: Tree) -> Source | None:
    """Reads `val_data.npz` as the test split. The smaller downsampled ImageNets have the same layout."""
    train = [name for i in range(1, 11) if (name := tree.find(rf"train_data_batch_{i}\.npz"))]
    test = tree.find(r"val_data\.npz")
    if not train:
        if not test:
            return None
        # By itself, the name may as well be that of a user's own file.
        with npz.open_arrays(tree, test) as arrays:
            if not {"data", "labels"} <= set(arrays.keys) or arrays.shape("data")[1:] != (3 * 64 * 64,):
                return None
    elif len(train) < 10:
        tree.warn(f"{tree.path} holds only {len(train)} of the 10 training batches.")
    batches = {"train": train, "test": [test] if test else []}
    parts = {role: Part(_batches(tree, names)) for role, names in batches.items() if names}
    return Source(parts, downsampled_classes(), "imagenet64")
