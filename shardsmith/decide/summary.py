"""Puts the counts of a build into its summary."""

from collections import Counter, defaultdict

import msgspec

from shardsmith.decide.counts import Totals
from shardsmith.decide.labelled import labelled_classes
from shardsmith.decide.schema import decide_schema
from shardsmith.examine.stage import Examined
from shardsmith.model.samples import Status
from shardsmith.prepare.spec import BuildSpec
from shardsmith.strings.names import by_precedence
from shardsmith.versions.summary import ClassCount, ClassPose, RuleCount, Summary, Work


def with_counts(begun: Summary, spec: BuildSpec, examined: Examined, totals: Totals, rules: list[RuleCount]) -> Summary:
    schema, poses = decide_schema(examined.labels, totals, spec)
    by_split: dict[str, Counter[str]] = defaultdict(Counter)
    by_source: dict[str, Counter[str]] = defaultdict(Counter)
    for (source, name, split), count in totals.objects.items():
        by_split[name][split] += count
        by_source[source][name] += count
    findings, annotations = Counter[str](), Counter[str]()
    for one in rules:
        findings[one.rule] += one.count
    for total in examined.labels.totals:
        annotations[total.source] += total.objects
    counts, splits = totals.by_source, {split: totals.splits[split] for split in by_precedence(totals.splits)[::-1]}
    probed = sum(len(one.probed) for one in spec.sources.values())
    return begun.amended(
        splits={split: one.records for split, one in splits.items()},
        split_digests={split: one.digest for split, one in splits.items()},
        sources=[
            one.amended(
                **{name: counts[name][one.name] for name in ("records", "excluded", "assigned")},
                annotations=annotations[one.name],
                pixel_range=totals.pixel_ranges.get(one.name),
                objects=dict(sorted(by_source[one.name].items())),
                labelled=labelled_classes(one.name, by_source[one.name], schema.class_ids, examined.labels, spec),
            )
            for one in begun.sources
        ],
        shard_prefix=spec.folder.prefix,
        image_sizes={split: one.image_size for split, one in totals.splits.items() if one.image_size},
        max_objects=max((one.most_objects for one in splits.values()), default=0),
        classes=[
            ClassCount(id=number, name=name, objects=dict(sorted(by_split[name].items())))
            for name, number in sorted(schema.class_ids.items(), key=lambda item: item[1])
        ],
        texts={} if schema.task.has_classes else dict(sorted(by_split[""].items())),
        masks=schema.masks,
        keypoints=schema.keypoints,
        poses=[
            ClassPose(label=label, **msgspec.to_builtins(pose))
            for label, pose in sorted(poses.items())
            if label in schema.class_ids
        ],
        oriented=schema.oriented,
        outlines=counts["written_outlines"].total(),
        input_images=examined.listed_images + counts["embedded_images"].total(),
        samples={status.value: totals.statuses[status.value] for status in Status},
        findings=dict(findings),
        rules=rules,
        work=Work(source_files_opened=probed + examined.files_opened),
    )
