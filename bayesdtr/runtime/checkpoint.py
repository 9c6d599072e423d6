"""A folder of finished pieces of work, each written whole or not at all."""

import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.storage import FORMAT_VERSION, PathLike, replacing

type Record = dict[str, np.ndarray]

_MANIFEST = "checkpoint.json"


def _manifest(folder: PathLike) -> dict[str, Any] | None:
    path = Path(folder).expanduser() / _MANIFEST
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else None
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. Give another checkpoint folder.") from None


def stored_seed(folder: PathLike | None) -> int | None:
    """The seed that a checkpoint was begun with, so that an unseeded run can resume."""
    return None if folder is None else (_manifest(folder) or {}).get("random_seed")


class Checkpoint:
    """`identity` is what the records depend on, as plain data; another run's folder is refused."""

    def __init__(self, folder: PathLike, identity: Mapping[str, Any]) -> None:
        self.folder = Path(folder).expanduser().absolute()  # a user's model may change directory
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"The checkpoint {self.folder} is a file. Give a folder.")
        wanted = json.loads(json.dumps({"bayesdtr_format": FORMAT_VERSION, **identity}))
        found = _manifest(self.folder)
        if found is None:
            if any(self.folder.glob("*.npz")):
                raise InputError(f"{self.folder} holds .npz files of something else. Give another.")
            with replacing(self.folder / _MANIFEST) as scratch:
                scratch.write_text(json.dumps(wanted, indent=1))
        elif differing := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
            raise InputError(
                f"The checkpoint in {self.folder} comes from another run: it differs in "
                f"{', '.join(differing)}. Restore what its {_MANIFEST} holds, or give another "
                "folder."
            )

    def _path(self, piece: range) -> Path:
        return self.folder / f"{piece.start}-{piece.stop}.npz"

    def read(self, piece: range) -> Record | None:
        path = self._path(piece)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is damaged ({error}). Delete it to redo that piece."
            ) from None

    def write(self, piece: range, record: Mapping[str, Any]) -> None:
        with replacing(self._path(piece)) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **record)

    def discard(self, pieces: Iterable[range]) -> None:
        """Remove pieces; once none is left, the folder may serve other settings."""
        for piece in pieces:
            self._path(piece).unlink(missing_ok=True)
        if not any(self.folder.glob("*.npz")):
            (self.folder / _MANIFEST).unlink(missing_ok=True)
