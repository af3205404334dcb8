"""The steps of the export job: finds the names that collide, writes each shard's files, and then the last files."""

from collections.abc import Container, Iterable, Iterator
from importlib import import_module
from typing import Protocol, cast, get_args

from shardsmith import storage
from shardsmith.config.values import ExportFormat
from shardsmith.errors import ConfigError, DataError
from shardsmith.exports import file_names
from shardsmith.exports.base import ExportCounts, ExportedFile, ExportSpec, Item
from shardsmith.paths import Shard
from shardsmith.records import manifest
from shardsmith.records.lookup import read_records
from shardsmith.samples import FLAGS, Status
from shardsmith.scratch import save_result
from shardsmith.tasks.base import Task


class Exporter(Protocol):
    """What the module of a format has. Its name is in `config.values.ExportFormat`."""

    def takes(self, task: Task) -> bool: ...

    def shard_files(
        self, shard: Shard, items: Iterable[Item], spec: ExportSpec, counts: ExportCounts
    ) -> Iterator[ExportedFile]: ...

    def last_files(self, spec: ExportSpec) -> Iterator[ExportedFile]:
        """The files that a reader opens first."""

    def notes(self, spec: ExportSpec, counts: ExportCounts) -> Iterator[str]:
        """What the format could not hold."""


def exporter(name: ExportFormat) -> Exporter:
    return cast(Exporter, import_module(f"shardsmith.exports.{name}"))


def check_task(name: ExportFormat, task: Task) -> None:
    if not exporter(name).takes(task):
        others = ", ".join(other for other in get_args(ExportFormat) if exporter(other).takes(task))
        raise ConfigError(f"The export format {name} cannot hold a {task.name} dataset. Choose from {others}.")


def wanted_names(shard: Shard, spec: ExportSpec) -> Iterator[tuple[str, None]]:
    for row in manifest.read_rows(spec.summary.folder, "samples", shard.name, ["filename", "status"]):
        if row["status"] == Status.WRITTEN:
            yield _name_key(shard, file_names.stem_for(row["filename"])), None


def export_shard(shard: Shard, colliding: Container[str], spec: ExportSpec) -> ExportCounts:
    counts, schema = ExportCounts(), spec.summary.record_schema

    def items() -> Iterator[Item]:
        for values in read_records(spec.summary.folder.shard(shard)):
            stem = file_names.stem_for(values["image/filename"][0].decode())
            stem += f"-{int(values['image/source_id'][0])}" * (_name_key(shard, stem) in colliding)
            counts.records += 1
            counts.flags.update({flag: sum(values.get(f"image/object/{flag}", ())) for flag in FLAGS})
            yield Item(values, schema, stem)

    storage.write_all(spec.staging, exporter(spec.export.format).shard_files(shard, items(), spec, counts))
    return counts


def finish(counts: ExportCounts, spec: ExportSpec) -> None:
    if counts.records != (expected := sum(spec.summary.splits[split] for split in spec.splits)):
        raise DataError(
            f"The shards hold {counts.records:,} records, not {expected:,}. Run `shardsmith validate` on the version."
        )
    storage.write_all(spec.staging, exporter(spec.export.format).last_files(spec))
    save_result(counts, spec.scratch)


def _name_key(shard: Shard, stem: str) -> str:
    return f"{shard.split}/{file_names.comparable(stem)}"
