"""The process that `sandbox.py` starts. It is run as a script and imports nothing of ours, so that it starts quickly.

It reads one request, and writes either the word `table` and an Arrow stream, or an error message.
"""

import json
import os
import pickle
import re
import resource
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import duckdb
import pyarrow as pa

_SETTINGS = (
    *("autoinstall_known_extensions", "autoload_known_extensions"),
    *("allow_community_extensions", "allow_persistent_secrets", "python_enable_replacements"),
)
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series")
# Every build and every host must get the same samples from a filter.
_UNSTEADY = re.compile(
    r"random|setseed|now|today|ago?|age|(gen_random_)?uuid(v\d)?|(get_)?current_\w+|local(time|timestamp)|\w+_timestamp"
    r"(?<!to_timestamp)(?<!make_timestamp)"
)
_CLAUSES = ("where_clause", "having", "qualify", "sample", "modifiers", "group_expressions")
_replying = threading.Lock()


class RefusedError(Exception):
    pass


def main() -> None:
    connection = duckdb.connect(config=dict.fromkeys(_SETTINGS, False))
    connection.execute("SET temp_directory = ''; SET enable_external_access = false")
    # The reason for this setting is in `database.py`.
    connection.execute("SET disabled_optimizers = 'statistics_propagation'; SET enable_progress_bar = false")
    connection.execute("SET lock_configuration = true")
    kind, text, setup, tables, seconds, memory = pickle.load(sys.stdin.buffer)
    memory += 4 * sum(table.nbytes for table in tables.values())
    threading.Thread(target=_watch, args=(seconds, memory), daemon=True).start()
    try:
        for name, table in tables.items():
            connection.from_arrow(table).create(name)
        if setup:
            connection.execute(setup)
        result = _filtered(connection, text, bool(tables)) if kind == "filter" else _queried(connection, text)
    except (duckdb.Error, RefusedError, RecursionError) as error:
        _reply(re.sub(r"^[\w ]+ Error: ", "", str(error).splitlines()[0])[:400].encode())
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), result.schema) as writer:
        writer.write_table(result)
    _reply(b"table   ", sink.getvalue())


def _filtered(connection: Any, text: str, has_tables: bool) -> pa.Table:
    statement = _parsed(connection, f"SELECT {text}\n")
    [expression, *others] = statement.get("select_list") or [{}]
    has_clauses = statement.get("from_table", {}).get("type") != "EMPTY" or any(map(statement.get, _CLAUSES))
    if others or has_clauses or expression.get("alias"):
        raise RefusedError("it has to be one expression, such as site = 'north'")
    for node in _nodes(statement):
        if node.get("type") == "BASE_TABLE":
            raise RefusedError("a filter reads no table and no file")
        name = str(node.get("function_name") or "".join(node.get("column_names", ()))).lower()
        if _UNSTEADY.fullmatch(name) and ("function_name" in node or name.startswith(("current_time", "current_date"))):
            raise RefusedError(f"{name} would give other samples each time")
    if not has_tables:
        return pa.table({})
    [(_, kind, *_)] = connection.execute(f"DESCRIBE SELECT (\n{text}\n) FROM samples").fetchall()
    if kind != "BOOLEAN":
        raise RefusedError(f"it gives a {kind}, and a filter has to be true or false")
    return connection.sql(f'SELECT "#key" AS key FROM samples WHERE (\n{text}\n)').to_arrow_table()


def _queried(connection: Any, text: str) -> pa.Table:
    _parsed(connection, text)
    return connection.sql(text).to_arrow_table()


def _parsed(connection: Any, text: str) -> dict[str, Any]:
    """The syntax tree of the only statement, which has to be a SELECT."""
    parsed = json.loads(connection.execute("SELECT json_serialize_sql($1)", [text]).fetchall()[0][0])
    if parsed["error"] and parsed["error_type"] == "parser":
        raise RefusedError(parsed["error_message"])
    if parsed["error"] or len(parsed["statements"]) != 1:
        raise RefusedError("it may only select, and may have no second statement")
    for node in _nodes(parsed):
        if (
            node.get("type") == "TABLE_FUNCTION"
            and (name := node["function"].get("function_name")) not in _TABLE_FUNCTIONS
        ):
            raise RefusedError(f"it may read only the manifests, and so cannot call {name}")
    return dict(parsed["statements"][0]["node"])


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node


def _watch(seconds: float, memory: int) -> None:
    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    deadline, most = time.monotonic() + seconds, peak() + memory
    while time.monotonic() < deadline:
        if peak() > most:
            _reply(f"it needs more than the limit of {memory / (1 << 30):.1f} GiB of memory".encode())
        time.sleep(0.02)
    _reply(f"it takes longer than the limit of {seconds:g} seconds".encode())


def _reply(*pieces: Any) -> NoReturn:
    with _replying:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
        os._exit(0)


if __name__ == "__main__":
    main()
