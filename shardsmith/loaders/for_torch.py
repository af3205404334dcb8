"""A split as a map-style PyTorch dataset, and as a DataLoader that can resume. It never loads TensorFlow."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardsmith.errors import ConfigError
from shardsmith.loaders import arrays
from shardsmith.loaders.epochs import Epoch, SampleFormat
from shardsmith.loaders.order import host_records
from shardsmith.loaders.records import Records
from shardsmith.loaders.samples import Samples
from shardsmith.strings.text import some
from shardsmith.tfrecord.reading import values_of

try:
    import torch
    from torch.utils.data import DataLoader, Dataset
except ModuleNotFoundError as missing:
    raise ConfigError("PyTorch is not installed. Install it, or Shardsmith with its `torch` extra.") from missing

from shardsmith.loaders.torch_transforms import Transform, transformed

# The options of a DataLoader that this loader settles itself, with their defaults and what to do instead.
_OWN_OPTIONS = {
    "in_order": (True, "A run could not resume if its batches came in any order, so leave it out"),
    "drop_last": (False, 'Give remainder="drop"'),
    **dict.fromkeys(
        ("sampler", "batch_sampler", "collate_fn"), (None, "Give torch_dataset to a DataLoader of your own")
    ),
}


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


class _Batch(NamedTuple):
    """What a worker is asked to make."""

    records: list[int] | list[bytes]  # The records' numbers or, if they come from a bucket, their bytes.
    blanks: int
    seed: int  # For the transform.


class _Batches:
    """The DataLoader's sampler, which yields a `_Batch` for each step of one pass.

    Records in a bucket are read here, since one read-ahead serves batches that go to several workers.
    """

    def __init__(self, epoch: Epoch, records: Records) -> None:
        self._epoch, self._records, self.start = epoch, records, (0, 0)

    def __len__(self) -> int:
        return self._epoch.steps

    def __iter__(self) -> Iterator[_Batch]:
        epoch, (number, first) = self._epoch, self.start
        groups = host_records(epoch, number, first)
        stream: Iterator[Any] = (at for group in groups for at in group.tolist())
        stream = self._records.stream(groups) if self._records.is_remote else stream
        for step in range(first, epoch.steps):
            seed = xxhash.xxh3_64_intdigest(repr((epoch.seed, number, step, epoch.host_index)).encode())
            yield _Batch(
                list(itertools.islice(stream, epoch.batch_size)), epoch.blanks * (step == epoch.steps - 1), seed
            )


class _Collator(Dataset):  # type: ignore[misc]
    """Makes a batch, in a worker."""

    def __init__(self, epoch: Epoch, records: Records, transform: Transform | None) -> None:
        self._epoch, self._records, self._transform = epoch, records, transform

    def __getitem__(self, batch: _Batch) -> dict[str, Any]:
        given: list[Any] = batch.records
        payloads = given if self._records.is_remote else self._records.read(given)
        samples = [arrays.decoded(values_of(payload) or {}, self._epoch.form) for payload in payloads]
        with torch.random.fork_rng(devices=[], enabled=self._transform is not None):
            if self._transform:  # A resumed run then gets the same random numbers from PyTorch, in any worker.
                torch.default_generator.manual_seed(batch.seed)
            return _tensors(arrays.batched([*samples, *[None] * batch.blanks], self._epoch, self._transformed))

    def _transformed(self, sample: arrays.Arrays) -> arrays.Arrays:
        if self._transform is None:
            return sample
        if not isinstance(result := transformed(_tensors(sample), self._transform, self._epoch.form), dict):
            raise ConfigError(
                f"The transform gave a {type(result).__name__}. In a loader it must give the sample's dict."
            )
        result["image"] = result["image"].movedim(-3, -1)
        return {name: value if arrays.is_text(value) else np.asarray(value) for name, value in result.items()}


class Loader(DataLoader):  # type: ignore[misc]
    """A resumable DataLoader. Each pass is the next epoch, unless `set_epoch` or `load_state_dict` says otherwise."""

    def __init__(
        self, epoch: Epoch, records: Records, transform: Transform | None, settings: dict[str, Any], **options: Any
    ) -> None:
        """`settings` are those that the order depends on, besides the epoch's own."""
        for name, (usual, advice) in _OWN_OPTIONS.items():
            if options.pop(name, usual) != usual:
                raise ConfigError(f"torch_loader does not take this value for {name}. {advice}.")
        super().__init__(
            _Collator(epoch, records, transform),
            None,
            sampler=_Batches(epoch, records),
            collate_fn=_as_it_is,
            **options,
        )
        own = {name: getattr(epoch, name) for name in ("split", "shuffle", "seed", "global_batch_size", "remainder")}
        self._epoch, self._settings = epoch, {"version": epoch.form.summary.version, **own, **settings}
        # The epoch and the step: of the next batch, of the next pass, and where the loader was told to start.
        self._place = self._next = self._resumed = (0, 0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.sampler.start = self._place = number, first = self._next
        self._next = number + 1, 0
        for step, batch in enumerate(super().__iter__(), first + 1):
            self._place = number, step
            yield batch
        self._place = self._resumed = self._next

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass. A resumed epoch that has not ended yet begins at its saved step."""
        self.start_at(epoch, self._resumed[1] if epoch == self._resumed[0] else 0)

    def start_at(self, epoch: int, step: int) -> None:
        self._place = self._next = self._resumed = self._epoch.checked_place(epoch, step)

    def state_dict(self) -> dict[str, Any]:
        """The loader's settings and position, counted in batches that it has yielded. It is the same on every host."""
        return {**self._settings, "epoch": self._place[0], "step": self._place[1]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if missing := [name for name in self.state_dict() if name not in state]:
            raise ConfigError(f"The state lacks {some(missing)}. Give what the loader's state_dict has returned.")
        for name, own in self._settings.items():
            if state[name] != own:
                advice = f"Open OUT@{state[name]}" if name == "version" else "Give the loader the same"
                raise ConfigError(
                    f"The state has the {name} {state[name]!r}, and this loader has {own!r}, so its steps have "
                    f"other samples. {advice}, or begin a new epoch with set_epoch."
                )
        self.start_at(state["epoch"], state["step"])


def _as_it_is(batch: dict[str, Any]) -> dict[str, Any]:
    return batch


def _tensors(given: arrays.Arrays) -> dict[str, Any]:
    tensors = {name: value if arrays.is_text(value) else torch.as_tensor(value) for name, value in given.items()}
    return tensors | {"image": tensors["image"].movedim(-1, -3).contiguous()}
