"""The package's error and warning types, and checks that many settings share."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something the user supplied cannot be used; the message says what, where and what to do."""


class BayesDTRWarning(UserWarning):
    """A result was produced but needs attention."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix input errors with where they arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest known name, or else lists the known ones."""
    labels = {str(item): item for item in known}
    folded = {label.casefold(): item for label, item in labels.items()}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.7):
        return f"Did you mean {folded[close[0]]!r}?"
    listed = ", ".join(repr(item) for item in list(labels.values())[:20])
    return f"Choose from {listed}{', ...' if len(labels) > 20 else ''}."


def require_option(setting: str, value: object, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{setting}={value!r} is not known. {suggest(value, options)}")


def require_count(setting: str, value: object, low: int, high: int) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not low <= int(value) <= high:  # type: ignore[call-overload]
        raise InputError(f"{setting} must be a whole number from {low} to {high:,}; got {value!r}.")


def is_number(value: object) -> bool:
    """Whether `value` is one finite real number; booleans are not."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
