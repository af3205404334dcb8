"""The entry point of the `shardsmith` command."""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from shardsmith.system import processes
from shardsmith_cli.commands import assessing, building, examining, exporting, history, looking, querying, serving
from shardsmith_cli.console import OUT

_EXIT_SECONDS = 5

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Plain help starts in half the time.
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with `shardsmith demo`. Exit codes: 0 done, 1 data refused, 2 wrong usage, 3 other failure.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        OUT.print(f"shardsmith {metadata.version('shardsmith')}")
        raise typer.Exit


@app.callback()
def _shardsmith(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Turns raw labelled vision datasets into verified, versioned TFRecords."""


for commands in (building, looking, querying, assessing, exporting, serving, history, examining):
    app.add_typer(commands.app)


def main() -> None:
    # Turning SIGTERM into an exception lets a build remove its files and end its processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may hold what the terminal cannot show.
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    try:
        app(prog_name="shardsmith")
    except SystemExit as ending:
        with suppress(OSError):
            sys.stdout.flush()
        processes.limit_exit(_EXIT_SECONDS, int(ending.code or 0))
        raise
