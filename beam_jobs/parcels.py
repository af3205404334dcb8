"""Sends many small values through a shuffle as one element.

Beam pickles each value by itself, and often once more to learn its size. That costs more than all the rules do.
"""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.coders.observable import ObservableMixin
from apache_beam.transforms.window import GlobalWindows

from beam_jobs.compression import compressed, decompressed

_MOST_HELD_BYTES = 16 << 20
_BATCH_PAIRS = 128


class Batch(ObservableMixin):  # type: ignore[misc]
    """Key-value pairs for `grouped`. It is an observable, since Beam does not encode those to measure their size."""

    def __init__(self, pairs: list[tuple[Hashable, Any]]) -> None:
        super().__init__()
        self.pairs = pairs


def in_batches(pairs: Iterable[tuple[Hashable, Any]]) -> Iterator[Batch]:
    stream = iter(pairs)
    while some := list(itertools.islice(stream, _BATCH_PAIRS)):
        yield Batch(some)


@dataclass(frozen=True, slots=True)
class Group:
    """The values that have arrived under one key. They are unpacked as they are read."""

    parcels: list[bytes]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(pickle.loads(decompressed(parcel)) for parcel in self.parcels)


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def grouped(batches: beam.PCollection) -> beam.PCollection:
    """A GroupByKey for keys that have many values each. Gives each key with its `Group`."""
    parcels = batches | beam.ParDo(_Pack())
    return parcels | beam.GroupByKey() | beam.MapTuple(lambda key, found: (key, Group(list(found))))


class _Pack(beam.DoFn):  # type: ignore[misc]
    def start_bundle(self) -> None:
        self._held: dict[Hashable, list[Any]] = defaultdict(list)
        self._size = 0

    def process(self, batch: Batch) -> Iterable[Any] | None:
        for key, value in batch.pairs:
            self._held[key].append(value)
        self._size += len(pickle.dumps(batch.pairs, pickle.HIGHEST_PROTOCOL))
        return self.finish_bundle() if self._size >= _MOST_HELD_BYTES else None

    def finish_bundle(self) -> Iterable[Any]:
        # A parcel is compressed since the direct runner holds every shuffle in memory, several times over.
        parcels = [
            (key, compressed(pickle.dumps(values, pickle.HIGHEST_PROTOCOL))) for key, values in self._held.items()
        ]
        self.start_bundle()
        return list(map(GlobalWindows.windowed_value, parcels))
