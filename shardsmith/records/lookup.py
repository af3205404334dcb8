"""Fetches one record of a version with one ranged read, and without TensorFlow."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow.compute as pc
import xxhash

from shardsmith.errors import DataError, MissingFileError
from shardsmith.io import storage
from shardsmith.io.parquet import read_table
from shardsmith.io.paths import Shard, VersionFolder, shard_in_group
from shardsmith.model.samples import Values
from shardsmith.records import damage, order
from shardsmith.tfrecord import framing
from shardsmith.tfrecord.reading import records_in, values_of

_PARTS_KEPT = 64
_BLOCK_BYTES = 4 << 20


def find_record(
    folder: VersionFolder, groups: Mapping[str, Sequence[int]], seed: int, sample_id: str
) -> tuple[Shard, Values] | None:
    """The sample's shard and its record. Its id says which shard of each group it would be in."""
    key = order.order_key(sample_id, seed)
    for split, counts in groups.items():
        for group, count in enumerate(counts):
            shard = shard_in_group(split, counts, group, order.shard_index(key, count))
            places = _places(folder.table_part("samples", shard.name))
            for row in places.filter(pc.equal(places["sample_id"], sample_id)).to_pylist():
                if row["offset"] is not None:
                    return shard, record_at(folder.shard(shard), row["offset"], row["length"], row["record_xxh3"])
    return None


def record_at(shard: str, offset: int, length: int, xxh3: str | None = None) -> Values:
    """Reads the record at an offset. Raises DataError if it is damaged, or does not have the manifest's `xxh3`."""
    return _checked(_read(shard, offset, length), xxh3, shard, offset)


def records_at(shard: str, places: Sequence[tuple[int, int, str]]) -> Iterator[Values]:
    """Streams some of a shard's records, given the offset, length and XXH3 of each. Neighbours share a read."""
    runs: list[list[tuple[int, int, str]]] = []
    for place in places:
        if not runs or place[0] != sum(runs[-1][-1][:2]) or place[0] - runs[-1][0][0] > _BLOCK_BYTES:
            runs.append([])
        runs[-1].append(place)

    def size(run: list[tuple[int, int, str]]) -> int:
        return sum(run[-1][:2]) - run[0][0]

    blocks = storage.read_ahead(
        lambda run: _read(shard, run[0][0], size(run)), runs, remote=not storage.is_local(shard), size=size
    )
    for run, block in zip(runs, blocks, strict=True):
        for offset, length, xxh3 in run:
            yield _checked(block[offset - run[0][0] : offset - run[0][0] + length], xxh3, shard, offset)


def read_records(shard: str) -> Iterator[Values]:
    """Streams a whole shard, without the help of its manifest."""
    if (found := storage.find(shard)) is None:
        raise DataError(f"{shard} is missing. {damage.report(shard)}")
    blocks = (storage.read(shard, start, _BLOCK_BYTES) for start in range(0, found.size, _BLOCK_BYTES))
    for record in records_in(blocks, shard, found.size):
        if not (record.is_intact and (values := values_of(record.payload))):
            raise DataError(f"{shard} has a damaged record. {damage.report(shard)}")
        yield values


def _read(shard: str, offset: int, length: int) -> bytes:
    try:
        return storage.read(shard, offset, length)
    except MissingFileError as error:
        raise DataError(f"{shard} is missing. {damage.report(shard)}") from error


def _checked(framed: bytes, xxh3: str | None, shard: str, offset: int) -> Values:
    payload = framed[framing.HEAD_BYTES : -framing.TAIL_BYTES]
    head, _, tail = framing.framed(payload)
    is_intact = framed.startswith(head) and framed.endswith(tail) and xxh3 in (None, xxhash.xxh3_128_hexdigest(payload))
    if not (is_intact and (values := values_of(payload))):
        raise DataError(f"{shard}: the record at byte {offset:,} is damaged. {damage.report(shard)}")
    return values


@functools.lru_cache(_PARTS_KEPT)
def _places(part: str) -> Any:
    return read_table(part, ["sample_id", "offset", "length", "record_xxh3"])
