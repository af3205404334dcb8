"""What a store provides. Its methods raise their client's own errors, which `explain` turns into ours."""

import errno
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from shardsmith.errors import MissingFileError, StorageError, TransientStorageError

Skip = Callable[[str], bool]

_PERMANENT_FAULTS = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space",
    errno.EFBIG: "Lower output.shard_size",
    errno.EACCES: "Check the permissions",
    errno.EPERM: "Check the permissions",
    errno.EROFS: "Choose a place that can be written",
    errno.EEXIST: "Move the file that is in the way",
    errno.ENOTDIR: "Check the path",
    errno.EISDIR: "Check the path",
    errno.ENAMETOOLONG: "Check the path",
}

_PAYER = re.compile(r"^(\w+://)([^/@]+)@")


def payer_of(uri: str) -> str:
    """Who pays for a requester-pays bucket, or "". It is in the URI (`gs://PROJECT@bucket`), so every worker has it."""
    return found[2] if (found := _PAYER.match(uri)) else ""


def without_payer(uri: str) -> str:
    return _PAYER.sub(r"\1", uri)


class Entry(NamedTuple):
    """A file in a store. The fingerprint changes whenever the content does."""

    uri: str
    size: int
    fingerprint: str


class Store(ABC):
    @abstractmethod
    def find(self, uri: str) -> Entry | None: ...

    @abstractmethod
    def is_folder(self, uri: str) -> bool: ...

    @abstractmethod
    def walk(self, root: str, skip: Skip) -> Iterator[Entry]: ...

    @abstractmethod
    def read(self, uri: str, offset: int, size: int | None, fingerprint: str | None) -> bytes: ...

    @abstractmethod
    def download(self, uri: str, path: str) -> None: ...

    def explain(self, error: Exception, failure: str) -> StorageError:
        """Turns a client's error into ours. `failure` says what could not be done, as in `Cannot read x`."""
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        fact = f"{failure}: {' '.join(cause.split()).rstrip('.')}."
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"{fact} Check the path.")
        code = errno.EACCES if isinstance(error, PermissionError) else getattr(error, "errno", None)
        if code in _PERMANENT_FAULTS:
            return StorageError(f"{fact} {_PERMANENT_FAULTS[code]}, then try again.")
        return TransientStorageError(f"{fact} Check the disk or the connection, then try again.")


class OutputStore(Store):
    """A store that has conditional writes, which safe publishing needs."""

    @abstractmethod
    def folders(self, uri: str) -> list[str]: ...

    @abstractmethod
    def children(self, uri: str) -> list[str]: ...

    @abstractmethod
    def commit(self, draft: str, uri: str) -> None:
        """Stores a finished local file, atomically."""

    @abstractmethod
    def commit_new(self, draft: str, uri: str) -> bool:
        """Like `commit`, but returns False if the file already exists."""

    @abstractmethod
    def commit_if(self, draft: str, uri: str, expected: bytes | None) -> bool:
        """Commits durably, but only if the file now holds `expected`. None means that it must not exist."""

    @abstractmethod
    def link(self, uri: str, copy: str) -> None: ...

    @abstractmethod
    def move(self, uri: str, new: str) -> None: ...

    @abstractmethod
    def look_up(self, folder: str, names: Collection[str]) -> Iterator[tuple[str, Entry | None]]: ...

    @abstractmethod
    def remove(self, uri: str) -> None: ...

    @abstractmethod
    def remove_file(self, uri: str) -> None: ...

    def purge_old_versions(self, folder: str, is_wanted: Callable[[str], bool]) -> list[str]:
        """See `storage.purge_old_versions`. It does nothing by default, since only a bucket keeps what was deleted."""
        return []

    def abort_uploads(self, folder: str, begun_before: datetime | None) -> None:
        """See `storage.abort_uploads`. It does nothing by default, since only S3 keeps the parts of such uploads."""
