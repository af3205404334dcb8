"""Skips the samples that do not pass the config's `where`. It is evaluated before any split is assigned."""

import functools
from collections.abc import Sequence

import pyarrow as pa

from shardsmith.decide.copies import apply_sample_rules
from shardsmith.examine.cache import Cache
from shardsmith.io.database import Database
from shardsmith.io.sandbox import Tables
from shardsmith.model.fields import MISSING, FieldType
from shardsmith.model.samples import QUALITY
from shardsmith.prepare.spec import BuildSpec
from shardsmith.rules import registry
from shardsmith.versions.filters import KEY, OBJECT_COLUMNS, SAMPLES_AT_ONCE, Filter, identifier
from shardsmith.versions.summary import FieldCount

_OF_THE_IMAGE = ("source_bytes", "source_sha256", "width", "height", *QUALITY)
_COLUMNS = ("sample_id", "source", "filename", "split", "annotation", *_OF_THE_IMAGE)
_TYPES = {FieldType.BOOLEAN: "BOOLEAN", FieldType.INTEGER: "BIGINT", FieldType.FLOAT: "DOUBLE", FieldType.TEXT: "TEXT"}


def apply_filter(database: Database, cache: Cache, fields: Sequence[FieldCount], spec: BuildSpec) -> None:
    assert spec.where
    given = Filter(spec.where, _COLUMNS, fields)
    if given.object_columns is not None:
        deltas = database.column("SELECT DISTINCT delta FROM examined")
        cache.load("objects", deltas, ["key", "sample_id", "object_index", "dropped", *OBJECT_COLUMNS])
    rounds = 1 + database.value("SELECT count(*) FROM examined") // SAMPLES_AT_ONCE
    for number in range(rounds):
        passing = pa.table({"id": given.passing(functools.partial(_tables, database, given, number, rounds))})
        database.load("passing", pa.schema({"id": pa.int64()}), [passing])
    # An image that cannot be read has no size to judge it by, and must still count as quarantined.
    needs_image = any(map(given.mentions, _OF_THE_IMAGE))
    database.run(f"""
        CREATE TABLE failing AS SELECT id, sample_id, source FROM examined ANTI JOIN passing USING (id)
        WHERE status != 'skipped' AND (is_sound_image OR {not needs_image})
            AND (status = 'written' OR annotation IS NOT NULL AND id NOT IN (
                SELECT id FROM examined_findings JOIN examined USING (delta, key, number)
                WHERE rule = 'annotation-unreadable'
            ));
        UPDATE cached_samples SET status = 'skipped', needs_split = false, boxes = 0, far_outside = 0
        WHERE part::BIGINT << 32 | row IN (SELECT id FROM failing);
    """)
    apply_sample_rules(database, registry.FILTER, "FROM failing", spec.rules)


def _tables(database: Database, given: Filter, number: int, rounds: int) -> Tables:
    """The filter's tables for one round of samples. A sample's `split` is the one that its source gives it, if any."""
    own = f"(SELECT *, claims[1] AS split FROM examined WHERE key % {rounds} = {number})"
    queries = {"own": _with_fields(given.fields_of("samples"), given.sample_columns, own, "object IS NULL")}
    if given.object_columns is not None:
        items = f"""(
            SELECT id, objects.* FROM cached_objects AS objects JOIN {own} USING (delta, key, sample_id)
            WHERE NOT dropped OR status != 'written'
        )"""
        columns = ["object_index", *given.object_columns]
        queries["items"] = _with_fields(given.fields_of("objects"), columns, items, "object = object_index")
    return {name: database.table(query) for name, query in queries.items()}


def _with_fields(fields: Sequence[FieldCount], columns: Sequence[str], rows: str, belongs: str) -> str:
    """A query for these columns of the rows, with their key and with the struct of their typed fields."""
    listed = ", ".join([f'owners.id AS "{KEY}"', *(f"owners.{name}" for name in columns)])
    if not fields:
        return f"SELECT {listed} FROM {rows} AS owners"

    def member(field: FieldCount) -> str:
        is_own = "given.field = lower('" + field.name.replace("'", "''") + "')"
        is_own += "" if field.type == FieldType.TEXT else f" AND lower(given.text) NOT IN {MISSING}"
        return f"{identifier(field.name)} := (any_value(given.text) FILTER ({is_own}))::{_TYPES[FieldType(field.type)]}"

    return f"""
        SELECT {listed}, struct_pack({", ".join(map(member, fields))}) AS fields
        FROM {rows} AS owners LEFT JOIN field_values AS given ON given.id = owners.id AND {belongs} GROUP BY ALL
    """
