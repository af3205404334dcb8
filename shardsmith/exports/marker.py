"""The marker, which says that a folder holds an export, and the checks on a folder before it is exported to."""

import posixpath
from contextlib import suppress

from pydantic import ValidationError

from shardsmith.config.values import ExportFormat
from shardsmith.errors import ConfigError, MissingFileError, StorageError, without_password
from shardsmith.exports.base import ExportSpec
from shardsmith.io import paths, storage
from shardsmith.strings.names import EXPORT_MARKER, is_hidden_or_system
from shardsmith.strings.text import normal_path, quoted
from shardsmith.versions.documents import Stored

STATE = ".shardsmith"
"""The folder in an export that holds its list of files, its lock, and the new files until they are put in place."""


class Marker(Stored):
    format: ExportFormat
    dataset: str
    version: str
    path: str  # The version's folder.
    splits: dict[str, int]
    labels_only: bool
    where: str | None = None
    notes: list[str] = []
    complete: bool = True  # False from the first change to the export's files until all of them are flushed.

    @classmethod
    def of(cls, spec: ExportSpec) -> "Marker":
        return cls(
            format=spec.export.format,
            dataset=spec.summary.name or "",
            version=str(spec.summary.version),
            path=normal_path(without_password(spec.summary.folder.uri)),
            splits=spec.counts,
            labels_only=spec.export.labels_only,
            where=spec.export.where,
        )


def read_marker(folder: str) -> Marker | None:
    """The folder's marker, or None if it is missing or damaged."""
    with suppress(MissingFileError, ValidationError):
        return Marker.model_validate_json(storage.read(f"{folder}/{EXPORT_MARKER}"))
    return None


def write_marker(folder: str, marker: Marker) -> None:
    write_durably(folder, EXPORT_MARKER, marker.model_dump_json(indent=2).encode() + b"\n")


def write_durably(folder: str, name: str, content: bytes) -> None:
    """Replaces the export's marker or list of files. A kill or a power cut leaves either the old file or the new."""
    staging = f"{staging_root(folder)}/records"
    storage.write(draft := f"{staging}/{posixpath.basename(name)}", [content])
    storage.flush(staging)
    storage.move(draft, f"{folder}/{name}")
    storage.flush(folder, [posixpath.dirname(name)])


def staging_root(folder: str) -> str:
    return f"{folder}/{STATE}/staging"


def check_folder(folder: str) -> None:
    """Refuses a folder that has other files and no export, since the marker would hide them from every source."""
    storage.check_output(folder)
    if storage.find(folder):
        raise ConfigError(f"{folder} is a file. An export needs a folder of its own.")
    present = storage.children(folder)
    others = [name for name in present if not is_hidden_or_system(name)]
    if others and STATE not in present and not read_marker(folder):
        raise ConfigError(
            f"{folder} holds files that Shardsmith did not export, such as {quoted(others[0])}. "
            "Choose a new or an empty folder."
        )


def check_apart(folder: str, others: list[str]) -> None:
    for other in others:
        shorter, longer = sorted((f"{storage.real(uri)}/" for uri in (folder, other)), key=len)
        if longer.startswith(shorter):
            raise ConfigError(f"The export to {folder} would overlap with {other}. Give it a folder of its own.")


def abandoned_folders(folder: str) -> list[str]:
    """What a killed export of release 0.2 left beside or inside the folder. It may have moved a user's files there."""
    home, prefix = folder, f"{STATE}-"
    if storage.is_local(folder):
        home, name = posixpath.split(storage.real(folder))
        prefix += f"{name}-"
    with suppress(StorageError):
        names = (name for name in storage.folders(home) if name.startswith(prefix))
        return [f"{home}/{name}" for name in names if paths.start_of(name.removeprefix(prefix).removesuffix("-old"))]
    return []
