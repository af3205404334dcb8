"""Loads the pictures and labels to be audited into DuckDB, and lists those that have yet to be embedded.

The table `pictures` has the written samples, and `labels` the objects, or the labels of whole images. In each, `id`
counts from 0, and `key` is a digest of the pixels that are embedded.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardsmith.io import storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import with_constant
from shardsmith.io.paths import shards_of
from shardsmith.io.scratch import Pages, save_pages
from shardsmith.prepare.spec import SplitSettings
from shardsmith.records import manifest
from shardsmith.strings.names import is_evaluation
from shardsmith.versions.summary import Summary

_PAGE = 256
_SAMPLES = ("sample_id", "split", "filename", "sha256", "shard", "offset", "length", "record_xxh3")
_OBJECTS = ("sample_id", "object_index", "label", *manifest.EDGES, "dropped", "is_crowd")


def load_items(database: Database, summary: Summary) -> None:
    task = summary.record_schema.task
    parts = [shard.name for one in summary.shards.items() for shard in shards_of(*one)]
    given = summary.config["split_group"]
    field = next((one for one in summary.field_types("samples") if one.lower() == _group_field(given)), None)
    by_name = SplitSettings({}, given if isinstance(given, str) else None, stratifies=False)

    def samples(part: str) -> pa.Table:
        table = manifest.read_part(summary.folder, "samples", part, [*_SAMPLES, *[f"fields.{field}"] * bool(field)])
        if field:
            groups = table["fields"].flatten()[0].cast(pa.string())
        else:
            groups = pa.array(map(by_name.group_of, table["filename"].to_pylist()), pa.string())
        return with_constant(table.select(_SAMPLES).append_column("split_group", groups), "part", pa.scalar(part))

    def objects(part: str) -> pa.Table:
        return manifest.read_part(summary.folder, "objects", part, _OBJECTS)

    is_remote = not storage.is_local(summary.folder.uri)
    database.load("samples", _schema("samples", _SAMPLES), storage.read_ahead(samples, parts, remote=is_remote))
    labelled = parts if task.has_boxes or task.has_one_label else []
    database.load("objects", _schema("objects", _OBJECTS), storage.read_ahead(objects, labelled, remote=is_remote))
    database.load_rows(
        "splits",
        {"split": pa.string(), "is_evaluation": pa.bool_()},
        [(one, is_evaluation(one)) for one in summary.splits],
    )
    database.run("""
        CREATE TABLE pictures AS
        SELECT row_number() OVER (ORDER BY sample_id) - 1 AS id, md5_number_lower(sha256) AS key, *
        FROM samples JOIN splits USING (split) WHERE "offset" IS NOT NULL;
        CREATE TABLE labels AS
        SELECT row_number() OVER (ORDER BY picture, object_index) - 1 AS id, * EXCLUDE (sha256),
            md5_number_lower(concat(sha256, box::TEXT)) AS key, dense_rank() OVER (ORDER BY label) - 1 AS class
        FROM (
            SELECT id AS picture, sha256, object_index, label,
                CASE WHEN xmin IS NOT NULL THEN [xmin, ymin, xmax, ymax] END AS box
            FROM objects JOIN pictures USING (sample_id) WHERE NOT (dropped OR is_crowd)
        );
        DROP TABLE samples; DROP TABLE objects;
    """)
    if database.value("SELECT count(DISTINCT class) FROM labels") < 2:  # No label can look like another class.
        database.run("DELETE FROM labels")


def column(database: Database, query: str) -> np.ndarray:
    return np.asarray(database.table(query).column(0).to_numpy())


def pages_to_embed(database: Database, keys: np.ndarray, folder: str) -> Pages:
    missing = pa.table({"key": keys})
    database.load("missing", missing.schema, [missing])

    pages = database.pages(f"""
        WITH items AS (
            SELECT key, id AS picture, NULL AS box FROM pictures UNION ALL SELECT key, picture, box FROM labels
        ),
        wanted AS (
            SELECT DISTINCT ON (items.key) items.key, box, shard, "offset", length, record_xxh3
            FROM items SEMI JOIN missing USING (key) JOIN pictures ON pictures.id = picture ORDER BY items.key, picture
        ),
        numbered AS (SELECT *, row_number() OVER (PARTITION BY shard ORDER BY "offset", key) - 1 AS number FROM wanted)
        SELECT dense_rank() OVER (ORDER BY shard, number // {_PAGE}) AS page, * FROM numbered ORDER BY page, number
    """)
    return save_pages(folder, pages)


def _group_field(split_group: object) -> str | None:
    return str(split_group["field"]).lower() if isinstance(split_group, dict) else None


def _schema(table: str, columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(manifest.SCHEMAS[table].field, columns))
