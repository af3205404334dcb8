"""The commands `export` and `corrections`. The latter imports what labellers send back from an exported job."""

from datetime import UTC, datetime
from typing import Annotated, Any, get_args

import typer

from beam_jobs.options import from_flags
from shardsmith.config.model import Export, Runner
from shardsmith.config.values import ExportFormat
from shardsmith.errors import ConfigError
from shardsmith.io import storage
from shardsmith.strings.text import counted
from shardsmith.versions.opening import open_build, open_version
from shardsmith_cli.commands import options
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, plain, print_json
from shardsmith_cli.render import near, show_field

app = typer.Typer()

_JOBS = ("cvat", "label-studio")


@command(app, "datasets/voc --format yolo --to exports/voc")
def export(
    out: options.Out,
    export_format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help=f"One of {', '.join((*get_args(ExportFormat), *_JOBS))}.")
    ],
    to: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder, or an earlier export.")],
    beam_options: options.BeamOptions = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split. May be repeated.")] = None,
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Leave out the images.")] = False,
    where: options.Where = None,
    samples: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="For a labelling job: only the samples whose ids are in this file."),
    ] = None,
    runner: options.RunnerName = None,
    as_json: options.Json = False,
) -> None:
    """Write a version in the format of another trainer, or some samples as a job for labellers."""
    if export_format in _JOBS:
        if labels_only or runner or beam_options:
            raise ConfigError(
                "A labelling job has its images, and is written on this machine. Leave out the other options."
            )
        _write_job(out, export_format, storage.resolve(to), (samples, where, split or []), as_json)
        return
    if samples is not None:
        raise ConfigError(f"--samples is for the formats {' and '.join(_JOBS)}. For {export_format}, use --where.")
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
    _show({"to": wanted.to, **marker.model_dump(include={"format", "version", "splits", "notes"})}, as_json)


def _write_job(out: str, tool: str, to: str, choice: tuple[str | None, str | None, list[str]], as_json: bool) -> None:
    from shardsmith.labelling.job import chosen_samples, write_job
    from shardsmith.prepare.exclusions import keys_in

    summary, (file, where, splits) = open_build(out), choice
    named = None if file is None else keys_in(storage.resolve(file), "--samples")
    job = write_job(summary, tool, to, chosen_samples(summary, named, where, splits))
    _show({"to": to, "format": tool, "version": summary.version, **job._asdict()}, as_json)
    if not as_json:
        show_field("Next", "When the labels come back: shardsmith corrections CONFIG --from FOLDER")


def _show(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    splits = ", ".join(f"{count:,} {name}" for name, count in result["splits"].items())
    OUT.print(plain("Exported ", "bold green") + plain(f"version {result['version']} as {result['format']}: {splits}"))
    show_field("Folder", f"{near(result['to'])}/")
    for note in result["notes"]:
        show_field("Note", note, "yellow")


@command(app, "birds.yaml --from returned")
def corrections(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML config that names a file of `corrections`.")],
    folder: Annotated[
        str, typer.Option("--from", metavar="FOLDER", help="What has come back from CVAT or Label Studio.")
    ],
    out: options.OutFlag = None,
    as_json: options.Json = False,
) -> None:
    """Compare what labellers send back with what was sent, and append the differences to the corrections."""
    import msgspec

    from shardsmith.config.load import Flags, load_config
    from shardsmith.labelling.returns import import_returns

    settings = load_config(config, Flags(out=out))
    images, lines, notes = import_returns(settings, storage.resolve(folder))
    if as_json:
        print_json(
            {"file": settings.corrections, "images": images, "added": msgspec.to_builtins(lines), "notes": notes}
        )
        return
    for line in lines:
        OUT.print(plain(f"{line.sample_id}  ") + plain(str(line), "dim"))
    for note in notes:
        show_field("Note", note, "yellow")
    file = near(str(settings.corrections))
    OUT.print(plain(f"Compared {counted(images, 'image')}, and added {counted(len(lines), 'correction')} to {file}."))
