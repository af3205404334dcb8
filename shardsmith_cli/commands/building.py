"""The commands that read a source: `demo`, `init`, `check` and `build`."""

from typing import Annotated

import typer

from shardsmith.errors import ConfigError
from shardsmith_cli.commands.options import (
    Allow,
    Annotations,
    BeamOptions,
    Force,
    Format,
    Images,
    Json,
    NoPrefect,
    OutFlag,
    Target,
    Verbose,
)
from shardsmith_cli.console import OUT, plain, print_json, refuse, reporting

app = typer.Typer()


@app.command(epilog="Example: shardsmith demo")
def demo(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to work.")] = "shardsmith-demo",
    no_prefect: NoPrefect = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Draw a small dataset with typical faults, and build it."""
    from shardsmith import storage
    from shardsmith.config.load import load_config
    from shardsmith_cli.building import build_and_show, failure_document
    from shardsmith_cli.demo import draw_dataset

    with reporting(verbose, as_json, failure_document):
        root = storage.resolve(folder)
        draw_dataset(f"{root}/raw")
        if not as_json:
            faults = "a box that ends at 1.002, a JPEG cut short, a list saved on Windows, and more"
            OUT.print(plain(f"Drew a dataset in {folder}/raw with {faults}.\n"))
        config = load_config(f"{root}/raw", default_out=f"{root}/shapes")
        build_and_show(config, [], force=False, full=False, tracked=not no_prefect, as_json=as_json)


@app.command(epilog="Example: shardsmith init exports/coco")
def init(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A dataset's folder, archive or file of records.")],
    out: OutFlag = None,
    source_format: Format = None,
    annotations: Annotations = None,
    images: Images = None,
    file: Annotated[str, typer.Option("--file", metavar="FILE", help="The config to write.")] = "dataset.yaml",
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write a commented config for a source."""
    import shlex

    from shardsmith import storage
    from shardsmith.config.load import Flags, load_config
    from shardsmith.pipeline.starter import starter

    with reporting(verbose, as_json):
        uri = storage.resolve(file)
        if storage.find(uri):
            raise ConfigError(f"{file} is there already. Remove it, or name another with --file.")
        if source.lower().endswith((".yaml", ".yml")):
            raise ConfigError(f"{source} is a YAML file. Name the dataset's folder.")
        name = storage.resolve(source).rpartition("/")[2].partition(".")[0] or "dataset"
        folder = uri.rpartition("/")[0]
        config = load_config(
            source, Flags(out, source_format, annotations or (), images), default_out=f"{folder}/built/{name}"
        )
        text, layout = starter(config, folder)
        storage.write(uri, [text.encode()])
        if as_json:
            print_json(
                {"path": uri, "format": layout.source.format, "layout": layout.description, "notes": layout.notes}
            )
            return
        for line in (
            f"Found {layout.description}.",
            *layout.notes,
            f"Wrote {file}. Next: shardsmith check {shlex.quote(file)}",
        ):
            OUT.print(plain(line))


@app.command(epilog="Example: shardsmith check exports/roboflow")
def check(
    target: Target,
    beam_options: BeamOptions = None,
    source_format: Format = None,
    annotations: Annotations = None,
    images: Images = None,
    allow: Allow = None,
    force: Force = False,
    show_all: Annotated[bool, typer.Option("--all", help="List every finding, one a line.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show the findings and gates of a build, and write nothing."""
    import tempfile

    from beam_jobs.options import from_flags
    from shardsmith.config.load import Flags, load_config
    from shardsmith.pipeline import gates
    from shardsmith_cli.building import check_and_show, failure_document

    with reporting(verbose, as_json, failure_document), tempfile.TemporaryDirectory() as nowhere:
        flags = Flags(None, source_format, annotations or (), images, None, from_flags(beam_options or []))
        config = load_config(target, flags, default_out=f"{nowhere}/check")
        refusal = check_and_show(config, gates.NAMES if force else allow or [], show_all=show_all, as_json=as_json)
    refuse(refusal)


@app.command(epilog="Example: shardsmith build VOCdevkit --out datasets/voc")
def build(
    target: Target,
    beam_options: BeamOptions = None,
    out: OutFlag = None,
    source_format: Format = None,
    annotations: Annotations = None,
    images: Images = None,
    runner: Annotated[
        str | None, typer.Option(metavar="NAME", help="direct (this machine), spark or dataflow.")
    ] = None,
    allow: Allow = None,
    force: Force = False,
    full: Annotated[bool, typer.Option("--full", help="Read every source file, even if nothing has changed.")] = False,
    no_prefect: NoPrefect = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a version of a dataset, verify it and publish it."""
    from beam_jobs.options import from_flags
    from shardsmith.config.load import Flags, load_config
    from shardsmith_cli.building import build_and_show, failure_document

    with reporting(verbose, as_json, failure_document):
        flags = Flags(out, source_format, annotations or (), images, runner, from_flags(beam_options or []))
        build_and_show(
            load_config(target, flags), allow or [], force=force, full=full, tracked=not no_prefect, as_json=as_json
        )
