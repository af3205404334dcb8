"""What a loader is asked for: the arrays of a sample, and the batches of an epoch. It serves both frameworks."""

import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from shardsmith.errors import ConfigError
from shardsmith.loaders.fields import LoadedField, loaded_fields
from shardsmith.model.samples import IGNORE
from shardsmith.tasks.base import Feature, Kind, Schema
from shardsmith.versions.summary import Summary

if TYPE_CHECKING:
    from shardsmith.loaders.chosen import Chosen

Remainder = Literal["keep", "drop", "pad"]
BoxFormat = Literal["rel_yxyx", "rel_xyxy", "yxyx", "xyxy"]
"""The order of a box's edges, in fractions of the image (`rel_`) or in pixels. The names are those of Keras."""


Fit = Literal["stretch", "letterbox"]
Balance = str | Mapping[str, float]
"""`classes`, `source` or the name of a field; or a weight for each source."""

_MOST_LABELLED = 1_000_000  # Some sources have ids so large that an array with a place for each would not fit.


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
    """One host's batches of a split. `order.py` says which records they have."""

    form: SampleFormat
    split: str
    batch_size: int
    remainder: Remainder
    shuffle: bool
    seed: int
    num_hosts: int
    host_index: int
    is_transformed: bool = False  # The caller's transform may give the images one size.
    chosen: "Chosen | None" = None  # By default, it has every record once.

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
            records = "records" if self.chosen is None else "records that pass the filter"
            raise ConfigError(
                f"{self.split} has {self.total:,} {records}, which leave a host no batch of {self.batch_size:,}. "
                'Lower batch_size, or use remainder="pad".'
            )

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self.form.image_size or self.form.summary.image_sizes.get(self.split)

    @property
    def total(self) -> int:
        """The number of samples in the epoch, over all hosts and counting repeats."""
        return self.chosen.total if self.chosen else self.form.summary.splits[self.split]

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.num_hosts

    @property
    def steps(self) -> int:
        """The number of batches. All hosts have the same, so that none waits for ever."""
        whole, left = divmod(self.total, self.global_batch_size)
        return whole + bool(left and self.remainder != "drop")

    @property
    def blanks(self) -> int:
        """The number of padding rows after this host's records.

        With `keep`, a host that has no record for the last step gets one row, so that it still has a batch.
        """
        if self.remainder == "drop" or not (left := self.total % self.global_batch_size):
            return 0
        own = len(range(self.host_index, left, self.num_hosts))
        return self.batch_size - own if self.remainder == "pad" else int(not own)

    @property
    def blank_size(self) -> tuple[int, int]:
        """The height and width of a row of padding. Where images differ in size, any that a model can take will do."""
        return self.image_size or (1024, 1024)

    @property
    def object_slots(self) -> int | None:
        """The number of objects that a sample is padded to. None means the most that its batch has."""
        return None if self.remainder == "keep" else self.form.summary.max_objects

    def checked_place(self, number: int, step: int) -> tuple[int, int]:
        """Validates an epoch's number and a step in it, and returns both. The step may equal `steps`."""
        if (step := _whole("step", step, 0)) > self.steps:
            raise ConfigError(
                f"step is {step:,}, and an epoch has {self.steps:,}. It counts from the start of its epoch."
            )
        return _whole("epoch", number, 0), step


def torch_hosts(num_hosts: int | None, host_index: int | None) -> tuple[int, int]:
    """The number of hosts and this host's index. The defaults come from `torch.distributed`, if it is initialised."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()) or num_hosts == 1:
        return 1 if num_hosts is None else num_hosts, host_index or 0
    size, rank = distributed.get_world_size(), distributed.get_rank()
    return size if num_hosts is None else num_hosts, rank if host_index is None else host_index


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
