"""Sends many small values through Beam as one element.

Beam pickles each value by itself, and often once more to learn its size. That costs more than all the rules do.
"""

import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa
import xxhash
from apache_beam.transforms.window import GlobalWindows

_MOST_HELD = 16384
_SIZE_BYTES = 8
_CODEC = pa.Codec("zstd", 1)  # The direct runner holds every shuffle in memory, several times over.


def packed(values: list[Any]) -> bytes:
    content = pickle.dumps(values, pickle.HIGHEST_PROTOCOL)
    return len(content).to_bytes(_SIZE_BYTES) + bytes(_CODEC.compress(content, asbytes=True))


def unpacked(parcel: bytes) -> list[Any]:
    return list(pickle.loads(_CODEC.decompress(parcel[_SIZE_BYTES:], int.from_bytes(parcel[:_SIZE_BYTES]))))


@dataclass(frozen=True, slots=True)
class Group:
    """The values that have arrived under one key. They are unpacked as they are read."""

    parcels: list[bytes]

    def __iter__(self) -> Iterator[Any]:
        for parcel in self.parcels:
            yield from unpacked(parcel)

    def by_key(self) -> dict[str, list[Any]]:
        """Groups the values of a bucket from `bucketed` by their own keys."""
        groups = defaultdict(list)
        for key, value in self:
            groups[key].append(value)
        return groups


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def grouped(pairs: beam.PCollection) -> beam.PCollection:
    """A GroupByKey for keys that have many values each. Gives each key with its `Group`."""
    return pairs | beam.ParDo(_Pack()) | beam.GroupByKey() | beam.MapTuple(lambda key, found: (key, Group(list(found))))


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def bucketed(pairs: beam.PCollection, buckets: int) -> beam.PCollection:
    """For text keys that have a few values each: hashes the keys into buckets, and gives each bucket's `Group`."""
    return pairs | beam.Map(_with_bucket, buckets) | grouped() | beam.Values()


def _with_bucket(pair: tuple[str, Any], buckets: int) -> tuple[int, tuple[str, Any]]:
    return xxhash.xxh3_64_intdigest(pair[0].encode(errors="replace")) % buckets, pair


class _Pack(beam.DoFn):  # type: ignore[misc]
    def start_bundle(self) -> None:
        self._held: dict[Hashable, list[Any]] = defaultdict(list)
        self._count = 0

    def process(self, pair: tuple[Hashable, Any]) -> Iterable[Any] | None:
        self._held[pair[0]].append(pair[1])
        self._count += 1
        return self.finish_bundle() if self._count == _MOST_HELD else None

    def finish_bundle(self) -> Iterable[Any]:
        parcels = [GlobalWindows.windowed_value((key, packed(values))) for key, values in self._held.items()]
        self.start_bundle()
        return parcels
