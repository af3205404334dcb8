"""Loads the two things that are compared and decided upon: the examined samples, and the current version's manifest."""

from typing import NamedTuple

import pyarrow as pa

from shardsmith.examine.cache import Cache
from shardsmith.examine.stage import Examined
from shardsmith.examine.tables import CONTENT, SCHEMAS
from shardsmith.io.database import Database
from shardsmith.records import manifest
from shardsmith.versions.pairs import COMPARED, Side, load_findings, load_manifest, manifest_side
from shardsmith.versions.summary import Summary

_FOR_EXAMINE = (CONTENT, "suits_trial", "is_beyond_limit", "is_deep", "levels")
_OF_CURRENT = (*COMPARED, "filename", "source_bytes", "length", "recipe", "details_xxh3")


class Current(NamedTuple):
    """The current version, whose rows are in the tables `old_samples` and `old_findings`."""

    side: Side | None  # None if there is none, or a part of its manifest is lost or damaged.
    parts: list[str]  # The names of its parts, by their numbers in those tables.


def load_examined(database: Database, examined: Examined) -> Cache:
    """Makes the tables `examined`, `examined_findings` and `parts`. A sample is known by its `id`.

    The rules on pairs will fill `pair_findings`. The first two macros restate `strings/names.py` in SQL.
    """
    database.run("""
        CREATE MACRO is_training(split) AS starts_with(split, 'train');
        CREATE MACRO precedence(split) AS (split != 'test', split != 'val', is_training(split), split);
        CREATE MACRO picture_of(sha256) AS ('0x' || sha256[:16])::UBIGINT;
        CREATE TABLE pair_findings (
            id BIGINT, rule TEXT, action TEXT, file TEXT, message TEXT, twin_id TEXT, location TEXT
        );
        CREATE TABLE sample_findings AS FROM pair_findings;
    """)
    cache = Cache(database)
    numbers = [at for at in cache.add(examined.deltas) if examined.deltas[at].settings == examined.settings]
    cache.load("samples", numbers, [one for one in SCHEMAS["samples"].names if one not in _FOR_EXAMINE])
    cache.load("findings", numbers)
    stale = pa.schema({"key": pa.uint64(), "delta": pa.int32()})
    database.load("stale", stale, map(examined.stale.page, examined.stale.numbers()))
    database.load("faults", manifest.SCHEMAS["findings"], map(examined.faults.page, examined.faults.numbers()))
    database.run("""
        DELETE FROM cached_samples USING stale
        WHERE stale.key = cached_samples.key AND stale.delta = cached_samples.delta;
        CREATE VIEW examined AS SELECT *, part::BIGINT << 32 | row AS id FROM cached_samples;
        CREATE TABLE examined_findings AS FROM cached_findings ANTI JOIN stale USING (key, delta);
        DROP TABLE cached_findings;
    """)
    return cache


def load_current(database: Database, current: Summary | None) -> Current:
    """A damaged version must not block its own replacement. So what cannot be read of it is left out."""
    names, lost = load_manifest(database, "old", current, _OF_CURRENT)
    found = load_findings(database, "old", current, names)
    return Current(manifest_side("old", current, names) if current and not lost and found else None, names)
