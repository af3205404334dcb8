"""The write stage, and the steps of its job: first each part's files, then the files for the version as a whole."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardsmith.decide.stage import Plan
from shardsmith.io import paths, storage
from shardsmith.io.parquet import table_from
from shardsmith.io.scratch import Job, RunJob, read_result, save_result
from shardsmith.prepare.spec import BuildSpec, check_worker
from shardsmith.records import manifest, tfds, verification
from shardsmith.report.material import Figures
from shardsmith.tfrecord import label_maps
from shardsmith.versions.summary import Summary, Work
from shardsmith.write.figures import figures_of
from shardsmith.write.illustrate import Illustrator
from shardsmith.write.part import Part
from shardsmith.write.shard_writer import ShardWriter
from shardsmith.write.spec import WriteResult, WriteSpec, Written

_FAULTS_PART = "sources"


def write(plan: Plan, spec: BuildSpec, decided: Summary, run: RunJob) -> Summary:
    """Writes a version, or only the manifests and the pictures of a refused build. Returns the new summary."""
    size = plan.shards.changed_bytes if plan.has_shards else 0
    rows = plan.shards.decisions.rows
    run(Job("write", WriteSpec(spec, plan), rows, size, effort=plan.shards.changed.rows + rows // 4))
    result = read_result(WriteResult, spec.scratch)
    splits = list(decided.splits) if plan.has_shards else []
    opened = decided.work.source_files_opened + result.work.pop("source_files_opened")
    return decided.amended(
        version=spec.version,
        path=spec.folder.uri,
        shards={split: result.shards[split] for split in splits},
        shard_groups={split: plan.shards.groups[split] for split in splits},
        shard_bytes={split: result.shard_bytes[split] for split in splits},
        content_digest=result.content_digest,
        work=Work(source_files_opened=opened, **result.work),
    )


def write_part(page: int, sent: Iterable[tuple[str, int, bytes]], spec: WriteSpec) -> tuple[Written, Figures]:
    """Writes a part's shard, if it has records, and its rows of each table."""
    check_worker(spec.build)
    part, counts, folder = Part(page, sent, spec), Written(), spec.build.folder
    for stem in {part.shard.name, folder.stem(part.shard)}:  # Markers for `gc`, in case the build is killed.
        storage.write(f"{paths.begun_shards(spec.build.scratch)}/{stem}", [])
    placements = None
    if spec.plan.has_shards and pc.any(part.is_written).as_py():
        row, placements = ShardWriter(part, counts).write()
        manifest.write_part(folder, "shards", part.shard.name, table_from(manifest.SCHEMAS["shards"], [row]))
    tables = part.tables(placements)
    for name, table in tables.items():
        # Every part has its files of samples and objects, since readers find a part's objects by its name.
        if len(table) or name != "findings":
            manifest.write_part(folder, name, part.shard.name, table)
    return counts, figures_of(tables["samples"], tables["objects"])


def merged(results: Iterable[tuple[Written, Figures]]) -> tuple[Written, Figures]:
    counts, figures = Written(), Figures()
    for one in results:
        counts.absorb(one[0])
        figures.absorb(one[1])
    return counts, figures


def finish(totals: tuple[Written, Figures], spec: WriteSpec) -> None:
    """The job's last step: writes the files for the version as a whole, and saves the `WriteResult` for the flow.

    Those files are the findings that belong to no sample and, unless the build is refused, the verification table, the
    label maps and TFDS's files. It also makes the report's pictures.
    """
    (written, figures), (build, plan) = totals, spec
    faults = [manifest.SCHEMAS["findings"].empty_table(), *map(plan.faults.page, plan.faults.numbers())]
    manifest.write_part(build.folder, "findings", _FAULTS_PART, pa.concat_tables(faults))
    if plan.has_shards:
        earlier = verification.load(build.previous.folder) if build.previous else {}
        verification.save(build.folder, verification.last_reads(written.origins, earlier))
        lengths = {
            split: [written.shard_records[split, number] for number in range(sum(plan.shards.groups[split]))]
            for split in written.shards
        }
        side_files = label_maps.render(plan.schema.class_ids) if plan.schema.task.has_classes else {}
        side_files |= tfds.render(build.folder.prefix, lengths, plan.schema)
        for name, content in side_files.items():
            storage.create(build.folder.file(name), [content])
    work = {
        "source_files_opened": written.files_opened + Illustrator(spec).save_content(figures),
        "shards_written": written.shards.total() - written.shards_reused,
        "shards_reused": written.shards_reused,
    }
    digest = manifest.content_digest(written.record_digests) if plan.has_shards else ""
    save_result(WriteResult(work, dict(written.shards), dict(written.shard_bytes), digest), build.scratch)
