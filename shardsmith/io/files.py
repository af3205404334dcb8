"""Reads the files of a source, and checks that each is still the file that was listed."""

import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import xxhash

from shardsmith.errors import DataError, MissingFileError, SourceChangedError
from shardsmith.io import storage
from shardsmith.model.samples import File

_FIRST_BLOCK, _LARGEST_BLOCK = 64 << 10, 8 << 20  # Many readers stop after the first block, so it is small.


_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


@contextmanager
def recording_reads() -> Iterator[set[str]]:
    """Collects the paths of the files that are read inside this context."""
    opened: set[str] = set()
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


def read_file(file: File) -> bytes:
    """Reads a listed file. Raises SourceChangedError if it has changed since it was listed."""
    if file.link_fault:
        raise DataError(f"{file.path}: it {file.link_fault}. Restore its target, or remove the link.")
    content = read_range(file, 0, file.size)
    if file.offset is not None:
        _check_unpacked(file, xxhash.xxh3_128_hexdigest(content))
    return content


def read_range(file: File, start: int, size: int) -> bytes:
    """Reads a range of a listed file. The result is shorter if the file ends first."""
    size = max(0, min(size, file.size - start))
    if (opened := _opened.get()) is not None:
        opened.add(file.path)
    # What is read must be what was listed, since it is cached under that fingerprint.
    fingerprint = file.fingerprint if file.offset is None else None
    try:
        content = storage.read(file.uri, (file.offset or 0) + start, size, fingerprint) if size else b""
    except MissingFileError as error:
        raise changed(file) from error
    if len(content) != size:
        raise changed(file)
    return content


def read_blocks(file: File) -> Iterator[bytes]:
    """Streams a file that need not fit in memory."""
    hasher, start, size = xxhash.xxh3_128(), 0, _FIRST_BLOCK
    while start < file.size:
        block = read_range(file, start, size)
        hasher.update(block)
        start, size = start + size, min(size * 4, _LARGEST_BLOCK)
        yield block
    if file.offset is not None:
        _check_unpacked(file, hasher.hexdigest())


def _check_unpacked(file: File, digest: str) -> None:
    if digest != file.fingerprint:
        storage.remove(posixpath.dirname(file.uri))
        raise SourceChangedError(f"The unpacked copy of {file.path} was damaged, and has been removed. Build again.")


def check_expansion(name: str, packed: int, unpacked: int, limit: int) -> None:
    if unpacked > packed * limit:
        raise DataError(f"{name} expands more than {limit:,} times. If you trust it, raise limits.archive_expansion.")


def changed(file: File) -> SourceChangedError:
    return SourceChangedError(
        f"{file.path} changed while it was being read. Build again once nothing is writing to the source."
    )


class FileStream(io.RawIOBase):
    """A listed file, for a library that seeks in it."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = read_range(self._file, self._position, self._file.size if size < 0 else size)
        self._position += len(content)
        return content
