"""The files and environment variables that users' code names, and so may read.

No system says portably what a program has read, so this errs towards too many: one that changes
needlessly costs a check of stored work, whereas one that is missed could give a stale answer.
"""

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_IMPORTED = {".py", ".m"}  # which code names without their endings
_NAMING = {*_IMPORTED, "", ".r", ".jl", ".js", ".pl", ".rb", ".sh", ".bat", ".do", ".sas"}
_NAMING |= {".yaml", ".yml", ".toml", ".json", ".ini", ".cfg"}
_WORD = re.compile(r"[^\W\d_]+")
_NAME = re.compile(r"[A-Za-z]\w*")
_PATHS = [re.compile(x) for x in (r"[\w~:./\\-]+", r'"([^"\n]+)"', r"'([^'\n]+)'", r"(?m)^.+$")]
_MOST_FILES = 10_000  # looked at in one folder, and named in all
_MOST_SCRIPTS, _MOST_BYTES = 200, 2**18  # of those that are searched for further names
_MOST_HASHED = 2**22  # bytes, beyond which a file's size and time stand for its contents


class NamedInputs:
    """What `text` names, and what the scripts and files of settings among those name in turn.

    A file is named by its path from one of `homes`, or by its folder. One in a home is also named
    by its first word, since code often builds a name, as in f"life_{sex}.csv".
    """

    def __init__(self, text: str, homes: Collection[Path], skip: Collection[Path]) -> None:
        self._skip = {*skip, *homes, *(folder for home in homes for folder in home.parents)}
        self._listed = functools.cache(_listed)
        self.files, self.variables = set[Path](), dict[str, str]()
        pending, searched = [(text, set(homes))], set[Path]()
        while pending:
            for path in sorted(self._take(*pending.pop(0)) - searched):
                with suppress(OSError):
                    names = path.suffix.lower() in _NAMING and path.stat().st_size < _MOST_BYTES
                    if names and len(searched) < _MOST_SCRIPTS:
                        searched.add(path)
                        if "\0" not in (text := path.read_text(errors="replace")):
                            pending.append((text, {*homes, path.parent}))

    def _take(self, text: str, homes: set[Path]) -> set[Path]:
        """Keep what a text names, and give the files that it names outright."""
        names, words = set(_NAME.findall(text)), set(_WORD.findall(text.casefold()))
        self.variables |= (variables := {x: os.environ[x] for x in names & os.environ.keys()})
        paths = {*variables.values(), *(x for pattern in _PATHS for x in pattern.findall(text))}
        paths = {os.path.expanduser(x) for x in paths if _WORD.search(x) and "\0" not in x}
        named = _existing(paths, homes) - self._skip
        folders = set(filter(os.path.isdir, named))
        named |= _existing(paths, folders) | {x for each in folders for x in self._listed(each)}
        beside = {x for home in homes for x in self._listed(home)}
        named |= {x for x in beside if x.suffix in _IMPORTED and x.stem in names}
        built = {x for x in beside if words.intersection(_WORD.findall(x.stem.casefold())[:1])}
        found = set(filter(os.path.isfile, (named | built) - self._skip))
        # A notebook changes whenever it runs.
        kept = sorted(x for x in found - self.files if x.suffix != ".ipynb")
        self.files.update(kept[: _MOST_FILES - len(self.files)])
        return found & named

    def contents(self) -> Iterator[object]:
        """Something for each that changes when it does, but not when the project is moved."""
        yield sorted(self.variables.items())
        for path in self.files:
            with suppress(OSError), path.open("rb") as file:
                if (status := path.stat()).st_size > _MOST_HASHED:
                    yield path.name, status.st_size, status.st_mtime_ns
                else:
                    yield path.name, hashlib.file_digest(file, "sha256").hexdigest()


def _existing(paths: Collection[str], folders: Collection[Path]) -> set[Path]:
    whole = (os.path.abspath(os.path.join(folder, x)) for folder in folders for x in paths)
    return set(map(Path, filter(os.path.exists, whole)))


def _listed(folder: Path) -> list[Path]:
    with suppress(OSError):
        entries = itertools.islice(folder.iterdir(), _MOST_FILES)
        return [each for each in entries if not each.name.startswith(".")]
    return []
