"""When TensorFlow last read each shard of a version, and so what the next verification has to read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow as pa

from shardsmith.errors import StorageError
from shardsmith.io import storage
from shardsmith.io.parquet import read_table, table_bytes
from shardsmith.io.paths import VersionFolder

READ_AGAIN_ONE_IN = 14
_SCHEMA = pa.schema({"path": pa.string(), "fingerprint": pa.string(), "age": pa.int64()})


class LastRead(NamedTuple):
    path: str
    fingerprint: str
    age: int  # How many versions ago its records were read. At 0, this version's build reads the whole shard.


class Origin(NamedTuple):
    """Where the bytes of one of this build's shards came from."""

    path: str
    fingerprint: str
    earlier: tuple[str, ...] = ()  # The current version's shards that it was linked or spliced from.
    linked_fingerprint: str = ""  # The fingerprint of the earlier shard, if this one was linked from it.


def last_reads(origins: Sequence[Origin], earlier: Mapping[str, LastRead]) -> list[LastRead]:
    """Each shard's `LastRead`. Age 0 makes it due, and goes to unread shards and the oldest fourteenth of the rest."""

    def age_of(origin: Origin) -> int:
        found = [earlier[path] for path in origin.earlier if path in earlier]
        if not found or len(found) < len(origin.earlier) or origin.linked_fingerprint not in ("", found[0].fingerprint):
            return 0
        return 1 + max(one.age for one in found)

    ages = {origin.path: age_of(origin) for origin in origins}
    carried = sorted((path for path in ages if ages[path]), key=lambda path: (-ages[path], path))
    ages |= dict.fromkeys(carried[: -(-len(carried) // READ_AGAIN_ONE_IN)], 0)
    return sorted(LastRead(one.path, one.fingerprint, ages[one.path]) for one in origins)


def save(folder: VersionFolder, reads: Sequence[LastRead]) -> None:
    storage.write(folder.verification, [table_bytes(_SCHEMA, reads)])


def load(folder: VersionFolder) -> dict[str, LastRead]:
    """Each shard's `LastRead`, by name. Empty if the table is unreadable or, as in format 1, absent: all are due."""
    with suppress(StorageError):
        return {row["path"]: LastRead(**row) for row in read_table(folder.verification, _SCHEMA.names).to_pylist()}
    return {}


def save_new_records(scratch: str, shard: str, numbers: Sequence[int]) -> None:
    """Saves the numbers of a shard's new records, which the verify job reads even if the shard is not due."""
    storage.write(f"{scratch}/new-records/{shard}", [msgspec.msgpack.encode(numbers)])


def new_records(scratch: str, shard: str) -> list[int]:
    return msgspec.msgpack.decode(storage.read(f"{scratch}/new-records/{shard}"), type=list[int])
