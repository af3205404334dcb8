"""Settles the type of each field, and counts its values.

The table `field_values` has a row for each value, with the `id` of its sample and the index of its `object`, if any.
"""

import math
from collections import defaultdict
from collections.abc import Sequence, Set

import pyarrow as pa

from shardsmith.decide.metadata import join_side_tables
from shardsmith.errors import ConfigError
from shardsmith.formats.fields import too_many
from shardsmith.io.database import Database
from shardsmith.model.fields import MISSING, Field, FieldType
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records.fields import FieldColumn
from shardsmith.strings.text import nearest, quoted, some
from shardsmith.versions.pairs import FieldsById
from shardsmith.versions.summary import FieldCount, Summary

_MOST_VALUES, _TEXT_SHOWN = 30, 100
_OF = "CASE WHEN object IS NULL THEN 'samples' ELSE 'objects' END"
# Untyped text is a number only if it loses nothing as one: 007 and 1e5 may be names, and a float has 17 digits.
_TYPE = rf"""CASE
    WHEN type != 'untyped' THEN type
    WHEN regexp_full_match(text, '0|-?[1-9]\d{{0,17}}') THEN 'integer'
    WHEN regexp_full_match(text, '-?((0|[1-9]\d*)\.\d+|[1-9](\.\d+)?[eE][-+]\d\d)')
        AND length(ltrim(regexp_replace(text, '[eE].*|\D', '', 'g'), '0')) <= 17
        AND NOT regexp_matches(text, '^-?\d{{16}}') THEN 'float'
    WHEN lower(text) IN ('true', 'false') THEN 'boolean'
    WHEN lower(text) NOT IN {MISSING} THEN 'text'
END"""


def settle_fields(database: Database, spec: BuildSpec, earlier: Sequence[FieldCount]) -> list[FieldCount]:
    """Makes the tables `field_values` and `field_digests`. A field's type is at least as wide as the `earlier` one."""
    join_side_tables(database, spec)
    database.run("""
        CREATE TABLE field_values AS
        WITH side AS (SELECT id, unnest(fields, recursive := true) FROM side_fields),
        own AS (SELECT id, unnest(fields, recursive := true) FROM examined)
        SELECT *, lower(name) AS field FROM (
            FROM own ANTI JOIN side ON side.id = own.id AND object IS NULL AND lower(side.name) = lower(own.name)
            UNION ALL BY NAME SELECT *, true AS is_kept FROM side
        );
        CREATE TABLE field_digests AS
        SELECT id, md5(sum(md5_number_lower((object, field, text)::TEXT))::TEXT) AS fields_digest
        FROM field_values WHERE is_kept GROUP BY id;
    """)
    if not database.value("SELECT count(*) FROM field_values"):
        return []
    found = database.rows(f"""
        SELECT "of", min(name), coalesce(list(DISTINCT type) FILTER (type IS NOT NULL), []),
            -- 1.1 and 1.10 may be two versions, and a float cannot hold a long integer.
            count(DISTINCT text) FILTER (type = 'float' AND number % 1 != 0)
                > count(DISTINCT number) FILTER (type = 'float' AND number % 1 != 0)
            OR bool_or(type = 'integer' AND length(text) > 15) AS is_lossy
        FROM (
            SELECT "of", field, name, text, {_TYPE} AS type, try_cast(text AS DOUBLE) AS number
            FROM (SELECT DISTINCT {_OF} AS "of", field, name, type, text FROM field_values)
        ) GROUP BY "of", field ORDER BY "of" DESC, field
    """)
    for owner in ("samples", "objects"):
        if len(own := [name for of, name, *_ in found if of == owner]) > spec.rules.limits.fields:
            raise too_many(f"The {owner} have {len(own):,} fields, such as {some(map(quoted, own))}", spec.rules.limits)
    known = {(one.of, one.name.lower()): {one.type} for one in earlier if one.counts}
    return [
        FieldCount(name=name, of=of, type=_widest({*types, *known.get((of, name.lower()), ())}, bool(is_lossy)))
        for of, name, types, is_lossy in found
    ]


def _widest(types: Set[str], is_lossy: bool) -> str:
    if FieldType.FLOAT in types and types <= {FieldType.INTEGER, FieldType.FLOAT}:
        return (FieldType.TEXT if is_lossy else FieldType.FLOAT).value
    return min(types) if len(types) == 1 else FieldType.TEXT.value


def use_for_splits(database: Database, fields: Sequence[FieldCount], spec: BuildSpec) -> None:
    """Sets each sample's `split_group` and makes the table `strata`, if those settings name a field."""
    if name := spec.splits.group_field:
        _load_values(database, "own_groups", _named(fields, name, "split_group"))
        database.run("""
            UPDATE cached_samples SET split_group = md5(value), split_point = md5_number_lower(value) / 2 ^ 64
            FROM own_groups WHERE own_groups.id = part::BIGINT << 32 | row
        """)
    if name := spec.splits.stratified_field:
        _load_values(database, "strata", _named(fields, name, "stratify"))


def _named(fields: Sequence[FieldCount], name: str, setting: str) -> FieldCount:
    own = {one.name.lower(): one for one in fields if one.of == "samples"}
    if name.lower() in own:
        return own[name.lower()]
    advice = f"Did you mean {quoted(guess)}?" if (guess := nearest(name.lower(), own)) else ""
    if any(one.name.lower() == name.lower() for one in fields):
        advice = "Only objects have it. In a table, that happens if the rows of one image differ in it."
    listed = some(quoted(one.name) for one in own.values()) or "none"
    raise ConfigError(f"`{setting}`: no sample has the field {quoted(name)}. {advice or f'The fields are {listed}.'}")


def _load_values(database: Database, table: str, field: FieldCount) -> None:
    """Makes a table with each sample's value of a field, normalised so that equal values match.

    A spreadsheet may write one whole number as 7 and as 7.0. A text such as `n/a` ties no samples together.
    """
    value = r"regexp_replace(text, '^(-?\d+)\.0+$', '\1')" if field.type != FieldType.BOOLEAN else "lower(text)"
    database.run(
        f"""
        CREATE TABLE {table} AS SELECT id, {value} AS value FROM field_values
        WHERE object IS NULL AND field = lower($name) AND (lower(text) NOT IN {MISSING} OR $is_text AND text = 'NA')
        """,
        name=field.name,
        is_text=field.type == FieldType.TEXT,
    )


def count_fields(database: Database, fields: Sequence[FieldCount]) -> list[FieldCount]:
    """The fields with their counts among the written samples and objects."""
    if not fields:
        return []
    columns = {"of": pa.string(), "name": pa.string(), "settled": pa.string(), "number": pa.int32()}
    database.load_rows("settled", columns, ((one.of, one.name, one.type, at) for at, one in enumerate(fields)))
    database.run(f"""
        CREATE TABLE value_counts AS
        SELECT number, split, CASE settled WHEN 'boolean' THEN lower(text) ELSE text END AS value,
            sum(count)::BIGINT AS count
        FROM (
            SELECT {_OF} AS "of", field, text, split, count(*) AS count FROM field_values JOIN samples USING (id)
            WHERE is_kept AND status = 'written' GROUP BY ALL
        ) AS counted JOIN settled ON settled."of" = counted."of" AND lower(name) = field
        WHERE settled = 'text' OR lower(text) NOT IN {MISSING} GROUP BY ALL;
        CREATE TABLE distinct_values AS
        SELECT number, count(DISTINCT value) AS count, min(try_cast(value AS DOUBLE)) AS least,
            max(try_cast(value AS DOUBLE)) AS most
        FROM value_counts GROUP BY number;
    """)
    counts, values = defaultdict[int, dict[str, int]](dict), defaultdict[int, dict[str, dict[str, int]]](dict)
    for number, split, count in database.rows(
        "SELECT number, split, sum(count) FROM value_counts GROUP BY ALL ORDER BY ALL"
    ):
        counts[number][split] = count
    for number, value, split, count in database.rows(f"""
        SELECT number, left(value, {_TEXT_SHOWN}) AS shown, split, sum(count) FROM value_counts
        SEMI JOIN (FROM distinct_values WHERE count <= {_MOST_VALUES}) USING (number)
        GROUP BY 1, 2, 3 ORDER BY number, min(try_cast(value AS DOUBLE)), 2, split
    """):
        values[number].setdefault(value, {})[split] = count
    counted = list(fields)
    for at, distinct, *ends in database.rows("FROM distinct_values"):
        has_range = fields[at].type in (FieldType.INTEGER, FieldType.FLOAT) and all(map(math.isfinite, ends))
        counted[at] = fields[at].amended(
            counts=counts[at], distinct=distinct, values=values[at], range=tuple(ends) if has_range else None
        )
    return counted


def typed_fields(database: Database, summary: Summary, part: int, sample_ids: Sequence[str]) -> FieldsById:
    """The fields of some samples and of their objects, as the manifests will have them."""
    found: FieldsById = defaultdict(dict)
    columns = {of: FieldColumn(summary.field_types(of)) for of in ("samples", "objects")}
    query = """
        SELECT sample_id, object, name, text FROM decided JOIN field_values USING (id)
        WHERE part = $part AND sample_id IN (SELECT unnest($ids::TEXT[]))
    """
    for sample_id, index, name, text in database.rows(query, part=part, ids=list(sample_ids)) if summary.fields else ():
        column = columns["samples" if index is None else "objects"]
        found[sample_id, index] |= column.value([Field(name, FieldType.UNTYPED, text)]) or {}
    return found
