"""The list of the files that an export has written. Only these are ever replaced or removed."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from shardsmith.errors import MissingFileError
from shardsmith.exports.marker import STATE, write_durably
from shardsmith.io import storage
from shardsmith.io.storage import Digest
from shardsmith.strings.text import some

LIST = f"{STATE}/files.json.gz"


class FileGroup(Struct, frozen=True, gc=False, omit_defaults=True):
    """The files that are made together: those of one sample, of one packed shard, or the export's index files."""

    recipe: str  # A digest of all that they are made from. It is empty if that is not known.
    files: dict[str, str]  # The XXH3 that each should have, by its path.
    samples: list[tuple[str, str | None]] = []  # Each sample's id, and the SHA-256 of its source image.
    is_index: bool = False
    counts: dict[str, int] = {}  # These two are from the format's `Context`.
    labels: list[str] = []


class OwnFile(Struct, frozen=True, gc=False, array_like=True):
    """One of the export's files as it was last seen. While it has this fingerprint, it need not be read."""

    size: int = 0
    xxh3: str = ""
    fingerprint: str = ""

    @property
    def digest(self) -> Digest:
        return Digest(self.size, self.xxh3)


class FileList(Struct, frozen=True):
    """A file is the export's if it is in `files`, or if it has just the content that a group gives it.

    The second case covers an export that was killed while it put its files in place.
    """

    groups: list[FileGroup] = []
    files: dict[str, OwnFile] = {}
    removed: set[str] = set()  # The paths of earlier files, of which a bucket may keep old versions.
    in_doubt: set[str] = set()  # Files that an earlier export with no list may have written. They are left alone.

    @property
    def doubt(self) -> str | None:
        """What a user has to do about the files that are in doubt, if there are any."""
        if not self.in_doubt:
            return None
        return (
            f"An earlier export left no list of its files, and its version is gone. So these may be stale: "
            f"{some(sorted(self.in_doubt))}. Remove them, or move them elsewhere."
        )

    def has_intact(self, group: FileGroup) -> bool:
        return all(name in self.files and self.files[name].xxh3 == xxh3 for name, xxh3 in group.files.items())


def load(folder: str) -> FileList | None:
    """The export's list of files, or None if it is missing or damaged."""
    try:
        return msgspec.json.decode(gzip.decompress(storage.read(f"{folder}/{LIST}")), type=FileList)
    except (MissingFileError, gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
        return None


def save(folder: str, listed: FileList) -> None:
    write_durably(folder, LIST, gzip.compress(msgspec.json.encode(listed), compresslevel=1, mtime=0))


def surveyed(folder: str, listed: FileList) -> FileList:
    """The list with its `files` as they are now. Only a file with a new fingerprint is read."""
    expected = defaultdict(set)
    for group in listed.groups:
        for name, xxh3 in group.files.items():
            if name not in listed.files:
                expected[name].add(xxh3)
    files, touched = {}, {}
    for name, entry in storage.look_up(folder, listed.files.keys() | expected.keys()).items():
        if entry and name in listed.files and listed.files[name].fingerprint == entry.fingerprint:
            files[name] = listed.files[name]
        elif entry:
            touched[name] = entry
    digests = storage.read_ahead(
        lambda entry: storage.digest_of(entry.uri), touched.values(), remote=not storage.is_local(folder)
    )
    for (name, entry), digest in zip(touched.items(), digests, strict=True):
        if name in listed.files or digest.xxh3 in expected[name]:
            files[name] = OwnFile(*digest, entry.fingerprint)
    in_doubt = storage.look_up(folder, listed.in_doubt).keys() - files.keys()
    return FileList(listed.groups, files, with_removed(folder, listed, listed.files.keys() - files.keys()), in_doubt)


def with_removed(folder: str, listed: FileList, names: Iterable[str]) -> set[str]:
    return set() if storage.is_local(folder) else listed.removed.union(names)


def files_of(groups: Iterable[FileGroup]) -> Mapping[str, str]:
    return {name: xxh3 for group in groups for name, xxh3 in group.files.items()}
