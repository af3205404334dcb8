"""Keeps the samples of a large split in the shards that they had, and gives the others new shards at its end.

A split's shards form groups, each of which is sorted by hash and cut into ranges of it. A clean build has one group.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.counting import Counts, counter
from shardsmith.paths import Shard, shard_in_group
from shardsmith.pipeline import reuse
from shardsmith.pipeline.counts import CopyCounts
from shardsmith.pipeline.plan import Part, PartItem, Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.records import order
from shardsmith.samples import CheckedSample, Status

_NEW = -1
_MOST_SMALL_GROUPS = 4
_MOST_DRIFT = 4  # The factor by which the first group's number of shards may differ from that of a clean build.


class Place(NamedTuple):
    """The shard that some samples have in the current version."""

    split: str
    group: int  # `_NEW` if they have none in this split.
    shard: int  # Its number in the group.


class PlaceCounts(Counts):
    records: Counter[Place] = counter()
    sizes: Counter[Place] = counter()


class AppendPlan(NamedTuple):
    plan: Plan
    kept: dict[str, list[int]]  # For each split that is not sorted afresh, the earlier groups that stay.


def by_place(part: Part, spec: BuildSpec, counts: PlaceCounts) -> dict[Place, list[PartItem]]:
    """Divides a part of a clean build by where its samples are now."""
    previous, split, new = spec.previous, part.shard.split, Place(part.shard.split, _NEW, 0)
    if not previous or split not in previous.growing:
        return {new: [*part.samples, *part.findings]}
    ids, groups = [one.id for one in part.written], previous.groups[split]
    found: dict[str, tuple[Place, int]] = {}
    for group, count in enumerate(groups):
        for index in order.overlapping(part.shard.number, part.shard.parts, count):
            rows = reuse.written_rows(previous, shard_in_group(split, groups, group, index), ids, ["length"])
            found |= {row["sample_id"]: (Place(split, group, index), row["length"]) for row in rows}
    places: dict[Place, list[PartItem]] = defaultdict(list)
    for sample in part.samples:
        if sample.status is Status.WRITTEN:
            place, size = found.get(sample.id, (new, sample.image_bytes))
            counts.records[place] += 1
            counts.sizes[place] += size
        else:  # A withheld copy has its row in the first group.
            place = Place(split, 0, order.shard_index(order.order_key(sample.id, spec.rules.output.seed), groups[0]))
        places[place].append(sample)
    return places


def decide(counts: PlaceCounts, clean: Plan, copies: CopyCounts, spec: BuildSpec) -> AppendPlan:
    """Decides for each split whether to keep its shards and append, or to sort it as a clean build would."""
    output, kept_groups, groups = spec.rules.output, {}, dict(clean.groups)
    for split in sorted({place.split for place in counts.records}):
        assert spec.previous
        earlier = spec.previous.groups[split]
        own = [place for place in counts.records if place.split == split]
        records, sizes, filled = Counter[int](), Counter[int](), Counter(place.group for place in own)
        for place in own:
            records[place.group] += counts.records[place]
            sizes[place.group] += counts.sizes[place]
        kept = [group for group, count in enumerate(earlier) if filled[group] == count]  # No shard may be empty.
        small = [group for group in kept if group and earlier[group] == 1 and 2 * sizes[group] < output.shard_size]
        if len(small) >= _MOST_SMALL_GROUPS and records[_NEW]:
            kept = [group for group in kept if group not in small]
        is_large = min(sizes.total(), copies.record_bytes[split]) >= order.LEAST_APPENDED_BYTES
        has_few_appended = records.total() - records[0] <= output.max_appended * records.total()
        has_drifted = not 1 / _MOST_DRIFT < earlier[0] / clean.groups[split][0] < _MOST_DRIFT
        if is_large and has_few_appended and 0 in kept and not has_drifted:
            moving = [group for group in records if group not in kept]
            totals = (sum(records[group] for group in moving), sum(sizes[group] for group in moving))
            kept_groups[split] = kept
            groups[split] = [earlier[group] for group in kept] + [order.shard_count(*totals, output.shard_size)] * bool(
                moving
            )
    return AppendPlan(replace(clean, groups=groups), kept_groups)


def shard_for(place: Place, clean: Shard, appending: AppendPlan) -> Shard | None:
    """The shard of all the samples from one place and one part of a clean build. None if they go to the new group."""
    if (kept := appending.kept.get(place.split)) is None:
        return clean
    groups = appending.plan.groups[place.split]
    return shard_in_group(place.split, groups, kept.index(place.group), place.shard) if place.group in kept else None


def in_new_group(samples: Sequence[CheckedSample], plan: Plan) -> dict[Shard, list[CheckedSample]]:
    shards = defaultdict(list)
    for one in samples:
        groups = plan.groups[one.splits[0]]
        index = order.shard_index(order.order_key(one.id, plan.seed), groups[-1])
        shards[shard_in_group(one.splits[0], groups, len(groups) - 1, index)].append(one)
    return shards
