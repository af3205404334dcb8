"""`catalog.json`: which versions are published. One conditional write of it is what publishes a version."""

import secrets
from datetime import datetime
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.errors import ConfigError, MissingFileError, StorageError
from shardsmith.samples import Task
from shardsmith.text import some
from shardsmith.versions import documents
from shardsmith.versions.documents import Document, Stored
from shardsmith.versions.paths import VersionFolder, catalog_file, owned_folders
from shardsmith.versions.summary import Summary


class IssuedClass(Stored):
    id: int
    name: str


class Version(Stored):
    id: str
    published_at: datetime
    splits: dict[str, int]


class Catalog(Document):
    current: str | None
    versions: list[Version]
    classes: list[IssuedClass]
    task: Task | None = None
    renames: dict[str, str] = {}  # The `labels.rename` under which the classes got their present names.
    pins: dict[str, Any] = {}
    hold: dict[str, Any] | None = None


class Snapshot(NamedTuple):
    """A catalog, and the bytes that must still be stored for a write based on it to succeed."""

    catalog: Catalog
    content: bytes | None


def new_version_id(now: datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def read_catalog(out: str) -> Snapshot:
    uri = catalog_file(out)
    if storage.find(uri) is None:
        return Snapshot(Catalog(current=None, versions=[], classes=[]), None)
    content = storage.read(uri)
    return Snapshot(documents.parse(Catalog, content, uri), content)


def with_version(catalog: Catalog, summary: Summary, now: datetime) -> Catalog:
    issued = {one.id: one for one in catalog.classes}
    classes = [
        issued[one.id].model_copy(update={"name": one.name})
        if one.id in issued
        else IssuedClass(id=one.id, name=one.name)
        for one in summary.classes
    ]
    versions = [*catalog.versions, Version(id=str(summary.version), published_at=now, splits=summary.splits)]
    update = {"current": summary.version, "versions": versions, "classes": classes, "task": summary.task}
    return catalog.model_copy(update=update | {"renames": summary.config["labels"]["rename"]})


def is_published(out: str, version: str) -> bool:
    return any(listed.id == version for listed in read_catalog(out).catalog.versions)


def publish(out: str, base: Snapshot, summary: Summary, now: datetime) -> None:
    """Makes a verified version the current one, unless the catalog has changed since `base` was read."""
    folder = VersionFolder.of(out, str(summary.version))
    # An earlier attempt may have committed, and failed only to learn so.
    if is_published(out, str(summary.version)):
        return
    storage.write(folder.summary, [summary.to_bytes()])
    storage.flush(folder.uri)
    if not storage.replace_if(catalog_file(out), with_version(base.catalog, summary, now).to_bytes(), base.content):
        raise StorageError(
            f"Another build published to {out} first, so this one was discarded. "
            "Build again if its sources or settings were newer."
        )


def is_output(reference: str) -> bool:
    """Whether a path is an output root, with or without `@VERSION`, or a version's folder."""
    root, _ = _root_and_version(reference)
    is_version = storage.find(VersionFolder(root).summary) and storage.is_folder(VersionFolder(root).table("samples"))
    return bool(is_version or storage.find(catalog_file(root)) or storage.is_folder(owned_folders(root)[0]))


def _root_and_version(reference: str) -> tuple[str, str | None]:
    root = storage.resolve(reference)
    if "@" not in root.rpartition("/")[2] or storage.is_folder(root):
        return root, None
    root, _, version = root.rpartition("@")
    return root.rstrip("/"), version


def open_version(reference: str) -> Summary:
    """The summary of `OUT`'s current version, of `OUT@VERSION`, or of a version's folder wherever it now lies."""
    root, wanted = _root_and_version(reference)
    catalog = read_catalog(root).catalog
    listed = [version.id for version in catalog.versions]
    if wanted is not None and listed and wanted not in listed:
        raise ConfigError(f"{root} has no version {wanted!r}. Its versions, newest first: {some(reversed(listed))}.")
    version = wanted or catalog.current
    folder = VersionFolder.of(root, version) if version else VersionFolder(root)
    try:
        content = storage.read(folder.summary) if listed or storage.find(folder.summary) else None
    except MissingFileError as error:
        raise StorageError(
            f"{folder.summary} is missing, though the catalog lists its version. Build again."
        ) from error
    if content is None:
        raise ConfigError(f"{reference} holds no published version. Name the folder that a build had as its --out.")
    summary = documents.parse(Summary, content, folder.summary)
    if summary.status != "published":
        raise ConfigError(f"{reference} is a build that was not published: {summary.error}")
    return summary.model_copy(update={"path": folder.uri})
