"""A split as a sequence of samples, which needs no framework."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardsmith.io import storage
from shardsmith.io.paths import Shard, shards_of
from shardsmith.loaders import arrays
from shardsmith.loaders.checked import ShardReader, shard_lengths
from shardsmith.loaders.epochs import SampleFormat
from shardsmith.tfrecord.reading import values_of


class Samples(Sequence[arrays.Arrays]):
    """Each sample costs one ranged read. It can be pickled, and read from several threads."""

    def __init__(self, form: SampleFormat, split: str, passing: Sequence[int] | None = None) -> None:
        """`passing` has the numbers of the records that pass a filter, if there is one."""
        self._form, self._split, self._folder = form, split, form.summary.folder
        lengths = shard_lengths(form.summary, split)
        self._shards, self._starts = list(shards_of(split, len(lengths))), np.cumsum([0, *lengths])
        self._numbers = range(self._starts[-1]) if passing is None else passing
        self._readers: dict[Shard, ShardReader] = {}

    def __repr__(self) -> str:
        """Grain compares this when it restores a checkpoint, so it has no address of an object."""
        return f"<Samples {self._form.summary.name}@{self._form.summary.version}: {len(self):,} in {self._split}>"

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(number := range(len(self))[index], range):
            return self.__getitems__(number)
        at = int(np.searchsorted(self._starts, self._numbers[number], "right")) - 1
        place = int(self._numbers[number] - self._starts[at])
        [payload] = self._reader(at).payloads(range(place, place + 1))
        return arrays.decoded(values_of(payload) or {}, self._form)

    def __getitems__(self, numbers: Sequence[int | None]) -> list[Any]:
        """Several samples, read at once if they are in a bucket. None stays None."""
        is_remote = not storage.is_local(self._folder.uri)
        return list(storage.read_ahead(lambda at: None if at is None else self[at], numbers, remote=is_remote))

    def _reader(self, at: int) -> ShardReader:
        if (shard := self._shards[at]) not in self._readers:
            self._readers[shard] = ShardReader.of(self._form, shard, self._starts[at + 1] - self._starts[at])
        return self._readers[shard]
