"""All access to sources and output. A URI is an absolute local path, or a URL that fsspec knows."""

import functools
import hashlib
import itertools
import os
import posixpath
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from typing import BinaryIO, NamedTuple, TypeVar

import xxhash

from shardsmith.errors import ConfigError, ShardsmithError, SourceChangedError
from shardsmith.io.stores import disk
from shardsmith.io.stores.base import Entry as Entry
from shardsmith.io.stores.base import OutputStore, Store
from shardsmith.io.stores.base import payer_of as payer_of

T = TypeVar("T")
R = TypeVar("R")

_READS_AHEAD, _BYTES_AHEAD = 32, 64 << 20
_WRITE_BUFFER = 1 << 20


class Digest(NamedTuple):
    size: int
    xxh3: str


def is_local(uri: str) -> bool:
    return "://" not in uri


def resolve(path: str, base: str = "") -> str:
    """Turns what a user typed into a URI. A relative path starts at `base`, or else at the working folder."""
    path = os.path.expanduser(path.removeprefix("file://"))
    if not is_local(path):
        return path.rstrip("/")
    if not is_local(base) and not os.path.isabs(path):
        scheme, _, folder = base.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(folder, path))}"
    return os.path.abspath(os.path.join(base, path))


def real(uri: str) -> str:
    """The path with its symbolic links resolved."""
    return os.path.realpath(uri) if is_local(uri) else uri


def check_output(uri: str) -> None:
    """Refuses a store that has no conditional write, and a bucket that is not there."""
    _output(uri)
    is_folder(uri)


def is_folder(uri: str) -> bool:
    with _failures("look at", uri):
        return _store(uri).is_folder(uri)


def find(uri: str) -> Entry | None:
    """The file at `uri`, if there is one."""
    with _failures("look at", uri):
        return _store(uri).find(uri)


def content_fingerprint(entry: Entry) -> str:
    """A fingerprint that stays the same when a hard link to the file is made or removed."""
    return disk.without_ctime(entry.fingerprint) if is_local(entry.uri) else entry.fingerprint


def walk(root: str, skip: Callable[[str], bool] = lambda uri: False) -> Iterator[Entry]:
    """Streams the files below `root`, in no order. `skip` prunes files and folders."""
    with _failures("list", root):
        yield from _store(root).walk(root, skip)


def folders(uri: str) -> list[str]:
    """The names of the folders directly in a folder of an output, which need not exist."""
    with _failures("list", uri):
        return sorted(set(store.folders(uri))) if isinstance(store := _store(uri), OutputStore) else []


def read(uri: str, offset: int = 0, size: int | None = None, fingerprint: str | None = None) -> bytes:
    """Reads a file or a range of it. If the file no longer has `fingerprint`, it counts as missing."""
    with _failures("read", uri):
        return _store(uri).read(uri, offset, size, fingerprint) if size != 0 else b""


def read_ahead(
    fetch: Callable[[T], R],
    items: Iterable[T],
    *,
    remote: bool,
    size: Callable[[T], int] = lambda item: 0,
    file: Callable[[T], str | None] = lambda item: None,
) -> Iterator[R]:
    """Maps `fetch` over `items` in order, with a bounded number of reads under way.

    A remote store is read by threads. A disk needs none, since it is told early which `file` each item will open.
    """
    if not remote:
        stream = iter(items)
        while batch := list(itertools.islice(stream, _READS_AHEAD)):
            for path in filter(None, map(file, batch)):
                disk.prefetch(path)
            yield from map(fetch, batch)
        return
    with ThreadPoolExecutor(_READS_AHEAD) as pool:
        waiting: deque[tuple[Future[R], int]] = deque()
        for item in items:
            waiting.append((pool.submit(fetch, item), size(item)))
            while len(waiting) == _READS_AHEAD or sum(weight for _, weight in waiting) > _BYTES_AHEAD:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()


@contextmanager
def local_copy(uri: str) -> Iterator[str]:
    """A path on this machine that has the file's content, for libraries that must not be given a URL."""
    with _failures("read", uri if is_local(uri) else tempfile.gettempdir()):
        if is_local(uri):
            yield uri
            return
        with tempfile.TemporaryDirectory(prefix="shardsmith-") as folder:
            with _failures("read", uri):
                _store(uri).download(uri, f"{folder}/copy")
            yield f"{folder}/copy"


def write(uri: str, chunks: Iterable[bytes]) -> Digest:
    """Writes or replaces a file, which appears only after its last byte."""
    with _draft(uri, chunks) as (draft, digest):
        _output(uri).commit(draft, uri)
    return digest


def create(uri: str, chunks: Iterable[bytes]) -> Digest:
    """Like `write`, for work that a runner may do twice: a file that is already there must be the same."""
    with _draft(uri, chunks) as (draft, digest):
        if not _output(uri).commit_new(draft, uri) and digest_of(uri) != digest:
            raise SourceChangedError(f"Two attempts wrote {uri} differently. Let the source settle, then build again.")
    return digest


def write_all(folder: str, files: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[tuple[str, Digest]]:
    """Writes many files into a folder that nobody reads yet. On a disk, they are written in place, with no drafts."""
    if not is_local(folder):
        yield from read_ahead(lambda file: (file[0], write(f"{folder}/{file[0]}", file[1])), files, remote=True)
        return
    make_folder = functools.cache(functools.partial(os.makedirs, exist_ok=True))
    for name, chunks in files:
        with _failures("write", path := f"{folder}/{name}"):
            make_folder(posixpath.dirname(path))
            with open(path, "wb") as file:
                digest = _write_chunks(file, chunks)
        yield name, digest


def look_up(folder: str, names: Collection[str]) -> dict[str, Entry | None]:
    """The entry at each of these relative paths in a folder of an output. Paths with nothing there are left out.

    No link is followed. The value is None if the path is not a plain file, or lies below a link or a file.
    """
    with _failures("list", folder):
        return dict(_output(folder).look_up(folder, names))


def move(uri: str, new: str) -> None:
    """Puts a file in another place, and replaces any file there. A bucket copies it, and keeps the original too."""
    with _failures("write", new):
        _output(new).move(uri, new)


@contextmanager
def lock_on_disk(path: str) -> Iterator[bool]:
    """Yields whether this process got the lock. The system frees it when the process ends."""
    with ExitStack() as stack:
        with _failures("write", path):
            is_ours = stack.enter_context(disk.locked(path))
        yield is_ours


def children(uri: str) -> list[str]:
    """The names of the files and folders directly in a folder of an output, which need not exist."""
    with _failures("list", uri):
        return sorted(_output(uri).children(uri))


def replace_if(uri: str, content: bytes, expected: bytes | None) -> bool:
    """Atomically replaces a file if it still holds `expected`; None expects no file."""
    with _draft(uri, [content]) as (draft, _):
        return _output(uri).commit_if(draft, uri, expected)


def link(uri: str, copy: str) -> None:
    """Gives a file that never changes a second name: a hard link on a disk, and a server-side copy in a bucket."""
    with _failures("write", copy):
        _output(copy).link(uri, copy)


def digest_of(uri: str) -> Digest:
    with local_copy(uri) as path, open(path, "rb") as file:
        hasher = hashlib.file_digest(file, xxhash.xxh3_128)
        return Digest(file.tell(), hasher.hexdigest())


def flush(folder: str, names: Iterable[str] | None = None) -> None:
    """Makes a folder on disk, or these paths in it, outlast a power cut. An object store does so for each write."""
    if is_local(folder):
        with _failures("write", folder):
            disk.flush(folder, names)


def remove(uri: str) -> None:
    """Removes a file, or a folder with all that it holds, if it is there."""
    with _failures("remove", uri):
        _output(uri).remove(uri)


def remove_file(uri: str) -> None:
    """Removes a file if it is there, and never a folder."""
    with _failures("remove", uri):
        _output(uri).remove_file(uri)


def remove_all(folder: str, uris: Iterable[str]) -> None:
    """Removes some of a folder's files."""
    deque(read_ahead(remove_file, uris, remote=not is_local(folder)), maxlen=0)


def abort_uploads(folder: str, begun_before: datetime | None = None) -> None:
    """Removes the parts of unfinished uploads below a folder, which no listing shows but which are billed."""
    with _failures("abort the uploads in", folder):
        _output(folder).abort_uploads(folder, begun_before)


def remove_empty(folder: str, names: Iterable[str]) -> None:
    """Removes the folders below `folder` that lead to these paths and are empty. An object store has no folders."""
    if is_local(folder):
        disk.remove_empty(folder, names)


def purge_old_versions(folder: str, is_wanted: Callable[[str], bool]) -> list[str]:
    """Removes what a bucket keeps of the wanted objects that were deleted or replaced below a folder.

    Returns a sentence for each reason why some of that is, or may be, still there.
    """
    with _failures("remove the old object versions in", folder):
        return _output(folder).purge_old_versions(folder, is_wanted)


def _store(uri: str) -> Store:
    if is_local(uri):
        return _store_for("", "")
    return _store_for(uri.partition("://")[0], payer_of(uri))


@functools.cache
def _store_for(scheme: str, payer: str) -> Store:
    """The store for a URL scheme. Each client takes a while to import, so it is loaded when it is first needed."""
    if not scheme:
        return disk.Disk()
    if scheme in ("gs", "gcs"):
        from shardsmith.io.stores.gcs import Gcs

        return Gcs(payer)
    if scheme in ("s3", "s3a"):
        try:
            from shardsmith.io.stores.s3 import S3
        except ImportError as error:
            raise ConfigError("s3:// addresses need s3fs. Install Shardsmith with its `s3` extra.") from error
        return S3(payer)
    from shardsmith.io.stores.other import OtherStore

    return OtherStore(scheme)


# A client does not survive a fork, which is how PyTorch starts its workers.
os.register_at_fork(after_in_child=_store_for.cache_clear)


def _output(uri: str) -> OutputStore:
    if not isinstance(store := _store(uri), OutputStore):
        raise ConfigError(f"{uri}: publishing needs a conditional write. Choose a disk, gs:// or s3:// as the output.")
    return store


@contextmanager
def _failures(verb: str, uri: str) -> Iterator[None]:
    """Turns a store's errors into ours. For a remote store, wrap only the client's calls, or bugs would be caught."""
    store = _store(uri)
    try:
        yield
    except ShardsmithError:
        raise
    except Exception as error:
        # The clients of remote stores share no base class for their errors.
        if is_local(uri) and not isinstance(error, OSError):
            raise
        place = (getattr(error, "filename", None) if verb == "list" else None) or uri
        raise store.explain(error, f"Cannot {verb} {place}") from error


@contextmanager
def _draft(uri: str, chunks: Iterable[bytes]) -> Iterator[tuple[str, Digest]]:
    # A remote file is spooled to disk, since an error inside fsspec's `open(..., "wb")` commits a partial object.
    folder = posixpath.dirname(uri) if is_local(uri) else tempfile.gettempdir()
    with _failures("write", uri if is_local(uri) else folder):
        draft = disk.draft_in(folder)
        try:
            # Other accounts can look into the temporary folder.
            opener = functools.partial(os.open, mode=0o666 if is_local(uri) else 0o600)
            with open(draft, "xb", _WRITE_BUFFER, opener=opener) as file:
                digest = _write_chunks(file, chunks)
            with _failures("write", uri):
                yield draft, digest
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def _write_chunks(file: BinaryIO, chunks: Iterable[bytes]) -> Digest:
    hasher = xxhash.xxh3_128()
    for chunk in chunks:
        hasher.update(chunk)
        file.write(chunk)
    return Digest(file.tell(), hasher.hexdigest())
