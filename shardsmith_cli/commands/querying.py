"""The `query` command."""

import json
import math
from decimal import Decimal
from typing import Annotated, Any

import typer

from shardsmith.errors import ConfigError
from shardsmith.strings.text import counted
from shardsmith.versions.opening import open_build
from shardsmith_cli.commands.options import Json, Out
from shardsmith_cli.commands.registration import command
from shardsmith_cli.console import OUT, print_json
from shardsmith_cli.render import show_table

_ROWS_SHOWN, _TEXT_SHOWN = 100, 200

app = typer.Typer()


@command(app, 'datasets/voc "SELECT split, count(*) FROM samples GROUP BY split"')
def query(
    out: Out,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT, on samples, objects, findings and shards.")],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print all rows as CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Run a read-only SQL query on the manifests of a version or a refused build."""
    from shardsmith.io.parquet import rows_in
    from shardsmith.versions.findings import csv_line
    from shardsmith.versions.queries import run_query

    if as_csv and as_json:
        raise ConfigError("Give either --csv or --json.")
    result = run_query(open_build(out), sql)
    if as_json:
        print_json([dict(zip(result.column_names, map(_plain, row), strict=True)) for row in rows_in(result)])
    elif as_csv:
        typer.echo(csv_line(result.column_names), nl=False)
        for start in range(0, len(result), 10_000):
            rows = (map(_cell, row) for row in rows_in(result.slice(start, 10_000)))
            typer.echo(b"".join(map(csv_line, rows)), nl=False)
    else:
        shown = rows_in(result.slice(0, _ROWS_SHOWN))
        show_table(result.column_names, ([_text(_plain(one))[:_TEXT_SHOWN] for one in row] for row in shown))
        more = f" These are the first {_ROWS_SHOWN}, and --csv or --json prints all." * (len(result) > _ROWS_SHOWN)
        OUT.print(f"{counted(len(result), 'row')}.{more}")


def _plain(value: Any) -> Any:
    """A value that JSON can hold. DuckDB gives a sum of integers as a decimal."""
    if isinstance(value, dict):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)


def _text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: Any) -> str | float:
    """A value for a CSV cell. Numbers stay numbers, so that a negative one is not escaped as a formula."""
    return plain if type(plain := _plain(value)) in (int, float) else _text(plain)
