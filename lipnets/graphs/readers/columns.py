"""Which columns of a table hold what: as the user says, as its header says, or else it is refused.

Later columns of an edge list are passed over with a warning if they look like weights or times. Where another
reading is as likely, the file is refused and its first lines are shown: so are the row numbers that pandas
and R write, adjacency matrices, 2 x E arrays, a first line that may be a header or data, and a title above
the header.
"""

import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from lipnets.errors import UserError
from lipnets.graphs import label_leak
from lipnets.graphs.readers.text_file import TextFile, is_number, shown
from lipnets.io import limits

log = logging.getLogger(__name__)

NODE = r"(node|vertex|user|paper)?[ _]?(id|name)?"
ROW_NUMBERS = r"|unnamed: \d+|index|level_\d"  # as pandas and R name them
_NUMBERED = r"(node|vertex|user|paper|id)[ _]?(id)?[ _]?"
_SOURCE = rf"(source|src|from|start|head|citing|first|left|u|i)[ _]?{NODE}|{_NUMBERED}[1a]"
_TARGET = rf"(target|dst|dest|destination|to|end|tail|cited|second|right|v|j)[ _]?{NODE}|{_NUMBERED}[2b]"
_PLAIN = ("source", "src", "from", "u", "target", "dst", "to", "v")  # these go before start, end and the like


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user says of the files, under the names of the config's fields.

    Unless `strict`, they were said of other files, and names or columns that are absent are no error.
    `classes` and `attribute_names` are those of the trained model that the graph is read for, if any.
    """

    edge_file: str = ""
    label_file: str = ""
    feature_file: str = ""
    anchor_file: str = ""
    edge_columns: str = ""
    label_columns: str = ""
    feature_columns: str = ""
    anchor_columns: str = ""
    missing_labels: str = "auto"
    header: str = "auto"
    attributes: bool = True  # whether they will be used
    label_check: bool = True
    earlier_rules: bool = False
    strict: bool = True
    classes: tuple[str, ...] | None = None
    attribute_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith(("_file", "_columns", "_labels")) and not isinstance(value, str):
                raise UserError(f"{name} must be text, with commas between its parts; got {value!r:.80}.")
        if self.header.lower() not in ("auto", "true", "false"):
            raise UserError(f"graph.header must be auto, true or false; got {self.header!r:.80}.")

    @classmethod
    def of(cls, settings: Mapping[str, Any], **others: Any) -> "Choices":
        """From a config's `graph` section, or from arguments such as `missing_labels=-1, header=False`."""
        fields = {name: settings[name] for name in vars(cls()) if name in settings} | others
        for name in fields.keys() & {"missing_labels", "header"}:
            parts = fields[name] if isinstance(fields[name], list | tuple) else [fields[name]]
            fields[name] = ",".join(map(str, parts))
        return cls(**{k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in fields.items()})

    @classmethod
    def for_model(cls, model: Any, **others: Any) -> "Choices":
        """For new files: what the user said in training, under today's rules."""
        settings = {"attributes": False, **model.config.get("graph", {}), "earlier_rules": False}
        known = {"classes": model.class_names, "attribute_names": model.attribute_names, "strict": False}
        return cls.of(settings, **known | others)


class Role(NamedTuple):
    setting: str
    needs: str
    example: str
    patterns: tuple[str, ...] = ()


EDGES = Role("edge_columns", "the two ends of an edge", "2,3", (_SOURCE, _TARGET))
ANCHORS = Role("anchor_columns", "the two nodes of a link", "2,3", (_SOURCE, _TARGET))
LABELS = Role("label_columns", "a node and its label", "2,3", (NODE, label_leak.NAME))
FEATURES = Role("feature_columns", "a node and its attributes", "2,...")


def unclear(table: TextFile, role: Role, why: str, line: int = 0) -> UserError:
    """Shows the columns, and the setting that chooses them."""
    lines = "".join(f"\n  line {number}: {shown(fields)}" for number, fields in table.head[:3])
    where, which = table.origin + f", line {line}," * bool(line), "two " * bool(role.patterns)
    return UserError(
        f"{where} {why}, so it is unclear which {which}columns hold {role.needs}. It starts:{lines}\n"
        f"Choose them by name or by position from 1, as in --config.graph.{role.setting}={role.example}, or "
        "save only them, without row numbers (pandas: index=False; R: row.names=FALSE)."
    )


def chosen(table: TextFile, role: Role, choices: Choices) -> tuple[list[int], bool] | None:
    """The columns that the user chose, and whether by their names. `...` stands for all later ones."""
    setting, columns, by_name = getattr(choices, role.setting), list[int](), False
    if not setting:
        return None
    for word in map(str.strip, setting.split(",")):
        if word == "..." and columns:
            columns += range(columns[-1] + 1, table.width)
        elif word.isascii() and word.isdigit() and len(word) < 10 and 1 <= int(word) <= table.width:
            columns.append(int(word) - 1)
        elif word and not is_number(word) and table.first.count(word) == 1:
            columns.append(table.first.index(word))
            by_name = True
        elif choices.strict:
            raise unclear(table, role, f"has no one column {word!r:.80}, which graph.{role.setting} names")
        else:
            return None
    if len(set(columns)) < max(2, len(columns)) or (role.patterns and len(columns) > 2):
        raise UserError(f"graph.{role.setting} must name the columns of {role.needs}; got {setting!r:.80}.")
    return columns, by_name


def named(table: TextFile, role: Role, known: Collection[str]) -> list[int] | None:
    """The two columns that the header names, if it does."""
    header = [field.lower() for field in table.first]
    sides = [[i for i, name in enumerate(header) if name and re.fullmatch(p, name)] for p in role.patterns]
    if not all(sides):
        return None
    if role is LABELS:
        # Of `id` and `name`, the one that the edges use.
        used = {i for _, row in table.head for i in sides[0] if i < len(row) and row[i] in known}
        sides[0] = sorted(used) or sides[0]
    else:
        sides = [[i for i in side if header[i] in _PLAIN] or side for side in sides]
    for side in sides:
        if len(side) > 1:
            raise unclear(table, role, f"has the columns {shown([table.first[i] for i in side])}")
    return [sides[0][0], sides[1][0]]


def warn_of_unused(table: TextFile, used: Collection[int], width: int, header: bool) -> None:
    names = dict(enumerate(table.first if header else ()))
    read, unused = (
        [names.get(i) or f"column {i + 1}" for i in columns]
        for columns in (used, [i for i in range(width) if i not in used])
    )
    if unused:
        log.warning(
            "warning: Of %s, %s are read, and %d more column(s) are not: %s.",
            *(table.origin, shown(read), len(unused), shown(unused)),
        )


def is_numbered(table: TextFile) -> bool:
    """Whether it starts as a frame with unnamed columns does when pandas saves it: `0,1`."""
    return table.first == [str(i) for i in range(max(2, table.width))] and not table.remarked


def header_by_choice(table: TextFile, choices: Choices) -> bool:
    """Whether a first line that may be either is a header. Only the user knows."""
    if choices.header.lower() != "auto":
        return choices.header.lower() == "true"
    pandas = " (pandas writes such a header above unnamed columns)" * is_numbered(table)
    raise UserError(
        f"{table.origin} starts with {shown(table.first)}, which could be a header or data{pandas}. Say "
        "which with --config.graph.header=true or false (in Python: header=True or False, as in "
        "load_graph). Or start it with a header such as source,target or node,label, and no title above that."
    )


def counts_rows(values: Sequence[float]) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and all(b - a == 1 for a, b in itertools.pairwise(values))


class Extras:
    """The columns after the first two of a list of pairs, where neither a header nor the user chose.

    They pass for weights, times or kinds only if no other reading of the table is as likely.
    """

    def __init__(self) -> None:
        self.widths: set[int] = set()
        self.values: dict[int, set[str]] = {}  # of the columns that may hold nodes
        self.lines = 0

    def add(self, fields: list[str]) -> None:
        self.lines += 1
        if len(fields) not in self.widths:
            self.values |= {i: set() for i in range(max([2, *self.widths]), len(fields))}
            self.widths.add(len(fields))
        for i in [i for i in self.values if i < len(fields)] if len(fields) > 2 else ():
            self.values[i].add(fields[i])
            if _is_fraction(fields[i]) or len(self.values[i]) > limits.NODES:
                del self.values[i]

    def doubt(self, left: Collection[str], right: Collection[str], counting: bool) -> str:
        """Why the first two columns, which hold the names `left` and `right`, may not be the pairs."""
        width, ragged = max(self.widths), len(self.widths - {1}) > 1
        rivals = [values for values in self.values.values() if ragged or len(values) > 1]
        if any(map(_is_fraction, itertools.chain(left, right))):
            return f"has {width} columns, with fractions in the first two"
        if rivals and ragged:
            return f"has lines of {min(self.widths - {1})} to {width} columns"
        if rivals and (counting or len(left) == self.lines):
            return f"has {width} columns, of which the first may number the rows"
        # The two ends of edges draw on the same nodes.
        first, second = set(left), set(right)
        others = [(a, b) for a in rivals for b in (first, second, *rivals[:8]) if a is not b]
        if any(_overlap(a, b) >= _overlap(first, second) for a, b in others):
            return f"has {width} columns, and no header such as source,target"
        return ""


def _is_fraction(text: str) -> bool:
    return not text.isdigit() and is_number(text) and not float(text.replace(",", ".")).is_integer()


def _overlap(a: set[str], b: set[str]) -> float:
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared)
