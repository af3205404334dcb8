"""The `export` command."""

from datetime import UTC, datetime
from typing import Annotated, get_args

import typer

from beam_jobs.options import from_flags
from shardsmith.config.model import Export, Runner
from shardsmith.config.values import ExportFormat
from shardsmith.io import storage
from shardsmith.versions.opening import open_version
from shardsmith_cli.commands import options
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, plain, print_json
from shardsmith_cli.render import near

app = typer.Typer()


@command(app, "datasets/voc --format yolo --to exports/voc")
def export(
    out: options.Out,
    export_format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help=f"One of {', '.join(get_args(ExportFormat))}.")
    ],
    to: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder, or an earlier export.")],
    beam_options: options.BeamOptions = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. May be repeated.")] = None,
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Leave out the images.")] = False,
    where: options.Where = None,
    runner: options.RunnerName = None,
    as_json: options.Json = False,
) -> None:
    """Write a version in the format of another trainer."""
    from flows import exporting, stages
    from flows.sequence import with_retries
    from shardsmith.config.load import section_from
    from shardsmith_cli.progress import progress_display

    wanted = section_from(
        Export, format=export_format, to=storage.resolve(to), splits=split, labels_only=labels_only, where=where
    )
    chosen = section_from(Runner, name=runner, options=from_flags(beam_options or []))
    summary = with_retries(open_version)(out)
    with progress_display() as watcher, stages.watching(watcher):
        marker, _ = with_retries(exporting.run_export)(summary, wanted, chosen, datetime.now(UTC) + chosen.timeout)
    if as_json:
        print_json({"to": wanted.to, **marker.model_dump(include={"format", "version", "splits", "notes"})})
        return
    splits = ", ".join(f"{count:,} {name}" for name, count in marker.splits.items())
    OUT.print(plain("Exported ", "bold green") + plain(f"version {marker.version} as {marker.format}: {splits}"))
    OUT.print(plain(f"{'Folder':<10}", "bold") + plain(f"{near(wanted.to)}/"))
    for note in marker.notes:
        OUT.print(plain(f"{'Note':<10}", "yellow") + plain(note))
