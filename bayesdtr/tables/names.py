"""From a file's headers to the names that the analysis uses."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from bayesdtr.runtime.errors import InputError, suggest
from bayesdtr.tables.options import Options


def _tidy(header: str) -> str:
    return " ".join(unicodedata.normalize("NFC", header).split())


def fold(header: str) -> str:
    """What is left of a header when case and padding are ignored."""
    return _tidy(header).casefold()


def column_names(headers: Sequence[str], options: Options) -> list[str]:
    """One distinct name for each header, spelt as in `columns` where it matches one."""
    found = [_tidy(header) or f"column {place}" for place, header in enumerate(headers, 1)]
    names = list(found)
    folded = set(map(fold, found))
    for wanted in options.named:
        if fold(wanted) not in folded and wanted not in options.required:
            continue
        place = _locate(wanted, found)
        if names[place] != wanted and {names[place], found[place]} & set(options.named):
            raise InputError(
                f"Both {wanted!r} and {names[place]!r} match the column {found[place]!r}. "
                "Spell it one way."
            )
        names[place] = wanted
    counts = Counter(names)
    for place, name in enumerate(names):
        if counts[name] > 1:
            if options.needs(name):
                raise _repeated(name, [i for i, other in enumerate(names) if other == name])
            names[place] = f"{name} (column {place + 1})"
    return names


def _locate(wanted: str, found: list[str]) -> int:
    places = [place for place, name in enumerate(found) if name == _tidy(wanted)] or [
        place for place, name in enumerate(found) if fold(name) == fold(wanted)
    ]
    if not places:
        raise InputError(f"There is no column {wanted!r}. {suggest(wanted, found)}")
    if len(places) > 1:
        raise _repeated(wanted, places)
    return places[0]


def _repeated(name: str, places: list[int]) -> InputError:
    listed = " and ".join(str(place + 1) for place in places)
    return InputError(f"Columns {listed} are each headed {name!r}. Rename all but one in the file.")
