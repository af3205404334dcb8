"""Finds a version's summary from what a user types: `OUT`, `OUT@VERSION` or `OUT@PIN`."""

from datetime import UTC, datetime

from shardsmith.errors import ConfigError, DamagedFileError, MissingFileError
from shardsmith.io import paths, storage
from shardsmith.io.paths import VersionFolder
from shardsmith.strings.text import quoted, some
from shardsmith.versions import documents
from shardsmith.versions.catalog import Catalog, read_catalog
from shardsmith.versions.summary import Summary


def root_and_version(reference: str) -> tuple[str, str | None]:
    root = storage.resolve(reference)
    if "@" not in root.rpartition("/")[2] or storage.is_folder(root):
        return root, None
    root, _, version = root.rpartition("@")
    return root.rstrip("/"), version_named(root.rstrip("/"), version)


def version_named(out: str, name: str) -> str:
    """The version that a pin keeps. Any other name is returned as it is."""
    if paths.start_of(name) or (pin := read_catalog(out).pins.get(name)) is None:
        return name
    if not pin.holds(datetime.now(UTC)):
        raise ConfigError(f"The pin {quoted(name)} ran out on {pin.until:%Y-%m-%d}. It kept version {pin.version}.")
    return pin.version


def is_root(uri: str) -> bool:
    """Whether a build has stored anything here, published or not."""
    return bool(storage.find(paths.catalog_file(uri)) or storage.is_folder(paths.versions_root(uri)))


def is_output(reference: str) -> bool:
    """Whether a path is an output root, with or without `@VERSION`, or a version's folder."""
    root, _ = root_and_version(reference)
    is_version = storage.find(VersionFolder(root).summary) and storage.is_folder(VersionFolder(root).table("samples"))
    return bool(is_version or is_root(root))


def open_version(reference: str) -> Summary:
    """The summary of `OUT`'s current version, of `OUT@VERSION`, or of a version's folder wherever it now lies."""
    root, wanted = root_and_version(reference)
    catalog = read_catalog(root)
    if wanted is not None and catalog.versions:
        check_listed(root, catalog, wanted)
    version = wanted or catalog.current
    folder = VersionFolder.of(root, version) if version else VersionFolder(root)
    if not catalog.versions and storage.find(folder.summary) is None:
        raise ConfigError(f"{reference} holds no published version. Name the folder that a build had as its --out.")
    summary = read_summary(folder)
    if summary.status != "published":
        raise ConfigError(f"{reference} is a build that was not published: {summary.error}")
    return summary


def open_build(reference: str) -> Summary:
    """As `open_version`, but `OUT@VERSION` may name a build that was refused."""
    root, wanted = root_and_version(reference)
    if not wanted and is_root(root) and not read_catalog(root).current:  # Every build so far was refused.
        wanted = max(filter(paths.start_of, storage.folders(paths.versions_root(root))), default=None)
    found = summary_if_any(root, wanted) if wanted and paths.start_of(wanted) else None
    return found or open_version(reference)


def output_of(summary: Summary) -> str | None:
    """The output that a version belongs to. None for a copy of its folder."""
    for folder in (summary.folder, VersionFolder(storage.real(summary.folder.uri))):
        if VersionFolder.of(folder.out, str(summary.version)) == VersionFolder(folder.uri) and (
            summary.status != "published" or storage.find(paths.catalog_file(folder.out))
        ):
            return folder.out
    return None


def check_listed(out: str, catalog: Catalog, version: str) -> None:
    if version not in catalog.ids:
        known = f"Its versions, newest first: {some(reversed(catalog.ids))}" if catalog.ids else "None is published"
        pins = f" Its pins: {some(catalog.pins)}." * bool(catalog.pins)
        raise ConfigError(f"{out} has no version {version!r}. {known}.{pins}")


def read_summary(folder: VersionFolder) -> Summary:
    try:
        content = storage.read(folder.summary)
    except MissingFileError as error:
        raise MissingFileError(
            f"{folder.summary} is missing, though the catalog lists its version. Build again."
        ) from error
    return documents.parse(Summary, content, folder.summary).amended(path=folder.uri)


def summary_if_any(out: str, version: str | None) -> Summary | None:
    """A build's summary, unless it has not ended, or the file is lost or damaged."""
    try:
        return read_summary(VersionFolder.of(out, version)) if version else None
    except (MissingFileError, DamagedFileError):
        return None


def has_its_shards(summary: Summary) -> bool:
    """Whether all of a version's shards exist and have the right total size. Only `validate` reads them."""
    expected = {uri for one in summary.shards.items() for uri in summary.folder.shards(*one)}
    sizes = [entry.size for entry in storage.walk(summary.folder.uri, lambda uri: uri not in expected)]
    return (len(sizes), sum(sizes)) == (len(expected), sum(summary.shard_bytes.values()))
