"""Splits and data sets: holding out, statistics and fingerprints."""

import dataclasses
import functools
import hashlib
import json
import logging
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lipnets.data import copies
from lipnets.data import holdout as holding
from lipnets.data.arrays import numerals
from lipnets.data.readers.source import RULES
from lipnets.errors import UserError
from lipnets.inputs import InputSpec
from lipnets.io.streams import blocks
from lipnets.seen import Seen

log = logging.getLogger(__name__)

SEED = 0
STATISTICS_VALUES = 2**25
SHOWN = 5  # classes that a description names


class Rows:
    """Chosen rows of an array, read only when they are indexed."""

    def __init__(self, base: "np.ndarray | Rows", index: np.ndarray) -> None:
        self._base: np.ndarray = base._base if isinstance(base, Rows) else base
        self._index: np.ndarray = base._index[index] if isinstance(base, Rows) else index
        self.shape: tuple[int, ...] = (len(index), *base.shape[1:])
        self.dtype: np.dtype = base.dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, key: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(key, tuple):
            raise IndexError("Only the first axis can be indexed; choose rows first, or call np.asarray.")
        return np.asanyarray(self._base[self._index[key]])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("Scattered rows cannot become an array without a copy.")
        return np.asarray(self[:], dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Examples with their labels.

    Attributes:
        images: [N, H, W, C] uint8, or float32 images or [N, D] features in the spec's range. It may live
            on disk: index it by an int, a slice or an index array to get an ndarray.
        labels: [N] int32, with -1 where unknown.
        names: the examples' files, if they came from files.
        groups: [N] numbers, equal for examples that no split may part; or None.

    Example:
        >>> split = lipnets.data.Split(np.eye(3, dtype=np.float32), np.int32([0, 1, 1]))
        >>> split.take(np.array([2, 0])).labels.tolist()
        [1, 0]
    """

    images: np.ndarray | Rows
    labels: np.ndarray
    names: Sequence[str] | None = None
    groups: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Split({self.images.dtype}{list(self.images.shape)})"

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray) -> "Split":
        """The examples at these positions, without copying their images."""
        names = None if self.names is None else [self.names[i] for i in index]
        groups = None if self.groups is None else self.groups[index]
        return Split(Rows(self.images, index), self.labels[index], names, groups)

    def units(self) -> np.ndarray:
        """For each example, the first one that it must stay with: a copy, or one of its group."""
        return holding.units(copies.digests(self.images), self.groups)

    def parted(self, held: np.ndarray) -> tuple["Split", "Split"]:
        """The rest, and the examples at the positions `held`."""
        return self.take(np.delete(np.arange(len(self)), held)), self.take(held)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """What `load` and `from_arrays` return.

    Attributes:
        name: that of a published set, or else "custom" or "arrays".
        train, test, validation: the splits. The last two may be None.
        class_names: the name of each label number.
        spec: the inputs' shape, range and normalisation.
        fingerprint: changes with the decoded examples, labels, class names and splits, and nothing else.
        published: whether the test split is a publisher's, which is scored whole.
        numbered: whether the labels were bare numbers, which stand in as class names.
        rounded: under `rules=1`, the training images in the whole levels that such a run trains on.

    Example:
        >>> print(lipnets.data.from_arrays(np.eye(3), ["cat", "dog", "cat"]).describe())
        Read arrays: 3 training examples of 3 features.
        2 classes, with their training examples: 'cat' 2, 'dog' 1.
    """

    name: str
    train: Split
    test: Split | None
    validation: Split | None
    class_names: tuple[str, ...]
    spec: InputSpec
    fingerprint: str
    published: bool = False
    numbered: bool = False
    rounded: np.ndarray | Rows | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def seen(self) -> Seen:
        """What a model keeps of the training split, to tell those examples from test data."""
        found = copies.digests(self.train.images)
        if self.published and self.test:
            # A few images of such sets are in both splits. Every published figure counts them.
            found = found[~np.isin(found, copies.digests(self.test.images))]
        return Seen.of(found)

    def changed(self, fields: Callable[[Split], dict[str, Any]]) -> "Dataset":
        """A copy in which each split has the new `fields(split)`."""
        splits = {role: getattr(self, role) for role in ("train", "test", "validation")}
        new = {role: dataclasses.replace(split, **fields(split)) for role, split in splits.items() if split}
        return dataclasses.replace(self, **new)

    def with_classes(self, names: Sequence[str], table: np.ndarray) -> "Dataset":
        """The same examples, with each label replaced by its entry of `table`."""
        relabelled = self.changed(lambda split: {"labels": table.astype(np.int32)[split.labels]})
        return dataclasses.replace(relabelled, class_names=tuple(names), numbered=False)

    def describe(self) -> str:
        """What was read, in two sentences, so that a misreading shows before a run trains on it."""
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        sizes = ", ".join(f"{len(split):,} {role}" for role, split in splits.items() if split is not None)
        *sides, last = self.spec.shape
        kind = f"examples of {last:,} features"
        if sides:
            kind = f"images of {' x '.join(map(str, sides))} with {last} channel{'s' * (last != 1)}"
        counts = np.bincount(self.train.labels[self.train.labels >= 0], minlength=len(self.class_names))
        classes = describe_classes(self.class_names, counts, "training examples")
        return f"Read {self.name}: {sizes} {kind}. {classes}"


def describe_classes(names: Sequence[str], counts: Sequence[int] | np.ndarray, members: str) -> str:
    """The first class names and their sizes. A name is quoted, which shows blanks and control characters."""
    shown = ", ".join(f"{name[:40]!r} {count:,}" for name, count in zip(names[:SHOWN], counts, strict=False))
    more = f", and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return f"{len(names):,} class{'es' * (len(names) != 1)}, with their {members}: {shown}{more}."


@dataclasses.dataclass(frozen=True, eq=False)
class Decoded:
    """A source's own splits, before anything is held out. `digest` is `digest_of(splits)`."""

    name: str
    splits: dict[str, Split]
    class_names: tuple[str, ...]
    range: tuple[float, float]
    digest: str
    warnings: tuple[str, ...] = ()  # of what the reader left out
    white: int = 0
    numbered: bool = False
    chosen_side: int = 0  # what images of mixed sizes were stretched to, where no size was asked for


def digest_of(splits: dict[str, Split]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    # The roles stay out of it, so that a `val` folder that serves as the test split may be called `test`.
    for split in (splits[role] for role in ("train", "test", "validation") if role in splits):
        images = split.images
        digest.update(f"{images.shape} {images.dtype.name}".encode())
        digest.update(split.labels.astype("<i4").data)
        digest.update(b"" if split.groups is None else split.groups.astype("<i4").data)
        for rows in blocks(len(split), math.prod(images.shape[1:]) * images.dtype.itemsize):
            digest.update(np.ascontiguousarray(images[rows]).data)
    return digest.hexdigest()


def check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not isinstance(value, numbers.Real) or not 0 <= value < 1:
            raise UserError(f"{name} is a fraction of the training data, from 0 to below 1; got {value!r}.")


def check_reading(inputs: object, rules: object) -> None:
    if not isinstance(inputs, InputSpec | None):
        raise UserError(f"inputs must be an InputSpec, such as classifier.inputs; got {inputs!r:.80}.")
    if rules not in range(1, RULES + 1):
        raise UserError(f"rules must be a whole number from 1 to {RULES}; got {rules!r:.80}.")


def statistics(images: np.ndarray | Rows) -> tuple[tuple[float, ...], float]:
    """The mean of each entry of the last axis, and one deviation about it. Large sets are sampled."""
    size = math.prod(images.shape[1:])
    count = min(len(images), max(256, STATISTICS_VALUES // size))
    index = np.sort(np.random.RandomState(SEED).permutation(len(images))[:count])

    def columns() -> Iterator[np.ndarray]:
        for rows in blocks(count, 8 * size):
            yield images[index[rows]].reshape(-1, images.shape[-1]).T.astype(np.float64, order="C")

    mean = np.sum([x.sum(axis=1) for x in columns()], axis=0) * images.shape[-1] / (count * size)
    std = math.sqrt(sum(np.square(x - mean[:, None]).sum() for x in columns()) / (count * size))
    scale = 255 if images.dtype == np.uint8 else 1
    return tuple(mean / scale), std / scale if std > 1e-12 else 1.0


def assemble(
    name: str,
    decoded: Decoded,
    validation: float,
    holdout: float,
    known: tuple[tuple[float, ...], float] | None = None,
    rules: int = RULES,
    rounded: Decoded | None = None,
    needs_test: bool = True,
) -> Dataset:
    """Holds out the missing splits, and takes the mean and std from what is left unless they are `known`.

    rounded: the same data as the runs of `rules=1` train on it, where that differs.
    needs_test: whether a validation split serves as the test split, if there is none.
    """
    if rules > 1:
        decoded = _without_padded_twins(decoded)
    if len(decoded.class_names) < 2:
        raise UserError(f"A classifier needs two classes or more; the data has {list(decoded.class_names)}.")
    own = decoded.splits.keys()
    train, test, held = _splits(decoded, validation, holdout, rules, needs_test)
    if decoded.chosen_side:
        log.warning(
            "The images differ in size or are very large, so all are stretched to %d x %d pixels. "
            "To choose, set data.resize (in fit, resize).",
            *[decoded.chosen_side] * 2,
        )
    if "test" not in own and "validation" in own and needs_test:
        log.info("The data has no labelled test split, so its validation split is the test split.")
    elif "test" not in own and test:
        log.info(
            "The data has no test split: holding out %d of %d examples.",
            len(test),
            len(decoded.splits["train"]),
        )
    elif "validation" in own and validation:
        log.info("The data's own validation split is not used, because a fraction was asked for.")

    images = _splits(rounded, validation, holdout, rules, needs_test)[0].images if rounded else train.images
    if known is None or len(known[0]) != images.shape[-1]:
        known = statistics(images)
        if rules > 1:
            _check_scale(decoded.splits["train"].images, known[0])
    spec = InputSpec(images.shape[1:], decoded.range, mean=known[0], std=known[1], white=decoded.white)
    spec = dataclasses.replace(spec, resize=decoded.chosen_side > 0)
    sizes = [len(split or ()) for split in (train, test, held)]
    content = json.dumps([(rounded or decoded).digest, decoded.class_names, spec.range, sizes])
    fingerprint = hashlib.blake2b(content.encode(), digest_size=16).hexdigest()
    return Dataset(
        *(name, train, test, held, decoded.class_names, spec, fingerprint),
        numbered=decoded.numbered,
        rounded=images if rounded else None,
    )


def _splits(
    decoded: Decoded, validation: float, holdout: float, rules: int, needs_test: bool
) -> tuple[Split, Split | None, Split | None]:
    def part(split: Split, fraction: float) -> tuple[Split, Split]:
        unit = split.units() if rules > 1 else np.arange(len(split))
        return split.parted(holding.sample(split.labels, unit, fraction))

    train, test, held = decoded.splits["train"], decoded.splits.get("test"), decoded.splits.get("validation")
    if test is None and needs_test:
        test, held = held, None
    if test is None and holdout:
        train, test = part(train, holdout)
    if validation:
        train, held = part(train, validation)
    return train, test, held


def _without_padded_twins(decoded: Decoded) -> Decoded:
    """Makes one class of names that differ only in the blanks around them."""
    bare = [name.strip() for name in decoded.class_names]
    number = {name: i for i, name in enumerate(dict.fromkeys(bare))}
    if len(number) == len(bare):
        return decoded
    table = np.array([number[name] for name in bare], np.int32)
    splits = {
        role: dataclasses.replace(split, labels=table[split.labels]) for role, split in decoded.splits.items()
    }
    return dataclasses.replace(decoded, splits=splits, class_names=tuple(number))


def _check_scale(images: np.ndarray | Rows, mean: Sequence[float]) -> None:
    """Refuses values whose differences a model would hardly see."""
    parts = list(blocks(len(images), math.prod(images.shape[1:])))
    for column in np.flatnonzero(np.abs(mean) > 2**24) if images.ndim == 2 else ():
        values = np.concatenate([images[rows][:, column] for rows in parts])
        if np.ptp(values.astype(float)) < 64 * (step := abs(np.spacing(values[0]))):
            raise UserError(
                f"Feature {column} lies near {values[0]:.4g}, where float32 counts in steps of {step:g} and "
                "loses its differences. Subtract a number near its mean, or use lipnets.estimators."
            )
    if images.dtype == np.uint8 and max(mean) <= 1 / 255 and max(images[rows].max() for rows in parts) == 1:
        raise UserError(
            "The 8-bit images hold only 0 and 1, so they may be black and white or nearly black. For the "
            "first, store 0 and 255, or pass x.astype(bool). For the second, pass x / 255."
        )


def warn_of_shifted_labels(names: Sequence[str]) -> None:
    if all(name.removeprefix("-").isdigit() for name in names) and tuple(names) != numerals(len(names)):
        log.warning("Labels count from 0 here: label 0 is the class %s, and label 1 is %s.", *names[:2])
