"""Sends many small values through Beam as one element.

Beam pickles each value by itself, and often once more to learn its size. That costs more than all the rules do.
"""

import functools
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import msgspec
import pyarrow as pa
import xxhash
from apache_beam.transforms.window import GlobalWindows

from shardsmith.samples import File, ListEntry, Sample

_MOST_HELD_BYTES = 16 << 20
_VALUE_BYTES = 200  # About what holding a value costs, beside its encoded form.
_SIZE_BYTES = 8
_CODEC = pa.Codec("zstd", 1)  # The direct runner holds every shuffle in memory, several times over.

_Encoded = tuple[type | None, Any]
"""A type and a value of it as MessagePack; or None and a value that is left to pickle."""


def packed(values: Iterable[Any]) -> bytes:
    return _compressed(list(map(_encoded, values)))


def unpacked(parcel: bytes) -> list[Any]:
    return [_decoder(kind)(value) if kind else value for kind, value, *_ in _decompressed(parcel)]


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
        for parcel in self.parcels:
            for kind, value, key in _decompressed(parcel):
                groups[key].append(_decoder(kind)(value) if kind else value)
        return groups


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def grouped(pairs: beam.PCollection) -> beam.PCollection:
    """A GroupByKey for keys that have many values each. Gives each key with its `Group`."""
    packs = pairs | beam.ParDo(_Pack(), 0)
    return packs | beam.GroupByKey() | beam.MapTuple(lambda key, found: (key, Group(list(found))))


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def bucketed(pairs: beam.PCollection, buckets: int) -> beam.PCollection:
    """For text keys that have a few values each: hashes the keys into buckets, and gives each bucket's `Group`."""
    return pairs | beam.ParDo(_Pack(), buckets) | beam.GroupByKey() | beam.MapTuple(lambda _, found: Group(list(found)))


class _Pack(beam.DoFn):  # type: ignore[misc]
    def start_bundle(self) -> None:
        self._held: dict[Hashable, list[Any]] = defaultdict(list)
        self._size = 0

    def process(self, pair: tuple[Any, Any], buckets: int) -> Iterable[Any] | None:
        key, (kind, value) = pair[0], _encoded(pair[1])
        if buckets:
            self._held[xxhash.xxh3_64_intdigest(key.encode(errors="replace")) % buckets].append((kind, value, key))
        else:
            self._held[key].append((kind, value))
        self._size += _VALUE_BYTES + (len(value) if kind else _VALUE_BYTES)
        return self.finish_bundle() if self._size >= _MOST_HELD_BYTES else None

    def finish_bundle(self) -> Iterable[Any]:
        parcels = [GlobalWindows.windowed_value((key, _compressed(values))) for key, values in self._held.items()]
        self.start_bundle()
        return parcels


def _encoded(value: Any) -> _Encoded:
    """MessagePack is several times as fast as pickle, but it cannot hold a file name that is not UTF-8."""
    try:
        return (
            (type(value), msgspec.msgpack.encode(value))
            if isinstance(value, (Sample, File, ListEntry))
            else (None, value)
        )
    except (UnicodeError, OverflowError):
        return None, value


@functools.cache
def _decoder(kind: type) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(kind).decode


def _compressed(values: list[Any]) -> bytes:
    content = pickle.dumps(values, pickle.HIGHEST_PROTOCOL)
    return len(content).to_bytes(_SIZE_BYTES) + bytes(_CODEC.compress(content, asbytes=True))


def _decompressed(parcel: bytes) -> Any:
    return pickle.loads(_CODEC.decompress(parcel[_SIZE_BYTES:], int.from_bytes(parcel[:_SIZE_BYTES])))
