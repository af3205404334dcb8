"""A disk, through the operating system. fsspec's own walk skips linked folders, and misses an edit behind a link."""

import errno
import fcntl
import functools
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from shardsmith.io.stores.base import Entry, OutputStore, Skip
from shardsmith.model.samples import BROKEN_LINK
from shardsmith.strings.names import folder_of, lineage
from shardsmith.strings.text import normal_path

_PREFETCH_BYTES = 1 << 20
_SYNCS_AT_ONCE = 32  # A file system commits concurrent sync requests in one step.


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

    def move(self, uri: str, new: str) -> None:
        try:
            os.replace(uri, new)
        except OSError as error:
            if error.errno == errno.EXDEV:  # The folder is another disk's mount point.
                self.link(uri, new)
            else:
                os.makedirs(os.path.dirname(new), exist_ok=True)
                os.replace(uri, new)

    def look_up(self, folder: str, names: Collection[str]) -> Iterator[tuple[str, Entry | None]]:
        @functools.cache
        def is_blocked(parent: str) -> bool:
            found = (_own_status(f"{folder}/{one}") for one in lineage(parent) if one)
            return any(status and not stat.S_ISDIR(status.st_mode) for status in found)

        for name in names:
            if is_blocked(folder_of(name)):
                yield name, None
            elif status := _own_status(path := f"{folder}/{name}"):
                yield name, _entry(path, status) if stat.S_ISREG(status.st_mode) else None

    def remove_file(self, uri: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(uri)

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


@contextmanager
def locked(path: str) -> Iterator[bool]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield is_ours


def flush(folder: str, names: Iterable[str] | None) -> None:
    if names is None:
        paths = [f"{parent}/{name}" for parent, _, files in os.walk(folder) for name in [*files, "."]]
    else:
        paths = [f"{folder}/{name}" for name in names]
    shares = [paths[start::_SYNCS_AT_ONCE] for start in range(min(len(paths), _SYNCS_AT_ONCE))]
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(lambda share: list(map(_sync, share)), shares))
    with suppress(PermissionError):  # A folder that this account may not even list was not changed by it.
        _sync(os.path.dirname(folder))


def remove_empty(folder: str, names: Iterable[str]) -> None:
    for parent in sorted({one for name in names for one in lineage(folder_of(name)) if one}, reverse=True):
        with suppress(OSError):
            os.rmdir(f"{folder}/{parent}")


def _own_status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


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
