"""Moves samples away from the split that their hash gives: to the one that they had before, or to even out the classes.

Copies, and the samples of one `split_group`, form a unit that stays together. The steps are two joins and a decision:
each unit finds its rows in the current version by id, image or group; those rows vote; and the units without a vote are
stratified. Only the units that move come back to the samples.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from shardsmith.counting import Counts, counter
from shardsmith.names import is_evaluation
from shardsmith.paths import shards_of
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.splits import Splitter
from shardsmith.records import manifest, order
from shardsmith.samples import CheckedSample, Status

_IN_EVERY_SPLIT = 10  # A class with at least this many images gets a sample in every split.
_NO_CLASS = ""


class Member(NamedTuple):
    """A sample in its unit."""

    hashed_split: str | None  # None for a skipped sample, which only remembers its split.
    classes: tuple[str, ...]  # Empty unless the sample will be written and `stratify` is on.


class Vote(NamedTuple):
    """A row's split in the current version. A match by name wins over one by image, and then training wins."""

    is_by_image: bool
    is_evaluation: bool
    split: str


class NewUnit(NamedTuple):
    point: float  # Its hash.
    name: str
    hashed_split: str
    images: Counter[str]  # By class.


class Tally(Counts):
    moves: dict[str, str] = field(default_factory=dict)  # By unit.
    placed: Counter[tuple[str, str]] = counter()  # The images that have their split, by class and split.
    new: list[NewUnit] = field(default_factory=list)


def earlier_parts(spec: BuildSpec) -> Iterator[str]:
    if earlier := spec.earlier_splits:
        shards = (shard.name for split, count in earlier.shards.items() for shard in shards_of(split, count))
        yield from {*shards, *manifest.parts_of(earlier.folder, "samples")}


def earlier_splits(part: str, spec: BuildSpec) -> list[tuple[str, Vote]]:
    """A vote under each key by which a sample may find a row of the current version."""
    assert spec.earlier_splits
    columns = ["sample_id", "source", "filename", "source_sha256", "split"]
    return [
        (key, Vote(key.startswith("image"), is_evaluation(row["split"]), row["split"]))
        for row in manifest.read_rows(spec.earlier_splits.folder, "samples", part, columns)
        if spec.splitter.shares.get(row["split"]) and row["source"] not in spec.earlier_splits.reassigned
        for key in _keys(row["sample_id"], row["source_sha256"], spec.splitter.group_of(row["filename"]))
    ]


def lookups(samples: Iterable[CheckedSample], splitter: Splitter) -> Iterator[tuple[str, str]]:
    """Each sample's unit, under each key that may have a vote for it."""
    for sample in filter(_may_move, samples):
        keys = _keys(sample.id, sample.facts.sha256, splitter.group_of(sample.stored_filename))
        yield from ((key, keys[-1]) for key in keys)


def members(samples: Iterable[CheckedSample], splitter: Splitter) -> Iterator[tuple[str, Member]]:
    for sample in filter(_may_move, samples):
        is_stratified = splitter.stratifies and sample.status is Status.WRITTEN
        classes = tuple({item.label for item in sample.kept_objects} or [_NO_CLASS]) if is_stratified else ()
        yield _unit(sample, splitter), Member(sample.split, classes)


def votes(items: Sequence[Vote | str]) -> list[tuple[str, Vote]]:
    """For the votes and the units that have one key: each unit with the winning vote."""
    best = min((item for item in items if isinstance(item, Vote)), default=None)
    return [(unit, best) for unit in set(items) if isinstance(unit, str)] if best else []


def tallied(units: Mapping[str, Sequence[Vote | Member]]) -> Tally:
    tally = Tally()
    for unit, items in units.items():
        found = [item for item in items if isinstance(item, Member)]
        hashed, images = {one.hashed_split for one in found}, Counter(name for one in found for name in one.classes)
        if vote := min((item for item in items if isinstance(item, Vote)), default=None):
            tally.moves.update({unit: vote.split} if hashed != {vote.split} else {})
            tally.placed.update({(name, vote.split): count for name, count in images.items()})
        elif images:
            tally.new.append(NewUnit(order.split_point(unit), unit, min(filter(None, hashed)), images))
    return tally


def decided(tally: Tally, splitter: Splitter) -> dict[str, str]:
    """The split of each unit that does not go by its hash."""
    chosen = _Stratifier(tally, splitter.shares).run()
    return tally.moves | {one.name: chosen[one.name] for one in tally.new if chosen[one.name] != one.hashed_split}


def moved(samples: Iterable[CheckedSample], moves: Mapping[str, str], splitter: Splitter) -> list[CheckedSample]:
    return [
        replace(one, splits=(split,)) if _may_move(one) and (split := moves.get(_unit(one, splitter))) else one
        for one in samples
    ]


class _Stratifier:
    """Goes through the classes from the rarest, and gives each of their units to a split that is short of the class."""

    def __init__(self, tally: Tally, shares: Mapping[str, float]) -> None:
        self.shares = {
            split: share for split, share in sorted(shares.items(), key=lambda one: (-one[1], one[0])) if share
        }
        self.placed, self.totals, self.chosen = Counter(tally.placed), Counter[str](), dict[str, str]()
        self.units: dict[str, list[NewUnit]] = defaultdict(list)
        for (name, _), count in self.placed.items():
            self.totals[name] += count
        for unit in sorted(tally.new):
            self.totals.update(unit.images)
            for name in unit.images:
                self.units[name].append(unit)

    def run(self) -> dict[str, str]:
        classes = sorted(self.units, key=lambda name: (self.totals[name], name))
        for name in (name for name in classes if self.totals[name] >= _IN_EVERY_SPLIT):
            for split in (split for split in self.shares if not self.placed[name, split]):
                # The unit that is taken has the commonest other classes, so that a rare one is not lost to training.
                if unit := max(self._unplaced(name), key=self._rarest_total, default=None):
                    self._place(unit, split)
        for name in classes:
            for unit in self._unplaced(name):
                if self._shortfall(name, unit.hashed_split) >= unit.images[name]:
                    self._place(unit, unit.hashed_split)
            for unit in self._unplaced(name):
                self._place(unit, max(self.shares, key=functools.partial(self._shortfall, name)))
        return self.chosen

    def _unplaced(self, name: str) -> list[NewUnit]:
        return [unit for unit in self.units[name] if unit.name not in self.chosen]

    def _rarest_total(self, unit: NewUnit) -> tuple[int, int]:
        return min(self.totals[name] for name in unit.images), -unit.images.total()

    def _shortfall(self, name: str, split: str) -> float:
        return self.totals[name] * self.shares[split] - self.placed[name, split]

    def _place(self, unit: NewUnit, split: str) -> None:
        self.chosen[unit.name] = split
        self.placed.update({(name, split): count for name, count in unit.images.items()})


def _may_move(sample: CheckedSample) -> bool:
    return sample.is_assigned or not sample.splits


def _keys(sample_id: str, image_digest: str | None, group: str | None) -> list[str]:
    """The last key names the sample's unit."""
    return [f"{kind} {key}" for kind, key in (("id", sample_id), ("image", image_digest), ("group", group)) if key]


def _unit(sample: CheckedSample, splitter: Splitter) -> str:
    return _keys(sample.id, sample.facts.sha256, splitter.group_of(sample.stored_filename))[-1]
