"""Splits and data sets: holding out, statistics and fingerprints."""

import dataclasses
import hashlib
import json
import logging
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lipnets.data.arrays import numerals
from lipnets.data.readers.source import blocks
from lipnets.errors import UserError
from lipnets.inputs import InputSpec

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

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple):
            raise IndexError("Only the first axis can be indexed; choose rows first, or call np.asarray.")
        return np.asarray(self._base[self._index[key]])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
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

    Example:
        >>> split = lipnets.data.Split(np.eye(3, dtype=np.float32), np.int32([0, 1, 1]))
        >>> split.take(np.array([2, 0])).labels.tolist()
        [1, 0]
    """

    images: np.ndarray | Rows
    labels: np.ndarray
    names: Sequence[str] | None = None

    def __repr__(self) -> str:
        return f"Split({self.images.dtype}{list(self.images.shape)})"

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: np.ndarray) -> "Split":
        """Some of the examples, without copying their images.

        Args:
            index: their positions, in the order wanted.
        """
        names = None if self.names is None else [self.names[i] for i in index]
        return Split(Rows(self.images, index), self.labels[index], names)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """What `load` and `from_arrays` return.

    Attributes:
        name: that of a published set, or else "custom" or "arrays".
        train, test, validation: the splits. The last two may be None.
        class_names: the name of each label number.
        spec: the inputs' shape, range and normalisation.
        fingerprint: changes with the decoded examples, labels, class names and splits, and nothing else.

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


def digest_of(splits: dict[str, Split]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    # The roles stay out of it, so that a `val` folder that serves as the test split may be called `test`.
    for split in (splits[role] for role in ("train", "test", "validation") if role in splits):
        images = split.images
        digest.update(f"{images.shape} {images.dtype.name}".encode())
        digest.update(split.labels.astype("<i4").data)
        for rows in blocks(len(split), math.prod(images.shape[1:]) * images.dtype.itemsize):
            digest.update(np.ascontiguousarray(images[rows]).data)
    return digest.hexdigest()


def check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not isinstance(value, numbers.Real) or not 0 <= value < 1:
            raise UserError(f"{name} is a fraction of the training data, from 0 to below 1; got {value!r}.")


def hold_out(split: Split, fraction: float) -> tuple[Split, Split]:
    """Returns the rest and a stratified sample. Every class keeps an example in the rest.

    The sample alternates between classes, so its first N examples are stratified too.
    """
    # RandomState's stream is frozen across NumPy releases, so a resumed run gets the same split.
    order = np.random.RandomState(SEED).permutation(len(split))
    labels = split.labels[order]
    counts = np.bincount(labels)
    rank = np.empty(len(split), np.int64)
    rank[np.argsort(labels, kind="stable")] = np.arange(len(split))
    rank -= (np.cumsum(counts) - counts)[labels]
    spare = np.flatnonzero(rank < counts[labels] - 1)
    if not len(spare):
        raise UserError("Nothing can be held out: every class has one training example. Add more.")
    turn = (rank[spare] + 0.5) / counts[labels[spare]]
    held = order[spare[np.argsort(turn, kind="stable")[: max(1, round(fraction * len(split)))]]]
    rest = np.ones(len(split), bool)
    rest[held] = False
    return split.take(np.flatnonzero(rest)), split.take(held)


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
    scale = 1
    if images.dtype == np.uint8:
        scale = 255
        if std < 1 and mean.max() < 1:
            log.warning("The images are nearly black: whole numbers are read as 0 to 255, floats as 0 to 1.")
    return tuple(mean / scale), std / scale if std > 1e-12 else 1.0


def assemble(
    name: str,
    decoded: Decoded,
    validation: float,
    holdout: float,
    published: tuple[tuple[float, ...], float] | None = None,
) -> Dataset:
    """Holds out the missing splits, and takes the mean and std from what is left unless `published`."""
    if len(decoded.class_names) < 2:
        raise UserError(f"A classifier needs two classes or more; the data has {list(decoded.class_names)}.")
    names = decoded.class_names
    if all(name.removeprefix("-").isdigit() for name in names) and names != numerals(len(names)):
        log.warning("Labels count from 0 here: label 0 is the class %s, and label 1 is %s.", *names[:2])
    train, test, held = (decoded.splits.get(role) for role in ("train", "test", "validation"))
    assert train is not None
    if test is None and held is not None:
        test, held = held, None
        log.info("The data has no labelled test split, so its validation split is the test split.")
    if test is None and holdout:
        train, test = hold_out(train, holdout)
        log.info(
            "The data has no test split: holding out %d of %d examples.", len(test), len(train) + len(test)
        )
    if validation:
        if held is not None:
            log.info("The data's own validation split is not used, because a fraction was asked for.")
        train, held = hold_out(train, validation)

    shape = train.images.shape[1:]
    if published is None or len(published[0]) != shape[-1]:
        published = statistics(train.images)
    spec = InputSpec(shape, range=decoded.range, mean=published[0], std=published[1])
    sizes = [len(split or ()) for split in (train, test, held)]
    content = json.dumps([decoded.digest, decoded.class_names, spec.range, sizes])
    fingerprint = hashlib.blake2b(content.encode(), digest_size=16).hexdigest()
    return Dataset(name, train, test, held, decoded.class_names, spec, fingerprint)
