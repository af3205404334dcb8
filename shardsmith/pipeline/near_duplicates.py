"""Finds nearly the same picture in two splits, in time that grows linearly with the dataset.

Two perceptual hashes are compared only if one band of their bits is the same, and each with only a few others.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.compression import compressed, decompressed
from shardsmith.images import perceptual_hash
from shardsmith.parquet import rows_in, table_from
from shardsmith.pipeline.counts import CheckCounts
from shardsmith.samples import Sample, Stub

BANDS = 8

_BAND_BITS = 20
_MOST_DIFFERING_BITS = 40
_MOST_COMPARED = 32
_SAMPLES_PER_GROUP = 200_000
_HASH_BYTES = perceptual_hash.BITS // 8
# Each hash is sent once for each band and few are ever compared, so they travel in columns.
_SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "filename": pa.string(),
        "split": pa.string(),
        "hash": pa.binary(_HASH_BYTES),
        "image": pa.string(),
    }
)


class HashedSample(Sample, frozen=True, order=True, gc=False, array_like=True):
    perceptual_hash: bytes
    image_digest: str  # Exact copies have a rule of their own, so they are not compared.


class Match(NamedTuple):
    distance: int  # In bits.
    other: HashedSample


def table_of(stubs: Iterable[tuple[Stub, str]]) -> bytes:
    """The hashes of these samples, each of which comes with the digest of its image."""
    rows = [
        (one.source, one.filename, one.splits[0], one.perceptual_hash, digest[:16])
        for one, digest in stubs
        if one.perceptual_hash
    ]
    return _encoded(table_from(_SCHEMA, rows))


def by_band(hashes: bytes, counts: CheckCounts) -> Iterator[tuple[tuple[int, int], bytes]]:
    """Divides a table into groups, so that the samples with a band in common meet. One worker can hold a group."""
    table, count = _decoded([hashes]), 1 + counts.hashed // _SAMPLES_PER_GROUP
    for band in range(BANDS if len(counts.hashed_splits) > 1 and table else 0):
        groups = _bands_of(table, band) % count
        for group in np.unique(groups).tolist():
            yield (band, group), _encoded(table.take(np.flatnonzero(groups == group)))


def matches(tables: Iterable[bytes], band: int) -> Iterator[tuple[HashedSample, Match]]:
    """Each sample that is close to one in another split, with the closest of those that share this band."""
    table = _decoded(tables)
    values, splits = _bands_of(table, band), table["split"].combine_chunks().dictionary_encode().indices.to_numpy()
    distinct, split_counts = np.unique(np.unique(values << 32 | splits) >> 32, return_counts=True)
    is_shared = np.isin(values, distinct[split_counts > 1])
    buckets: dict[int, dict[str, list[HashedSample]]] = defaultdict(lambda: defaultdict(list))
    rows = rows_in(table.filter(is_shared))
    for value, (source, filename, split, bits, digest) in zip(values[is_shared].tolist(), rows, strict=True):
        buckets[value][split].append(HashedSample(source, filename, (split,), bits, digest))
    for by_split in buckets.values():
        firsts = [(_bits(one), one) for group in by_split.values() for one in sorted(group)[:_MOST_COMPARED]]
        for sample in (one for group in by_split.values() for one in group):
            own = _bits(sample)
            distances = (
                ((own ^ bits).bit_count(), one)
                for bits, one in firsts
                if one.splits != sample.splits and one.image_digest != sample.image_digest
            )
            if (closest := min(distances, default=None)) and closest[0] <= _MOST_DIFFERING_BITS:
                yield sample, Match(*closest)


def _bands_of(table: pa.Table, band: int) -> np.ndarray:
    start, shift = divmod(band * _BAND_BITS, 8)
    hashes = np.frombuffer(table["hash"].combine_chunks().buffers()[1], np.uint8, len(table) * _HASH_BYTES)
    words = hashes.reshape(-1, _HASH_BYTES)[:, start : start + 4].copy().view("<u4").ravel()
    return np.asarray(words.astype(np.int64) >> shift & (1 << _BAND_BITS) - 1)


def _encoded(table: pa.Table) -> bytes:
    return compressed(b"".join(batch.serialize() for batch in table.combine_chunks().to_batches()))


def _decoded(tables: Iterable[bytes]) -> pa.Table:
    contents = filter(None, map(decompressed, tables))
    return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(one), _SCHEMA) for one in contents], _SCHEMA)


def _bits(sample: HashedSample) -> int:
    return int.from_bytes(sample.perceptual_hash)
