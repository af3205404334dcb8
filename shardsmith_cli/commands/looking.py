"""The commands that look at one version: `info`, `path` and `report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from shardsmith import storage
from shardsmith.errors import ConfigError
from shardsmith.loaders.epochs import check_split
from shardsmith.versions.opening import open_build, open_version
from shardsmith_cli.commands.options import Json, Out
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import print_json
from shardsmith_cli.render import batches, show_info

app = typer.Typer()


@command(app, "datasets/voc --batch-size 32")
def info(
    out: Out,
    batch_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Also show each split's steps and remainder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a version's splits, classes and counts."""
    summary = open_version(out)
    if as_json:
        print_json(summary.model_dump(mode="json") | ({"batches": batches(summary, batch_size)} if batch_size else {}))
    else:
        show_info(summary, batch_size)


@command(app, "datasets/voc --split train")
def path(
    out: Out,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Print the pattern of this split's shards.")] = None,
    as_json: Json = False,
) -> None:
    """Print a version's folder, or the pattern of a split's shards."""
    summary = open_version(out)
    if split is not None:
        check_split(summary, split)
    _print_path(summary.version, summary.folder.shard_pattern(split) if split else summary.folder.uri, as_json)


@command(app, "datasets/voc --open")
def report(
    out: Out,
    in_browser: Annotated[bool, typer.Option("--open", help="Also show it in a browser.")] = False,
    as_json: Json = False,
) -> None:
    """Print where the HTML report of a version or a refused build is. It is one file, which opens offline."""
    import webbrowser

    summary = open_build(out)
    if storage.find(uri := summary.folder.report) is None:
        raise ConfigError(f"{uri} is missing. `shardsmith build --full` makes a new version, with its report.")
    _print_path(summary.version, uri, as_json)
    if in_browser and not webbrowser.open(_on_this_machine(uri).as_uri()):
        raise ConfigError("No browser was found. Copy the file to a machine that has one, or set BROWSER.")


def _print_path(version: str | None, found: str, as_json: bool) -> None:
    if as_json:
        print_json({"version": version, "path": found})
    else:
        typer.echo(os.fsencode(found))  # A script needs the bytes, whatever the locale.


def _on_this_machine(uri: str) -> Path:
    import tempfile

    if storage.is_local(uri):
        return Path(uri)
    copy = Path(tempfile.mkdtemp(prefix="shardsmith-"), "report.html")  # The browser reads it after this has ended.
    copy.write_bytes(storage.read(uri))
    return copy
