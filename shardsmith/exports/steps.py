"""The export job's work on one shard, and the files through which the job gets its tasks and returns its results."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from msgspec import msgpack

from shardsmith.errors import DamagedFileError
from shardsmith.exports.base import Context, ExportedFile, ExportSpec, Fields, Item
from shardsmith.exports.file_list import FileGroup
from shardsmith.exports.formats import exporter
from shardsmith.exports.plan import Task
from shardsmith.io import storage
from shardsmith.io.parquet import rows_in
from shardsmith.io.paths import Shard
from shardsmith.model.samples import FLAGS
from shardsmith.records import damage, manifest, outlines
from shardsmith.records.lookup import records_at


@dataclass(frozen=True)
class JobSpec:
    spec: ExportSpec
    staging: str  # This run's own folder. The job writes nowhere else.
    shards: list[Shard]  # Those that have tasks.

    @property
    def staged_files(self) -> str:
        return f"{self.staging}/files"


def save_tasks(job: JobSpec, tasks: Mapping[Shard, list[Task]]) -> None:
    files = ((shard.name, [msgpack.encode(tasks[shard])]) for shard in job.shards)
    list(storage.write_all(f"{job.staging}/tasks", files))


def read_results(job: JobSpec) -> Iterator[FileGroup]:
    uris = (f"{job.staging}/results/{shard.name}" for shard in job.shards)
    for content in storage.read_ahead(storage.read, uris, remote=not storage.is_local(job.staging)):
        yield from msgpack.decode(content, type=list[FileGroup])


def export_shard(shard: Shard, job: JobSpec) -> int:
    """Stages the files of a shard's tasks, except those that the export has already. Returns the records read."""
    spec, tasks = job.spec, msgpack.decode(storage.read(f"{job.staging}/tasks/{shard.name}"), type=list[Task])
    places = [(one.offset, one.length, one.record_xxh3) for task in tasks for one in task.records]
    records = records_at(spec.summary.folder.shard(shard), places)
    contexts, paths = [Context(task.earlier) for task in tasks], [list[str]() for _ in tasks]
    digests: dict[str, str] = {}
    stored = {} if exporter(spec.export.format).PACKS_SHARDS else _outlines(shard, tasks, spec)
    own_fields, label_fields = (_fields(shard, table, spec) for table in ("samples", "objects"))

    def items(task: Task, context: Context) -> Iterator[Item]:
        for record, values in zip(task.records, records, strict=False):
            context.counts.update(flag for flag in FLAGS for value in values.get(f"image/object/{flag}", ()) if value)
            own = [outlines.decoded(text) if text else None for text in stored.get(record.sample_id, ())]
            fields = next(iter(own_fields.get(record.sample_id, ())), {})
            yield Item(values, spec.schema, record.stem, own, fields, label_fields.get(record.sample_id, ()))

    def changed_files() -> Iterator[ExportedFile]:
        for task, context, own in zip(tasks, contexts, paths, strict=True):
            for name, chunks in exporter(spec.export.format).files(shard, items(task, context), spec, context):
                own.append(name)
                earlier = task.earlier.get(name)
                if earlier and isinstance(chunks, list) and xxhash.xxh3_128_hexdigest(b"".join(chunks)) == earlier.xxh3:
                    digests[name] = earlier.xxh3
                else:
                    yield name, chunks

    for name, digest in storage.write_all(job.staged_files, changed_files()):
        digests[name] = digest.xxh3
    groups = [
        FileGroup(
            task.recipe,
            {name: digests[name] for name in own},
            [(one.sample_id, one.source_sha256) for one in task.records],
            counts=dict(context.counts),
            labels=context.labels,
        )
        for task, context, own in zip(tasks, contexts, paths, strict=True)
    ]
    storage.write(f"{job.staging}/results/{shard.name}", [msgpack.encode(groups)])
    return len(places)


def _fields(shard: Shard, table: str, spec: ExportSpec) -> dict[str, list[Fields]]:
    """For each record of a shard, its own fields or those of its objects in their order."""
    found: dict[str, list[Fields]] = defaultdict(list)
    if spec.summary.field_types(table):
        marks = "dropped" if table == "objects" else "offset"
        rows = manifest.read_part(spec.summary.folder, table, shard.name, ["sample_id", "fields", marks])
        rows = rows.filter(pc.invert(rows[marks]) if table == "objects" else rows[marks].is_valid())
        for sample_id, fields, _ in rows_in(rows):
            found[sample_id].append(
                {name: one for name, one in fields.items() if one not in (None, math.inf, -math.inf)}
            )
    return found


def _outlines(shard: Shard, tasks: list[Task], spec: ExportSpec) -> dict[str, list[str | None]]:
    """For each of the tasks' samples that has outlines, those of its written objects in their order."""
    found: dict[str, list[str | None]] = defaultdict(list)
    if wanted := [one.sample_id for task in tasks for one in task.records if one.outlines_xxh3]:
        table = manifest.read_part(spec.summary.folder, "objects", shard.name, ["sample_id", "dropped", "outline"])
        for sample_id, is_dropped, text in rows_in(table.filter(pc.is_in(table["sample_id"], pa.array(wanted)))):
            found[sample_id] += [] if is_dropped else [text]
        if len(found) < len(wanted):
            part = spec.summary.folder.table_part("objects", shard.name)
            raise DamagedFileError(f"{part} lacks the objects of some records. {damage.report(part)}")
    return found
