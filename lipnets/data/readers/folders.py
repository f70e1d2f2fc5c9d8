"""Image files in a folder per class or listed in a table, with or without a folder per split."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from lipnets.data.arrays import class_positions, in_class_order, match_classes, some, usual_spellings
from lipnets.data.readers import grouping, label_tables, pixels
from lipnets.data.readers.source import (
    ROLES,
    RULES,
    UNLABELLED,
    UNSAID,
    Chunk,
    Labelling,
    Part,
    Source,
    spelt_role,
)
from lipnets.errors import UserError
from lipnets.io import limits
from lipnets.io.file_tree import Tree

# A lone folder with such a name holds unlabelled images; it is not a misspelt class.
_NOT_CLASSES = ("images", "imgs", "photos", "pictures", "unknown", "unlabeled", "unlabelled")
_IF_CLASSES = "If the outer folders are the classes, set data.name=folders."

# Each file's name in the tree, and the folders that lead to it from the level being looked at.
Files = dict[str, list[str]]
Classes = dict[str, str | None]  # of each file


def natural(name: str) -> tuple[list, str]:
    """A sort key that puts img2 before img10."""
    return [piece.zfill(24) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))], name


def is_image(name: str) -> bool:
    return name.lower().endswith(pixels.SUFFIXES)


def _decoded(tree: Tree, labels: dict[str, int], channels: int) -> Iterator[Chunk]:
    for name, label in labels.items():
        with tree.open(name) as file:
            image = pixels.decode(file, tree.origin(name), channels)
        yield Chunk(image[None], np.array([label], np.int32), tree.origin(name))


def part(tree: Tree, labels: dict[str, int], channels: int = 1) -> Part:
    """The named image files in the order given, with at least `channels` channels."""
    return Part(_decoded(tree, labels, channels), list(labels))


def _tops(files: Files) -> set[str]:
    return {folders[0] for folders in files.values() if folders}


def _inside(files: Files, top: str) -> Files:
    return {name: folders[1:] for name, folders in files.items() if folders[:1] == [top]}


def _subfolders(files: Files, top: str) -> set[str]:
    return _tops(_inside(files, top))


def _unwrapped(files: Files, classes: Collection[str]) -> Files:
    """Enters folders that only wrap other folders. Images beside such a folder stay, without a class."""
    while len(tops := _tops(files)) == 1 and (below := _subfolders(files, min(tops))):
        if min(tops) in classes and below.isdisjoint(classes):
            break
        files = {name: folders[1:] for name, folders in files.items()}
    return files


def _below(files: Files) -> dict[str, set[str]]:
    """The folders in each top folder, past those that only wrap others."""
    groups: dict[str, Files] = {}
    for name, folders in files.items():
        if folders:
            groups.setdefault(folders[0], {})[name] = folders[1:]
    return {top: _tops(_unwrapped(inner, ())) for top, inner in groups.items()}


def _alike(below: dict[str, set[str]]) -> tuple[list[str], list[str]]:
    """The top folders that hold two or more of the same folders, as splits do, and some of those."""
    fullest = max(sorted(below.values(), key=sorted), key=len, default=set())
    tops = [top for top in sorted(below) if len(below[top] & fullest) > 1]
    return (tops, sorted(fullest)) if len(tops) > 1 else ([], [])


def _spelt_roles(files: Files, classes: Collection[str]) -> dict[str, list[str]]:
    roles, rests = dict[str, list[str]](), set()
    for top in sorted(_tops(files).difference(classes)):
        role, rest = spelt_role(top)
        if role:
            roles.setdefault(role, []).append(top)
            rests.add(rest)
    if len(roles) < 2 or "train" not in roles:
        return {}
    # "train_station" and "test_tube" are classes: they differ in more than that word, and hold no classes.
    return roles if len(rests) == 1 or len(_below(files)[roles["train"][0]]) > 1 else {}


def _splits(tree: Tree, files: Files, classes: Collection[str]) -> dict[str, Files]:
    """Each split's files. Without split folders, everything is training data."""
    roles: dict[str, list[str]] = {}
    for top in sorted(_tops(files)):
        role = ROLES.get(top.lower(), "")
        if role and top in classes and _subfolders(files, top).isdisjoint(classes):
            role = ""
        roles.setdefault(role, []).append(top)
    # Beside "bus" and "car", a "train" without class folders of its own is a vehicle.
    others = roles.pop("", [])
    if not roles or (others and all(len(_subfolders(files, top)) < 2 for top in roles.get("train", ()))):
        roles = _spelt_roles(files, classes)
    if not roles:
        return {"train": files}
    for tops in roles.values():
        if len(tops) > 1:
            raise UserError(f"{tree.path} has both {tops[0]} and {tops[1]} as one split. Keep one of them.")
    splits = {role: _inside(files, tops[0]) for role, tops in roles.items()}
    tree.skip(set(files).difference(*splits.values()), "outside the folders train, val and test")
    return splits


def _inner_splits(files: Files) -> dict[str, Files]:
    """The splits of `cat/train` beside `cat/test`, or of `test/cat` beside `cat`. The rest is trained on."""
    named = {name: spelt_role(name)[0] for name in {name for folders in files.values() for name in folders}}
    inner = {
        top: _subfolders(files, top) for top in _tops(files) if ROLES.get(top.lower(), "train") != "train"
    }
    outer = {top for top, below in inner.items() if below and below <= _tops(files) - {top}}
    found: dict[str, set[str]] = {top: set() for top in _tops(files) - outer}
    for folders in files.values():
        if folders and folders[0] in found:
            found[folders[0]].update(name for name in folders[1:] if named[name])
    # A lone "lab/test_tube" is no split. One has a training folder beside it, or is in every class.
    paired = any({"train"} < {named[name] for name in names} for names in found.values())
    nested = paired or any(named[name] != "train" for name in set.intersection(*found.values() or [set()]))
    splits: dict[str, Files] = {}
    for name, folders in files.items():
        marks = [i for i, part in enumerate(folders) if (nested and named[part] if i else part in outer)]
        role = named[folders[marks[0]]] if marks else "train"
        splits.setdefault(role, {})[name] = [part for i, part in enumerate(folders) if i not in marks[:1]]
    return splits if len(splits) > 1 else {"train": files}


def _check_classes(tree: Tree, files: Files) -> None:
    """Refuses top folders that may be something other than classes."""
    tops, inner = _alike(_below(files))
    if tops:
        raise UserError(
            f"In {tree.path}, {some(tops, 4)} hold folders of the same names: {some(inner, 4)}. If they are "
            f"splits, name them train, val and test, or set data.dir to one of them. {_IF_CLASSES}"
        )
    spelt = {spelt_role(top): top for top in sorted(_tops(files))}
    odd = [
        top for (role, rest), top in spelt.items() if role not in ("", "train") and ("train", rest) in spelt
    ]
    odd += sorted(
        {
            f"{folders[0]}/{part}"
            for folders in files.values()
            for part in folders[1:]
            if ROLES.get(part.lower(), "train") != "train"
        }
    )
    if odd:
        raise UserError(
            f"In {tree.path}, {some(odd, 4)} may hold images to test on, and would be trained on. Arrange "
            f"the folders as train/CLASS and test/CLASS. {_IF_CLASSES}"
        )


def _training_splits(tree: Tree, files: Files, confirmed: bool) -> dict[str, Files]:
    """Like `_splits`, but it finds splits inside the classes too, and leaves no class out on a guess."""
    roles = [ROLES.get(top.lower()) for top in _tops(files)]
    beside_train = set(roles) == {"train", None} and roles.count(None) > 1
    splits = {"train": files} if beside_train and confirmed else _splits(tree, files, ())
    if splits.get("train") is files:
        splits = _inner_splits(files)
        if not confirmed:
            _check_classes(tree, splits.get("train", {}))
    elif beside_train and len(splits) == 1:
        raise UserError(
            f"In {tree.path}, train may be the training split, or a class like the folders beside it. If it "
            f"is the split, set data.dir to it. {_IF_CLASSES}"
        )
    return splits


def _classes(files: Files, known: Collection[str]) -> Classes:
    """Each file's class, by class and then by name."""
    files = _unwrapped(files, known)
    tops = _tops(files)
    if len(tops) == 1 and tops.isdisjoint(known) and min(tops).lower() in _NOT_CLASSES:
        files = {name: [] for name in files}
    rank = {name: i for i, name in enumerate(in_class_order(tops))}
    classes = {name: folders[0] if folders else None for name, folders in files.items()}
    return dict(sorted(classes.items(), key=lambda item: (rank.get(item[1] or "", -1), natural(item[0]))))


def _images(tree: Tree) -> Files:
    return {name: name.split("/")[:-1] for name in tree.sizes if is_image(name)}


def _skip_other_files(tree: Tree) -> None:
    tree.skip(
        (name for name in tree.sizes if not is_image(name)), "without the suffix of a known image format"
    )


def read(
    tree: Tree, confirmed: bool = False, rules: int = RULES, labelling: Labelling = UNSAID, resize: int = 0
) -> Source | None:
    """Labelled images to train on. The classes are the training split's folders, if `confirmed` for sure."""
    if not (images := _images(tree)):
        return None
    tables = label_tables.tables(tree, images, labelling) if rules > 1 else []
    listed, is_told = label_tables.labels(tables, labelling), bool(labelling.labels or labelling.label_column)
    if is_told and not listed:
        raise label_tables.no_label_column(tree, tables, labelling)
    try:
        splits = {} if is_told and not confirmed else _by_folder(tree, images, confirmed, rules)
    except UserError:
        if confirmed or not any(label.is_sure for label in listed.values()):
            raise
        splits = {}
    names = in_class_order(filter(None, splits.get("train", {}).values()))
    if len(names) < 2 and listed:
        splits = _by_table(tree, tables, images, listed)
        names = in_class_order(filter(None, splits.get("train", {}).values()))
    elif len(names) < 2 and tables:
        raise label_tables.no_label_column(tree, tables, labelling)
    elif not confirmed:
        _check_tables_agree(tree, splits.get("train", {}), listed)
    if not names:
        return None
    _skip_other_files(tree)
    limits.check(len(names), limits.CLASSES, "classes", str(tree.path))
    parts = {}
    for role, classes in splits.items():
        classes |= {name: listed[name].text for name in classes if classes[name] is None and name in listed}
        tree.skip((name for name, label in classes.items() if label is None), "that no class folder holds")
        if labelled := {name: label for name, label in classes.items() if label is not None}:
            labels = match_classes(list(labelled.values()), names, f"The {role} split of {tree.path}")
            parts[role] = part(tree, dict(zip(labelled, labels.tolist(), strict=True)))
    files = {role: one.names or () for role, one in parts.items()}
    if labelling.groups:
        parts["train"] = parts["train"]._replace(groups=grouping.of_training(labelling.groups, tables, files))
    return Source(parts, names, side=0 if resize or rules == 1 else _side(tree, files.values()))


def _by_folder(tree: Tree, images: Files, confirmed: bool, rules: int) -> dict[str, Classes]:
    files = _unwrapped(images, ())
    splits = _training_splits(tree, files, confirmed) if rules > 1 else _splits(tree, files, ())
    names = in_class_order(filter(None, _classes(splits.get("train", {}), ()).values()))
    return {role: _classes(inner, names) for role, inner in splits.items()}


def _by_table(
    tree: Tree, tables: Sequence[label_tables.Table], images: Files, listed: dict[str, label_tables.Label]
) -> dict[str, Classes]:
    """An image's split is the one that its table or its folder names."""
    spellings = usual_spellings((label.text for label in listed.values()), 2)
    splits: dict[str, Classes] = {}
    for name in sorted(listed, key=natural):
        roles = [listed[name].role, *(spelt_role(folder)[0] for folder in images[name]), "train"]
        splits.setdefault(next(filter(None, roles)), {})[name] = spellings[listed[name].text]
    for table in tables:
        if table.unmatched:
            tree.warn(f"Skipping {table.unmatched:,} row(s) of {table.origin} whose image is missing.")
    tree.skip(images.keys() - listed.keys(), "that no table gives a label")
    return {"train": splits.popitem()[1]} if len(splits) == 1 else splits


def _check_tables_agree(tree: Tree, classes: Classes, listed: dict[str, label_tables.Label]) -> None:
    """Folders that a table's labels cut across are batches or patients, or one of the two is wrong."""
    pairs = {
        (folder, listed[name].text)
        for name, folder in classes.items()
        if name in listed and listed[name].is_sure and folder
    }
    if any(len({*side}) < len(pairs) for side in zip(*pairs, strict=True)):
        raise UserError(
            f"In {tree.path}, the folders and a table sort the images into different classes. "
            "For the table's, set data.labels to its file. For the folders', set data.name=folders."
        )


def _side(tree: Tree, names: Iterable[Sequence[str]]) -> int:
    sizes = []
    for name in itertools.chain(*names):
        with tree.open(name) as file:
            sizes.append(pixels.size_of(file))
    return pixels.common_side([size for size in sizes if size])


def read_for_model(tree: Tree, known: Sequence[str], labelling: Labelling = UNSAID) -> Source | None:
    """Images to classify into `known`, labelled or not. Of a data set with splits, the one to test on."""
    files = _unwrapped(_images(tree), known)
    if not files:
        return None
    tables = label_tables.tables(tree, files, labelling)
    listed = label_tables.labels(tables, labelling)
    if (labelling.labels or labelling.label_column) and not listed:
        raise label_tables.no_label_column(tree, tables, labelling)
    spellings = usual_spellings((label.text for label in listed.values()), 2, known)
    if not (class_positions([*spellings.values()], known) >= 0).any() and not labelling.labels:
        listed = {name: label for name, label in listed.items() if label.is_sure}
    _skip_other_files(tree)
    if not tree.is_folder and len(tops := _tops(files)) == 1 and tops.isdisjoint(known):
        files = {name: folders[1:] for name, folders in files.items()}  # the folder that was packed
    found = _splits(tree, files, known)
    found = _inner_splits(files) if found.get("train") is files else found
    splits = {role: _classes(inner, known) for role, inner in found.items()}
    for classes in splits.values():
        folders = [*filter(None, set(classes.values()))]
        stays = not labelling.labels and (class_positions(folders, known) >= 0).all()
        if listed and not (stays and folders):
            classes |= {name: spellings[listed[name].text] if name in listed else None for name in classes}
    choices = [splits[role] for role in ("test", "validation") if role in splits] or [splits["train"]]
    classes = next((choice for choice in choices if any(choice.values())), choices[0])
    names = in_class_order(filter(None, classes.values()))
    number: dict[str | None, int] = {None: UNLABELLED} | {name: i for i, name in enumerate(names)}
    return Source({"test": part(tree, {name: number[label] for name, label in classes.items()})}, names)
