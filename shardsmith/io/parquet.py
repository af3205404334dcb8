"""Parquet files, through the storage module."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardsmith.errors import DamagedFileError
from shardsmith.io import storage

_REPEATING = {
    *("source", "split", "status", "repair", "format", "shard", "label", "class_id", "raw_label", "rule", "action"),
    *("annotation", "file", "cache_uri", "cache_xxh3", "old_part", "reuses", "split_reason"),
}


def table_from(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> pa.Table:
    """A table of rows whose values are in the schema's order."""
    columns = list(zip(*rows, strict=True)) if rows else [()] * len(schema)
    arrays = [pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def table_bytes(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> bytes:
    return parquet_bytes(table_from(schema, rows))


def parquet_bytes(table: pa.Table) -> bytes:
    """The table as a Parquet file. Equal tables give equal bytes, however they are cut into chunks."""
    sink = pa.BufferOutputStream()
    # A dictionary and statistics only cost time in a column whose values nearly all differ.
    repeating = [field.name for field in table.schema if field.name in _REPEATING]
    pq.write_table(
        table.combine_chunks(),
        sink,
        compression="zstd",
        use_dictionary=repeating,
        write_statistics=repeating,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_table(
    uri: str, columns: Sequence[str] = (), optional: Sequence[pa.Field] = (), coded: Sequence[str] = ()
) -> pa.Table:
    return table_in(storage.read(uri), uri, columns, optional, coded)


def table_in(
    content: bytes, uri: str, columns: Sequence[str] = (), optional: Sequence[pa.Field] = (), coded: Sequence[str] = ()
) -> pa.Table:
    """Parses a Parquet file, and returns `columns` in that order, or else all its columns.

    An `optional` column that the file lacks is null. The `coded` columns are read as dictionary arrays.
    `fields.NAME` reads just that member of the struct `fields`.
    """
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, read_dictionary=list(coded))
        table = file.read(columns=list(columns) or None, use_threads=False)
        for field in (field for field in optional if field.name not in table.column_names):
            table = table.append_column(field, pa.nulls(file.metadata.num_rows, field.type))
        return table.select(list(dict.fromkeys(name.partition(".")[0] for name in columns))) if columns else table
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{uri} is damaged: {error}") from error


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """The table with other values in one of its columns."""
    return table.set_column(table.column_names.index(name), name, values)


def with_constant(table: pa.Table, name: str, value: int | pa.Scalar) -> pa.Table:
    return table.append_column(
        name, pa.repeat(pa.scalar(value, pa.int32()) if isinstance(value, int) else value, len(table))
    )


def with_place(table: pa.Table, name: str = "row") -> pa.Table:
    """The table with a column that numbers its rows."""
    return table.append_column(name, pa.arange(0, len(table)).cast(pa.int32()))


def rows_in(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def dicts_in(table: pa.Table) -> list[dict[str, Any]]:
    """The rows as dicts. Arrow's own `to_pylist` takes several times as long."""
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in rows_in(table)]
