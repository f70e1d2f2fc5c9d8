"""Image files in a folder per class, with or without a folder per split around them."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from lipnets.data.arrays import in_class_order, match_classes, some
from lipnets.data.readers import pixels
from lipnets.data.readers.source import ROLES, RULES, UNLABELLED, Chunk, Part, Source
from lipnets.errors import UserError
from lipnets.io import limits
from lipnets.io.file_tree import Tree

# A lone folder with such a name holds unlabelled images; it is not a misspelt class.
_NOT_CLASSES = ("images", "imgs", "photos", "pictures", "unknown", "unlabeled", "unlabelled")
_IF_CLASSES = "If the outer folders are the classes, set data.name=folders."

# Each file's name in the tree, and the folders that lead to it from the level being looked at.
Files = dict[str, list[str]]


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


def _spelt_role(name: str) -> tuple[str, tuple[str, ...]]:
    """The split in a name such as `training_set` or `seg_test`, if there is one, and the other words."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    words = [re.sub(r"(?<=.)(set|data)$", "", word) for word in words]
    found = {ROLES[word] for word in words if word in ROLES}
    return found.pop() if len(found) == 1 else "", tuple(word for word in words if word not in ROLES)


def _spelt_roles(files: Files, classes: Collection[str]) -> dict[str, list[str]]:
    roles, rests = dict[str, list[str]](), set()
    for top in sorted(_tops(files).difference(classes)):
        role, rest = _spelt_role(top)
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
    named = {name: _spelt_role(name)[0] for name in {name for folders in files.values() for name in folders}}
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
    spelt = {_spelt_role(top): top for top in sorted(_tops(files))}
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


def _classes(files: Files, known: Collection[str]) -> dict[str, str | None]:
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


def read(tree: Tree, confirmed: bool = False, rules: int = RULES) -> Source | None:
    """Labelled images to train on. The classes are the training split's folders, if `confirmed` for sure."""
    files = _unwrapped(_images(tree), ())
    splits = _training_splits(tree, files, confirmed) if rules > 1 else _splits(tree, files, ())
    names = in_class_order(filter(None, _classes(splits.get("train", {}), ()).values()))
    if not names:
        return None
    _skip_other_files(tree)
    limits.check(len(names), limits.CLASSES, "classes", str(tree.path))
    parts = {}
    for role, files in splits.items():
        classes = _classes(files, names)
        tree.skip((name for name, label in classes.items() if label is None), "that no class folder holds")
        if labelled := {name: label for name, label in classes.items() if label is not None}:
            labels = match_classes(list(labelled.values()), names, f"The {role} split of {tree.path}")
            parts[role] = part(tree, dict(zip(labelled, labels.tolist(), strict=True)))
    return Source(parts, names)


def read_for_model(tree: Tree, known: Sequence[str]) -> Source | None:
    """Images to classify into `known`, labelled or not. Of a data set with splits, the one to test on."""
    files = _unwrapped(_images(tree), known)
    if not files:
        return None
    _skip_other_files(tree)
    if not tree.is_folder and len(tops := _tops(files)) == 1 and tops.isdisjoint(known):
        files = {name: folders[1:] for name, folders in files.items()}  # the folder that was packed
    found = _splits(tree, files, known)
    found = _inner_splits(files) if found.get("train") is files else found
    splits = {role: _classes(inner, known) for role, inner in found.items()}
    choices = [splits[role] for role in ("test", "validation") if role in splits] or [splits["train"]]
    classes = next((choice for choice in choices if any(choice.values())), choices[0])
    names = in_class_order(filter(None, classes.values()))
    number: dict[str | None, int] = {None: UNLABELLED} | {name: i for i, name in enumerate(names)}
    return Source({"test": part(tree, {name: number[label] for name, label in classes.items()})}, names)
