"""The output's memory: every picture that it has published, and whether that was ever for training.

A build writes the whole memory into a new folder, and the catalog names that folder when the version is published.
Neither a rollback nor retention changes it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.errors import DamagedFileError, MissingFileError
from shardsmith.io import paths, storage
from shardsmith.io.parquet import parquet_bytes, read_table, rows_in
from shardsmith.versions.catalog import StoredMemory, read_catalog

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("source_sha256", "sample_id", "filename", "split"), pa.string()),
        "was_trained": pa.bool_(),
        "is_alone": pa.bool_(),  # The build that wrote the row has found no picture near it.
        "left_frozen_split": pa.bool_(),  # It went missing while its split was frozen.
        "field_group": pa.string(),  # A digest of its value of the field of `split_group`.
        "signature": pa.binary(),
    }
)


def read_parts(out: str, memory: StoredMemory) -> Iterator[pa.Table | None]:
    """Yields the memory's files as tables, with None for one that is lost or damaged."""

    def read(number: int) -> pa.Table | None:
        with suppress(MissingFileError, DamagedFileError):
            return read_table(paths.memory_part(out, memory.version, number), SCHEMA.names)
        return None

    return storage.read_ahead(read, range(memory.parts), remote=not storage.is_local(out))


def write_parts(out: str, version: str, tables: Iterable[pa.Table]) -> int:
    """Writes each table as one file of a version's memory, and returns the number of files."""
    parts = 0
    for parts, table in enumerate(tables, 1):
        storage.write(paths.memory_part(out, version, parts - 1), [parquet_bytes(table.cast(SCHEMA))])
    return parts


def erase(out: str, is_sample: Callable[[str, str], bool], *, dry_run: bool = False) -> bool:
    """Removes the rows whose id and digest are a sample's. Returns whether there were any.

    A damaged part may hold the sample too, so it is removed.
    """
    memory, is_found = read_catalog(out).memory, False
    for number, table in enumerate(read_parts(out, memory)) if memory else ():
        assert memory
        uri = paths.memory_part(out, memory.version, number)
        found = [is_sample(*row) for row in rows_in(table.select(["sample_id", "source_sha256"]))] if table else []
        is_found |= any(found)
        if table is None and not dry_run:
            storage.remove_file(uri)
        elif table and any(found) and not dry_run:
            storage.write(uri, [parquet_bytes(table.filter(pc.invert(pa.array(found))))])
    return is_found


def sweep(out: str) -> None:
    """Removes the memories that the catalog does not name, unless their builds may still publish them."""
    # In this order, a build that publishes meanwhile is seen either by its scratch folder or in the catalog.
    found = set(filter(paths.start_of, storage.folders(paths.memory_root(out))))
    found -= set(storage.folders(paths.scratch_root(out)) if found else ())
    if found and (catalog := read_catalog(out)):
        for name in sorted(found - {catalog.memory and catalog.memory.version}):
            storage.remove(paths.memory_folder(out, name))
