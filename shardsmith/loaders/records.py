"""Reads a split's records by their numbers, each checked against its digest in the manifest.

A record's own checksum would not show that its shard has been replaced by another.
"""

import functools
import itertools
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow.compute as pc
import xxhash

from shardsmith.errors import DataError, TransientStorageError
from shardsmith.io import storage
from shardsmith.io.paths import Shard, shards_of
from shardsmith.loaders.cache import RecordCache
from shardsmith.loaders.fields import LoadedField, field_features
from shardsmith.records import damage, manifest, tfds
from shardsmith.tfrecord import framing
from shardsmith.versions.summary import Summary

T = TypeVar("T")

RETRY_DELAYS: Sequence[float] = (1, 4, 16, 60)  # seconds
_RUN_BYTES = 4 << 20
_GAP_BYTES = 32 << 10
_INDEXED_RECORDS = 4_000_000  # Each takes 32 bytes, besides its fields.
_REMOTE_READS, _LOCAL_READS = 24, 2


class ShardIndex(NamedTuple):
    """The offset, the length and the digest of each of a shard's records."""

    offsets: np.ndarray
    lengths: np.ndarray
    digests: np.ndarray
    fields: Sequence[bytes]  # What to append to each record, if any field is asked for.


class Records:
    """A reader of one split's serialized records, by their numbers. It can be pickled, and shared by threads."""

    def __init__(self, summary: Summary, split: str, fields: Sequence[LoadedField], cache: RecordCache | None) -> None:
        self._summary, self._fields, self._cache = summary, fields, cache
        self.is_remote = not storage.is_local(summary.folder.uri)
        lengths = _retried(lambda: tfds.shard_lengths(summary.folder)).get(split, [])
        if (len(lengths), sum(lengths)) != (summary.shards[split], summary.splits[split]):
            uri = summary.folder.dataset_info
            raise DataError(f"{uri} and the summary disagree about the split {split}. {damage.report(uri)}")
        self._shards, self._starts = list(shards_of(split, len(lengths))), np.cumsum([0, *lengths])
        self._run = max(1, _RUN_BYTES * sum(lengths) // max(1, summary.shard_bytes[split]))
        self._indexes: dict[int, Future[ShardIndex]] = {}
        self._process = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_indexes": {}}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, numbers: Sequence[int]) -> list[bytes]:
        if self.is_remote and len(numbers) > 1:
            return list(self.stream([np.array(numbers)]))
        return [self._payloads(range(number, number + 1))[0] for number in numbers]

    def stream(self, groups: Iterable[np.ndarray]) -> Iterator[bytes]:
        """Yields the records with the numbers in `groups`, in that order.

        Consecutive records in a group are fetched with one read, and the next group is read ahead.
        """
        pool = ThreadPoolExecutor(_REMOTE_READS if self.is_remote else _LOCAL_READS)
        try:
            started = (self._start(numbers, pool) for numbers in groups)
            for reads, _ in itertools.pairwise(itertools.chain(started, [[]])):
                while reads:  # Popping frees each read once its records have been yielded.
                    read, at = reads.pop()
                    yield read.result()[at]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, numbers: np.ndarray, pool: ThreadPoolExecutor) -> list[tuple[Future[list[bytes]], int]]:
        """Starts one read for each run of consecutive records.

        Returns each record's read and its index in that read's result, from the last record to the first.
        """
        distinct, places = np.unique(numbers, return_inverse=True)
        is_first = (np.diff(distinct, prepend=-2) != 1) | np.isin(distinct, self._starts)
        lengths = np.arange(len(distinct)) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        firsts = np.flatnonzero(lengths % self._run == 0)
        runs = np.searchsorted(firsts, places, "right") - 1
        spans = list(zip(distinct[firsts].tolist(), np.diff(firsts, append=len(distinct)).tolist(), strict=True))
        reads = {
            run: pool.submit(self._payloads, range(spans[run][0], sum(spans[run])))
            for run in dict.fromkeys(runs.tolist())
        }
        return [(reads[run], at) for run, at in zip(runs.tolist(), (places - firsts[runs]).tolist(), strict=True)][::-1]

    def _payloads(self, run: range) -> list[bytes]:
        """Reads consecutive records of one shard, through the cache if there is one, and appends their fields."""
        at = int(np.searchsorted(self._starts, run.start, "right")) - 1
        index, first = self._index(at), run.start - int(self._starts[at])
        digests = index.digests[first : first + len(run)].tolist()
        found = self._cache.find(digests) if self._cache else {}
        missing = [place for place, digest in enumerate(digests, first) if digest not in found]
        for span in _spans(missing, index):
            fetched = _retried(functools.partial(self._fetched, self._shards[at], index, span))
            if self._cache:
                self._cache.store({digest: payload for digest, payload in fetched.items() if digest not in found})
            found |= fetched
        payloads = [found[digest] for digest in digests]
        return list(map(operator.add, payloads, index.fields[first : first + len(run)])) if index.fields else payloads

    def _fetched(self, shard: Shard, index: ShardIndex, own: slice) -> dict[bytes, bytes]:
        offsets, lengths, digests = (column[own].tolist() for column in index[:3])
        uri, found = self._summary.folder.shard(shard), {}
        content = memoryview(storage.read(uri, offsets[0], offsets[-1] + lengths[-1] - offsets[0]))
        for offset, length, digest in zip(offsets, lengths, digests, strict=True):
            payload = content[offset - offsets[0] :][:length][framing.HEAD_BYTES : -framing.TAIL_BYTES]
            if xxhash.xxh3_128_digest(payload) != digest:
                raise DataError(
                    f"{uri}: the record at byte {offset:,} is damaged, missing or replaced. {damage.report(uri)}"
                )
            found[digest] = bytes(payload)
        return found

    def _index(self, at: int) -> ShardIndex:
        """The index of the shard with the number `at`.

        Threads that need the same index share one read. For a large split, only the latest indexes are kept.
        """
        if self._process != os.getpid():  # The threads that were reading an index have not survived the fork.
            self._indexes, self._process = {}, os.getpid()
        own: Future[ShardIndex] = Future()
        if (found := self._indexes.setdefault(at, own)) is own:
            try:
                own.set_result(_retried(functools.partial(self._read_index, at)))
            except BaseException as error:
                self._indexes.pop(at, None)
                own.set_exception(error)
                raise
            for old in list(self._indexes)[: -max(1, _INDEXED_RECORDS * len(self._shards) // len(self))]:
                self._indexes.pop(old, None)
        return found.result()

    def _read_index(self, at: int) -> ShardIndex:
        folder, name, records = self._summary.folder, self._shards[at].name, self._starts[at + 1] - self._starts[at]
        rows = manifest.read_part(
            folder, "samples", name, ["offset", "length", "record_xxh3", *["sample_id"] * bool(self._fields)]
        )
        rows = rows.take(pc.sort_indices(rows["offset"])[: len(rows) - rows["offset"].null_count])
        if len(rows) != records:
            part = folder.table_part("samples", name)
            raise DataError(
                f"{part} lists {len(rows):,} records, where the version has {records:,}. {damage.report(part)}"
            )
        digests = np.frombuffer(bytes.fromhex("".join(rows["record_xxh3"].to_pylist())), "V16")
        by_id = field_features(self._summary, name, self._fields) if self._fields else {}
        fields = [by_id[sample_id] for sample_id in rows["sample_id"].to_pylist()] if by_id else []
        return ShardIndex(rows["offset"].to_numpy(), rows["length"].to_numpy(), digests, fields)


def _spans(places: list[int], index: ShardIndex) -> Iterator[slice]:
    """The ranges to read for some of a shard's records. A short gap costs less than another request."""
    start = 0
    for end, (place, following) in enumerate(itertools.zip_longest(places, places[1:]), 1):
        if following is None or index.offsets[following] - index.offsets[place + 1] > _GAP_BYTES:
            yield slice(places[start], place + 1)
            start = end


def _retried(read: Callable[[], T]) -> T:
    """Calls `read`, and retries it after a transient storage error.

    The stores' clients retry for only a few seconds, and a run of many hours should survive a longer outage.
    """
    for delay in RETRY_DELAYS:
        try:
            return read()
        except TransientStorageError:
            time.sleep(delay)
    return read()
