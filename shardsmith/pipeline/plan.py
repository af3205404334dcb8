"""The decisions that need the whole dataset: which copies stay, the class ids, and each sample's shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from shardsmith.errors import ConfigError, DataError
from shardsmith.paths import WITHHELD, Shard
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally, Topic
from shardsmith.records import order
from shardsmith.rules.apply import Rulebook
from shardsmith.rules.duplicates import Stub, judge_copies, stub_of
from shardsmith.rules.near_duplicates import BANDS, Look, band_of, look_of, near_duplicate
from shardsmith.rules.overrides import stricter
from shardsmith.rules.registry import with_findings
from shardsmith.rules.selection import split_missing
from shardsmith.samples import Action, Finding, Sample, Status
from shardsmith.text import counted, quoted
from shardsmith.versions import classes

_WITHHELD_PER_PART = 50_000
_LOOKS_PER_GROUP = 200_000


class Plan(Struct, frozen=True):
    class_ids: dict[str, int]
    part_counts: dict[str, int]  # By split, and for the withheld samples.
    missing_splits: frozenset[tuple[str, str]]  # Source and split.
    findings: list[Finding]  # Those that are about no one sample.
    seed: int
    keypoints: int


class Verdict(NamedTuple):
    """A finding on its way to its sample, which it meets in the shuffle to the shards."""

    sample_id: str
    split: str
    finding: Finding


class Part(NamedTuple):
    """The samples of one shard in their order, or some that are withheld. Each has a part in each manifest."""

    shard: Shard
    samples: list[Sample]
    findings: list[Finding]  # Those that are about no sample.

    @property
    def written(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.status is Status.WRITTEN]


_Item = Sample | Verdict | Finding


def stubs(samples: Iterable[Sample]) -> Iterator[tuple[str, Stub]]:
    """The samples that are fit to be written, by the digest of their image."""
    return ((one.facts.sha256, stub_of(one)) for one in samples if one.status is Status.WRITTEN and one.facts)


def judge_batch(
    groups: Iterable[tuple[str, Sequence[Stub]]], book: Rulebook
) -> tuple[list[Verdict], list[Look], Tally]:
    """Applies the rules on copies to each group that shares an image, and counts what remains."""
    verdicts, looks, tally = [], [], Tally()
    for digest, group in groups:
        is_leak = len({split for stub in group for split in stub.splits}) > 1
        for stub, finding in judge_copies(group):
            for split in stub.splits:
                tally.add(Topic.CLAIMED, split)
                tally.add(Topic.LEAKED, split, count=is_leak)
            if finding:
                finding = (
                    replace(finding, action=Action.NOTED)
                    if book.keeps(finding.rule)
                    else stricter(finding, book.overrides)
                )
                tally.add(Topic.QUARANTINED, stub.source, count=finding.action is Action.QUARANTINED)
                verdicts.append(Verdict(stub.id, stub.splits[0], finding))
            if finding is None or finding.action is Action.NOTED:
                tally.add(Topic.RECORDS, stub.splits[0])
                tally.add(Topic.RECORD_BYTES, stub.splits[0], count=stub.size)
                for name in stub.classes:
                    tally.add(Topic.CLASSES, name)
                looks += [look_of(stub, digest)] if stub.look else []
    return verdicts, looks, tally


def by_band(looks: Iterable[Look], examined: Tally) -> Iterator[tuple[tuple[int, int], list[Look]]]:
    """Sorts looks so that those with a band in common meet, in groups that one worker can hold."""
    comparable = +examined.by(Topic.COMPARABLE)
    groups: dict[tuple[int, int], list[Look]] = defaultdict(list)
    count = 1 + comparable.total() // _LOOKS_PER_GROUP
    for look in looks if len(comparable) > 1 else ():
        for band in range(BANDS):
            groups[band, band_of(look, band) % count].append(look)
    yield from groups.items()


def near_verdict(look: Look, matches: Iterable[tuple[int, Look]]) -> Verdict:
    return Verdict(look.id, look.split, near_duplicate(look, min(matches)[1]))


def check_native_id(native_id: str, holders: Iterable[str]) -> None:
    first, *others = sorted(holders)
    if others or not order.is_source_id(native_id):
        fact = f"and {others[0]} share" if others else "has no whole number as"
        raise DataError(f"{first} {fact} the image id {quoted(native_id)}. Set output.source_id to hash.")


def make_plan(tally: Tally, known: Mapping[str, int], spec: BuildSpec) -> Plan:
    records, sizes = tally.by(Topic.RECORDS), tally.by(Topic.RECORD_BYTES)
    counts = {
        name: order.shard_count(records[name], sizes[name], spec.book.output.shard_size)
        for name in tally.by(Topic.CLAIMED)
    }
    counts[WITHHELD] = 1 + tally.total(Topic.WITHHELD) // _WITHHELD_PER_PART
    present = {key for key, _ in tally.rows(Topic.PRESENT)}
    missing = [(key, count) for key, count in tally.rows(Topic.LISTED_ONLY) if key[:2] not in present]
    keypoints = max(map(int, tally.by(Topic.KEYPOINTS)), default=0)
    if spec.book.output.keypoints and records and not keypoints:
        raise ConfigError("output.keypoints is set, but no object has any. Remove it, or name a source that has them.")
    return Plan(
        # Only a class that is written earns an id, since an id is for ever.
        class_ids=classes.extended(dict(known), tally.by(Topic.CLASSES), spec.book.task),
        part_counts=counts,
        missing_splits=frozenset((source, split) for (source, split, _), _ in missing),
        findings=[
            *(finding for source in spec.sources.values() for finding in source.layout.findings),
            *(
                split_missing(f"the source has nothing for its {counted(count, 'line')}", key[2])
                for key, count in missing
            ),
        ],
        keypoints=keypoints,
        seed=spec.book.output.seed,
    )


def by_part(items: Iterable[_Item], plan: Plan) -> Iterator[tuple[tuple[str, int], _Item]]:
    for item in items:
        if isinstance(item, Verdict):
            name, split = item.sample_id, item.split
        elif isinstance(item, Finding):
            name, split = f"{item.file}:{item.location}", WITHHELD
        elif item.status is Status.QUARANTINED and (item.source, item.split) in plan.missing_splits:
            continue  # One `split-missing` stands for all the lines of its list.
        else:
            name, split = item.id, item.splits[0] if item.status is Status.WRITTEN else WITHHELD
        yield (split, order.shard_index(order.order_key(name, plan.seed), plan.part_counts[split])), item


def settle(group: tuple[tuple[str, int], Iterable[_Item]], plan: Plan) -> Part:
    (split, index), items = group
    samples, findings, verdicts = [], [], defaultdict(list)
    for item in items:
        if isinstance(item, Verdict):
            verdicts[item.sample_id].append(item.finding)
        elif isinstance(item, Finding):
            findings.append(item)
        else:
            samples.append(item)
    samples = [with_findings(one, *sorted(verdicts[one.id])) if one.id in verdicts else one for one in samples]
    samples.sort(key=lambda one: (order.order_key(one.id, plan.seed), one.annotation))
    return Part(Shard(split, index, plan.part_counts[split]), samples, sorted(findings))


def count_part(part: Part) -> Tally:
    tally = Tally()
    for finding in part.findings:
        tally.add_finding(finding)
    for sample in part.samples:
        tally.add(Topic.STATUSES, sample.status.value)
        for finding in sample.findings:
            tally.add_finding(finding)
        for item in sample.kept_objects if sample.status is Status.WRITTEN else ():
            tally.add(Topic.OBJECTS, item.label, part.shard.split)
    if written := part.written:
        sizes = [sample.size for sample in written if sample.size]
        for width, height in (min(sizes), max(sizes)):
            tally.add(Topic.IMAGE_SIZES, part.shard.split, str(height), str(width))
        tally.add(Topic.MOST_OBJECTS, str(max(len(sample.kept_objects) for sample in written)))
    return tally
