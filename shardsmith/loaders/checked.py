"""Reads a split's records, each checked against its digest in the manifest.

A record's own checksum would not show that its shard has been replaced by another.
"""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import xxhash

from shardsmith.errors import DataError
from shardsmith.io import storage
from shardsmith.io.paths import Shard, VersionFolder, shards_of
from shardsmith.loaders.epochs import SampleFormat
from shardsmith.loaders.fields import field_features
from shardsmith.records import damage, manifest, tfds, verification
from shardsmith.tfrecord import framing
from shardsmith.versions.filters import matching_rows
from shardsmith.versions.summary import Summary

_BLOCK_BYTES = 4 << 20


class ShardReader(NamedTuple):
    """One shard, with the offset, the length and the digest of each of its records."""

    uri: str
    offsets: np.ndarray
    lengths: np.ndarray
    digests: np.ndarray
    fields: Sequence[bytes]  # What to append to each record, if any field is asked for.

    @classmethod
    def of(cls, form: SampleFormat, shard: Shard, records: int) -> "ShardReader":
        folder, columns = form.summary.folder, ["offset", "length", "record_xxh3", *["sample_id"] * bool(form.fields)]
        part, rows = (
            folder.table_part("samples", shard.name),
            manifest.read_part(folder, "samples", shard.name, columns),
        )
        rows = rows.take(pc.sort_indices(rows["offset"])[: len(rows) - rows["offset"].null_count])
        if len(rows) != records:
            raise DataError(
                f"{part} lists {len(rows):,} records, where the version has {records:,}. {damage.report(part)}"
            )
        digests = np.frombuffer(bytes.fromhex("".join(rows["record_xxh3"].to_pylist())), "V16")
        by_id = field_features(form.summary, shard.name, form.loaded_fields) if form.fields else {}
        fields = [by_id[sample_id] for sample_id in rows["sample_id"].to_pylist()] if by_id else []
        return cls(folder.shard(shard), rows["offset"].to_numpy(), rows["length"].to_numpy(), digests, fields)

    def runs(self, numbers: Sequence[int]) -> Iterator[range]:
        """Cuts the numbers of some records into runs of consecutive ones, which each cost one ranged read."""
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1):
            first, stop = int(run[0]), int(run[-1]) + 1
            while first < stop:
                last = min(stop, int(np.searchsorted(self.offsets, self.offsets[first] + _BLOCK_BYTES)))
                yield range(first, last)
                first = last

    def payloads(self, run: range) -> list[bytes]:
        start, own = int(self.offsets[run[0]]), slice(run.start, run.stop)
        content = storage.read(self.uri, start, int(self.offsets[run[-1]] + self.lengths[run[-1]]) - start)
        columns = (column[own].tolist() for column in (self.offsets, self.lengths, self.digests))
        payloads = [
            self._payload(memoryview(content)[offset - start : offset - start + length], offset, digest)
            for offset, length, digest in zip(*columns, strict=True)
        ]
        return list(map(operator.add, payloads, self.fields[own])) if self.fields else payloads

    def _payload(self, record: memoryview, offset: int, digest: bytes) -> bytes:
        payload = record[framing.HEAD_BYTES : -framing.TAIL_BYTES]
        if xxhash.xxh3_128_digest(payload) != digest:
            raise DataError(
                f"{self.uri}: the record at byte {offset:,} is damaged, missing or replaced. {damage.report(self.uri)}"
            )
        return bytes(payload)


def shard_lengths(summary: Summary, split: str) -> list[int]:
    """How many records each of a split's shards has."""
    lengths = tfds.shard_lengths(summary.folder).get(split, [])
    if (len(lengths), sum(lengths)) != (summary.shards[split], summary.splits[split]):
        uri = summary.folder.dataset_info
        raise DataError(f"{uri} and the summary disagree about the split {split}. {damage.report(uri)}")
    return lengths


def passing_records(summary: Summary, split: str, where: str | None) -> Any:
    """The numbers of a split's records that pass a filter, as an array. Without a filter, it is None."""
    if where is None:
        return None
    lengths = shard_lengths(summary, split)
    parts = [shard.name for shard in shards_of(split, len(lengths))]
    passing = matching_rows(summary, where, parts)

    def records(part: str) -> np.ndarray:
        if not passing[part].size:
            return passing[part]
        offsets = manifest.read_part(summary.folder, "samples", part, ["offset"])["offset"]
        own = offsets.take(passing[part]).drop_null().to_numpy()
        return np.sort(np.searchsorted(np.sort(offsets.drop_null().to_numpy()), own))

    found = storage.read_ahead(records, parts, remote=not storage.is_local(summary.folder.uri))
    numbers = [own + start for own, start in zip(found, np.cumsum([0, *lengths]), strict=False)]
    return np.concatenate(numbers)


def are_untouched(folder: VersionFolder, shards: list[Shard]) -> bool:
    """Whether these shards are still the very files that the build verified."""
    verified = verification.load(folder)
    for shard in shards:
        read, found = verified.get(folder.shard_name(shard)), storage.find(folder.shard(shard))
        if read is None or found is None or storage.content_fingerprint(found) != read.fingerprint:
            return False
    return True
