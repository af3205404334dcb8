"""Finds nearly the same picture in two splits, in time that grows linearly with the dataset.

Two perceptual hashes are compared only if one band of their bits is the same, and each with only a few others.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.pipeline.counts import CheckCounts
from shardsmith.samples import Sample, Stub

BANDS = 8

_BAND_BITS = 20
_MOST_DIFFERING_BITS = 40
_MOST_COMPARED = 32
_SAMPLES_PER_GROUP = 200_000


class HashedSample(Sample, frozen=True, order=True, gc=False, array_like=True):
    perceptual_hash: bytes
    image_digest: str  # Exact copies have a rule of their own, so they are not compared.


class Match(NamedTuple):
    distance: int  # In bits.
    other: HashedSample


def hashed(stubs: Iterable[Stub], image_digest: str) -> Iterator[HashedSample]:
    for one in stubs:
        if one.perceptual_hash:
            yield HashedSample(one.source, one.filename, one.splits[:1], one.perceptual_hash, image_digest[:16])


def by_band(samples: Sequence[HashedSample], counts: CheckCounts) -> dict[tuple[int, int], list[HashedSample]]:
    """Groups samples so that those with a band in common meet. One worker can hold a group."""
    groups: dict[tuple[int, int], list[HashedSample]] = defaultdict(list)
    count = 1 + counts.hashed // _SAMPLES_PER_GROUP
    for band in range(BANDS if len(counts.hashed_splits) > 1 else 0):
        for sample, value in zip(samples, _bands_of(samples, band), strict=True):
            groups[band, value % count].append(sample)
    return groups


def matches(samples: Sequence[HashedSample], band: int) -> Iterator[tuple[HashedSample, Match]]:
    """Each sample that is close to one in another split, with the closest of those that share this band."""
    keys = list(zip(_bands_of(samples, band), (sample.splits[0] for sample in samples), strict=True))
    split_counts = Counter(value for value, _ in set(keys))
    buckets: dict[int, dict[str, list[HashedSample]]] = defaultdict(lambda: defaultdict(list))
    for sample, (value, split) in zip(samples, keys, strict=True):
        if split_counts[value] > 1:
            buckets[value][split].append(sample)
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


def _bands_of(samples: Sequence[HashedSample], band: int) -> list[int]:
    start, shift = divmod(band * _BAND_BITS, 8)
    words = np.frombuffer(b"".join([sample.perceptual_hash[start : start + 4] for sample in samples]), "<u4")
    return list((words >> shift & (1 << _BAND_BITS) - 1).tolist())


def _bits(sample: HashedSample) -> int:
    return int.from_bytes(sample.perceptual_hash)
