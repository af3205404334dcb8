"""Runs the functions that the config's `checks` name, on a version that is verified and not yet published.

A check is imported and called only in a process of its own, which can be killed whatever the check does.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

from flows import stages
from flows.check_process import REPLY_FILE, REQUEST_FILE, Messages, Request
from flows.time_limit import TimedOutError
from shardsmith.config.model import Config
from shardsmith.config.values import spelled
from shardsmith.errors import ShardsmithError
from shardsmith.io import storage
from shardsmith.system import processes
from shardsmith.versions.summary import Gate, Summary

_MESSAGES_SHOWN = 5


def load_checks(config: Config, deadline: datetime) -> None:
    """Imports each of the user's checks, so that a broken one fails before the build and not after it."""
    for name in config.checks:
        _run(config, name, None, deadline)


def as_stage(config: Config, name: str, deadline: datetime) -> Callable[[Summary, Collection[str]], Gate]:
    """Wraps a user's check as a stage of the build. The stage has the check's name, which Prefect shows."""

    def stage(summary: Summary, waived: Collection[str]) -> Gate:
        stages.announce(f"Running {name}")
        kept, count = _run(config, name, summary, deadline)
        is_waived = bool(count) and name in waived
        lines = [*kept[:_MESSAGES_SHOWN], *[f"and {count - _MESSAGES_SHOWN:,} more"] * (count > _MESSAGES_SHOWN)]
        advice = f" Mend the data, or waive it once with --allow {name}." * (not is_waived)
        message = f"{'; '.join(line.rstrip('.') for line in lines)}.{advice}" if count else "It found nothing."
        return Gate(
            name=name, passed=not count, waived=is_waived, measured=count, limit=0, message=message, complaints=kept
        )

    stage.__name__ = f"check_{name}"
    return stage


def _run(config: Config, name: str, summary: Summary | None, deadline: datetime) -> Messages:
    beside = [config.checks_path] if config.checks_path and storage.is_local(config.checks_path) else []
    subject = f"The check {name}" if summary else f"The import of the check {name}"
    with tempfile.TemporaryDirectory(prefix="shardsmith-", ignore_cleanup_errors=True) as folder:
        Path(folder, REQUEST_FILE).write_bytes(pickle.dumps(Request(name, [*beside, *sys.path], summary)))
        # What the check prints goes to standard error, since standard output may be one JSON document.
        with processes.start(
            "flows.check_process", folder, verbose=True, environment={"PYTHONUNBUFFERED": "1"}, stop_seconds=0
        ) as child:
            try:
                code = child.process.wait((deadline - datetime.now(UTC)).total_seconds())
            except subprocess.TimeoutExpired:
                raise TimedOutError(
                    f"{subject} was stopped at the time-out of {spelled(config.runner.timeout)}. "
                    "Nothing was published: mend the check, or raise runner.timeout."
                ) from None
        if code or not Path(folder, REPLY_FILE).exists():
            ending = processes.describe_exit(128 - code if code > 128 else code)
            raise ShardsmithError(f"{subject} {ending} Nothing was published: mend the check.")
        reply: Messages | ShardsmithError = pickle.loads(Path(folder, REPLY_FILE).read_bytes())
    if isinstance(reply, ShardsmithError):
        raise reply
    return reply
