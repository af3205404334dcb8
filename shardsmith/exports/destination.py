"""The folder of an export: whether it may be written, and how a finished export takes its place."""

import posixpath
from collections import deque
from contextlib import suppress
from datetime import datetime, timedelta

from pydantic import ValidationError

from shardsmith import paths, storage
from shardsmith.errors import ConfigError, MissingFileError
from shardsmith.exports.base import ExportSpec
from shardsmith.versions.documents import Stored

MARKER = "shardsmith-export.json"
_STAGING = ".shardsmith-"
_ABANDONED_AFTER = timedelta(days=2)


class Marker(Stored):
    """Says that Shardsmith has made a folder, and from what."""

    format: str
    dataset: str
    version: str
    path: str  # The version's folder.
    splits: dict[str, int]
    labels_only: bool
    notes: list[str] = []
    entries: list[str] = []  # The files and folders at its top. Any others there are not Shardsmith's.
    complete: bool = True  # False while the files of a bucket are being replaced.


def read_marker(folder: str) -> Marker | None:
    """None if the folder is empty. Raises if it holds anything but an export."""
    storage.check_output(folder)
    if storage.find(folder):
        raise ConfigError(f"{folder} is a file. An export needs a folder of its own.")
    with suppress(MissingFileError, ValidationError):
        return Marker.model_validate_json(storage.read(f"{folder}/{MARKER}"))
    if any(not name.startswith(_STAGING) for name in storage.children(folder)):
        raise ConfigError(f"{folder} holds files that Shardsmith did not export. Choose a new or an empty folder.")
    return None


def staging_folder(folder: str, name: str, now: datetime) -> str:
    """A hidden folder to write in, beside the export or, in a bucket, inside it. Those of dead exports are removed."""
    home, prefix = folder, _STAGING
    if storage.is_local(folder):
        home, own = posixpath.split(storage.real(folder))
        prefix += f"{own}-"
    for other in (other for other in storage.folders(home) if other.startswith(prefix)):
        if (
            start := paths.start_of(other.removeprefix(prefix).removesuffix("-old"))
        ) and now - start > _ABANDONED_AFTER:
            storage.remove(f"{home}/{other}")
    return f"{home}/{prefix}{name}"


def install(spec: ExportSpec, marker: Marker) -> Marker:
    """Puts the finished export in the place of any earlier one. What others have put beside that one's files stays."""
    storage.remove(spec.scratch)
    folder, marker = storage.real(spec.export.to), marker.amended(entries=storage.children(spec.staging))
    earlier = read_marker(folder)
    present = [name for name in storage.children(folder) if name != MARKER and not name.startswith(_STAGING)]
    ours = [name for name in present if earlier and name in earlier.entries]
    if clashing := sorted(set(marker.entries).intersection(present).difference(ours)):
        raise ConfigError(f"{folder}/{clashing[0]} is in the way, and Shardsmith did not export it. Move it.")
    if storage.is_local(folder):
        _write_marker(spec.staging, marker)
        _swap(folder, spec.staging, [name for name in present if name not in ours])
    else:
        _write_marker(folder, marker.amended(complete=False, entries=sorted({*ours, *marker.entries})))
        _copy_over(folder, spec.staging, ours, marker.entries)
        _write_marker(folder, marker)
    return marker


def _swap(folder: str, staging: str, foreign: list[str]) -> None:
    if not storage.is_folder(folder):
        storage.rename(staging, folder)
        return
    storage.rename(folder, old := f"{staging}-old")
    try:
        for name in foreign:
            storage.rename(f"{old}/{name}", f"{staging}/{name}")
        storage.rename(staging, folder)
    except BaseException:
        for name in set(foreign).intersection(storage.children(staging)):
            storage.rename(f"{staging}/{name}", f"{old}/{name}")
        storage.rename(old, folder)
        raise
    storage.remove(old)


def _copy_over(folder: str, staging: str, old: list[str], new: list[str]) -> None:
    """Copies the files, since a bucket cannot rename. The index files are removed first and written last."""

    def is_index(name: str) -> bool:
        return name in ("annotations", "data.yaml", "README.md", "label_map.csv")

    def copy(uri: str) -> None:
        storage.link(uri, folder + uri.removeprefix(staging))

    for name in sorted(old, key=is_index, reverse=True):
        storage.remove(f"{folder}/{name}")
    for uri in (f"{staging}/{name}" for name in sorted(new, key=is_index)):
        uris = [uri] if storage.find(uri) else (entry.uri for entry in storage.walk(uri))
        deque(storage.read_ahead(copy, uris, remote=True), maxlen=0)


def _write_marker(folder: str, marker: Marker) -> None:
    storage.write(f"{folder}/{MARKER}", [marker.model_dump_json(indent=2).encode() + b"\n"])
