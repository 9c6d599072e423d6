"""The ways in which people write numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.tables.cells import first, flags, matches, may_hold

NUMBER = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
EITHER_WAY = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPING_MARKS = {",": ",", ".": ".", " ": r"\s\pZ", "'": "'’"}
_QUANTITY = (
    r"^-?(?P<currency>[$€£¥]?) ?-?\d[\d.,]*[\s\pZ]?(?P<unit>\D*|[\s\pZ]\D+\d)$"  # $5, 5 kg/m2
)


def look_numeric(texts: pa.Array) -> Booleans:
    """Whether each is a number in anyone's notation."""
    return matches(texts, rf"[-+−]?[.,]?\p{{Nd}}[\p{{Nd}}.,'’\s\pZ]*{_EXPONENT}")


def may_be_numbers(texts: pa.Array) -> Booleans:
    """Dates such as 01.02.2024 are made of the same characters as numbers."""
    numeric = look_numeric(texts)
    numeric[numeric] = ~matches(texts.filter(numeric), r"\d+\.\d\d?\.\d+")
    return numeric


def would_lose_digits(texts: pa.Array) -> Booleans:
    """Leading zeros, or more digits than a float holds."""
    lengths = pc.binary_length(texts).to_numpy()
    digits = flags(pc.ascii_is_decimal(texts)) & (lengths > 1)
    return digits & (flags(pc.starts_with(texts, "0")) | (lengths > 15)) if digits.any() else digits


def share_a_unit(texts: pa.Array) -> bool:
    if first(texts, lambda part: ~matches(part, _QUANTITY)) is not None:
        return False
    units = [pc.unique(part) for part in pc.extract_regex(texts, _QUANTITY).flatten()]
    return all(len(unit) == 1 for unit in units) and any(unit[0].as_py() for unit in units)


def first_fraction(texts: pa.Array, mark: str) -> str | None:
    """A number in which `mark` can only be the decimal mark."""

    def is_fraction(part: pa.Array) -> Booleans:
        return matches(part, rf"[-+−]?\d*[{mark}]\d+{_EXPONENT}") & ~matches(part, EITHER_WAY)

    return first(texts, is_fraction) if may_hold(texts, mark) else None


@dataclass(frozen=True)
class Notation:
    decimal: str | None
    thousands: str | None = None

    def numbers(self, texts: pa.Array) -> Floats:
        """NaN for a text that is no finite number in this notation."""
        if may_hold(texts, "−"):
            texts = pc.replace_substring(texts, "−", "-")
        if self.thousands:
            marks = _GROUPING_MARKS[self.thousands]
            grouped = rf"[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([^\d{marks}][^{marks}]*)?"
            ungrouped = pc.replace_substring_regex(texts, f"[{marks}]", "")
            texts = pc.if_else(matches(texts, grouped), ungrouped, texts)
        if self.decimal != "." and may_hold(texts, "."):
            texts = pc.if_else(pc.match_substring(texts, "."), "nan", texts)
        if self.decimal == ",":
            texts = pc.replace_substring(texts, ",", ".")
        try:
            numbers = texts.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:  # Arrow does not say which texts failed
            numbers = pc.if_else(matches(texts, NUMBER), texts, "nan").cast(pa.float64()).to_numpy()
        return np.where(np.isfinite(numbers), numbers, np.nan)
