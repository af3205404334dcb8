"""The commands that look at one version: `info`, `path`, `report`, `browse` and `findings`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardsmith.errors import ConfigError
from shardsmith.io import paths, storage
from shardsmith.loaders.epochs import check_split
from shardsmith.strings.text import counted, place_of
from shardsmith.versions.opening import open_build, open_version, summary_if_any
from shardsmith.versions.summary import Summary
from shardsmith_cli.commands.options import Json, Out, Where
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, plain, print_json
from shardsmith_cli.render import batches, near, show_info

if TYPE_CHECKING:
    from shardsmith.corrections.file import CorrectionsFile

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
    found = summary.folder.shard_pattern(split, summary.shards[split]) if split else summary.folder.uri
    _print_path(summary.version, found, as_json)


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


@command(app, "datasets/voc")
def browse(
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="An output folder, OUT@VERSION or OUT@PIN; or a YAML config, to correct its labels too."
        ),
    ],
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default 8471, or any that is free.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the address.")] = False,
) -> None:
    """Look at every sample of a version or a refused build, in a browser."""
    import secrets
    import threading
    import webbrowser

    from shardsmith.browse import access, server

    summary, corrections = _to_browse(out)
    token = secrets.token_hex(24)
    application = server.application(summary, token, corrections)
    with server.listen(port) as listener, ExitStack() as stack, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        OUT.print(
            plain(f"Browsing {summary.name}@{summary.version} at ")
            + plain(address, "bold")
            + plain("  Ctrl-C stops it.")
        )
        if corrections:
            OUT.print(plain(f"Corrections are saved in {near(str(corrections.path))}."))
        if not no_open:
            page = stack.enter_context(access.redirect_file(address))
            threading.Thread(target=webbrowser.open, args=[page], daemon=True).start()
        server.serve(application, listener)


def _to_browse(target: str) -> tuple[Summary, "CorrectionsFile | None"]:
    """The build to browse, and the file of corrections if `target` is a config that names one.

    A config gives its newest build, even if that was refused, since that is the one to mend.
    """
    from shardsmith.config.load import load_config
    from shardsmith.corrections.file import CorrectionsFile

    if not (target.lower().endswith((".yaml", ".yml")) and storage.find(storage.resolve(target))):
        return open_build(target), None
    config = load_config(target)
    summary = open_build(config.out)
    later = (one for one in storage.folders(paths.versions_root(config.out)) if paths.start_of(one))
    builds = (summary_if_any(config.out, one) for one in later if one[:15] >= str(summary.version)[:15])
    summary = max(
        [summary, *(one for one in builds if one and one.status == "refused")], key=lambda one: str(one.started_at)
    )
    if config.corrections is None:
        OUT.print(plain("To correct labels here, add `corrections: corrections.jsonl` to the config.", "yellow"))
        return summary, None
    (corrections := CorrectionsFile.of(config)).lines()
    return summary, corrections


@command(app, "datasets/voc --rule box-outside-image --csv to-mend.csv")
def findings(
    out: Out,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Only the findings of this rule.")] = None,
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write them to a CSV file, and do not print them.")
    ] = None,
    where: Where = None,
) -> None:
    """List every finding of a version or a refused build."""
    from shardsmith.rules.reference import rule_named
    from shardsmith.versions.findings import as_csv, findings_of

    summary = open_build(out)
    found, count = findings_of(summary, rule_named(rule).name if rule else None, where), 0

    def counting() -> Iterator[dict[str, Any]]:
        nonlocal count
        for count, row in enumerate(found, 1):  # noqa: B007 - the last line prints it
            yield row

    if csv:
        storage.write(storage.resolve(csv), as_csv(counting()))
    for row in () if csv else counting():
        OUT.print(plain(f"{place_of(row['file'], row['location'] or '')}  {row['rule']}  {row['message']}"))
    OUT.print(plain(f"Wrote {counted(count, 'finding')} to {csv}." if csv else f"{counted(count, 'finding')}."))
