"""Runs an export: for the `export` command, and after a build for the config's `exports`. It needs no Prefect."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from beam_jobs import progress
from beam_jobs.launch import JobProcess
from beam_jobs.options import workers_for
from beam_jobs.request import JobSettings, check_locations
from flows import stages
from shardsmith.config.model import Config, Export, Runner
from shardsmith.errors import ShardsmithError, TransientStorageError
from shardsmith.exports import file_list, known, plan, steps, unlisted
from shardsmith.exports.base import ExportSpec
from shardsmith.exports.file_list import FileGroup
from shardsmith.exports.formats import check_task
from shardsmith.exports.install import install
from shardsmith.exports.lock import locked
from shardsmith.exports.marker import (
    STATE,
    Marker,
    abandoned_folders,
    check_apart,
    check_folder,
    read_marker,
    staging_root,
)
from shardsmith.exports.steps import JobSpec
from shardsmith.io import paths, storage
from shardsmith.loaders.epochs import check_split
from shardsmith.versions.catalog import read_catalog
from shardsmith.versions.opening import open_version, output_of, summary_if_any
from shardsmith.versions.summary import Summary


def check_exports(config: Config) -> None:
    """Refuses a folder that cannot be an export's, before the build begins."""
    for at, export in enumerate(config.exports):
        check_apart(
            export.to, [*paths.owned_folders(config.out), *config.places, *(one.to for one in config.exports[:at])]
        )
        check_folder(export.to)


def refresh_export(summary: Summary, export: Export, runner: Runner, deadline: datetime) -> str | None:
    """Exports a version unless the folder has it already, whole. Returns a note for the summary."""
    marker, has_worked = run_export(summary, export, runner, deadline, is_configured=True)
    return " ".join([f"Exported as {export.format} to {export.to}.", *marker.notes]) if has_worked else None


def restore_exports(out: str) -> tuple[list[str], list[str]]:
    """After a rollback, gives the configured exports the current version. Returns their folders, and any faults."""
    restored, faults, catalog = [], [], read_catalog(out)
    versions = [catalog.current, catalog.hold.rolled_back_from if catalog.hold else None]
    summaries = filter(None, (summary_if_any(out, version) for version in versions))
    named = {storage.real(export["to"]) for one in summaries for export in one.config.get("exports", ())}
    for folder in (folder for folder, one in known.known_exports(out, catalog).items() if one.configured):
        try:
            # A folder that the config named only long ago, or that is another output's by now, is left alone.
            marker = read_marker(folder)
            if marker and marker.version in (catalog.ids if folder in named else versions):
                export_again(out, folder, marker)
                restored.append(folder)
        except ShardsmithError as error:
            faults.append(f"The export in {folder} was not rolled back, and the next build tries that again. {error}")
    return restored, faults


def export_again(out: str, folder: str, marker: Marker) -> Summary:
    """Exports the current version with the settings of the folder's last export. Returns that version."""
    current, former, runner = open_version(out), summary_if_any(out, marker.version), Runner()
    splits = [split for split in marker.splits if split in current.splits] or list(marker.splits)
    had_all = former is not None and former.splits.keys() == marker.splits.keys()
    export = Export(
        format=marker.format,
        to=folder,
        splits=[] if had_all else splits,
        labels_only=marker.labels_only,
        where=marker.where,
    )
    run_export(current, export, runner, datetime.now(UTC) + runner.timeout)
    return current


def run_export(
    summary: Summary, export: Export, runner: Runner, deadline: datetime, *, is_configured: bool = False
) -> tuple[Marker, bool]:
    """Exports a version. Returns the export's marker, with notes for the user, and whether anything was done."""
    check_task(export, summary.record_schema.task)
    for split in export.splits:
        check_split(summary, split)
    check_locations([summary.folder.uri, export.to], runner)
    (spec, passing), folder = plan.filtered(ExportSpec(summary, export)), export.to
    check_apart(folder, [summary.folder.uri, *(paths.owned_folders(out) if (out := output_of(summary)) else ())])
    check_folder(folder)
    known.remember(spec, is_configured)
    if marker := _up_to_date(spec):
        return marker, False
    with locked(folder) as check_lock:
        storage.remove(staging_root(folder))
        try:
            return _update(spec, passing, runner, deadline, check_lock), True
        finally:
            with suppress(ShardsmithError):
                check_lock()
                storage.remove(staging_root(folder))


def _up_to_date(spec: ExportSpec) -> Marker | None:
    """The folder's marker, if the folder holds this very export and none of its files has been touched."""
    folder, marker = spec.export.to, read_marker(spec.export.to)
    if not marker or marker.amended(notes=[]) != Marker.of(spec) or storage.is_folder(staging_root(folder)):
        return None
    listed = file_list.load(folder)
    if (
        not listed
        or listed.in_doubt
        or [group.recipe for group in listed.groups if group.is_index] != [plan.index_recipe(spec)]
    ):
        return None
    found = {name: entry and entry.fingerprint for name, entry in storage.look_up(folder, listed.files).items()}
    return marker if found == {name: one.fingerprint for name, one in listed.files.items()} else None


def _update(
    spec: ExportSpec, passing: set[str] | None, runner: Runner, deadline: datetime, check_lock: Callable[[], None]
) -> Marker:
    folder, name = spec.export.to, paths.new_version_id(datetime.now(UTC))
    stages.announce(progress.EXPORT)
    listed, lost = unlisted.list_of(folder, spec.summary.folder.out)
    listed = file_list.surveyed(folder, listed)
    planned = plan.make_plan(spec, listed, passing)
    job = JobSpec(planned.spec, f"{staging_root(folder)}/{name}", list(planned.tasks))
    settings = JobSettings(runner, deadline, spec.summary.name or "", f"{folder}/{STATE}", name)
    made = _run_job(job, planned, settings) if planned.tasks else []
    notes = [
        f"An export of release 0.2 was killed and left {other}. Take any files of yours out of it, then delete it."
        for other in abandoned_folders(folder)
    ]
    if lost:  # The file list is lost. A file with exactly the content that the job made counts as the export's.
        listed = replace(listed, groups=[*listed.groups, *made])
    latest = file_list.surveyed(folder, listed) if made else listed  # The job may have taken hours.
    if any(name not in latest.files or latest.files[name].xxh3 != one.xxh3 for name, one in listed.files.items()):
        raise TransientStorageError(f"Files in {folder} were changed while it was exported to. Export again.")
    marker = install(job, planned, made, latest, check_lock)
    return marker.amended(notes=[*marker.notes, *notes, *filter(None, [latest.doubt])])


def _run_job(job: JobSpec, planned: plan.Plan, settings: JobSettings) -> list[FileGroup]:
    lengths = [one.length for tasks in planned.tasks.values() for task in tasks for one in task.records]
    with JobProcess(settings, "export") as running:
        steps.save_tasks(job, planned.tasks)
        workers = min(workers_for(len(lengths), sum(lengths)), len(job.shards))
        running.run("export", job, workers, lambda latest: stages.report_progress(latest._replace(total=len(lengths))))
    return list(steps.read_results(job))
