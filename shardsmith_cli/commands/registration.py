"""Turns a function into a command, with `--verbose` and with its failures reported."""

import functools
import inspect
import logging
import os
import traceback
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from rich.text import Text

from shardsmith.errors import DataError, ShardsmithError, as_bug
from shardsmith_cli.console import ERR, plain, print_json

Command = Callable[..., str | None]
"""A command prints its result. If the data is to be refused after that, it returns the reason."""

_VERBOSE = Annotated[bool, typer.Option("--verbose", "-v", help="Show tracebacks, and the logs of the libraries.")]


def command(
    app: typer.Typer, example: str, document: Callable[[ShardsmithError], Any] = lambda error: {"error": str(error)}
) -> Callable[[Command], None]:
    """A decorator that registers a command, and turns any failure into a message and an exit code.

    With `--json`, a failure also prints `document(error)`.
    """

    def register(function: Command) -> None:
        @functools.wraps(function)
        def run(verbose: bool, **arguments: Any) -> None:
            _set_verbosity(verbose)
            try:
                refusal = function(**arguments)
            except (typer.Exit, BrokenPipeError):
                raise
            except Exception as cause:  # noqa: BLE001 - it is reported as a bug
                if verbose:
                    traceback.print_exc()
                error = cause if isinstance(cause, ShardsmithError) else as_bug(cause)
                if arguments.get("as_json"):
                    print_json(document(error))
                fail(error)
            if refusal:
                fail(DataError(refusal))

        signature = inspect.signature(function)
        flag = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_VERBOSE)
        run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
        app.command(epilog=f"Example: shardsmith {function.__name__} {example}".strip())(run)

    return register


def fail(error: ShardsmithError) -> NoReturn:
    ERR.print(
        plain("Refused: " if error.exit_code == 1 else "Error: ", "bold red")
        + Text("\n").join(map(plain, str(error).split("\n")))
    )
    raise typer.Exit(error.exit_code)


def _set_verbosity(verbose: bool) -> None:
    if verbose:
        logging.basicConfig(level=logging.INFO)
        for package in ("beam_jobs", "flows", "shardsmith"):
            logging.getLogger(package).setLevel(logging.DEBUG)
        return
    warnings.simplefilter("ignore")
    logging.lastResort = logging.NullHandler()
    # Prefect still sends its log to its server, where the UI shows it.
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    os.environ["PREFECT_SERVER_LOGGING_LEVEL"] = "CRITICAL"
