"""A disk, through the operating system. fsspec's own walk skips linked folders, and misses an edit behind a link."""

import errno
import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress

from shardsmith.samples import BROKEN_LINK
from shardsmith.stores.base import Entry, OutputStore, Skip
from shardsmith.text import normal_path

_PREFETCH_BYTES = 1 << 20


class Disk(OutputStore):
    def find(self, uri: str) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(uri)
            return _entry(uri, status) if stat.S_ISREG(status.st_mode) else None
        return None

    def is_folder(self, uri: str) -> bool:
        return os.path.isdir(uri)

    def folders(self, uri: str) -> list[str]:
        with suppress(FileNotFoundError), os.scandir(uri) as children:
            return [child.name for child in children if child.is_dir()]
        return []

    def children(self, uri: str) -> list[str]:
        return os.listdir(uri) if os.path.isdir(uri) else []

    def walk(self, root: str, skip: Skip) -> Iterator[Entry]:
        return _walk(root, skip, frozenset()) if os.path.isdir(root) else iter(())

    def read(self, uri: str, offset: int, size: int | None, fingerprint: str | None) -> bytes:
        with open(uri, "rb") as file:
            file.seek(offset)
            content = file.read(size)
            # Some network file systems give a file a new inode at will, which must not fail a build.
            if fingerprint and not fingerprint.startswith(_stamp(os.fstat(file.fileno()))):
                raise FileNotFoundError(errno.ENOENT, "It has changed")
            return content

    def download(self, uri: str, path: str) -> None:
        shutil.copyfile(uri, path)

    def commit(self, draft: str, uri: str) -> None:
        os.replace(draft, uri)

    def commit_new(self, draft: str, uri: str) -> bool:
        if is_new := self.find(uri) is None:
            os.replace(draft, uri)
        return is_new

    def commit_if(self, draft: str, uri: str, expected: bytes | None) -> bool:
        folder, name = os.path.split(uri)
        with open(f"{folder}/.{name}.lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (self.read(uri, 0, None, None) if self.find(uri) else None) != expected:
                return False
            _sync(draft)
            os.replace(draft, uri)
            _sync(folder)
        return True

    def link(self, uri: str, copy: str) -> None:
        draft = draft_in(os.path.dirname(copy))
        try:
            try:
                os.link(uri, draft)
            except OSError:  # Not every file system has hard links.
                self.download(uri, draft)
            os.replace(draft, copy)
        finally:
            self.remove(draft)

    def remove(self, uri: str) -> None:
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(uri) else os.unlink)(uri)


def draft_in(folder: str) -> str:
    """A new name for a file that is not finished."""
    os.makedirs(folder, exist_ok=True)
    return f"{folder}/.{uuid.uuid4().hex}.draft"


def without_ctime(fingerprint: str) -> str:
    start, _, inode = fingerprint.rsplit("-", 2)
    return f"{start}-{inode}"


def prefetch(path: str) -> None:
    with suppress(OSError, AttributeError):  # macOS has no posix_fadvise.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.posix_fadvise(descriptor, 0, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def flush(folder: str) -> None:
    for parent, _, names in os.walk(folder):
        for name in [*names, "."]:
            _sync(f"{parent}/{name}")
    _sync(os.path.dirname(folder))


def remove_empty(folder: str) -> None:
    for parent, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(parent)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _walk(folder: str, skip: Skip, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
    here = os.stat(folder)
    if (here.st_dev, here.st_ino) in above:
        return
    with os.scandir(folder) as children:
        for child in children:
            if skip(child.path):
                continue
            try:
                status = child.stat()
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
                    raise
                if child.is_symlink():  # Otherwise it has just been removed.
                    yield Entry(child.path, 0, BROKEN_LINK + normal_path(os.readlink(child.path)))
                continue
            if stat.S_ISREG(status.st_mode):
                yield _entry(child.path, status)
            elif stat.S_ISDIR(status.st_mode) and not skip(os.path.realpath(child.path)):
                yield from _walk(child.path, skip, above | {(here.st_dev, here.st_ino)})


def _entry(path: str, status: os.stat_result) -> Entry:
    # The inode tells apart two files that were written in one tick, when a link is repointed from one to the other.
    return Entry(path, status.st_size, f"{_stamp(status)}{status.st_ino}")


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-"
