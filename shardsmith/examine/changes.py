"""The queries that compare the listing with the cache, to find what a build has to read and to check."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from shardsmith.examine.check import Estimates
from shardsmith.examine.read import reading_key
from shardsmith.examine.tables import SCHEMAS
from shardsmith.images.ranges import range_for
from shardsmith.io import storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import with_constant
from shardsmith.io.scratch import Pages, save_pages
from shardsmith.model.samples import Levels
from shardsmith.prepare.corrections import NAMED
from shardsmith.prepare.spec import BuildSpec
from shardsmith.sources.listing import FILE_COLUMNS, LISTING, files_in

_LEAST_PAGE_FILES, _MOST_PAGE_FILES, _PAGE_BYTES = 250, 20_000, 16 << 20
_BUCKET_GROUPS, _BUCKET_ENTRY_BYTES, _BUCKET_IMAGE_BYTES = 8000, 16 << 20, 1 << 30
_FEW_BUCKETS, _SMALL_BUCKET_GROUPS, _SMALL_BUCKET_BYTES = 16, 1000, 4 << 20


class Work(NamedTuple):
    pages: Pages
    items: int
    size: int  # The number of bytes that will be read from the sources.
    buckets: int = 0


def load_listing(database: Database, spec: BuildSpec) -> None:
    """Makes the table `listing`."""

    def pages() -> Iterator[pa.Table]:
        for name, source in spec.sources.items():
            layout = pa.scalar(source.layout.digest, pa.uint64())
            for page in storage.read_ahead(source.listing.table, range(source.listing.pages), remote=spec.is_remote):
                yield with_constant(with_constant(page, "source", pa.scalar(name)), "layout", layout)

    database.load("listing", pa.schema([*LISTING, ("source", pa.string()), ("layout", pa.uint64())]), pages())


def new_files(database: Database, spec: BuildSpec) -> Iterator[pa.Table]:
    """Rows of the table `files` for the listed files that have none yet. Only these are classified by their layout."""
    sources = {
        name: (one.layout, one.layout.settings_digest(), one.layout.digest) for name, one in spec.sources.items()
    }
    query = "FROM listing ANTI JOIN cached_files USING (source, path, fingerprint, size, layout) ORDER BY source, path"
    for batch in database.batches(query):
        listed = zip(files_in(batch), batch["source"].to_pylist(), strict=True)
        readings, has_labels = zip(*(reading_key(file, *sources[name]) for file, name in listed), strict=True)
        columns = [*batch.select(SCHEMAS["files"].names[:-2]).columns, pa.array(readings, pa.binary()), has_labels]
        yield pa.table(columns, schema=SCHEMAS["files"])


def files_to_read(database: Database, folder: str, first_own: int) -> Work:
    """Makes the table `listed` of the files in use, and saves as pages those whose entries are not in the cache."""
    database.run("""
        CREATE TABLE listed AS
        SELECT listing.*, listing.rowid AS file_id, reading, has_labels FROM listing JOIN (
            SELECT source, path, fingerprint, size, layout, max(reading) AS reading, max(has_labels) AS has_labels
            FROM cached_files WHERE reading IS NOT NULL GROUP BY ALL
        ) USING (source, path, fingerprint, size, layout)
    """)
    # Two equal files have one path if their names differ only in Unicode's form. They then share a `reading` key.
    unread = f"""(
        SELECT DISTINCT ON (reading) * EXCLUDE (file_id)
        FROM listed ANTI JOIN (FROM cached_readings WHERE is_reusable OR delta >= {first_own}) USING (reading)
        ORDER BY reading, uri, "offset"
    )"""
    [(count, size)] = database.rows(f"SELECT count(*), coalesce(sum(size) FILTER (has_labels), 0) FROM {unread}")
    if not count:
        return Work(Pages(folder, 0, 0), 0, 0)
    # A page has files of one source. It is full once it has enough files, or enough bytes of annotations.
    weight = (
        f"1 / {min(max(count // 32, _LEAST_PAGE_FILES), _MOST_PAGE_FILES)} + has_labels::INT * size / {_PAGE_BYTES}"
    )
    pages = database.pages(f"""
        SELECT dense_rank() OVER (ORDER BY source, filled) AS page, * EXCLUDE (filled, layout) FROM (
            SELECT *, floor(sum({weight}) OVER (PARTITION BY source ORDER BY path, uri) - ({weight}) + 1e-9) AS filled
            FROM {unread}
        ) ORDER BY source, path, uri
    """)
    return Work(save_pages(folder, pages), count, size)


def find_groups(database: Database, first_own: int) -> None:
    """Makes the tables `live_readings`, `entries` and `groups`, once every file has been read.

    A group's digest covers its own entries, and those of each group that may send it a leftover.
    """
    database.run(f"""
        CREATE TABLE live_readings AS
        SELECT listed.*, delta FROM listed JOIN (
            SELECT reading, max(delta) AS delta FROM cached_readings
            WHERE is_reusable OR delta >= {first_own} GROUP BY reading
        ) USING (reading);

        CREATE TABLE entries AS
        SELECT cached_entries.* REPLACE (
            CASE WHEN uses_file THEN md5_number_lower(concat_ws(' ', digest, hex(uri), "offset", fingerprint, path))
            ELSE digest END AS digest
        ), file_id FROM cached_entries JOIN live_readings USING (reading, delta);

        CREATE TABLE links AS SELECT DISTINCT key, other_key FROM entries WHERE other_key IS NOT NULL;

        CREATE TABLE groups AS
        WITH own AS (SELECT key, sum(digest) AS digest FROM entries GROUP BY key)
        SELECT key, (sum(digest) % 18446744073709551616)::UBIGINT AS digest FROM (
            FROM own
            UNION ALL SELECT other_key, md5_number_lower(concat_ws(' ', digest, key)) FROM links JOIN own USING (key)
        ) GROUP BY key;

        CREATE VIEW live_groups AS
        SELECT key, max(delta) AS delta FROM cached_groups SEMI JOIN groups USING (key, digest) GROUP BY key;
    """)


def entries_to_check(database: Database, folder: str) -> Work:
    """Saves the entries of the groups in the table `wanted`, and of those that may send them a leftover."""
    database.run("""
        CREATE OR REPLACE TABLE sent AS
        SELECT entries.*, key IN (SELECT key FROM wanted) AS is_wanted, facts,
            CASE WHEN other_key IN (SELECT key FROM wanted) THEN other_key END AS wanted_other_key
        FROM entries
        SEMI JOIN (SELECT key FROM wanted UNION SELECT key FROM links WHERE other_key IN (SELECT key FROM wanted))
            USING (key)
        LEFT JOIN (SELECT image_key, any_value(facts) AS facts FROM cached_images GROUP BY image_key) USING (image_key)
    """)
    [(groups, entry_bytes, image_bytes)] = database.rows("""
        SELECT (SELECT count(*) FROM wanted), sum(size), coalesce(sum(image_bytes) FILTER (facts IS NULL), 0) FROM sent
    """)
    file = ", ".join(f'files."{column}"' for column in FILE_COLUMNS)
    pages = database.pages(f"""
        SELECT part AS page, parts.uri AS cache_uri, parts.xxh3 AS cache_xxh3, row, key, is_wanted,
            wanted_other_key, facts, {file}
        FROM sent JOIN parts USING (part)
        LEFT JOIN live_readings AS files ON files.file_id = CASE WHEN uses_file THEN sent.file_id END
        ORDER BY part, row, files.uri, files."offset"
    """)
    large = groups // _BUCKET_GROUPS + entry_bytes // _BUCKET_ENTRY_BYTES + image_bytes // _BUCKET_IMAGE_BYTES
    small = min(groups // _SMALL_BUCKET_GROUPS + image_bytes // _SMALL_BUCKET_BYTES, _FEW_BUCKETS - 1)
    # A power of two suits most numbers of cores.
    return Work(save_pages(folder, pages), groups, image_bytes + entry_bytes, 1 << max(large, small).bit_length())


def want_corrected(database: Database, spec: BuildSpec) -> None:
    """Adds to the table `wanted` the groups whose images' corrections have changed since they were checked."""
    digests = ((image, own.digest) for image, own in spec.corrections.by_image.items())
    database.load_rows("corrected", dict.fromkeys(("source_sha256", "lines_digest"), pa.string()), digests)
    database.load_rows("named", {"sample_id": pa.string()}, ([one] for one in spec.corrections.sample_ids))
    database.run(f"""
        INSERT INTO wanted SELECT key, digest FROM groups WHERE key IN (
            SELECT key FROM (
                FROM cached_samples LEFT JOIN corrected USING (source_sha256) WHERE corrections_digest
                IS DISTINCT FROM coalesce(lines_digest, CASE WHEN sample_id IN (FROM named) THEN '{NAMED}' END)
            ) SEMI JOIN live_groups USING (key, delta)
        )
    """)


def settle_estimates(database: Database, spec: BuildSpec) -> Estimates:
    """Computes the estimates from all samples, and resets `wanted` to the groups that were checked with other ones."""
    samples = "cached_samples SEMI JOIN live_groups USING (key, delta)"
    ranges, last_key = dict(spec.pixel_ranges), None
    deep = f"""
        SELECT source, list(levels) FILTER (levels IS NOT NULL AND source NOT IN (SELECT unnest($known::TEXT[])))
        FROM {samples} WHERE is_deep GROUP BY source
    """
    found = database.rows(deep, known=list(ranges))
    for source, levels in found:
        ranges.setdefault(
            source, range_for([Levels(low, high, bool(is_whole)) for low, high, is_whole in levels or ()])
        )
    if spec.limit:
        taken = f"SELECT DISTINCT trial_key FROM {samples} WHERE suits_trial ORDER BY 1 LIMIT {spec.limit}"
        last_key = database.value(f"SELECT coalesce(max(trial_key), {(1 << 64) - 1}) FROM ({taken})")
    database.run("DELETE FROM wanted")
    if found or spec.limit:
        database.run(
            f"""
            INSERT INTO wanted SELECT key, digest FROM groups WHERE key IN (
                SELECT key FROM {samples} WHERE is_beyond_limit != (trial_key > $last_key::UBIGINT)
                OR is_deep
                    AND pixel_range IS DISTINCT FROM ($ranges::DOUBLE[][])[list_position($sources::TEXT[], source)]
            )
            """,
            last_key=last_key,
            sources=list(ranges),
            ranges=[list(map(float, one)) for one in ranges.values()],
        )
    return Estimates(ranges, last_key)
