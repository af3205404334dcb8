"""Parquet files, through the storage module."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardsmith import storage
from shardsmith.errors import DamagedFileError


def table_from(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> pa.Table:
    """A table of rows whose values are in the schema's order."""
    columns = list(zip(*rows, strict=True)) if rows else [()] * len(schema)
    arrays = [pa.array(column, field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def table_bytes(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> bytes:
    """The same table as a Parquet file."""
    sink = pa.BufferOutputStream()
    # Dictionaries and statistics copy each value several times, and a value in the cache can be a whole file.
    small = [field.name for field in schema if field.type != pa.large_binary()]
    pq.write_table(
        table_from(schema, rows),
        sink,
        compression="zstd",
        use_dictionary=small,
        write_statistics=small,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_table(
    uri: str, columns: Sequence[str], optional: Sequence[pa.Field] = (), coded: Sequence[str] = ()
) -> pa.Table:
    """These columns, in their order. An optional one that the file lacks is null. The `coded` are dictionaries."""
    content = storage.read(uri)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True, read_dictionary=list(coded))
        table = file.read(columns=list(columns), use_threads=False)
        for field in (field for field in optional if field.name not in table.column_names):
            table = table.append_column(field, pa.nulls(file.metadata.num_rows, field.type))
        return table.select(list(columns))
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{uri} is damaged: {error}") from error


def rows_in(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*table.to_pydict().values(), strict=True)


def dicts_in(table: pa.Table) -> list[dict[str, Any]]:
    """Arrow's own `to_pylist` takes several times as long."""
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in rows_in(table)]
