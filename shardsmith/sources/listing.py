"""The list of a source's files, which is streamed to Parquet one page at a time."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardsmith.io import storage
from shardsmith.io.parquet import read_table, rows_in, table_bytes
from shardsmith.model.samples import File

# A URI is stored as bytes because a file's name on disk need not be valid text.
LISTING = pa.schema(
    {"path": pa.string(), "uri": pa.binary(), "size": pa.int64(), "fingerprint": pa.string(), "offset": pa.int64()}
)
FILE_COLUMNS = LISTING.names


@dataclass(frozen=True, slots=True)
class Listing:
    folder: str
    pages: int

    def page(self, number: int) -> list[File]:
        return load_files(self.page_uri(number))

    def table(self, number: int) -> pa.Table:
        return read_table(self.page_uri(number), FILE_COLUMNS)

    def page_uri(self, number: int) -> str:
        return f"{self.folder}/{number:07}.parquet"

    def files(self) -> Iterator[File]:
        for number in range(self.pages):
            yield from self.page(number)

    def files_where(self, is_wanted: Callable[[str], object]) -> Iterator[File]:
        """The files with a wanted path. If they are few, this is several times as quick as a pass over all files."""
        for table in map(self.table, range(self.pages)):
            if places := [at for at, path in enumerate(table["path"].to_pylist()) if is_wanted(path)]:
                yield from files_in(table.take(places))


def save_files(uri: str, files: Sequence[File]) -> None:
    rows = [(file.path, os.fsencode(file.uri), file.size, file.fingerprint, file.offset) for file in files]
    storage.write(uri, [table_bytes(LISTING, rows)])


def load_files(uri: str) -> list[File]:
    return files_in(read_table(uri, FILE_COLUMNS))


def files_in(table: pa.Table) -> list[File]:
    return list(itertools.starmap(file_from, rows_in(table.select(FILE_COLUMNS))))


def file_from(path: str, uri: bytes, size: int, fingerprint: str, offset: int | None) -> File:
    return File(path, os.fsdecode(uri), size, fingerprint, offset)
