"""Which examples a model was trained on, as short hashes that recognise an example without holding it."""

import base64
import dataclasses
import hashlib
from collections.abc import Iterable

import numpy as np

SIZE = 6  # bytes. Beside a million training examples, one new example in 280 million is taken for one.
DIGEST = np.dtype(f"S{SIZE}")


def digests(examples: Iterable[bytes]) -> np.ndarray:
    """One for each example. The caller gives equal examples equal bytes, however they were stored."""
    return np.frombuffer(b"".join(hashlib.sha256(example).digest()[:SIZE] for example in examples), DIGEST)


@dataclasses.dataclass(frozen=True)
class Seen:
    """A set of `digests`. It is sorted, so it keeps neither the examples' order nor their labels."""

    packed: bytes = dataclasses.field(default=b"", repr=False)

    @classmethod
    def of(cls, found: np.ndarray) -> "Seen":
        return cls(np.unique(found).tobytes())

    @classmethod
    def from_text(cls, text: str) -> "Seen":
        """Reads what `to_text` gave, or raises a ValueError."""
        return cls.of(np.frombuffer(base64.b64decode(text, validate=True), DIGEST))

    def to_text(self) -> str:
        return base64.b64encode(self.packed).decode()

    def holds(self, found: np.ndarray) -> np.ndarray:
        return np.isin(found, np.frombuffer(self.packed, DIGEST))

    def __or__(self, other: "Seen") -> "Seen":
        return self.of(np.frombuffer(self.packed + other.packed, DIGEST))
