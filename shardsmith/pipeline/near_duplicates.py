"""Finds nearly the same picture in two splits, in time that grows linearly with the dataset.

Two perceptual hashes are compared only if one band of their bits is the same, and each with only a few others.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardsmith.pipeline.counts import CheckCounts
from shardsmith.samples import Sample, Stub

BANDS = 8

_BAND_BITS = 20
_MOST_DIFFERING_BITS = 40
_MOST_COMPARED = 32
_SAMPLES_PER_GROUP = 200_000


class HashedSample(Sample, frozen=True, order=True, gc=False):
    perceptual_hash: int
    image_digest: str  # Exact copies have a rule of their own, so they are not compared.


class Match(NamedTuple):
    distance: int  # In bits.
    other: HashedSample


def hashed(stubs: Iterable[Stub], image_digest: str) -> Iterator[HashedSample]:
    for one in stubs:
        if one.perceptual_hash:
            yield HashedSample(one.source, one.filename, one.splits[:1], one.perceptual_hash, image_digest[:16])


def by_band(samples: Iterable[HashedSample], counts: CheckCounts) -> dict[tuple[int, int], list[HashedSample]]:
    """Groups samples so that those with a band in common meet. One worker can hold a group."""
    groups: dict[tuple[int, int], list[HashedSample]] = defaultdict(list)
    count = 1 + counts.hashed // _SAMPLES_PER_GROUP
    for sample in samples if len(counts.hashed_splits) > 1 else ():
        for band in range(BANDS):
            groups[band, _band_of(sample, band) % count].append(sample)
    return groups


def matches(samples: Iterable[HashedSample], band: int) -> Iterator[tuple[HashedSample, Match]]:
    """Each sample that is close to one in another split, with the closest of those that share this band."""
    buckets: dict[int, dict[str, list[HashedSample]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        buckets[_band_of(sample, band)][sample.splits[0]].append(sample)
    for by_split in (bucket for bucket in buckets.values() if len(bucket) > 1):
        firsts = [one for group in by_split.values() for one in sorted(group)[:_MOST_COMPARED]]
        for sample in (one for group in by_split.values() for one in group):
            others = (one for one in firsts if one.splits != sample.splits and one.image_digest != sample.image_digest)
            distances = (((sample.perceptual_hash ^ one.perceptual_hash).bit_count(), one) for one in others)
            if (closest := min(distances, default=None)) and closest[0] <= _MOST_DIFFERING_BITS:
                yield sample, Match(*closest)


def _band_of(sample: HashedSample, band: int) -> int:
    return (sample.perceptual_hash >> band * _BAND_BITS) & ((1 << _BAND_BITS) - 1)
