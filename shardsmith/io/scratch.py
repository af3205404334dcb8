"""Passes work to a job, and results back, as files in the build's scratch folder."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeVar

import pyarrow as pa
from msgspec import Struct, msgpack

from shardsmith.io import storage
from shardsmith.io.parquet import parquet_bytes, read_table

T = TypeVar("T", bound=Struct)


class Pages(NamedTuple):
    """A table that is stored in numbered pages. One worker takes a page."""

    folder: str
    pages: int
    rows: int

    def numbers(self) -> list[int]:
        """The numbers of the pages. They are read from a file, since a job's graph must not grow with the dataset."""
        return msgpack.decode(storage.read(f"{self.folder}/numbers"), type=list[int]) if self.pages else []

    def page(self, number: int) -> pa.Table:
        return read_table(f"{self.folder}/{number}.parquet")


class Job(NamedTuple):
    """What a stage asks Beam to do."""

    name: Literal["read", "check", "compare", "write", "verify"]  # Its graph is in that module of `beam_jobs`.
    spec: Any
    items: int  # The number of files or samples that it goes through.
    size: int  # The number of bytes that it reads.
    # The job's work, as the number of samples that would take as long to check. If it is not 0, it replaces `items` in
    # choosing the number of workers.
    effort: int = 0


RunJob = Callable[[Job], None]


def save_pages(folder: str, pages: Iterable[tuple[int, pa.Table]]) -> Pages:
    numbers, rows = [], 0

    def save(page: tuple[int, pa.Table]) -> tuple[int, int]:
        storage.write(f"{folder}/{page[0]}.parquet", [parquet_bytes(page[1])])
        return page[0], len(page[1])

    for number, count in storage.read_ahead(save, pages, remote=not storage.is_local(folder)):
        numbers.append(number)
        rows += count
    if numbers:
        storage.write(f"{folder}/numbers", [msgpack.encode(numbers)])
    return Pages(folder, len(numbers), rows)


def save_result(result: Struct, scratch: str) -> None:
    """Stores a job's result for `read_result`, in a file that is named after the result's type."""
    storage.write(f"{scratch}/{type(result).__name__}", [msgpack.encode(result)])


def read_result(kind: type[T], scratch: str) -> T:
    content = storage.read(f"{scratch}/{kind.__name__}")
    return msgpack.decode(content, type=kind, dec_hook=lambda _, counts: Counter(counts))
