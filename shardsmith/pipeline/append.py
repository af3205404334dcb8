"""Keeps the samples of a large split in the shards that they had, and gives the others new shards at its end.

A split's shards form groups, each of which is sorted by hash and cut into ranges of it. A clean build has one group.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from shardsmith.counting import Counts, counter
from shardsmith.paths import Shard, shard_in_group
from shardsmith.pipeline import reuse
from shardsmith.pipeline.copies import LateFinding
from shardsmith.pipeline.counts import CopyCounts
from shardsmith.pipeline.plan import PartItem, Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.transit import SampleInTransit
from shardsmith.records import order
from shardsmith.rules.apply import STATUS_BY_ACTION
from shardsmith.samples import Sample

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


def by_place(clean: Shard, items: list[PartItem], spec: BuildSpec, counts: PlaceCounts) -> dict[Place, list[PartItem]]:
    """Divides the items of a clean build's shard by where its samples are now."""
    previous, split, new = spec.previous, clean.split, Place(clean.split, _NEW, 0)
    if not previous or split not in previous.growing:
        return {new: items}
    late = [one for one in items if isinstance(one, LateFinding)]
    withheld = {one.sample_id for one in late if one.finding.action in STATUS_BY_ACTION}
    samples = {one.id: one for one in items if isinstance(one, Sample)}
    groups, found = previous.groups[split], dict[str, tuple[Place, int]]()
    for group, count in enumerate(groups):
        for index in order.overlapping(clean.number, clean.parts, count):
            place, shard = Place(split, group, index), shard_in_group(split, groups, group, index)
            found |= {name: (place, size) for name, size in reuse.written_rows(previous, shard, samples, ["length"])}
    places: dict[Place, list[PartItem]] = defaultdict(list)
    place_of = {}
    for sample_id, sample in samples.items():
        if sample_id in withheld:  # A withheld copy has its row in the first group.
            place = Place(split, 0, order.shard_index(order.order_key(sample_id, spec.rules.output.seed), groups[0]))
        else:
            place, size = found.get(sample_id) or (new, sample.image_bytes)
            counts.records[place] += 1
            counts.sizes[place] += size
        places[place].append(sample)
        place_of[sample_id] = place
    for one in late:
        places[place_of[one.sample_id]].append(one)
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


def in_new_group(items: Iterable[SampleInTransit | LateFinding], split: str, plan: Plan) -> dict[Shard, list[PartItem]]:
    shards: dict[Shard, list[PartItem]] = defaultdict(list)
    groups = plan.groups[split]
    for one in items:
        key = order.order_key(one.sample_id if isinstance(one, LateFinding) else one.id, plan.seed)
        shards[shard_in_group(split, groups, len(groups) - 1, order.shard_index(key, groups[-1]))].append(one)
    return shards
