"""Keeps the cache small: copies what is still in use out of the deltas that are mostly stale, or too many."""

from collections.abc import Sequence

from shardsmith.examine.cache import Cache, DeltaFiles, save_table
from shardsmith.examine.tables import SCHEMAS, Table

_MOST_DELTAS = 24
_PART_ROWS, _PART_BYTES = 20_000, 16 << 20

_OF_A_READING = "SEMI JOIN live_readings USING (reading, delta)"
_OF_A_GROUP = "SEMI JOIN live_groups USING (key, delta)"
# For each table: the join that keeps the rows in use, and the column that keeps related rows in one part.
_IN_USE: dict[Table, tuple[str, str]] = {
    "files": ("SEMI JOIN listing USING (source, path, fingerprint, size, layout)", "path"),
    "readings": (_OF_A_READING, "reading"),
    "entries": (_OF_A_READING, "key"),
    "labels": (_OF_A_READING, "reading"),
    "classes": (_OF_A_READING, "reading"),
    "faults": (_OF_A_READING, "reading"),
    "groups": (_OF_A_GROUP, "key"),
    "samples": (_OF_A_GROUP, "key"),
    "objects": (_OF_A_GROUP, "key"),
    "findings": (_OF_A_GROUP, "key"),
    "images": ("SEMI JOIN entries USING (image_key)", "image_key"),
}


def deltas_to_replace(cache: Cache, first_own: int, settings: str) -> list[int]:
    """The earlier builds' deltas to compact: those that are at least half stale, or were checked with other settings.

    If too many others remain, all but the largest two of them are compacted as well.
    """
    counts = cache.database.rows(f"""
        SELECT delta, sum(is_used), sum(1 - is_used) FROM (
            SELECT delta, 0 AS is_used FROM (
                SELECT reading, delta FROM cached_entries UNION ALL SELECT reading, delta FROM cached_readings
            ) ANTI JOIN live_readings USING (reading, delta)
            UNION ALL SELECT delta, 1 FROM entries
            UNION ALL SELECT delta, 1 FROM live_readings
            UNION ALL SELECT delta, 0 FROM cached_groups ANTI JOIN live_groups USING (key, delta)
            UNION ALL SELECT delta, 1 FROM live_groups
            UNION ALL SELECT delta, (image_key IN (SELECT image_key FROM entries WHERE image_key IS NOT NULL))::INT
            FROM cached_images
        ) WHERE delta < {first_own} GROUP BY delta
    """)
    outdated = {at for at, delta in enumerate(cache.deltas) if delta.settings != settings and delta.parts("groups")}
    used = {delta: count for delta, count, stale in counts if count > stale and delta not in outdated}
    kept = sorted(used, key=lambda delta: (-used[delta], delta))[: 2 if len(used) > _MOST_DELTAS else None]
    return sorted(set(range(first_own)) - set(kept))


def copy_rows_in_use(cache: Cache, deltas: Sequence[int], folder: str) -> DeltaFiles:
    database, stored = cache.database, DeltaFiles()
    counts = f"SELECT count(*) // {_PART_ROWS} + coalesce(sum(size), 0) // {_PART_BYTES} FROM entries"
    share = sum(len(cache.deltas[at].stored.files) for at in deltas) / sum(
        len(one.stored.files) for one in cache.deltas
    )
    parts = 1 + int(database.value(counts) * share)
    for name, (join, column) in _IN_USE.items():
        if not any(cache.deltas[number].parts(name) for number in deltas):
            continue
        cache.load(name, deltas, SCHEMAS[name].names, into="leaving")
        columns = ", ".join(f'"{one}"' for one in SCHEMAS[name].names)
        query = f"SELECT hash({column}) % {parts} AS page, {columns} FROM leaving {join} ORDER BY page, part, row"
        kind = "read" if name == "entries" else "check"
        for number, table in database.pages(query):
            stored.absorb(save_table(folder, name, f"{kind}{number}", table.cast(SCHEMAS[name])))
        database.drop("leaving")
    return stored
