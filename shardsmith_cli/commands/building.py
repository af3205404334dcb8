"""The commands that read a source: `demo`, `init`, `check` and `build`."""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from beam_jobs.options import from_flags
from shardsmith.config.command import Command, running
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.io import storage
from shardsmith_cli.commands import options
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, plain, print_json

if TYPE_CHECKING:
    from shardsmith.config.model import Config

app = typer.Typer()


def _failure_document(error: ShardsmithError) -> dict[str, Any]:
    from shardsmith_cli.building import failure_document

    return failure_document(error)


@command(app, "", _failure_document)
def demo(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to work.")] = "shardsmith-demo",
    no_prefect: options.NoPrefect = False,
    as_json: options.Json = False,
) -> None:
    """Draw a small dataset with typical faults, and build it."""
    from shardsmith.config.load import load_config
    from shardsmith_cli.building import build_and_show
    from shardsmith_cli.demo import draw_dataset

    root = storage.resolve(folder)
    draw_dataset(f"{root}/raw")
    if not as_json:
        faults = "a box that ends at 1.002, a JPEG cut short, a list saved on Windows, and more"
        OUT.print(plain(f"Drew a dataset in {folder}/raw with {faults}."), end="\n\n")
    config = load_config(f"{root}/raw", default_out=f"{root}/shapes")
    build_and_show(config, [], force=False, full=False, tracked=not no_prefect, as_json=as_json)


@command(app, "exports/coco")
def init(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A dataset's folder, archive or file of records.")],
    out: options.OutFlag = None,
    task: options.Task = None,
    source_format: options.Format = None,
    annotations: options.Annotations = None,
    images: options.Images = None,
    settings: options.Settings = None,
    file: Annotated[str, typer.Option("--file", metavar="FILE", help="The config to write.")] = "dataset.yaml",
    as_json: options.Json = False,
) -> None:
    """Write a commented config for a source."""
    from shardsmith.config.load import Flags, load_config
    from shardsmith.prepare.starter import starter

    uri = storage.resolve(file)
    if storage.find(uri):
        raise ConfigError(f"{file} is there already. Remove it, or name another with --file.")
    if source.lower().endswith((".yaml", ".yml")):
        raise ConfigError(f"{source} is a YAML file. Name the dataset's folder.")
    name = storage.resolve(source).rpartition("/")[2].partition(".")[0] or "dataset"
    folder = uri.rpartition("/")[0]
    config = load_config(
        source,
        Flags(out, source_format, annotations or (), images, task=task, overrides=settings or ()),
        default_out=f"{folder}/built/{name}",
    )
    with running(_as_typed(context, config)):
        text, layout = starter(config, folder)
    storage.write(uri, [text.encode()])
    if as_json:
        print_json({"path": uri, "format": layout.source.format, "layout": layout.description, "notes": layout.notes})
        return
    for line in (
        f"Found {layout.description}.",
        *layout.notes,
        f"Wrote {file}. Next: shardsmith check {shlex.quote(file)}",
    ):
        OUT.print(plain(line))


@command(app, "exports/roboflow", _failure_document)
def check(
    context: typer.Context,
    target: options.Target,
    beam_options: options.BeamOptions = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Compare with the current version there.")] = None,
    task: options.Task = None,
    source_format: options.Format = None,
    annotations: options.Annotations = None,
    images: options.Images = None,
    settings: options.Settings = None,
    limit: options.Limit = None,
    allow: options.Allow = None,
    force: options.Force = False,
    redeal: options.Redeal = False,
    show_all: Annotated[bool, typer.Option("--all", help="List every finding, one a line.")] = False,
    as_json: options.Json = False,
) -> str | None:
    """Show the findings and gates of a build, and write nothing."""
    import tempfile

    from shardsmith.config.load import Flags, load_config
    from shardsmith_cli.building import check_and_show

    with tempfile.TemporaryDirectory() as nowhere:
        flags = Flags(
            out,
            source_format,
            annotations or (),
            images,
            None,
            from_flags(beam_options or []),
            task,
            limit,
            settings or (),
        )
        config = load_config(target, flags, default_out=f"{nowhere}/check")
        with running(_as_typed(context, config)):
            return check_and_show(
                config, allow or [], force=force, redeal=redeal, names_out=bool(out), show_all=show_all, as_json=as_json
            )


@command(app, "VOCdevkit --out datasets/voc", _failure_document)
def build(
    context: typer.Context,
    target: options.Target,
    beam_options: options.BeamOptions = None,
    out: options.OutFlag = None,
    task: options.Task = None,
    source_format: options.Format = None,
    annotations: options.Annotations = None,
    images: options.Images = None,
    settings: options.Settings = None,
    runner: options.RunnerName = None,
    limit: options.Limit = None,
    allow: options.Allow = None,
    force: options.Force = False,
    redeal: options.Redeal = False,
    full: Annotated[bool, typer.Option("--full", help="Read every source file, even if nothing has changed.")] = False,
    no_prefect: options.NoPrefect = False,
    as_json: options.Json = False,
) -> None:
    """Build a version of a dataset, verify it and publish it."""
    from shardsmith.config.load import Flags, load_config
    from shardsmith_cli.building import build_and_show

    flags = Flags(
        out,
        source_format,
        annotations or (),
        images,
        runner,
        from_flags(beam_options or []),
        task,
        limit,
        settings or (),
    )
    config = load_config(target, flags)
    with running(_as_typed(context, config)):
        build_and_show(
            config, allow or [], force=force, full=full, redeal=redeal, tracked=not no_prefect, as_json=as_json
        )


def _as_typed(context: typer.Context, config: "Config") -> Command:
    given = {one: context.params[str(one.name)] for one in context.command.params}
    given = {one: value for one, value in given.items() if value and value != one.default}
    target, *beam_options = (value for one, value in given.items() if one.param_type_name == "argument")
    flags = {one.opts[0]: value for one, value in given.items() if one.param_type_name == "option"}
    return Command((str(context.info_name), target), flags, tuple(*beam_options), len(config.sources) == 1)
