"""The last steps of the build job: shards, indexes, manifests, label maps and the job's result."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec
import xxhash

from shardsmith import storage
from shardsmith.files import changed
from shardsmith.images import pixels
from shardsmith.images.fetch import file_of, read_image
from shardsmith.paths import Shard
from shardsmith.pipeline import reuse
from shardsmith.pipeline.plan import Part, Plan
from shardsmith.pipeline.spec import BuildSpec
from shardsmith.pipeline.tally import Tally, Topic
from shardsmith.records import example, manifest, tfds
from shardsmith.records.example import StoredImage
from shardsmith.records.manifest import Placement
from shardsmith.rules.apply import Rulebook
from shardsmith.samples import File, Pixels, Sample, Status
from shardsmith.tfrecord import framing, label_maps

_SOURCES_PART = "sources"


class BuildResult(msgspec.Struct):
    class_ids: dict[str, int]
    keypoints: int
    tally: Tally


def write_part(part: Part, plan: Plan, spec: BuildSpec) -> Tally:
    """Writes a part's shard, if it has records, and its rows of each table."""
    tally, written = Tally(), part.written
    shard_row, placements = _write_shard(part.shard, written, plan, spec, tally) if written else (None, {})
    tables = {
        "samples": [
            manifest.sample_row(sample, placements[sample.id] if sample.status is Status.WRITTEN else None)
            for sample in part.samples
        ],
        "objects": [row for sample in part.samples for row in manifest.object_rows(sample, plan.class_ids)],
        "findings": _finding_rows(part),
        "shards": [shard_row] if shard_row else [],
    }
    for table, rows in tables.items():
        # An empty part is of use only where a shard needs its twin, or a table would otherwise have no file.
        if rows or table in ("samples", "objects"):
            manifest.write_part(spec.folder, table, part.shard.name, rows)
    return tally


def write_findings(part: Part, spec: BuildSpec) -> None:
    """All that a check keeps of a part."""
    manifest.write_part(spec.folder, "findings", part.shard.name, _finding_rows(part))


def finish(tally: Tally, plan: Plan, spec: BuildSpec) -> None:
    """Writes what there is one of in a version, and then the result that the flow waits for."""
    total = Tally().absorb(tally)
    for finding in plan.findings:
        total.add_finding(finding)
    manifest.write_part(
        spec.folder, "findings", _SOURCES_PART, [manifest.finding_row(one, None) for one in plan.findings]
    )
    lengths = {split: [0] * plan.part_counts[split] for split in total.by(Topic.SHARDS)}
    for (split, number), count in total.counts.pop(Topic.SHARD_RECORDS, {}).items():
        lengths[split][int(number)] = count
    schema = _schema(plan, spec)
    side_files = label_maps.render(plan.class_ids) | tfds.render(spec.folder.prefix, lengths, schema)
    for name, content in side_files.items():
        storage.create(spec.folder.file(name), [content])
    storage.write(_result_file(spec), [msgspec.msgpack.encode(BuildResult(plan.class_ids, plan.keypoints, total))])


def read_result(spec: BuildSpec) -> BuildResult:
    return msgspec.msgpack.decode(storage.read(_result_file(spec)), type=BuildResult)


def _schema(plan: Plan, spec: BuildSpec) -> example.Schema:
    return example.Schema(spec.book.task, plan.class_ids, spec.book.output, plan.keypoints)


def _finding_rows(part: Part) -> list[manifest.Row]:
    rows = [manifest.finding_row(finding, sample.id) for sample in part.samples for finding in sample.findings]
    return rows + [manifest.finding_row(finding, None) for finding in part.findings]


def _result_file(spec: BuildSpec) -> str:
    return f"{spec.scratch}/build-result"


def _write_shard(
    shard: Shard, samples: list[Sample], plan: Plan, spec: BuildSpec, tally: Tally
) -> tuple[manifest.Row, dict[str, Placement]]:
    """Writes a shard and its index. Returns its row of the manifest, and where each record went."""
    schema = _schema(plan, spec)
    name, recipe = spec.folder.shard_name(shard), example.recipe(samples, schema)
    if linked := spec.previous and reuse.link_identical(spec.previous, shard, recipe, spec.folder):
        digest, placements = linked
        tally.add(Topic.REUSED)
    else:
        placements = {}
        records = _shard_bytes(
            zip(samples, _images(shard, samples, spec, tally), strict=True), name, schema, placements
        )
        digest = storage.create(spec.folder.file(name), records)
    storage.create(spec.folder.index(shard), (b"%d %d\n" % (at.offset, at.length) for at in placements.values()))
    tally.add(Topic.SHARDS, shard.split)
    tally.add(Topic.SHARD_RECORDS, shard.split, str(shard.number), count=len(samples))
    tally.add(Topic.SHARD_BYTES, shard.split, count=digest.size)
    return (name, shard.split, len(samples), digest.size, digest.xxh3, recipe), placements


def _shard_bytes(
    records: Iterable[tuple[Sample, StoredImage]], name: str, schema: example.Schema, placements: dict[str, Placement]
) -> Iterator[bytes]:
    """Streams a shard, and notes in `placements` where each record went."""
    offset = 0
    for sample, image in records:
        record = example.serialized(sample, image, schema)
        length = framing.HEAD_BYTES + len(record) + framing.TAIL_BYTES
        digest = xxhash.xxh3_128_hexdigest(record)
        placements[sample.id] = Placement(image.format, image.sha256, image.xxh3, digest, name, offset, length)
        offset += length
        yield from framing.framed(record)


def _images(shard: Shard, samples: list[Sample], spec: BuildSpec, tally: Tally) -> Iterator[StoredImage]:
    """Each sample's image: from the current version's shards if it is there, and else from its source."""

    def fetch(run: reuse.Run) -> list[tuple[StoredImage, bool]]:
        return [
            (stored, False) if stored else (_from_source(sample, spec.book), _is_first_read(sample))
            for sample, stored in zip(run.samples, reuse.stored_images(spec.previous, run), strict=True)
        ]

    def size(run: reuse.Run) -> int:
        return sum(sample.image_bytes for sample in run.samples)

    def file(run: reuse.Run) -> str | None:
        return image.uri if not run.places and isinstance(image := run.samples[0].image, File) else None

    runs = reuse.runs(spec.previous, shard, samples)
    for fetched in storage.read_ahead(fetch, runs, remote=spec.is_remote, size=size, file=file):
        tally.add(Topic.OPENED, count=sum(is_opened for _, is_opened in fetched))
        yield from (image for image, _ in fetched)


def _is_first_read(sample: Sample) -> bool:
    """Whether no earlier step has opened the image's file. Detection opens every file of records."""
    image = sample.image
    return bool(image and not isinstance(image, Pixels) and image.known and (isinstance(image, File) or not image.span))


def _from_source(sample: Sample, book: Rulebook) -> StoredImage:
    image, facts, size = sample.image, sample.facts, sample.size
    if image is None or facts is None or size is None:
        raise AssertionError(f"{sample.id} is to be written, but was never inspected")
    kind = "jpeg" if facts.format == "JPEG" else "png"
    if isinstance(image, Pixels):
        content = pixels.as_png(image)
    else:
        content = read_image(image, book.sources[sample.source].encoding, book.limits)
        if xxhash.xxh3_128_hexdigest(content) != facts.xxh3:
            raise changed(file_of(image))
        if sample.repair is None:
            return StoredImage(content, kind, *size, facts.sha256, facts.xxh3)
        with pixels.DECODING:
            content = pixels.repaired(content, facts, sample.repair)
    return StoredImage(content, kind, *size, hashlib.sha256(content).hexdigest(), xxhash.xxh3_128_hexdigest(content))
