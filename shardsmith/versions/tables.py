"""Reads a whole table of a version's manifest, and checks its number of rows against the summary."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardsmith.errors import DamagedFileError
from shardsmith.io import storage
from shardsmith.records.manifest import SCHEMAS, parts_of, read_part, read_rows
from shardsmith.versions.summary import Summary


def samples_by_part(summary: Summary, columns: Sequence[str]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Streams all of a build's samples, in no order."""
    count = 0
    for part in parts_of(summary.folder, "samples"):
        rows = read_rows(summary.folder, "samples", part, columns)
        count += len(rows)
        yield part, rows
    check_count(summary, "samples", count)


def whole_table(summary: Summary, table: str) -> pa.Table:
    folder = summary.folder
    # Every part of the samples has a file of objects with the same name.
    names = parts_of(folder, "samples" if table == "objects" else table)
    parts = storage.read_ahead(
        lambda part: read_part(folder, table, part), sorted(names), remote=not storage.is_local(folder.uri)
    )
    whole = pa.concat_tables([SCHEMAS[table].empty_table(), *parts], promote_options="default")
    dropped = sum(chunk.true_count for chunk in whole["dropped"].chunks) if table == "objects" else 0
    check_count(summary, table, len(whole) - dropped)
    # PyArrow cannot join a table with a column of the null type, which `fields` has in a version without fields.
    return whole.cast(pa.schema(one.with_type(pa.string()) if one.type == pa.null() else one for one in whole.schema))


def check_count(summary: Summary, table: str, rows: int) -> None:
    """Raises if a table's row count differs from the summary's. This finds a lost part, which a listing cannot."""
    counts = {
        "samples": summary.samples.values(),
        "objects": summary.objects_by_split.values(),
        "findings": summary.findings.values(),
        "shards": summary.shards.values(),
    }
    if rows != (expected := sum(counts[table])):
        raise DamagedFileError(
            f"{summary.folder.table(table)} holds {rows:,} {table}, and the summary counts {expected:,}. "
            "Run `shardsmith validate` on the version."
        )
