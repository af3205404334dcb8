"""Builds and checks for scripts and notebooks. A child process does the work, so the caller's process is unchanged."""

import logging
import os
import pickle
from collections.abc import Iterable, Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

from shardsmith.config.values import spelled
from shardsmith.errors import ConfigError, ShardsmithError
from shardsmith.system import processes
from shardsmith.versions.summary import Summary

LOG = logging.getLogger(__name__)
STOP_SECONDS = 90  # Enough to cancel a remote job, and then to remove the build's files.

Target = str | os.PathLike[str] | Mapping[str, Any]


def build(
    target: Target,
    out: str | os.PathLike[str] | None = None,
    *,
    allow: str | Iterable[str] = (),
    force: bool = False,
    full: bool = False,
    redeal: bool = False,
) -> Summary:
    """Builds, verifies and publishes a version of a dataset, as `shardsmith build --no-prefect` does.

    `target` is a folder, an archive, a YAML config or a dict of settings. A refused build raises `DataError`, and a
    failed one another `ShardsmithError`. The error's `summary` is the build's, or None if no build began.
    """
    gates = _as_text([allow] if isinstance(allow, str) else allow)
    return _run(
        "build", target, out=_as_text(out), allow=gates, force=bool(force), full=bool(full), redeal=bool(redeal)
    )


def check(target: Target) -> Summary:
    """Reports the findings and gates of a build, and writes nothing. The status is `passed` or `refused`."""
    return _run("check", target)


def _run(command: str, target: Target, **options: object) -> Summary:
    if not isinstance(target, str | os.PathLike | Mapping):
        raise ConfigError(f"The target is of type {type(target).__name__}. Give a path, a URL or a dict of settings.")
    if not os.path.exists(os.path.join(os.path.dirname(os.path.dirname(__file__)), "flows", "api_process.py")):
        raise ConfigError(f"shardsmith-reader only reads datasets. To {command} one, install shardsmith in its place.")
    request, verbose = pickle.dumps({"target": _as_text(target), **options}), LOG.isEnabledFor(logging.DEBUG)
    with processes.start(
        "flows.api_process", command, "DEBUG" if verbose else "WARNING", verbose=verbose, stop_seconds=STOP_SECONDS
    ) as child:
        child.send(request)
        if not (reply := child.wait_for_reply()):
            ending = processes.describe_exit(child.process.wait())
            raise ShardsmithError(f"The {command}'s process {ending} Set the `shardsmith` logger to DEBUG for its log.")
    outcome: Summary | ShardsmithError = pickle.loads(reply)
    if isinstance(outcome, ShardsmithError):
        raise outcome
    return outcome


def _as_text(value: object) -> Any:
    """A copy with every scalar as text. A YAML config is read in that form, so a dict is validated as a file is."""
    match value:
        case None:
            return None
        case str() | bytes() | os.PathLike():
            return str.__str__(os.fsdecode(value))  # A plain string, even for a member of the caller's own enum.
        case timedelta():
            return spelled(value)
        case Real():
            return str(value).lower()
        case Mapping():
            return {_as_text(key): _as_text(item) for key, item in value.items()}
        case Iterable():  # A set is sorted, because the order of classes decides their ids.
            return [
                _as_text(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)
            ]
    raise ConfigError(f"A setting is of type {type(value).__name__}. Use text, numbers, paths, lists and dicts.")
