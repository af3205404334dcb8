"""A split as a map-style PyTorch dataset, and as a DataLoader. It never loads TensorFlow."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardsmith import storage
from shardsmith.errors import ConfigError
from shardsmith.loaders import arrays
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.paths import Shard, shards_of
from shardsmith.records import tfds
from shardsmith.records.lookup import read_index, record_at

try:
    import torch
    from torch.utils.data import DataLoader, Dataset
except ModuleNotFoundError as missing:
    raise ConfigError("PyTorch is not installed. Install it, or Shardsmith with its `torch` extra.") from missing


class _Records:
    """Reads a split's records by their number. A shard's index is read when it is first needed."""

    def __init__(self, form: SampleFormat, split: str) -> None:
        self._form, self._folder = form, form.summary.folder
        lengths = tfds.shard_lengths(self._folder)[split]
        self._shards, self._starts = list(shards_of(split, len(lengths))), np.cumsum([0, *lengths])
        self._indexes: dict[Shard, np.ndarray] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, number: int | None) -> arrays.Arrays | None:
        if number is None:
            return None
        number = range(len(self))[number]
        at = int(np.searchsorted(self._starts, number, "right")) - 1
        offset, length = self._index(at)[number - self._starts[at]].tolist()
        return arrays.decoded(record_at(self._folder.shard(self._shards[at]), offset, length), self._form)

    def __getitems__(self, numbers: Sequence[int | None]) -> list[arrays.Arrays | None]:
        return list(storage.read_ahead(self.__getitem__, numbers, remote=not storage.is_local(self._folder.uri)))

    def _index(self, at: int) -> np.ndarray:
        if (shard := self._shards[at]) not in self._indexes:
            self._indexes[shard] = read_index(self._folder, shard, self._starts[at + 1] - self._starts[at])
        return self._indexes[shard]


class Samples(Dataset):  # type: ignore[misc]
    def __init__(self, form: SampleFormat, split: str) -> None:
        self._records = _Records(form, split)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: int) -> dict[str, Any]:
        return _tensors(self._records[number] or {})

    def __getitems__(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        return [_tensors(sample or {}) for sample in self._records.__getitems__(numbers)]


class _Batches:
    """The record numbers of each batch, with None for padding. Each pass has a new order."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self._passes = epoch, 0

    def __len__(self) -> int:
        return self._epoch.steps

    def __iter__(self) -> Iterator[list[int | None]]:
        epoch, size = self._epoch, self._epoch.batch_size
        numbers = np.arange(epoch.records.start, epoch.records.stop)
        if epoch.shuffle:
            np.random.default_rng([epoch.seed, epoch.host_index, self._passes]).shuffle(numbers)
        self._passes += 1
        for step in range(epoch.steps):
            batch = numbers[step * size : (step + 1) * size].tolist()
            yield batch + [None] * (size - len(batch) if epoch.blanks else 0)


def loader(epoch: Epoch, options: dict[str, Any]) -> Any:
    collate = functools.partial(_collated, epoch=epoch)
    return DataLoader(_Records(epoch.form, epoch.split), batch_sampler=_Batches(epoch), collate_fn=collate, **options)


def _collated(samples: Sequence[arrays.Arrays | None], epoch: Epoch) -> dict[str, Any]:
    return _tensors(arrays.batched(samples, epoch))


def _tensors(given: arrays.Arrays) -> dict[str, Any]:
    tensors = {name: value if name == "sample_id" else torch.as_tensor(value) for name, value in given.items()}
    return tensors | {"image": tensors["image"].movedim(-1, -3).contiguous()}
