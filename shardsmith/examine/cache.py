"""Stores the tables of `tables.py` as deltas: folders of Parquet files that never change.

A delta is valid once it has its marker file, which lists the digest of each of its files. Any subset of the deltas is a
correct cache, so two builds may add theirs at once, and deleting one loses nothing but time.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from msgspec import Struct, field
from msgspec.structs import replace

from shardsmith.errors import CacheError, DamagedFileError, MissingFileError, StorageError, TransientStorageError
from shardsmith.examine.tables import CONTENT, SCHEMAS, Table
from shardsmith.io import paths, storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import parquet_bytes, read_table, table_from, table_in, with_constant, with_place
from shardsmith.model.counting import Counts
from shardsmith.prepare.digests import code_digest
from shardsmith.records.manifest import Row

_MARKER = "delta.json"


class DeltaFiles(Counts):
    """What the workers of a job have added to a delta."""

    files: dict[str, str] = field(default_factory=dict)  # The XXH3 of each file, by its name.
    files_opened: int = 0  # The number of source files that were opened.


class Delta(Struct, frozen=True):
    folder: str
    build: str  # The version that was being built.
    step: int
    code: str
    settings: str  # A digest of all that its samples depend on, besides their entries.
    stored: DeltaFiles

    def file(self, table: str, part: str) -> "CachedFile | None":
        digest = self.stored.files.get(name := f"{table}-{part}.parquet")
        return CachedFile(f"{self.folder}/{name}", digest) if digest else None

    def parts(self, table: Table) -> list[str]:
        names = (name.removesuffix(".parquet") for name in self.stored.files)
        return sorted(name.removeprefix(f"{table}-") for name in names if name.startswith(f"{table}-"))


class CachedFile(NamedTuple):
    uri: str
    xxh3: str

    def read(self, columns: Sequence[str] = ()) -> pa.Table:
        try:
            content = storage.read(self.uri)
        except TransientStorageError:
            raise
        except StorageError as error:
            raise CacheError(str(error)) from error
        if xxhash.xxh3_128_hexdigest(content) != self.xxh3:
            raise CacheError(f"{self.uri} is damaged. Remove the folder `cache`, and build again.")
        return table_in(content, self.uri, columns)


def delta_folder(work: str, build: str, step: int) -> str:
    return f"{paths.result_cache(work)}/{xxhash.xxh3_128_hexdigest(f'{build}/{step}'.encode())}"


def find_deltas(out: str) -> tuple[Delta, ...]:
    """The output's deltas that this version of the code has made, the oldest first."""
    root = paths.result_cache(out)
    folders = (f"{root}/{name}" for name in storage.folders(root) if paths.is_cache_key(name))
    found = storage.read_ahead(committed, folders, remote=not storage.is_local(out))
    return tuple(
        sorted((one for one in found if one and one.code == code_digest()), key=lambda one: (one.build, one.step))
    )


def own_deltas(work: str, build: str) -> list[Delta]:
    """The deltas that a build has committed so far."""
    found = (committed(delta_folder(work, build, step)) for step in itertools.count())
    return list(filter(None, itertools.takewhile(bool, found)))


def remove_unfinished(work: str, build: str) -> None:
    """Removes the delta that a build was making when it stopped. The others serve the next build."""
    storage.remove(delta_folder(work, build, len(own_deltas(work, build))))


def committed(folder: str) -> Delta | None:
    """The delta in a folder, if it is whole. The output may have been moved since it was made."""
    try:
        marker = storage.find(f"{folder}/{_MARKER}")
        digest, _, content = storage.read(marker.uri).partition(b"\n") if marker else (b"", b"", b"")
    except TransientStorageError:
        raise
    except StorageError:
        return None
    if digest != xxhash.xxh3_128_hexdigest(content).encode():
        return None
    with suppress(msgspec.ValidationError):  # Another release has written it.
        return replace(msgspec.json.decode(content, type=Delta), folder=folder)
    return None


def has_sample(out: str, wanted: str) -> bool:
    """Whether the cache has a sample with this id, path or digest. A sample may outlast its source files there."""
    columns = {"samples": ("sample_id", "source_sha256"), "files": ("path",)}
    texts = pa.array([wanted, wanted.partition("/")[2]])
    for entry in storage.walk(paths.result_cache(out)):
        if names := columns.get(entry.uri.rpartition("/")[2].partition("-")[0]):
            with suppress(MissingFileError, DamagedFileError):
                if any(pc.any(pc.is_in(one, texts)).as_py() for one in read_table(entry.uri, names).columns):
                    return True
    return False


def commit(delta: Delta) -> None:
    content = msgspec.json.encode(replace(delta, folder=""))
    storage.write(f"{delta.folder}/{_MARKER}", [xxhash.xxh3_128_hexdigest(content).encode(), b"\n", content])


def save_rows(folder: str, part: str, tables: Mapping[Table, Sequence[Row]]) -> DeltaFiles:
    return DeltaFiles.merged(
        save_table(folder, name, part, table_from(SCHEMAS[name], rows)) for name, rows in tables.items() if rows
    )


def save_table(folder: str, name: Table, part: str, table: pa.Table) -> DeltaFiles:
    pieces = {f"{name}-{part}.parquet": table}
    if CONTENT in table.column_names:
        pieces = {
            f"{name}-{part}.parquet": table.drop_columns(CONTENT),
            f"{name}.{CONTENT}-{part}.parquet": table.select([CONTENT]),
        }
    return DeltaFiles(
        {file: storage.write(f"{folder}/{file}", [parquet_bytes(one)]).xxh3 for file, one in pieces.items()}
    )


def content_file(delta: Delta, name: Table, part: str) -> CachedFile:
    file = delta.file(f"{name}.{CONTENT}", part)
    assert file
    return file


def contents_of(page: pa.Table) -> list[bytes]:
    """The cached content of each row of a page. The rows have one `cache_uri` and `cache_xxh3`, and each its `row`."""
    file = CachedFile(page["cache_uri"][0].as_py(), page["cache_xxh3"][0].as_py())
    return list(file.read()[CONTENT].take(page["row"]).to_pylist())


class Cache:
    """Loads deltas into a database. Each row gets the number of its `delta`, that of its `part`, and its `row` there.

    A later delta has a higher number. The table `parts` says where the content of each part is.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.deltas: list[Delta] = []
        self.parts: list[tuple[int, str]] = []  # The number of each part's delta, and the part's name.
        self._numbers: dict[tuple[int, str], int] = {}

    def add(self, deltas: Iterable[Delta]) -> range:
        """Registers the deltas, and returns the numbers that they get."""
        first, files = len(self.deltas), []
        self.deltas += deltas
        for number, delta in enumerate(self.deltas[first:], first):
            for name in ("entries", "samples"):
                files += [(self._number(number, part), *content_file(delta, name, part)) for part in delta.parts(name)]
        self.database.load_rows("parts", {"part": pa.int32(), "uri": pa.string(), "xxh3": pa.string()}, files)
        return range(first, len(self.deltas))

    def load(self, name: Table, deltas: Iterable[int], columns: Sequence[str] = (), into: str = "") -> None:
        """Adds a table's rows from some deltas to the database, by default to `cached_NAME` and without the content."""
        wanted = list(columns) or [one for one in SCHEMAS[name].names if one != CONTENT]
        parts = [self._number(number, part) for number in deltas for part in self.deltas[number].parts(name)]
        is_remote = not all(storage.is_local(delta.folder) for delta in self.deltas)
        tables = storage.read_ahead(lambda part: self.read(name, part, wanted), parts, remote=is_remote)
        places = [(column, pa.int32()) for column in ("delta", "part", "row")]
        self.database.load(into or f"cached_{name}", pa.schema([*map(SCHEMAS[name].field, wanted), *places]), tables)

    def read(self, name: Table, part: int, columns: Sequence[str]) -> pa.Table:
        number, stem = self.parts[part]
        delta, narrow = self.deltas[number], [one for one in columns if one != CONTENT]
        table = file.read(narrow) if (file := delta.file(name, stem)) else SCHEMAS[name].empty_table().select(narrow)
        if CONTENT in columns:
            table = table.append_column(CONTENT, content_file(delta, name, stem).read()[CONTENT]).select(columns)
        return with_place(with_constant(with_constant(table, "delta", number), "part", part))

    def _number(self, delta: int, part: str) -> int:
        if (delta, part) not in self._numbers:
            self._numbers[delta, part] = len(self.parts)
            self.parts.append((delta, part))
        return self._numbers[delta, part]
