"""Runs a user's SQL in a process of its own, which has the given tables and nothing else.

DuckDB's own limits are not enough: a function such as `repeat` passes its memory limit, and cannot be interrupted.
"""

import os
import pickle
import re
import subprocess
import sys
import unicodedata
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import pyarrow as pa

from shardsmith.errors import ConfigError
from shardsmith.strings.text import nearest, quoted, some

SECONDS, MEMORY_BYTES = 60, 2 << 30
LONGEST_TEXT = 1 << 20

_UNKNOWN = re.compile(
    r'(?:Referenced column|Could not find key|have a column named|Table with name) "?(.+?)"?(?: not | in | does |$)'
)

Tables = Mapping[str, pa.Table]


def run_sql(
    kind: Literal["filter", "query"], text: str, setup: str, tables: Callable[[], Tables], names: Collection[str]
) -> pa.Table:
    """The result of a query or, for a filter, the `key` of each row of `samples` that passes it.

    `tables` is called while the process starts, and `setup` is our own SQL, which runs on them first.
    A message about an unknown name suggests the nearest of `names`.
    """
    subject = f"The {kind} {quoted(text)}"
    if len(text) > LONGEST_TEXT:
        raise ConfigError(f"{subject} has over {LONGEST_TEXT:,} characters. Put long lists in a side table.")
    command = [sys.executable, "-P", str(Path(__file__).with_name("sandbox_process.py"))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            request = (
                kind,
                unicodedata.normalize("NFC", text.encode(errors="replace").decode()),
                setup,
                dict(tables()),
                SECONDS,
                MEMORY_BYTES,
            )
            reply, _ = process.communicate(pickle.dumps(request, protocol=5))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
    if reply.startswith(b"table"):
        return pa.ipc.open_stream(pa.py_buffer(reply)[8:]).read_all()
    fault = reply.decode(errors="replace") or "DuckDB ended without a result"
    if unknown := _UNKNOWN.search(fault):
        guess = nearest(unknown[1], names, 0.5)
        advice = f"Did you mean {quoted(guess)}?" if guess else f"The names are {some(sorted(names), 40)}."
        raise ConfigError(f"{subject} has the unknown name {quoted(unknown[1])}. {advice} Text needs single quotes.")
    raise ConfigError(f"{subject} cannot be used: {fault.rstrip('.!')}.")
