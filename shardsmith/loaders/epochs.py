"""Works out which records a loader reads and which arrays it gives, for both frameworks."""

import bisect
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from shardsmith.errors import ConfigError
from shardsmith.io.paths import Shard, shards_of
from shardsmith.loaders.fields import LoadedField, loaded_fields
from shardsmith.model.samples import IGNORE
from shardsmith.tasks.base import Feature, Kind, Schema
from shardsmith.versions.summary import Summary

Remainder = Literal["keep", "drop", "pad"]
BoxFormat = Literal["rel_yxyx", "rel_xyxy", "yxyx", "xyxy"]
"""The order of a box's edges, in fractions of the image (`rel_`) or in pixels. The names are those of Keras."""


Fit = Literal["stretch", "letterbox"]

_MOST_LABELLED = 1_000_000  # Some sources have ids so large that an array with a place for each would not fit.


class ShardRange(NamedTuple):
    """Some records of one shard."""

    shard: Shard
    numbers: Sequence[int]  # In the shard, and in their order. Without a filter, they are a `range`.


@dataclass(frozen=True)
class SampleFormat:
    """The arrays that a loader gives for each sample."""

    summary: Summary
    image_size: tuple[int, int] | None  # Height and width.
    box_format: BoxFormat
    fit: Fit = "stretch"
    encoded: bool = False  # The image stays as the bytes of its JPEG or PNG.
    fields: Sequence[str] = ()

    def __post_init__(self) -> None:
        _ = self.loaded_fields  # A wrong name is refused at once.
        _check_choice("fit", self.fit, get_args(Fit))
        if self.encoded and self.image_size is not None:
            raise ConfigError("An encoded image cannot be resized. Leave out image_size, or encoded.")
        if self.fit == "letterbox" and self.image_size is None:
            raise ConfigError('fit="letterbox" needs the size to fit into. Give image_size=(height, width).')
        _check_choice("box_format", self.box_format, get_args(BoxFormat))
        if self.image_size is not None:
            if not isinstance(self.image_size, tuple | list) or len(self.image_size) != 2:
                raise ConfigError(f"image_size is {self.image_size!r}. Give (height, width), such as (300, 300).")
            object.__setattr__(self, "image_size", tuple(_whole("image_size", side, 1) for side in self.image_size))

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch may pickle this for its workers, and the cached features hold functions that cannot be pickled."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def schema(self) -> Schema:
        return self.summary.record_schema

    @cached_property
    def arrays(self) -> dict[str, list[Feature]]:
        """The features that make up each array, with the edges of boxes in the order of `box_format`."""
        arrays = dict(self.schema.arrays)
        if "boxes" in arrays and self.box_format.endswith("yx"):
            arrays["boxes"] = [arrays["boxes"][index] for index in (1, 0, 3, 2)]
        return arrays

    @cached_property
    def loaded_fields(self) -> tuple[LoadedField, ...]:
        return loaded_fields(self.summary, self.fields)

    @cached_property
    def per_object(self) -> list[str]:
        """The names of the arrays that have a value for each object."""
        own = [name for name, features in self.arrays.items() if features[0].is_per_object]
        fields = (one.array for one in self.loaded_fields if one.is_per_object)
        return [*own, *(name for field in fields for name in (field, f"has_{field}"))]

    @cached_property
    def labelled(self) -> dict[str, list[int]]:
        """By source, the ids that are true in the array `labelled`. It is empty if there is no such array."""
        task = self.schema.task
        if not task.has_classes or self.schema.num_classes > _MOST_LABELLED:
            return {}
        return {source: [*range(task.first_class_id), *ids] for source, ids in self.summary.labelled.items()}

    def sides_to_fill(self, height: Any, width: Any) -> tuple[Any, Any]:
        """An image's height at the letterbox's full width, and its width at the full height. Either may not fit."""
        assert self.image_size
        rows, columns = self.image_size
        return ((2 * height * columns + width) // (2 * width), (2 * width * rows + height) // (2 * height))

    def padding(self, name: str) -> int:
        """The value that an array is padded with."""
        return IGNORE if name in self.arrays and self.arrays[name][0].kind is Kind.CLASS_MASK else 0

    def scale(self, features: list[Feature], width: Any, height: Any) -> list[Any]:
        """The factor for each column of an array, which turns its coordinates into the unit of `box_format`."""
        sides = {} if self.box_format.startswith("rel_") else {Kind.X: width, Kind.Y: height}
        return [sides.get(feature.kind, 1.0) for feature in features]


@dataclass(frozen=True, slots=True)
class Epoch:
    """One host's batches of a split. Each host takes an equal range of the records, which are in a random order."""

    form: SampleFormat
    split: str
    batch_size: int
    remainder: Remainder
    shuffle: bool
    seed: int
    num_hosts: int
    host_index: int
    is_transformed: bool = False  # The caller's transform may give the images one size.
    passing: Sequence[int] | None = None  # The numbers of the records that pass the filter, if there is one.

    def __post_init__(self) -> None:
        check_split(self.form.summary, self.split)
        _check_choice("remainder", self.remainder, get_args(Remainder))
        for name, least in (("batch_size", 1), ("seed", 0), ("num_hosts", 1), ("host_index", 0)):
            object.__setattr__(self, name, _whole(name, getattr(self, name), least))
        if self.host_index >= self.num_hosts:
            raise ConfigError(f"host_index is {self.host_index}. It counts from 0 to num_hosts - 1.")
        if self.image_size is None and not self.is_transformed and (self.batch_size > 1 or self.remainder != "keep"):
            raise ConfigError(
                f"The images of {self.split} differ in size, so they cannot share a batch or have a static shape. "
                "Give image_size=(height, width)."
            )
        if not self.steps:
            records = "records" if self.passing is None else "records that pass the filter"
            raise ConfigError(
                f"{self.split} has {self._total:,} {records}, which leave a host no batch of {self.batch_size:,}. "
                'Lower batch_size, or use remainder="pad".'
            )

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self.form.image_size or self.form.summary.image_sizes.get(self.split)

    @property
    def records(self) -> range:
        """The places of this host's records, among those of the split that pass the filter."""
        return range(*(self._total * host // self.num_hosts for host in (self.host_index, self.host_index + 1)))

    @property
    def steps(self) -> int:
        """The number of batches. All hosts have the same, so that none waits for ever."""
        if self.remainder == "drop":
            return self._total // self.num_hosts // self.batch_size
        most_records = -(-self._total // self.num_hosts)
        return -(-most_records // self.batch_size)

    @property
    def blanks(self) -> int:
        """The rows of padding after this host's records. With `keep`, one row makes up a batch that it would lack."""
        if self.remainder == "pad":
            return self.steps * self.batch_size - len(self.records)
        return int(len(self.records) <= (self.steps - 1) * self.batch_size)

    @property
    def blank_size(self) -> tuple[int, int]:
        """The height and width of a row of padding. Where images differ in size, any that a model can take will do."""
        return self.image_size or (1024, 1024)

    @property
    def object_slots(self) -> int | None:
        """The number of objects that a sample is padded to. None means the most that its batch has."""
        return None if self.remainder == "keep" else self.form.summary.max_objects

    def shard_ranges(self, lengths: list[int]) -> list[ShardRange]:
        """Where this host's records are, given how many each shard has."""
        mine = self.records if self.passing is None else self.passing[self.records.start : self.records.stop]
        starts, found = list(itertools.accumulate(lengths, initial=0)), []
        places = itertools.pairwise(bisect.bisect_left(mine, start) for start in starts)
        for shard, start, (first, end) in zip(shards_of(self.split, len(lengths)), starts, places, strict=False):
            if first < end:
                own: Any = mine[first:end]
                found.append(
                    ShardRange(
                        shard, range(own.start - start, own.stop - start) if isinstance(own, range) else own - start
                    )
                )
        return found

    @property
    def _total(self) -> int:
        return self.form.summary.splits[self.split] if self.passing is None else len(self.passing)


def check_split(summary: Summary, split: str) -> None:
    if split not in summary.splits:
        raise ConfigError(f"{summary.name} has no split {split!r}. Its splits are: {', '.join(summary.splits)}.")


def _check_choice(name: str, given: str, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise ConfigError(f"{name} is {given!r}. Choose from {', '.join(choices)}.")


def _whole(name: str, given: int, least: int) -> int:
    if not hasattr(given, "__index__") or given < least:
        raise ConfigError(f"{name} is {given!r}. Give a whole number, {least} or more.")
    return operator.index(given)
