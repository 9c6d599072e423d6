"""The stored format: a DataTree in a NetCDF file, holding numbers and text only."""

import functools
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from bayesdtr.runtime.errors import InputError

FORMAT_VERSION = 1
_LIBRARIES = ("bayesdtr", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")

type PathLike = str | os.PathLike[str]


@functools.cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def as_json(item: object) -> str:
    """An object that JSON does not know is stored as its type's name."""

    def plain(part: object) -> object:
        return part.tolist() if isinstance(part, np.generic | np.ndarray) else type(part).__name__

    return json.dumps(item, default=plain)


def check_writable(path: PathLike, *, overwrite: bool) -> Path:
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give a file's name, such as result.nc.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} already exists. Choose another name, or pass overwrite=True.")
    return target


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` once it is whole, so that no file is left half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_tree(tree: xr.DataTree, path: PathLike, *, kind: str, overwrite: bool = False) -> None:
    target, stored = check_writable(path, overwrite=overwrite), tree.copy()
    stored.attrs = {**tree.attrs, "bayesdtr_format": FORMAT_VERSION, "kind": kind}
    encoding = {
        node.path: {
            name: {"compression": "gzip", "compression_opts": 1}
            for name, variable in node.data_vars.items()
            if variable.dtype.kind in "fi" and variable.size > 1000
        }
        for node in stored.subtree
    }
    # HDF5 can crash the process when a disk fills under it; a plain write just raises.
    content = stored.to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(target) as scratch:
        scratch.write_bytes(content)


def load_tree(path: PathLike) -> xr.DataTree:
    """Read a stored result into memory; `attrs["kind"]` says what it is."""
    source = Path(path).expanduser().absolute()
    if not source.is_file():
        raise InputError(f"There is no file {source}. Give the path of a saved result.")
    try:
        # Users' labels and units are not CF metadata, whatever they look like.
        with xr.open_datatree(
            source, engine="h5netcdf", decode_times=False, decode_timedelta=False, phony_dims="sort"
        ) as opened:
            _check_format(opened.attrs.get("bayesdtr_format"), source)
            return opened.load()
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{source} is not a whole NetCDF file ({error}). If it is a result, it was cut short: "
            "copy it again."
        ) from None


def _check_format(found: object, source: Path) -> None:
    if found is None:
        raise InputError(f"{source} was not saved by bayesdtr. Try xarray.open_datatree.")
    if str(found) != str(FORMAT_VERSION):
        raise InputError(
            f"{source} has format version {found}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade bayesdtr."
        )
