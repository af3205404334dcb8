"""Reads runner options from the command line, and chooses the number of workers."""

import os
from collections.abc import Sequence
from typing import Any

from shardsmith.errors import ConfigError

# A worker process takes seconds to start, so each one needs enough work to justify that.
_BYTES_PER_WORKER = 64 << 20
_FILES_PER_WORKER = 4000


def from_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Reads `--name=value`, `--name value` and `--name` into the form of `runner.options`."""
    values: dict[str, list[str]] = {}
    waiting = None
    for flag in flags:
        if flag.startswith("--"):
            name, equals, value = flag[2:].partition("=")
            values.setdefault(name, []).extend([value] if equals else [])
            waiting = None if equals else name
        elif waiting:
            values[waiting].append(flag)
            waiting = None
        else:
            raise ConfigError(
                f"Unexpected argument {flag!r}. Give one target; Beam options follow `--`, as --name=value."
            )
    return {name: given if len(given) > 1 else given[0] if given else True for name, given in values.items()}


def workers_for(files: int, size: int) -> int:
    """How many workers a job with this many files and bytes can keep busy."""
    return max(1, size // _BYTES_PER_WORKER + files // _FILES_PER_WORKER)


def limited_to_cores(workers: int) -> int:
    return min(workers, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
