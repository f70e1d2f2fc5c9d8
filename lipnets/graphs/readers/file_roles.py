"""Which of a folder's files hold a graph's edges, labels, attributes and anchor links.

A word in a file's name gives its role, such as `edge`, `label`, `class`, `attr`, `feat` or `anchor`, unless
the user names the file.
"""

import posixpath
import re
import unicodedata

from lipnets.data.arrays import some
from lipnets.errors import UserError
from lipnets.graphs.readers.columns import Choices
from lipnets.io.file_tree import Tree

# What a file's name says that it holds. The first that fits counts, and any other text file holds edges.
CONTENTS = {
    "notes": r"readme|licen[cs]e|\.(md|json|npz|mat|pdf|png|py)$",
    "content": r"\.content",
    "anchors": r"anchor|align|match|mapping|truth",
    "labels": r"label|class|group|communit",
    "attributes": r"attr|feat",
    "edges": r"edge|cites|link",
    "other": "",
}
NAMED_BY = {
    "edges": "edge_file",
    "labels": "label_file",
    "attributes": "feature_file",
    "anchors": "anchor_file",
}


def files(tree: Tree) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {kind: [] for kind in CONTENTS}
    for name in sorted(tree.sizes):
        own = name.rpartition("/")[2].lower()
        found[next(kind for kind, pattern in CONTENTS.items() if re.search(pattern, own))].append(name)
    found["edges"] = found["edges"] or found["other"] or (list(tree.sizes) if len(tree.sizes) == 1 else [])
    return {kind: names if kind == "edges" or len(tree.sizes) > 1 else [] for kind, names in found.items()}


def named_files(tree: Tree, choices: Choices) -> dict[str, list[str]]:
    """The files that the user named, by their path in the folder or by their own name."""
    found: dict[str, list[str]] = {}
    for kind, setting in NAMED_BY.items():
        said = unicodedata.normalize("NFC", getattr(choices, setting))
        for part in filter(None, map(str.strip, [said] if said in tree.sizes else said.split(","))):
            name = posixpath.normpath(part).removeprefix(f"{tree.path.as_posix()}/")
            fitting = [name] if name in tree.sizes else [n for n in tree.sizes if n.endswith(f"/{name}")]
            if len(fitting) == 1:
                found.setdefault(kind, []).append(fitting[0])
            elif choices.strict:
                raise UserError(
                    f"graph.{setting} is {part!r:.80}, but {tree.path} holds no one file of that name. It "
                    f"holds {some(sorted(fitting or tree.sizes), 6)}."
                )
    return found


def chosen_files(tree: Tree, choices: Choices) -> dict[str, list[str]]:
    """`files`, with those that the user named in the place of any others."""
    found, named = files(tree), named_files(tree, choices)
    taken = {name for names in named.values() for name in names}
    # As the MUSAE collection names its labels. Beside source.txt, target.txt would be a second graph.
    spare = [name for name in found["other"] if "edges" in named or name not in found["edges"]]
    if not (found["labels"] or choices.earlier_rules):
        found["labels"] = [name for name in spare if re.search(r"(?i)(^|[/_.-])targets?\.[\w.]+$", name)]
        found["edges"] = [name for name in found["edges"] if name not in found["labels"]]
    found = {kind: [name for name in names if name not in taken] for kind, names in found.items()} | named
    if tables := named.get("attributes"):
        labelled = re.search(CONTENTS["content"], tables[0].lower())
        found |= {"content": tables, "attributes": []} if labelled else {"content": []}
    return found


def single(tree: Tree, names: list[str], kind: str) -> str | None:
    if len(names) > 1:
        raise UserError(
            f"{tree.path} holds several files of {kind}: {', '.join(names[:4])}. Name one, as in "
            f"--config.graph.{NAMED_BY[kind]}={names[0]} (in Python: {NAMED_BY[kind]}={names[0]!r}), or "
            "choose a data set by a part of its files' names with data.name."
        )
    return names[0] if names else None
