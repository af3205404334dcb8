"""The last steps of the build job: shards, indexes, manifests, label maps and the job's result."""

import hashlib
from collections.abc import Iterator

import msgspec
import xxhash

from shardsmith import storage
from shardsmith.build.plan import Part, Plan
from shardsmith.build.spec import BuildSpec
from shardsmith.build.tally import Tally, Topic
from shardsmith.images import pixels
from shardsmith.images.fetch import file_of, read_image
from shardsmith.records import example, framing, label_maps, manifest
from shardsmith.records.example import StoredImage
from shardsmith.records.manifest import Placement
from shardsmith.rules.apply import Rulebook
from shardsmith.samples import Pixels, Sample, Status
from shardsmith.sources.listing import changed
from shardsmith.versions.paths import shard_name

_SOURCES_PART = "sources"


class BuildResult(msgspec.Struct):
    class_ids: dict[str, int]
    keypoints: int
    tally: Tally


def write_part(part: Part, plan: Plan, spec: BuildSpec) -> Tally:
    """Writes a part's shard, if it has records, and its rows of each table."""
    tally, folder = Tally(), spec.folder
    written = [sample for sample in part.samples if sample.status is Status.WRITTEN]
    placements: dict[str, Placement] = {}
    shards = []
    if written:
        shard = shard_name(part.name)
        digest = storage.create(folder.file(shard), _shard_bytes(written, shard, plan, spec, placements))
        storage.create(folder.index(part.name), (b"%d %d\n" % (at.offset, at.length) for at in placements.values()))
        shards.append((shard, part.split, len(written), digest.size, digest.xxh3))
        tally.add(Topic.SHARDS, part.split)
        tally.add(Topic.SHARD_BYTES, part.split, count=digest.size)
    tables = {
        "samples": [
            manifest.sample_row(sample, placements[sample.id] if sample.status is Status.WRITTEN else None)
            for sample in part.samples
        ],
        "objects": [row for sample in part.samples for row in manifest.object_rows(sample, plan.class_ids)],
        "findings": _finding_rows(part),
        "shards": shards,
    }
    for table, rows in tables.items():
        # An empty part is of use only where a shard needs its twin, or a table would otherwise have no file.
        if rows or table in ("samples", "objects"):
            manifest.write_part(folder, table, part.name, rows)
    return tally


def write_findings(part: Part, spec: BuildSpec) -> None:
    """All that a check keeps of a part."""
    manifest.write_part(spec.folder, "findings", part.name, _finding_rows(part))


def finish(tally: Tally, plan: Plan, spec: BuildSpec) -> None:
    """Writes what there is one of in a version, and then the result that the flow waits for."""
    total = Tally().absorb(tally)
    for finding in plan.findings:
        total.add_finding(finding)
    manifest.write_part(
        spec.folder, "findings", _SOURCES_PART, [manifest.finding_row(one, None) for one in plan.findings]
    )
    for name, content in label_maps.render(plan.class_ids).items():
        storage.create(spec.folder.file(name), [content])
    storage.write(_result_file(spec), [msgspec.msgpack.encode(BuildResult(plan.class_ids, plan.keypoints, total))])


def read_result(spec: BuildSpec) -> BuildResult:
    return msgspec.msgpack.decode(storage.read(_result_file(spec)), type=BuildResult)


def _finding_rows(part: Part) -> list[manifest.Row]:
    rows = [manifest.finding_row(finding, sample.id) for sample in part.samples for finding in sample.findings]
    return rows + [manifest.finding_row(finding, None) for finding in part.findings]


def _result_file(spec: BuildSpec) -> str:
    return f"{spec.scratch}/build-result"


def _shard_bytes(
    samples: list[Sample], shard: str, plan: Plan, spec: BuildSpec, placements: dict[str, Placement]
) -> Iterator[bytes]:
    """Streams a shard, and notes in `placements` where each record went."""
    files = (file_of(one.image) for one in samples if one.image and not isinstance(one.image, Pixels))
    remote = any(not storage.is_local(file.uri) for file in files)
    schema, offset = example.Schema(spec.book.task, plan.class_ids, spec.book.output, plan.keypoints), 0
    images = storage.read_ahead(lambda sample: _stored_image(sample, spec.book), samples, remote=remote)
    for sample, image in zip(samples, images, strict=True):
        record = example.serialized(sample, image, schema)
        length = framing.HEAD_BYTES + len(record) + framing.TAIL_BYTES
        digest = xxhash.xxh3_128_hexdigest(record)
        placements[sample.id] = Placement(image.format, image.sha256, image.xxh3, digest, shard, offset, length)
        offset += length
        yield from framing.framed(record)


def _stored_image(sample: Sample, book: Rulebook) -> StoredImage:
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
        content = pixels.repaired(content, facts, sample.repair)
    return StoredImage(content, kind, *size, hashlib.sha256(content).hexdigest(), xxhash.xxh3_128_hexdigest(content))
