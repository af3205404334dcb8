"""The commands and their arguments. Each imports what it needs when it runs, so that the light ones start quickly."""

import io
import signal
import sys
from importlib import metadata
from typing import Annotated, Any

import typer

from shardsmith.errors import ConfigError, DataError, ShardsmithError
from shardsmith_cli.console import OUT, plain, print_json, progress_display, reporting

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with `shardsmith demo`. Exit codes: 0 done, 1 data refused, 2 wrong usage, 3 other failure.",
)

Out = Annotated[str, typer.Argument(metavar="OUT", help="A dataset's output folder, or OUT@VERSION for one version.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show tracebacks, and the logs of the libraries.")]
NoPrefect = Annotated[bool, typer.Option("--no-prefect", help="Run the same stages without Prefect, which is quicker.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        OUT.print(f"shardsmith {metadata.version('shardsmith')}")
        raise typer.Exit


@app.callback()
def _shardsmith(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turns raw labelled vision datasets into verified, versioned TFRecords."""


@app.command(epilog="Example: `shardsmith build VOCdevkit --out datasets/voc`")
def build(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A dataset's folder or archive, or a YAML config.")],
    beam_options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- BEAM_OPTIONS]", help="Options for Beam, such as `--direct_num_workers=2`."),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="OUT", help="Where versions go. Wins over the config's.")] = None,
    source_format: Annotated[
        str | None, typer.Option("--format", metavar="FORMAT", help="`voc` or `cifar`. Detected when left out.")
    ] = None,
    runner: Annotated[str | None, typer.Option(metavar="NAME", help="Where Beam runs: `direct`, this machine.")] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="GATE", help="Waive a gate. May be repeated.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Waive all gates, but never verification.")] = False,
    no_prefect: NoPrefect = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a version of a dataset, verify it and publish it."""
    from beam_jobs.options import from_flags
    from shardsmith.config.load import load_config
    from shardsmith_cli.building import build_and_show, failure_document

    with reporting(verbose, failure_document if as_json else None):
        options = from_flags(beam_options or [])
        config = load_config(target, out=out, source_format=source_format, runner=runner, runner_options=options)
        build_and_show(config, allow or [], force=force, tracked=not no_prefect, as_json=as_json)


@app.command(epilog="Example: `shardsmith validate datasets/voc --deep`")
def validate(
    out: Out,
    deep: Annotated[bool, typer.Option("--deep", help="Decode every image, and not only a sample.")] = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Read a published version back with TensorFlow, and check it against its manifest."""
    import msgspec

    from flows import stages
    from shardsmith.text import counted
    from shardsmith.versions.catalog import open_version
    from shardsmith_cli.render import show_report

    with reporting(verbose, _error_document if as_json else None):
        summary = open_version(out)
        with progress_display() as watcher, stages.watching(watcher):
            report = stages.validate(summary, deep=deep)
        if as_json:
            verdict = {"valid": not report.problem_count, "version": summary.version, "path": summary.path}
            print_json(verdict | msgspec.to_builtins(report))
        else:
            show_report(summary, report)
    with reporting(False, None):
        if report.problem_count:
            problems = counted(report.problem_count, "problem")
            raise DataError(f"version {summary.version} has {problems}. Do not train on it: build again.")


@app.command(epilog="Example: `shardsmith info datasets/voc`")
def info(out: Out, as_json: Json = False, verbose: Verbose = False) -> None:
    """Show a version's splits, classes and counts."""
    from shardsmith.versions.catalog import open_version
    from shardsmith_cli.render import show_info

    with reporting(verbose, _error_document if as_json else None):
        summary = open_version(out)
        if as_json:
            print_json(summary.model_dump(mode="json"))
        else:
            show_info(summary)


@app.command(epilog='Example: `python train.py --records "$(shardsmith path datasets/voc --split train)"`')
def path(
    out: Out,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Print the pattern of this split's shards.")] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Print a version's folder, or the file pattern of one split's shards."""
    from shardsmith.versions.catalog import open_version
    from shardsmith.versions.paths import VersionFolder

    with reporting(verbose, _error_document if as_json else None):
        summary = open_version(out)
        if split is not None and split not in summary.splits:
            raise ConfigError(f"{out} has no split {split!r}. Its splits are: {', '.join(summary.splits)}.")
        folder = VersionFolder(str(summary.path))
        found = folder.shard_pattern(split) if split else folder.uri
        if as_json:
            print_json({"version": summary.version, "path": found})
        else:
            typer.echo(found)


@app.command(epilog="Example: `shardsmith demo`")
def demo(
    folder: Annotated[str, typer.Argument(metavar="[FOLDER]", help="Where to work.")] = "shardsmith-demo",
    no_prefect: NoPrefect = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Draw a small dataset with typical faults, and build it."""
    from shardsmith import storage
    from shardsmith.config.load import load_config
    from shardsmith_cli.building import build_and_show, failure_document
    from shardsmith_cli.demo import draw_dataset

    with reporting(verbose, failure_document if as_json else None):
        root = storage.resolve(folder)
        draw_dataset(f"{root}/raw")
        if not as_json:
            faults = "a box that ends at 1.002, a JPEG cut short, a list saved on Windows, and more"
            OUT.print(plain(f"Drew a dataset in {folder}/raw with {faults}.\n"))
        config = load_config(f"{root}/raw", out=f"{root}/shapes")
        build_and_show(config, [], force=False, tracked=not no_prefect, as_json=as_json)


def _error_document(error: ShardsmithError) -> dict[str, Any]:
    return {"error": str(error)}


def main() -> None:
    # As an exception, a request to stop lets a build remove its files and end its processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may hold what the terminal cannot show.
    app(prog_name="shardsmith")
