"""The last steps of the build job: shards, indexes, manifests, label maps and the job's result."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

import xxhash

from shardsmith import storage
from shardsmith.files import changed
from shardsmith.images import pixels
from shardsmith.images.fetch import file_of, read_image
from shardsmith.paths import Shard
from shardsmith.pipeline import reuse
from shardsmith.pipeline.class_masks import stored_mask
from shardsmith.pipeline.counts import BuildResult, CheckCounts, CopyCounts, ReadCounts, WriteCounts
from shardsmith.pipeline.plan import Part, Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.records import example, manifest, tfds
from shardsmith.records.manifest import Placement
from shardsmith.samples import CheckedSample, Embedded, File, Pixels, Status
from shardsmith.scratch import save_result
from shardsmith.tasks.base import Schema, StoredImage
from shardsmith.tfrecord import framing, label_maps

_SOURCES_PART = "sources"


def write_part(part: Part, plan: Plan, spec: BuildSpec) -> WriteCounts:
    """Writes a part's shard, if it has records, and its rows of each table."""
    counts, written = _count(part), part.written
    shard_row, placements = _write_shard(part.shard, written, plan, spec, counts) if written else (None, {})
    tables = {
        "samples": [
            manifest.sample_row(
                sample, placements[sample.id] if sample.status is Status.WRITTEN else None, spec.rules.output
            )
            for sample in part.samples
        ],
        "objects": [row for sample in part.samples for row in manifest.object_rows(sample, plan.class_ids)],
        "findings": _finding_rows(part),
        "shards": [shard_row] if shard_row else [],
    }
    for table, rows in tables.items():
        # Every part has these two files, even if they are empty, since readers find a part's objects by its name.
        if rows or table in ("samples", "objects"):
            manifest.write_part(spec.folder, table, part.shard.name, rows)
    return counts


def write_findings(part: Part, spec: BuildSpec) -> WriteCounts:
    """Writes all that a check keeps of a part."""
    manifest.write_part(spec.folder, "findings", part.shard.name, _finding_rows(part))
    return _count(part)


def finish(
    written: WriteCounts, plan: Plan, read: ReadCounts, checked: CheckCounts, copies: CopyCounts, spec: BuildSpec
) -> None:
    """Writes the files that a version has one of, and then the result that the flow waits for."""
    written = WriteCounts.merged([written])  # Beam forbids changing an input.
    written.add_findings(plan.findings)
    rows = [manifest.finding_row(one, None) for one in plan.findings]
    manifest.write_part(spec.folder, "findings", _SOURCES_PART, rows)
    lengths = {
        split: [written.shard_records[split, number] for number in range(plan.part_counts[split])]
        for split in written.shards
    }
    written.shard_records.clear()  # It grows with the dataset, and the flow has no use for it.
    side_files = label_maps.render(plan.class_ids) | tfds.render(spec.folder.prefix, lengths, record_schema(plan, spec))
    for name, content in side_files.items():
        storage.create(spec.folder.file(name), [content])
    save_result(BuildResult(plan.class_ids, plan.keypoints, read, checked, copies, written), spec.scratch)


def record_schema(plan: Plan, spec: BuildSpec) -> Schema:
    output = spec.rules.output
    return Schema(
        spec.rules.task, plan.class_ids, output.masks, plan.keypoints, output.profile == "ssd", output.oriented
    )


def _count(part: Part) -> WriteCounts:
    split, written = part.shard.split, part.written
    counts = WriteCounts(statuses=Counter(sample.status.value for sample in part.samples))
    counts.add_findings([*part.findings, *(finding for sample in part.samples for finding in sample.findings)])
    counts.objects.update((item.label, split) for sample in written for item in sample.kept_objects)
    counts.source_records.update(sample.source for sample in written)
    counts.source_objects.update((sample.source, item.label) for sample in written for item in sample.kept_objects)
    if sizes := [sample.size for sample in written]:
        counts.image_sizes = {(split, height, width) for width, height in (min(sizes), max(sizes))}
        counts.most_objects = {max(len(sample.kept_objects) for sample in written)}
    return counts


def _finding_rows(part: Part) -> list[manifest.Row]:
    rows = [manifest.finding_row(finding, sample.id) for sample in part.samples for finding in sample.findings]
    return rows + [manifest.finding_row(finding, None) for finding in part.findings]


def _write_shard(
    shard: Shard, samples: list[CheckedSample], plan: Plan, spec: BuildSpec, counts: WriteCounts
) -> tuple[manifest.Row, dict[str, Placement]]:
    """Writes a shard and its index. Returns its row of the manifest, and where each record went."""
    schema, output = record_schema(plan, spec), spec.rules.output
    name, recipe = spec.folder.shard_name(shard), example.recipe(samples, schema, output)
    if linked := spec.previous and reuse.link_identical(spec.previous, shard, recipe, spec.folder):
        digest, placements = linked
        counts.shards_reused += 1
    else:
        placements = {}
        images, masks = _images(shard, samples, spec, counts), _class_masks(samples, plan, spec)
        records = (
            (one.id, image, example.serialized(one, image, mask, schema, output))
            for one, image, mask in zip(samples, images, masks, strict=True)
        )
        digest = storage.create(spec.folder.file(name), _shard_bytes(records, name, placements))
    storage.create(spec.folder.index(shard), (b"%d %d\n" % (at.offset, at.length) for at in placements.values()))
    counts.shards[shard.split] += 1
    counts.shard_records[shard.split, shard.number] = len(samples)
    counts.shard_bytes[shard.split] += digest.size
    return (name, shard.split, len(samples), digest.size, digest.xxh3, recipe), placements


def _shard_bytes(
    records: Iterable[tuple[str, StoredImage, bytes]], name: str, placements: dict[str, Placement]
) -> Iterator[bytes]:
    """Streams a shard, and notes in `placements` where each record went."""
    offset = 0
    for sample_id, image, record in records:
        length = framing.HEAD_BYTES + len(record) + framing.TAIL_BYTES
        digest = xxhash.xxh3_128_hexdigest(record)
        placements[sample_id] = Placement(image.format, image.sha256, image.xxh3, digest, name, offset, length)
        offset += length
        yield from framing.framed(record)


def _images(shard: Shard, samples: list[CheckedSample], spec: BuildSpec, counts: WriteCounts) -> Iterator[StoredImage]:
    """Each sample's image: from the current version's shards if it is there, and else from its source."""

    def fetch(batch: reuse.ReadBatch) -> list[tuple[StoredImage, bool]]:
        return [
            (stored, False) if stored else (_from_source(sample, spec), _is_first_read(sample))
            for sample, stored in zip(batch.samples, reuse.stored_images(spec.previous, batch), strict=True)
        ]

    def size(batch: reuse.ReadBatch) -> int:
        return sum(sample.image_bytes for sample in batch.samples)

    def file(batch: reuse.ReadBatch) -> str | None:
        return image.uri if not batch.places and isinstance(image := batch.samples[0].image, File) else None

    batches = reuse.read_batches(spec.previous, shard, samples)
    for fetched in storage.read_ahead(fetch, batches, remote=spec.is_remote, size=size, file=file):
        counts.files_opened += sum(is_opened for _, is_opened in fetched)
        yield from (image for image, _ in fetched)


def _class_masks(samples: list[CheckedSample], plan: Plan, spec: BuildSpec) -> Iterator[bytes]:
    is_remote = spec.is_remote and spec.rules.task.has_class_mask
    return storage.read_ahead(lambda one: stored_mask(one, plan.class_ids, spec), samples, remote=is_remote)


def _is_first_read(sample: CheckedSample) -> bool:
    """True if the image's facts came from the cache. Format detection has already opened any file of records."""
    image = sample.image
    return (
        isinstance(image, File | Embedded) and bool(image.cached_facts) and (isinstance(image, File) or not image.span)
    )


def _from_source(sample: CheckedSample, spec: BuildSpec) -> StoredImage:
    image, facts, size = sample.image, sample.facts, sample.size
    assert image, "Only a sample with an image is written."
    kind = facts.record_format.lower()
    if isinstance(image, Pixels):
        content = pixels.as_png(image)
    else:
        content = read_image(image, spec.sources[sample.source].layout.source.encoding, spec.rules.limits)
        if xxhash.xxh3_128_hexdigest(content) != facts.xxh3:
            raise changed(file_of(image))
        if sample.repair is None:
            return StoredImage(content, kind, *size, facts.sha256, facts.xxh3)
    if sample.repair:
        with pixels.DECODING:
            content = pixels.repaired(content, facts, sample.repair, size)
    return StoredImage(content, kind, *size, hashlib.sha256(content).hexdigest(), xxhash.xxh3_128_hexdigest(content))
