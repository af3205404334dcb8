"""A split as a sequence of samples, which needs no framework."""

from collections.abc import Sequence
from typing import Any

from shardsmith.loaders import arrays
from shardsmith.loaders.chosen import Chosen
from shardsmith.loaders.epochs import SampleFormat
from shardsmith.loaders.records import Records
from shardsmith.tfrecord.reading import values_of


class Samples(Sequence[arrays.Arrays]):
    """A split's decoded samples, each of which costs one ranged read. It can be pickled, and shared by threads."""

    def __init__(self, form: SampleFormat, split: str, records: Records, chosen: Chosen | None) -> None:
        self._form, self._split, self._records = form, split, records
        self._numbers = chosen.numbers if chosen else range(len(records))

    def __repr__(self) -> str:
        """Grain compares the repr when it restores a checkpoint, so it must not contain a memory address."""
        return f"<Samples {self._form.summary.name}@{self._form.summary.version}: {len(self):,} in {self._split}>"

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return self.__getitems__(found) if isinstance(found, range) else self.__getitems__([found])[0]

    def __getitems__(self, places: Sequence[int]) -> list[arrays.Arrays]:
        """Several samples, read at once if they are in a bucket."""
        payloads = self._records.read([int(self._numbers[at]) for at in places])
        return [arrays.decoded(values_of(payload) or {}, self._form) for payload in payloads]
