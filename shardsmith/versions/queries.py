"""`shardsmith query`: a read-only SQL query on a version's manifests."""

import pyarrow as pa

from shardsmith.io.sandbox import Tables, run_sql
from shardsmith.model.fields import AGAIN
from shardsmith.records import manifest
from shardsmith.versions.filters import unpacked
from shardsmith.versions.summary import Summary
from shardsmith.versions.tables import whole_table


def run_query(summary: Summary, text: str) -> pa.Table:
    """Only the tables that the query mentions are read. In them, each field is also a column of its own."""
    mentioned = [name for name in manifest.SCHEMAS if name in text.lower()]

    def view(table: str) -> str:
        fields = [one for one in summary.fields if one.of == table]
        columns = ["*" if fields or "fields" not in manifest.SCHEMAS[table].names else "* EXCLUDE (fields)"]
        columns += unpacked(fields, manifest.SCHEMAS[table].names)
        return f"CREATE VIEW {table} AS SELECT {', '.join(columns)} FROM stored_{table}"

    def tables() -> Tables:
        is_stored = summary.status == "published"
        return {
            f"stored_{name}": whole_table(summary, name)
            if is_stored or name != "shards"
            else manifest.SCHEMAS[name].empty_table()
            for name in mentioned
        }

    names = {*manifest.SCHEMAS, *(one.name for one in summary.fields)}
    names.update(column for table in mentioned for column in manifest.SCHEMAS[table].names)
    result = run_sql("query", text, ";".join(map(view, mentioned)), tables, names)
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(result.column_names, result.columns, strict=True):
        while name in columns:
            name += AGAIN
        # Python cannot hold every date that SQL can.
        columns[name] = (
            column.cast(pa.string()) if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type) else column
        )
    return pa.table(columns)
