"""Compares the records of two builds by their manifests. The join is on disk, so memory does not grow with them."""

import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

import xxhash

from shardsmith.errors import StorageError
from shardsmith.paths import VersionFolder
from shardsmith.records import manifest
from shardsmith.samples import FLAGS
from shardsmith.versions import tables
from shardsmith.versions.summary import Change, Changes, Summary

_SAMPLE_COLUMNS = ("sample_id", "status", "split", "sha256", "record_xxh3")
_ASPECTS = {"label": ("label", "class_id"), "box": ("xmin", "ymin", "xmax", "ymax"), "flag": FLAGS}
_TABLE = """
    CREATE TABLE {} (id TEXT, status TEXT, split TEXT, image TEXT, record TEXT, part TEXT,
                     objects INTEGER DEFAULT 0, label TEXT, box TEXT, flag TEXT)
"""
_ONLY_IN = """
    SELECT id, split, (SELECT min(status) FROM {1} WHERE {1}.id = {0}.id) FROM {0}
    WHERE record IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {1} WHERE {1}.id = {0}.id AND record IS NOT NULL) ORDER BY id
"""
_IN_BOTH = "FROM new JOIN old USING (id) WHERE new.record IS NOT NULL AND old.record IS NOT NULL"
_CHANGED = f"{_IN_BOTH} AND new.record != old.record"


def changes_between(old: Summary | None, new: Summary) -> Iterator[Change]:
    """Yields the added, removed, moved and changed samples, each kind in the order of the sample ids."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield from _compared(database, old, new)
    except sqlite3.OperationalError as error:
        raise StorageError(f"Cannot compare the versions: {error}. Free some space in TMPDIR.") from error


def summed(since: str, changes: Iterable[Change], most: int | None = 5) -> Changes:
    """The counts, and the first few of each kind as examples."""
    counts: Counter[str] = Counter()
    examples = []
    for change in changes:
        counts[change.kind] += 1
        examples += [change] if most is None or counts[change.kind] <= most else []
    return Changes(since=since, examples=examples, **counts)


def _compared(database: sqlite3.Connection, old: Summary | None, new: Summary) -> Iterator[Change]:
    for table, summary in (("old", old), ("new", new)):
        database.execute(_TABLE.format(table))
        insert = f"INSERT INTO {table} (id, status, split, image, record, part) VALUES (?, ?, ?, ?, ?, ?)"
        database.executemany(insert, _rows(summary) if summary else ())
        database.execute(f"CREATE INDEX {table}_ids ON {table} (id)")
    for sample_id, split, status in database.execute(_ONLY_IN.format("new", "old")):
        yield Change(kind="added", sample_id=sample_id, split=split, detail=f"was {status}" if status else "")
    for sample_id, split, status in database.execute(_ONLY_IN.format("old", "new")):
        yield Change(kind="removed", sample_id=sample_id, split=split, detail=f"now {status}" if status else "")
    moved = f"SELECT id, new.split, old.split {_IN_BOTH} AND new.split != old.split ORDER BY id"
    for sample_id, split, before in database.execute(moved):
        yield Change(kind="moved", sample_id=sample_id, split=split, detail=f"from {before}")
    if old:
        _describe_objects(database, "old", old.folder)
        _describe_objects(database, "new", new.folder)
    aspects, has_class_mask = ("image", *_ASPECTS), new.record_schema.task.has_class_mask
    differences = ", ".join(f"new.{aspect} IS NOT old.{aspect}" for aspect in aspects)
    changed = f"SELECT id, new.split, old.objects, new.objects, {differences} {_CHANGED} ORDER BY id"
    for sample_id, split, had, has, *differs in database.execute(changed):
        words = list(itertools.compress(aspects, differs))
        if had != has:  # Then every list differs.
            words = [*words[: differs[0]], f"objects: {had:,} to {has:,}"]
        if has_class_mask:  # Its objects are the classes in the mask.
            words = [*words[: differs[0]], *["mask"] * (words != ["image"])]
        yield Change(kind="changed", sample_id=sample_id, split=split, detail=", ".join(words) or "other fields")


def _rows(summary: Summary) -> Iterator[tuple[str, ...]]:
    for part, rows in tables.samples_by_part(summary, _SAMPLE_COLUMNS):
        yield from ((*row.values(), part) for row in rows)


def _describe_objects(database: sqlite3.Connection, table: str, folder: VersionFolder) -> None:
    """Notes a digest of each aspect of the objects, for the samples whose records differ."""
    database.execute(f"CREATE TABLE {table}_changed AS SELECT id, {table}.part AS part {_CHANGED} ORDER BY 2")
    for part, found in itertools.groupby(database.execute(f"SELECT * FROM {table}_changed"), lambda row: row[1]):
        wanted = {sample_id for sample_id, _ in found}
        rows = manifest.read_rows(folder, "objects", part)
        kept = (row for row in rows if row["sample_id"] in wanted and not row["dropped"])
        for sample_id, group in itertools.groupby(kept, lambda row: row["sample_id"]):
            objects = list(group)
            digests = [
                xxhash.xxh3_64_hexdigest(ascii([[one[column] for column in columns] for one in objects]).encode())
                for columns in _ASPECTS.values()
            ]
            update = f"UPDATE {table} SET objects = ?, label = ?, box = ?, flag = ? WHERE id = ?"
            database.execute(update, (len(objects), *digests, sample_id))
