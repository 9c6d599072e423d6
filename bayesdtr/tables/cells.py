"""A column's cells before they are typed, held in Arrow so that no loop visits each one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesdtr.runtime.arrays import Booleans

type Cell = str | float

_PROBE = 100


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else repr(float(cell)).removesuffix(".0")


class Cells(NamedTuple):
    """`stored` marks those that a workbook holds as numbers, whose notation is never in doubt."""

    texts: pa.Array
    stored: Booleans

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> Self:
        stored = np.array([not isinstance(cell, str) for cell in cells], dtype=bool)
        return cls(pa.array(list(map(as_text, cells)), pa.string()), stored)

    @property
    def blank(self) -> Booleans:
        return pc.binary_length(self.texts).to_numpy() == 0

    @property
    def written(self) -> pa.Array:
        """The texts of those that are not stored as numbers."""
        return self.where(~self.stored).texts

    def where(self, kept: Booleans) -> "Cells":
        return self if kept.all() else Cells(self.texts.filter(kept), self.stored[kept])

    def among(self, texts: Sequence[str]) -> Booleans:
        found = self.blank if "" in texts else np.zeros(len(self.texts), dtype=bool)
        span = byte_span(self.texts)
        if possible := [x for x in texts if x and all(byte in span for byte in x.encode())]:
            found |= flags(pc.is_in(self.texts, pa.array(possible, pa.string())))
        return found


def flags(verdicts: pa.Array) -> Booleans:
    return verdicts.to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> Booleans:
    """Whether the whole of each text fits an RE2 pattern, which takes linear time on any text."""
    return flags(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def first(texts: pa.Array, test: Callable[[pa.Array], Booleans]) -> str | None:
    """The first text that passes. The top of a column usually has it, which spares the rest."""
    for part in (texts[:_PROBE], texts[_PROBE:]):
        if len(part) and (passed := test(part)).any():
            return part[passed.argmax()].as_py()
    return None


def trimmed(texts: pa.Array) -> pa.Array:
    span = byte_span(texts)
    visible = span.start > ord(" ") and span.stop <= ord("~")
    return texts if visible else pc.utf8_trim_whitespace(texts)


# One scan of a column's bytes is far quicker than a look at each cell, and often settles it.
def may_hold(texts: pa.Array, mark: str) -> bool:
    """False only if no text has `mark`."""
    return bool((_bytes(texts) == mark.encode()[-1]).any())


def byte_span(texts: pa.Array) -> range:
    """No text has a byte outside this."""
    data = _bytes(texts)
    return range(data.min(initial=255), int(data.max(initial=0)) + 1)


def _bytes(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)
