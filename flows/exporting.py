"""Runs an export: for the `export` command, and after a build for the config's `exports`. It needs no Prefect."""

from contextlib import suppress
from datetime import UTC, datetime

from beam_jobs import progress
from beam_jobs.launch import Job
from beam_jobs.options import workers_for
from beam_jobs.request import JobSettings, check_locations
from flows import stages
from shardsmith import paths, storage
from shardsmith.config.model import Config, Export, Runner
from shardsmith.errors import ConfigError, ShardsmithError, without_password
from shardsmith.exports import destination, steps
from shardsmith.exports.base import ExportCounts, ExportSpec
from shardsmith.exports.destination import Marker
from shardsmith.loaders.epochs import check_split
from shardsmith.scratch import read_result
from shardsmith.text import normal_path
from shardsmith.versions.summary import Summary


def check_exports(config: Config) -> None:
    """Refuses a folder that cannot be an export's, before the build begins."""
    for at, export in enumerate(config.exports):
        _check_apart(
            export.to, [*paths.owned_folders(config.out), *config.places, *(one.to for one in config.exports[:at])]
        )
        destination.read_marker(export.to)


def refresh_export(summary: Summary, export: Export, runner: Runner, deadline: datetime) -> str | None:
    """Exports a version unless the folder has it already. Returns a note for the summary."""
    found, wanted = destination.read_marker(export.to), _marker(ExportSpec(summary, export, ""))
    if found and found.amended(notes=[], entries=[]) == wanted:
        return None
    return " ".join(
        [f"Exported as {export.format} to {export.to}.", *run_export(summary, export, runner, deadline).notes]
    )


def run_export(summary: Summary, export: Export, runner: Runner, deadline: datetime) -> Marker:
    schema, now = summary.record_schema, datetime.now(UTC)
    steps.check_task(export.format, schema.task)
    if export.labels_only and export.format == "folders" and schema.task.has_one_label:
        raise ConfigError(
            "A labels-only export cannot use class folders, since an image's folder is its label. "
            "Include the images, or choose huggingface."
        )
    for split in export.splits:
        check_split(summary, split)
    check_locations([summary.folder.uri, export.to], runner)
    _check_apart(export.to, [summary.folder.uri])
    destination.read_marker(export.to)
    name = paths.new_version_id(now)
    spec = ExportSpec(summary, export, destination.staging_folder(export.to, name, now))
    records, size = (
        sum(by_split[split] for split in spec.splits) for by_split in (summary.splits, summary.shard_bytes)
    )
    stages.announce(progress.EXPORT)
    try:
        with Job("export", JobSettings(runner, deadline, summary.name or "", spec.scratch, name)) as job:
            workers = min(workers_for(records, size), len(spec.shards))
            job.run(spec, workers, lambda latest: stages.report_progress(latest._replace(total=records)))
        counts = read_result(ExportCounts, spec.scratch)
        notes = list(steps.exporter(export.format).notes(spec, counts))
        return destination.install(spec, _marker(spec).amended(notes=notes))
    finally:
        with suppress(ShardsmithError):
            storage.remove(spec.staging)


def _marker(spec: ExportSpec) -> Marker:
    return Marker(
        format=spec.export.format,
        dataset=spec.summary.name or "",
        version=str(spec.summary.version),
        path=normal_path(without_password(spec.summary.folder.uri)),
        splits={split: spec.summary.splits[split] for split in spec.splits},
        labels_only=spec.export.labels_only,
    )


def _check_apart(folder: str, others: list[str]) -> None:
    for other in others:
        shorter, longer = sorted((f"{storage.real(uri)}/" for uri in (folder, other)), key=len)
        if longer.startswith(shorter):
            raise ConfigError(f"The export to {folder} would overlap with {other}. Give it a folder of its own.")
