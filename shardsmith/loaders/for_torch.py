"""A split as a map-style PyTorch dataset, and as a DataLoader. It never loads TensorFlow."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardsmith.errors import ConfigError
from shardsmith.loaders import arrays
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.loaders.samples import Samples

try:
    import torch
    from torch.utils.data import DataLoader, Dataset
except ModuleNotFoundError as missing:
    raise ConfigError("PyTorch is not installed. Install it, or Shardsmith with its `torch` extra.") from missing

from shardsmith.loaders.torch_transforms import Transform, transformed


class TensorSamples(Dataset):  # type: ignore[misc]
    def __init__(self, form: SampleFormat, samples: Samples, transform: Transform | None) -> None:
        self._samples, self._form, self._transform = samples, form, transform

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, number: int) -> Any:
        return self.__getitems__([number])[0]

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        samples = map(_tensors, self._samples.__getitems__(numbers))
        return [transformed(one, self._transform, self._form) if self._transform else one for one in samples]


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
        rows = len(numbers) + epoch.blanks
        for start in range(0, epoch.steps * size, size):
            batch = numbers[start : start + size].tolist()
            yield batch + [None] * (min(size, rows - start) - len(batch))


def loader(epoch: Epoch, transform: Transform | None, options: dict[str, Any]) -> Any:
    collate = functools.partial(_collated, epoch=epoch, transform=transform)
    samples = Samples(epoch.form, epoch.split, epoch.passing)
    return DataLoader(samples, batch_sampler=_Batches(epoch), collate_fn=collate, **options)


def _collated(samples: Sequence[arrays.Arrays | None], epoch: Epoch, transform: Transform | None) -> dict[str, Any]:
    def applied(sample: arrays.Arrays) -> arrays.Arrays:
        if transform is None:
            return sample
        if not isinstance(result := transformed(_tensors(sample), transform, epoch.form), dict):
            raise ConfigError(
                f"The transform gave a {type(result).__name__}. In a loader it must give the sample's dict."
            )
        result["image"] = result["image"].movedim(-3, -1)
        return {name: value if arrays.is_text(value) else np.asarray(value) for name, value in result.items()}

    return _tensors(arrays.batched(samples, epoch, applied))


def _tensors(given: arrays.Arrays) -> dict[str, Any]:
    tensors = {name: value if arrays.is_text(value) else torch.as_tensor(value) for name, value in given.items()}
    return tensors | {"image": tensors["image"].movedim(-1, -3).contiguous()}
