"""A local cache of records, which the workers and the runs of a machine share. A record's key is its own digest.

So versions share what they have in common, and a damaged entry is noticed and fetched again. A full cache makes room
only by dropping the records that other versions had stored before this run began. Dropping the least recently used
would make every epoch fetch everything, as soon as the split is a little larger than the cache.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import xxhash
from pydantic import TypeAdapter, ValidationError

from shardsmith.config.values import Bytes
from shardsmith.errors import ConfigError, StorageError
from shardsmith.io import storage
from shardsmith.versions.summary import Summary

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS records (id INTEGER PRIMARY KEY, digest BLOB UNIQUE, version TEXT, since REAL);
    CREATE TABLE IF NOT EXISTS payloads (id INTEGER PRIMARY KEY, payload BLOB);
    CREATE INDEX IF NOT EXISTS by_age ON records (version, since);
"""
_WAIT_SECONDS = 120
_AT_ONCE = 500
_SLACK = 64  # About the bytes that a record takes besides its own.

# SQLite's locks do not survive a fork, so no connection is open during one.
_IN_USE = threading.Lock()
os.register_at_fork(before=_IN_USE.acquire, after_in_parent=_IN_USE.release, after_in_child=_IN_USE.release)


@dataclass(frozen=True)
class RecordCache:
    folder: str
    limit: int  # In bytes.
    version: str
    started: float = field(default_factory=time.time)

    def find(self, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        """The records with these digests that the cache holds intact, by digest."""
        found: dict[bytes, bytes] = {}
        with self._database() as database:
            for start in range(0, len(digests), _AT_ONCE):
                some = digests[start : start + _AT_ONCE]
                query = "SELECT id, digest, version, payload FROM records JOIN payloads USING (id) WHERE digest IN "
                rows = database.execute(f"{query} ({','.join('?' * len(some))})", some).fetchall()
                found |= {one: payload for _, one, _, payload in rows if xxhash.xxh3_128_digest(payload) == one}
                # A record that this version shares with another is now this version's.
                if shared := [(self.version, time.time(), at) for at, _, version, _ in rows if version != self.version]:
                    database.executemany("UPDATE records SET version = ?, since = ? WHERE id = ?", shared)
                    database.commit()
        return found

    def store(self, payloads: Mapping[bytes, bytes]) -> None:
        """Stores as many of the records as fit. `payloads` has their bytes by digest."""
        with self._database() as database:
            database.execute("BEGIN IMMEDIATE")
            for digest, payload in payloads.items():
                _delete(database, database.execute("SELECT id FROM records WHERE digest = ?", [digest]).fetchall())
                if not self._make_room(database, len(payload) + _SLACK):
                    break
                row = database.execute(
                    "INSERT INTO records VALUES (NULL, ?, ?, ?)", [digest, self.version, time.time()]
                )
                database.execute("INSERT INTO payloads VALUES (?, ?)", [row.lastrowid, payload])
            database.commit()

    def _make_room(self, database: sqlite3.Connection, size: int) -> bool:
        used = """
            SELECT (page_count - freelist_count + 4) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
        """
        others = "SELECT id FROM records WHERE version {} ? AND since < ? LIMIT 16"
        while database.execute(used).fetchone()[0] + size > self.limit:
            found = (database.execute(others.format(side), [self.version, self.started]).fetchall() for side in "<>")
            if not (rows := next(filter(None, found), None)):
                return False
            _delete(database, rows)
        return True

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """Opens the cache's database.

        A damaged database is deleted, and a full disk only leaves records out. Either way, training goes on.
        """
        path = f"{self.folder}/records.sqlite"
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with _IN_USE, closing(sqlite3.connect(path, _WAIT_SECONDS)) as database:
                try:
                    database.executescript(f"PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF; {_SCHEMA}")
                except sqlite3.DatabaseError as error:
                    if not _is_damage(error):
                        raise
                    os.truncate(path, 0)
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            if _is_damage(error):
                with suppress(FileNotFoundError):
                    os.remove(path)
            elif error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise StorageError(
                    f"The cache {path} cannot be used: {error}. Name another folder on a local disk."
                ) from error
        except OSError as error:
            raise StorageError(
                f"The cache {self.folder} cannot be used: {error.strerror}. Name another folder."
            ) from error


def cache_for(summary: Summary, folder: str, size: int | str) -> RecordCache | None:
    """The cache for a version's records, or None if the version is on a local disk and so needs none."""
    try:
        limit = TypeAdapter[int](Bytes).validate_python(size)
    except ValidationError:
        raise ConfigError(f'cache_size is {size!r}. Give a number of bytes, or a size such as "50GB".') from None
    if not storage.is_local(folder):
        raise ConfigError("cache has to be a folder on this machine.")
    is_remote = not storage.is_local(summary.folder.uri)
    return RecordCache(storage.resolve(folder), int(limit), str(summary.version)) if is_remote else None


def _delete(database: sqlite3.Connection, rows: Sequence[tuple[int]]) -> None:
    for table in ("records", "payloads") if rows else ():
        database.executemany(f"DELETE FROM {table} WHERE id = ?", rows)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    """Whether an error means that the database is damaged.

    A corrupt schema gives SQLite's general error, and text that cannot be decoded gives no error code.
    """
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
