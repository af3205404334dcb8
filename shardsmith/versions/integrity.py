"""Quick checks that a published version still is what was published. Only `validate` reads its shards."""

import posixpath

import xxhash

from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.records import damage, verification
from shardsmith.versions.catalog import Catalog, read_catalog
from shardsmith.versions.history import as_restored
from shardsmith.versions.opening import summary_if_any
from shardsmith.versions.summary import Summary

CATALOG_CURE = (
    "Restore catalog.json from a backup, or set its `classes` to those in the current version's label_map.csv."
)


def files_digest(summary: Summary) -> str:
    """A digest of the names and sizes of a version's files, and of the content of its label maps and descriptions."""
    folder, total = summary.folder, 0
    shards = {uri for one in summary.shards.items() for uri in folder.shards(*one)}
    for entry in storage.walk(folder.uri, lambda uri: posixpath.basename(uri).startswith(".")):
        is_own = entry.uri in shards if entry.uri.endswith(paths.SHARD_EXTENSION) else folder.owns(entry.uri)
        if is_own and entry.uri not in (folder.summary, folder.report):
            name = entry.uri.removeprefix(folder.file(""))
            is_small = entry.size and "/" not in name and not name.endswith(paths.SHARD_EXTENSION)
            content = storage.read(entry.uri) if is_small else b""
            total += xxhash.xxh3_128_intdigest(f"{name}\0{entry.size}\0".encode() + content)
    return f"{total % (1 << 128):032x}"


def is_intact(summary: Summary) -> bool:
    folder = summary.folder
    has_its_files = storage.find(folder.report) is not None and files_digest(summary) == summary.files_digest
    return has_its_files and not damage.known_damage(folder)


def has_untouched_shards(folder: VersionFolder) -> bool:
    """Whether each shard still has the fingerprint under which it was verified."""
    recorded = {folder.file(one.path): one.fingerprint for one in verification.load(folder).values()}
    found = storage.walk(folder.uri, lambda uri: uri not in recorded)
    return {entry.uri: storage.content_fingerprint(entry) for entry in found} == recorded


def current_summary(out: str, catalog: Catalog) -> Summary | None:
    """The current version's summary. None if there is no such version, or its summary is lost or contradicts itself."""
    if (summary := summary_if_any(out, catalog.current)) is None:
        return None
    [listed] = (one for one in catalog.versions if one.id == catalog.current)
    has_labels = summary.classes or summary.texts
    is_sound = (summary.version, summary.splits) == (listed.id, listed.splits) and has_labels and summary.config
    return summary if is_sound else None


def catalog_disagreement(summary: Summary) -> str | None:
    """How the class ids in the catalog above a version contradict the version's own, if they do."""
    out = summary.folder.out
    if VersionFolder.of(out, str(summary.version)).uri != summary.folder.uri:
        return None
    if summary.version not in (catalog := read_catalog(out)).ids:
        return None
    issued = {one.id for one in catalog.classes}
    if lost := next((one for one in summary.classes if one.id not in issued), None):
        return f"it lacks class id {lost.id}, which is {lost.name!r} in version {summary.version}"
    # The catalog has the names of the current version. In any other, a class may have another name.
    names, current = (
        {one.id: one.name for one in as_restored(out, catalog).classes},
        summary_if_any(out, catalog.current),
    )
    for one in current.classes if current else ():
        if (name := names.get(one.id, one.name)) != one.name:
            return f"class id {one.id} is {name!r} there, but {one.name!r} in version {catalog.current}"
    return None
