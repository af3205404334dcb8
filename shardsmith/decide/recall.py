"""Loads the output's memory, tells what it knows of each sample, and writes the next one.

The table `recalled` has a row for each thing that the memory knows of a sample, by one of these links:

| Link | The memory has |
| --- | --- |
| `image` | The same file |
| `picture` | A near-duplicate that is gone |
| `name` | A sample that is gone, and that its name makes a relative |
| `frame` | Frames of its video that are gone |
| `likeness` | Among look-alikes, a picture that is gone and is nearer than any other |
| `id` | Another picture under the same id, which is gone |

The last two are guesses, and count only if nothing else is known.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from shardsmith.config.model import Limits
from shardsmith.errors import DamagedFileError, DataError, MissingFileError
from shardsmith.images.inspect import probe
from shardsmith.io import storage
from shardsmith.io.database import Database
from shardsmith.io.parquet import table_from, with_constant
from shardsmith.io.paths import Shard, VersionFolder, shards_of
from shardsmith.model.samples import Status
from shardsmith.prepare.spec import BuildSpec, History
from shardsmith.records import lookup, manifest
from shardsmith.versions import memory
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import summary_if_any

_PUBLISHED = ("source_sha256", "sample_id", "filename", "split", "status", "shard", "offset", "length")
_PUBLISHED_SCHEMA = pa.schema(map(manifest.SCHEMAS["samples"].field, _PUBLISHED))


class Unread(NamedTuple):
    """Whether some of the memory, or of the manifests, could not be read. If so, some pictures' splits may be lost."""

    of_memory: bool
    of_manifests: bool


def load_memory(database: Database, history: History) -> Unread:
    """Makes the table `memory`. The versions that the stored memory may not cover are added to it."""
    parts = list[bool]()

    def readable() -> Iterator[pa.Table]:
        for table in memory.read_parts(history.out, history.memory) if history.memory else ():
            parts.append(table is not None)
            yield memory.SCHEMA.empty_table() if table is None else table

    database.load("memory", memory.SCHEMA, readable())
    versions: list[str] = []
    if not (history.memory and all(parts)):
        versions = read_catalog(history.out).ids[::-1]
    if history.current and (versions or (history.memory and history.memory.version != history.current)):
        versions = list(dict.fromkeys([history.current, *versions]))  # After a rollback, it is not the newest.
    return Unread(not all(parts), bool(versions) and not _add_versions(database, history.out, versions))


def _add_versions(database: Database, out: str, versions: Sequence[str]) -> bool:
    """Adds the records of these versions to `memory`, and returns whether all of them could be read.

    A picture takes its split from the first of the versions that has it.
    """
    summaries, lost = [summary_if_any(out, name) for name in versions], list[str]()
    folders = [VersionFolder.of(out, name) for name in versions]

    def tables(age: int, counts: Mapping[str, int]) -> Iterator[pa.Table]:
        folder = one.folder if (one := summaries[age]) else folders[age]
        shards = {shard.name: shard for split, count in counts.items() for shard in shards_of(split, count)}
        for part in sorted({*shards, *manifest.parts_of(folder, "samples")}):
            try:
                yield with_constant(_published_part(folder, part, shards.get(part)), "age", age)
            except (MissingFileError, DamagedFileError, DataError):
                lost.append(part)

    found = (table for age, one in enumerate(summaries) for table in tables(age, one.shards if one else {}))
    database.load("published_rows", _PUBLISHED_SCHEMA.append(pa.field("age", pa.int32())), found)
    database.run("""
        DELETE FROM published_rows WHERE status != 'written';
        CREATE OR REPLACE TABLE memory AS
        SELECT source_sha256, sample_id, arg_min(filename, age) AS filename, arg_min(split, age) AS split,
            bool_or(was_trained) AS was_trained, false AS is_alone,
            coalesce(bool_or(left_frozen_split), false) AS left_frozen_split,
            any_value(field_group) AS field_group, any_value(signature) AS signature
        FROM (
            SELECT *, 0.5 AS age FROM memory
            UNION ALL BY NAME SELECT *, is_training(split) AS was_trained FROM published_rows
        ) GROUP BY source_sha256, sample_id;
        CREATE TABLE unsigned AS
        SELECT DISTINCT ON (source_sha256) source_sha256, age, shard, "offset", length FROM published_rows
        ANTI JOIN (FROM memory WHERE signature IS NOT NULL) USING (source_sha256)
        ANTI JOIN (FROM examined WHERE status = 'written') USING (source_sha256)
        WHERE shard IS NOT NULL ORDER BY source_sha256, age
    """)

    def signed(row: tuple[str, int, str, int, int]) -> tuple[str, bytes | None]:
        """An image's digest and its signature, computed from its record, since earlier formats stored none."""
        image, age, shard, offset, length = row
        with suppress(DataError):
            [content] = lookup.record_at(folders[age].file(shard), offset, length)["image/encoded"]
            return image, probe(content, Limits()).signature or None
        return image, None

    unsigned = database.stream('FROM unsigned ORDER BY age, shard, "offset"')
    rows = storage.read_ahead(signed, unsigned, remote=not storage.is_local(out), size=lambda row: row[-1])
    database.load_rows("signed", {"source_sha256": pa.string(), "signature": pa.binary()}, rows)
    database.run("""
        UPDATE memory SET signature = signed.signature FROM signed WHERE signed.source_sha256 = memory.source_sha256;
        DROP TABLE published_rows;
    """)
    return not lost


def _published_part(folder: VersionFolder, part: str, shard: Shard | None) -> pa.Table:
    """The samples in one part of a manifest. If that file is lost or damaged, they are read from its shard."""
    try:
        return manifest.read_part(folder, "samples", part, _PUBLISHED)
    except (MissingFileError, DamagedFileError):
        if shard is None:
            raise
    keys = ("image/key/sha256", "image/sample_id", "image/filename")
    rows = [
        (*(record[key][0].decode() for key in keys), shard.split, Status.WRITTEN.value, None, None, None)
        for record in lookup.read_records(folder.shard(shard))
    ]
    return table_from(_PUBLISHED_SCHEMA, rows)


def recall(database: Database, spec: BuildSpec) -> None:
    """Makes the table `recalled`. With `--redeal`, the memory first forgets all that it knows of assigned samples."""
    database.run("""
        CREATE TABLE recalled AS
        WITH by_name AS (
            SELECT name, split, was_trained, min(sample_id) AS former_id
            FROM gone, unnest([sibling, split_group]) AS names (name) WHERE name IS NOT NULL GROUP BY ALL
        ),
        by_content AS (
            SELECT id, 'image' AS link, memory.sample_id AS former_id, split, was_trained
            FROM candidates JOIN memory USING (source_sha256)
            UNION ALL SELECT id, CASE WHEN is_sure THEN 'picture' ELSE 'likeness' END, gone.sample_id, split,
                was_trained
            FROM candidates JOIN lookalikes USING (picture) JOIN gone ON gone.picture = other
        )
        FROM by_content
        UNION ALL SELECT id, 'name', former_id, split, was_trained FROM candidates JOIN by_name ON name = sibling
        UNION ALL SELECT id, 'name', former_id, split, was_trained FROM candidates JOIN by_name ON name = split_group
        UNION ALL SELECT id, 'frame', former_id, split, was_trained FROM earlier_frames ANTI JOIN by_content USING (id)
        UNION ALL SELECT id, 'id', sample_id, split, was_trained
        FROM candidates ANTI JOIN by_content USING (id) JOIN gone USING (sample_id)
    """)
    if spec.splits.redeals:
        database.run("""
            CREATE TABLE redealt AS FROM candidates WHERE claim IS NULL;
            DELETE FROM memory WHERE source_sha256 IN (
                SELECT source_sha256 FROM redealt
                UNION SELECT source_sha256 FROM gone
                WHERE picture IN (SELECT other FROM redealt JOIN lookalikes USING (picture))
                    OR sibling IN (SELECT sibling FROM redealt) OR split_group IN (SELECT split_group FROM redealt)
            );
            DELETE FROM recalled WHERE id IN (SELECT id FROM redealt);
        """)


def save_memory(database: Database, spec: BuildSpec) -> int:
    """Writes the memory that this build's version commits. Returns the number of its parts."""
    rows = database.batches(f"""
        WITH written AS (FROM samples WHERE status = 'written')
        SELECT source_sha256, sample_id, filename, split,
            is_training(split) OR source_sha256 IN (SELECT source_sha256 FROM memory WHERE was_trained) AS was_trained,
            picture_of(source_sha256) IN (FROM alone) AS is_alone, false AS left_frozen_split,
            CASE WHEN {bool(spec.splits.group_field)} THEN split_group END AS field_group, signature
        FROM written
        UNION ALL SELECT * REPLACE (
            false AS is_alone,
            split IN (FROM frozen_splits)
                AND (left_frozen_split OR source_sha256 IN (SELECT source_sha256 FROM old_records)) AS left_frozen_split
        ) FROM memory ANTI JOIN written USING (source_sha256)
    """)
    return memory.write_parts(spec.work, spec.version, rows)
