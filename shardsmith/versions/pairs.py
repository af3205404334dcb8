"""Joins the samples of two builds. `diff` and the gates both work from this one join, which is the view `pairs`.

A side of the join has the tables `NAME_samples` and `NAME_findings`, whose rows have the number of their `part`.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import pyarrow as pa

from shardsmith.errors import DamagedFileError, MissingFileError, StorageError
from shardsmith.io import storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import with_constant, with_place
from shardsmith.model.fields import FieldValue
from shardsmith.model.samples import FLAGS
from shardsmith.records import manifest
from shardsmith.records.manifest import EDGES
from shardsmith.versions import tables
from shardsmith.versions.summary import Summary

COMPARED = (
    *("sample_id", "source", "split", "status", "annotation", "source_sha256", "repair", "width", "height"),
    *("source_id", "record_xxh3", "content_xxh3", "fields_digest", "corrections"),
)
_OBJECT_COLUMNS = (
    *("sample_id", "object_index", "label", "raw_label", "dropped", "location", "area", "correction"),
    *EDGES,
    *(f"raw_{edge}" for edge in EDGES),
    *FLAGS,
)
_FINDING_COLUMNS = ("sample_id", "rule", "twin_id")
_PART, _ROW = pa.field("part", pa.int32()), pa.field("row", pa.int32())


FieldsById = dict[tuple[str, int | None], dict[str, FieldValue]]
"""Fields by the id of their sample, and by the index of their object if they have one."""


class Side(NamedTuple):
    """One of the two builds that are compared."""

    name: Literal["old", "new"]
    summary: Summary
    objects: Callable[[int], pa.Table]  # Reads a part's objects, with the columns of the manifest.
    fields: Callable[[int, Sequence[str]], FieldsById]  # Reads the fields of some samples of a part.


def load_manifest(
    database: Database, name: str, summary: Summary | None, columns: Sequence[str] = COMPARED
) -> tuple[list[str], StorageError | None]:
    """Loads what can be read of a build's samples. Returns the names of its parts, and the fault if there is one."""
    parts = sorted(manifest.parts_of(summary.folder, "samples")) if summary else []
    return parts, _load(database, name, "samples", summary, dict(enumerate(parts)), columns)


def load_findings(database: Database, name: str, summary: Summary | None, parts: Sequence[str]) -> bool:
    """Loads what can be read of a build's findings. Returns whether that was all of them."""
    numbers = {part: number for number, part in enumerate(parts)}
    found = sorted(manifest.parts_of(summary.folder, "findings")) if summary else []
    numbered = {numbers.get(part, -1 - at): part for at, part in enumerate(found)}
    return _load(database, name, "findings", summary, numbered, _FINDING_COLUMNS) is None


def manifest_side(name: Literal["old", "new"], summary: Summary, parts: Sequence[str]) -> Side:
    def fields(number: int, sample_ids: Sequence[str]) -> FieldsById:
        found: FieldsById = {}
        for table, columns in (("samples", []), ("objects", ["object_index"])):
            if summary.field_types(table):
                stored = manifest.read_part(summary.folder, table, parts[number], ["sample_id", "fields", *columns])
                rows = manifest.rows_for(stored, sample_ids)
                found |= {(row["sample_id"], row.get("object_index")): row["fields"] for row in rows}
        return found

    return Side(name, summary, lambda number: manifest.read_part(summary.folder, "objects", parts[number]), fields)


def load_objects(database: Database, side: Side) -> None:
    """Makes the table `NAME_objects`. Most comparisons do without it."""
    if not database.has_loaded(f"{side.name}_objects"):
        parts = database.column(f"SELECT DISTINCT part FROM {side.name}_samples")
        tables = storage.read_ahead(
            lambda part: with_constant(side.objects(part).select(_OBJECT_COLUMNS), "part", part),
            parts,
            remote=not storage.is_local(side.summary.folder.uri),
        )
        schema = pa.schema([*map(manifest.SCHEMAS["objects"].field, _OBJECT_COLUMNS), _PART])
        database.load(f"{side.name}_objects", schema, tables)


def match_sources(database: Database, old: Summary | None, new: Summary, new_samples: str) -> None:
    """Makes the table `renamed`, with the new `name` of each `source` that both builds have."""
    sources = _matched_sources(database, old, new, new_samples) if old else {}
    database.load_rows("renamed", dict.fromkeys(("source", "name"), pa.string()), sources.items())


def join_samples(database: Database) -> None:
    """Makes the view `pairs`, with a row for each `source` and `path`, once the sources have been matched."""
    # An annotation without an image may have the id of another sample. Then the one that is written counts.
    one_for_each_id = """(
        SELECT *, substr(sample_id, length(source) + 2) AS path FROM (
            FROM {0}_samples WHERE status = 'written'
            UNION ALL (
                SELECT DISTINCT ON (sample_id) * FROM {0}_samples ANTI JOIN (FROM {0}_samples WHERE status = 'written')
                USING (sample_id) ORDER BY sample_id, status, annotation
            )
        )
    )"""
    columns = {"id": "sample_id", "image": "source_sha256", "content": "content_xxh3", "record": "record_xxh3"}
    columns["fields"] = "fields_digest"
    columns |= {
        name: name
        for name in ("part", "split", "status", "annotation", "repair", "width", "height", "source_id", "corrections")
    }
    listed = ", ".join(
        f"{side}.{column} AS {side}_{name}" for side in ("old", "new") for name, column in columns.items()
    )
    database.run(f"""
        CREATE VIEW pairs AS SELECT coalesce(new.source, old.name) AS source,
            coalesce(new.path, old.path) AS path, {listed}
        FROM (FROM {one_for_each_id.format("old")} LEFT JOIN renamed USING (source)) AS old
        FULL JOIN {one_for_each_id.format("new")} AS new ON old.name = new.source AND old.path = new.path
    """)


def _load(
    database: Database, name: str, table: str, summary: Summary | None, parts: Mapping[int, str], columns: Sequence[str]
) -> StorageError | None:
    faults: list[StorageError] = []
    schema = pa.schema([*map(manifest.SCHEMAS[table].field, columns), _PART, _ROW])

    def read(number: int) -> pa.Table:
        assert summary
        try:
            return with_place(
                with_constant(manifest.read_part(summary.folder, table, parts[number], columns), "part", number)
            )
        except (MissingFileError, DamagedFileError) as error:
            faults.append(error)
            return schema.empty_table()

    is_remote = bool(summary and not storage.is_local(summary.folder.uri))
    database.load(f"{name}_{table}", schema, storage.read_ahead(read, parts, remote=is_remote))
    try:
        if summary and not faults:
            tables.check_count(summary, table, database.value(f"SELECT count(*) FROM {name}_{table}"))
    except DamagedFileError as error:
        faults.append(error)
    return faults[0] if faults else None


def _matched_sources(database: Database, old: Summary, new: Summary, new_samples: str) -> dict[str, str]:
    """Maps old source names to new ones. Sources are matched by path, else by name, else by shared images."""
    every = list(itertools.product(old.config["sources"], new.config["sources"]))
    matched: dict[str, str] = {}

    def match(former: str, name: str) -> None:
        if name not in matched.values():
            matched.setdefault(former, name)

    for keys in (("name", "path", "annotations", "images"), ("path", "annotations", "images"), ("name",)):
        for former, source in every:
            if all(former[key] == source[key] for key in keys):
                match(former["name"], source["name"])
    if len(matched) < min(len(old.sources), len(new.sources)):
        for pair in database.rows(f"""
            SELECT old.source, new.source FROM (SELECT DISTINCT source, source_sha256 FROM old_samples) AS old
            JOIN (SELECT DISTINCT source, source_sha256 FROM {new_samples}) AS new USING (source_sha256)
            GROUP BY ALL ORDER BY count(*) DESC, 1, 2
        """):
            match(*pair)
    return matched
