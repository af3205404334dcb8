"""What a loader is to read and give, worked out once for both frameworks."""

import itertools
import operator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from shardsmith.errors import ConfigError
from shardsmith.paths import Shard, shards_of
from shardsmith.samples import Task
from shardsmith.versions.summary import Summary

Remainder = Literal["keep", "drop", "pad"]
BoxFormat = Literal["rel_yxyx", "rel_xyxy", "yxyx", "xyxy"]
"""As Keras names them: the order of the edges, in fractions of the image (`rel_`) or in pixels."""

FLAGS = ("is_crowd", "difficult")


class Stretch(NamedTuple):
    """Neighbouring records of one shard."""

    shard: Shard
    first: int
    length: int


@dataclass(frozen=True, slots=True)
class Form:
    """How a sample is given."""

    summary: Summary
    image_size: tuple[int, int] | None  # Height and width.
    box_format: BoxFormat

    def __post_init__(self) -> None:
        _check_choice("box_format", self.box_format, get_args(BoxFormat))
        if self.image_size is not None:
            if not isinstance(self.image_size, tuple | list) or len(self.image_size) != 2:
                raise ConfigError(f"image_size is {self.image_size!r}. Give (height, width), such as (300, 300).")
            object.__setattr__(self, "image_size", tuple(_whole("image_size", side, 1) for side in self.image_size))

    @property
    def has_objects(self) -> bool:
        return self.summary.task is Task.DETECTION

    @property
    def edge_keys(self) -> list[str]:
        axes = self.box_format[-2:]
        return [f"image/object/bbox/{axis}{end}" for end in ("min", "max") for axis in axes]

    @property
    def is_in_pixels(self) -> bool:
        return not self.box_format.startswith("rel_")


@dataclass(frozen=True, slots=True)
class Epoch:
    """One host's batches of a split. Hosts take equal runs of the records, whose order is already a random one."""

    form: Form
    split: str
    batch_size: int
    remainder: Remainder
    shuffle: bool
    seed: int
    num_hosts: int
    host_index: int

    def __post_init__(self) -> None:
        check_split(self.form.summary, self.split)
        _check_choice("remainder", self.remainder, get_args(Remainder))
        for name, least in (("batch_size", 1), ("seed", 0), ("num_hosts", 1), ("host_index", 0)):
            object.__setattr__(self, name, _whole(name, getattr(self, name), least))
        if self.host_index >= self.num_hosts:
            raise ConfigError(f"host_index is {self.host_index}. It counts from 0 to num_hosts - 1.")
        if self.image_size is None and (self.batch_size > 1 or self.remainder != "keep"):
            raise ConfigError(
                f"The images of {self.split} differ in size, so they cannot share a batch or have a static shape. "
                "Give image_size=(height, width)."
            )
        if not self.steps:
            raise ConfigError(
                f"{self.split} has {self._total:,} records, which leave a host no batch of {self.batch_size:,}. "
                'Lower batch_size, or use remainder="pad".'
            )

    @property
    def image_size(self) -> tuple[int, int] | None:
        return self.form.image_size or self.form.summary.image_sizes.get(self.split)

    @property
    def records(self) -> range:
        """This host's, by their number in the split."""
        return range(*(self._total * host // self.num_hosts for host in (self.host_index, self.host_index + 1)))

    @property
    def steps(self) -> int:
        """With `drop` and `pad` they are the same on all hosts, or one would wait for ever for the others."""
        if self.remainder == "drop":
            return self._total // self.num_hosts // self.batch_size
        most = -(-self._total // self.num_hosts) if self.remainder == "pad" else len(self.records)
        return -(-most // self.batch_size)

    @property
    def blanks(self) -> int:
        return self.steps * self.batch_size - len(self.records) if self.remainder == "pad" else 0

    @property
    def object_slots(self) -> int | None:
        """None leaves it to the fullest sample of each batch."""
        return None if self.remainder == "keep" else self.form.summary.max_objects

    def stretches(self, lengths: list[int]) -> list[Stretch]:
        """Where this host's records are, given how many each shard has."""
        mine, starts = self.records, itertools.accumulate(lengths, initial=0)
        spans = zip(shards_of(self.split, len(lengths)), itertools.pairwise(starts), strict=True)
        return [
            Stretch(shard, first - start, last - first)
            for shard, (start, end) in spans
            if (first := max(start, mine.start)) < (last := min(end, mine.stop))
        ]

    @property
    def _total(self) -> int:
        return self.form.summary.splits[self.split]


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
