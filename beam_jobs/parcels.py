"""Sends many small values through Beam as one element.

Beam pickles each value by itself, and often once more to learn its size. That costs more than all the rules do.
"""

import functools
import itertools
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import msgspec
import xxhash
from apache_beam.coders.observable import ObservableMixin
from apache_beam.transforms.window import GlobalWindows

from shardsmith.compression import compressed, decompressed
from shardsmith.samples import File, ListEntry, Sample

_MOST_HELD_BYTES = 16 << 20
_VALUE_BYTES = 200  # About what holding a value costs, beside its encoded form.
_BATCH_PAIRS = 128

_Encoded = tuple[type | None, Any]
"""A type and a value of it as MessagePack; or None and a value that is left to pickle."""


class Batch(ObservableMixin):  # type: ignore[misc]
    """Values that pass from one step to the next as they are. Beam does not encode an observable to learn its size."""

    def __init__(self, values: list[Any]) -> None:
        super().__init__()
        self.values = values

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked_batch, (packed(self.values),)


def in_batches(pairs: Iterable[tuple[Hashable, Any]]) -> Iterator[Batch]:
    """Keys with their values, as `grouped` and `bucketed` take them."""
    stream = iter(pairs)
    while some := list(itertools.islice(stream, _BATCH_PAIRS)):
        yield Batch(some)


def packed(values: Iterable[Any]) -> bytes:
    return _parcel_of(list(map(_encoded, values)))


def unpacked(parcel: bytes) -> list[Any]:
    return [_decoder(kind)(value) if kind else value for kind, value in _content_of(parcel)]


@dataclass(frozen=True, slots=True)
class Group:
    """The values that have arrived under one key. They are unpacked as they are read."""

    parcels: list[bytes]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(unpacked, self.parcels))


@dataclass(frozen=True, slots=True)
class Bucket:
    """The values of all the keys that have one hash."""

    parcels: list[bytes]

    def by_key(self) -> dict[str, list[Any]]:
        groups = defaultdict(list)
        for parcel in self.parcels:
            for kind, value, key in _content_of(parcel):
                groups[key].append(_decoder(kind)(value) if kind else value)
        return groups


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def grouped(batches: beam.PCollection) -> beam.PCollection:
    """A GroupByKey for keys that have many values each. Gives each key with its `Group`."""
    packs = batches | beam.ParDo(_Pack(), 0)
    return packs | beam.GroupByKey() | beam.MapTuple(lambda key, found: (key, Group(list(found))))


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def bucketed(batches: beam.PCollection, buckets: int) -> beam.PCollection:
    """For text keys that have a few values each: hashes the keys into buckets, and gives each `Bucket`."""
    packs = batches | beam.ParDo(_Pack(), buckets)
    return packs | beam.GroupByKey() | beam.MapTuple(lambda _, found: Bucket(list(found)))


class _Pack(beam.DoFn):  # type: ignore[misc]
    def start_bundle(self) -> None:
        self._held: dict[Hashable, list[Any]] = defaultdict(list)
        self._size = 0

    def process(self, pairs: Batch, buckets: int) -> Iterable[Any] | None:
        held, size = self._held, self._size
        for key, given in pairs.values:
            kind, value = _encoded(given)
            if buckets:
                held[xxhash.xxh3_64_intdigest(key.encode("utf-8", "replace")) % buckets].append((kind, value, key))
            else:
                held[key].append((kind, value))
            size += _VALUE_BYTES + (len(value) if kind else _VALUE_BYTES)
        self._size = size
        return self.finish_bundle() if size >= _MOST_HELD_BYTES else None

    def finish_bundle(self) -> Iterable[Any]:
        parcels = [GlobalWindows.windowed_value((key, _parcel_of(values))) for key, values in self._held.items()]
        self.start_bundle()
        return parcels


def _unpacked_batch(parcel: bytes) -> Batch:
    return Batch(unpacked(parcel))


def _encoded(value: Any) -> _Encoded:
    """MessagePack is several times as fast as pickle, but it cannot hold a file name that is not UTF-8."""
    if not isinstance(value, (Sample, File, ListEntry)):
        return None, value
    try:
        return type(value), msgspec.msgpack.encode(value)
    except (UnicodeError, OverflowError):
        return None, value


@functools.cache
def _decoder(kind: type) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(kind).decode


def _parcel_of(values: list[Any]) -> bytes:
    # It is compressed since the direct runner holds every shuffle in memory, several times over.
    return compressed(pickle.dumps(values, pickle.HIGHEST_PROTOCOL))


def _content_of(parcel: bytes) -> Any:
    return pickle.loads(decompressed(parcel))
