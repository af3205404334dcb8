"""The decisions that need the whole dataset: which copies stay, the class ids, and each sample's shard."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from shardsmith.build.spec import BuildSpec
from shardsmith.build.tally import Tally, Topic
from shardsmith.records import order
from shardsmith.rules.duplicates import Stub, judge_copies, stub_of
from shardsmith.rules.registry import with_findings
from shardsmith.rules.selection import split_missing
from shardsmith.samples import Action, Finding, Sample, Status
from shardsmith.versions import classes
from shardsmith.versions.paths import WITHHELD, part_name

_WITHHELD_PER_PART = 50_000


class Plan(Struct, frozen=True):
    class_ids: dict[str, int]
    part_counts: dict[str, int]  # By split, and for the withheld samples.
    missing_splits: frozenset[tuple[str, str]]  # Source and split.
    findings: list[Finding]  # Those that are about no one sample.
    seed: int


class Verdict(NamedTuple):
    """A finding on its way to its sample, which it meets in the shuffle to the shards."""

    sample_id: str
    split: str
    finding: Finding


class Part(NamedTuple):
    """The samples of one shard in their order, or some that are withheld. Each has a part in each manifest."""

    name: str
    split: str
    samples: list[Sample]


def stubs(samples: Iterable[Sample]) -> Iterator[tuple[str, Stub]]:
    """The samples that are fit to be written, by the digest of their image."""
    return ((one.facts.sha256, stub_of(one)) for one in samples if one.status is Status.WRITTEN and one.facts)


def judge_batch(groups: Iterable[Sequence[Stub]]) -> tuple[list[Verdict], Tally]:
    """Applies the rules on copies to each group that shares an image, and counts what remains."""
    verdicts, tally = [], Tally()
    for group in groups:
        is_leak = len({split for stub in group for split in stub.splits}) > 1
        for stub, finding in judge_copies(group):
            for split in stub.splits:
                tally.add(Topic.CLAIMED, split)
                tally.add(Topic.LEAKED, split, count=is_leak)
            if finding:
                verdicts.append(Verdict(stub.id, stub.splits[0], finding))
            if finding is None or finding.action is Action.NOTED:
                tally.add(Topic.RECORDS, stub.splits[0])
                tally.add(Topic.IMAGE_BYTES, stub.splits[0], count=stub.size)
                for name in stub.classes:
                    tally.add(Topic.CLASSES, name)
    return verdicts, tally


def make_plan(tally: Tally, spec: BuildSpec) -> Plan:
    records, sizes = tally.by(Topic.RECORDS), tally.by(Topic.IMAGE_BYTES)
    counts = {
        name: order.shard_count(records[name], sizes[name], spec.output.shard_size) for name in tally.by(Topic.CLAIMED)
    }
    counts[WITHHELD] = 1 + tally.total(Topic.WITHHELD) // _WITHHELD_PER_PART
    present = {key for key, _ in tally.rows(Topic.PRESENT)}
    missing = [(key, count) for key, count in tally.rows(Topic.LISTED_ONLY) if key[:2] not in present]
    return Plan(
        # Only a class that is written earns an id, since an id is for ever.
        class_ids=classes.extended(dict(spec.known_classes), tally.by(Topic.CLASSES), spec.book.task),
        part_counts=counts,
        missing_splits=frozenset((source, split) for (source, split, _), _ in missing),
        findings=[split_missing(split, file, count) for (_, split, file), count in missing],
        seed=spec.output.seed,
    )


def by_part(items: Iterable[Sample | Verdict], plan: Plan) -> Iterator[tuple[tuple[str, int], Sample | Verdict]]:
    for item in items:
        if isinstance(item, Verdict):
            sample_id, split = item.sample_id, item.split
        elif item.status is Status.QUARANTINED and (item.source, item.split) in plan.missing_splits:
            continue  # One `split-missing` stands for all the lines of its list.
        else:
            sample_id, split = item.id, item.splits[0] if item.status is Status.WRITTEN else WITHHELD
        yield (split, order.shard_index(order.order_key(sample_id, plan.seed), plan.part_counts[split])), item


def settle(group: tuple[tuple[str, int], Iterable[Sample | Verdict]], plan: Plan) -> Part:
    (split, index), items = group
    samples, verdicts = [], {}
    for item in items:
        if isinstance(item, Verdict):
            verdicts[item.sample_id] = item.finding
        else:
            samples.append(item)
    samples = [with_findings(one, verdicts[one.id]) if one.id in verdicts else one for one in samples]
    samples.sort(key=lambda one: (order.order_key(one.id, plan.seed), one.annotation))
    return Part(part_name(split, index, plan.part_counts[split]), split, samples)


def count_part(part: Part) -> Tally:
    tally = Tally()
    for sample in part.samples:
        tally.add(Topic.STATUSES, sample.status.value)
        for finding in sample.findings:
            tally.add_finding(finding)
        for item in sample.kept_objects if sample.status is Status.WRITTEN else ():
            tally.add(Topic.OBJECTS, item.label, part.split)
    return tally
