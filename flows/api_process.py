"""The process that runs `shardsmith.build` or `shardsmith.check`, and replies with a summary or an error."""

import logging
import pickle
import signal
import sys
import tempfile
import traceback
from datetime import UTC, datetime
from typing import Any

from flows.checking import run_check
from flows.sequence import run_build
from flows.time_limit import may_end_process
from shardsmith import api
from shardsmith.config.load import Flags, load_config
from shardsmith.errors import ConfigError, DataError, ShardsmithError, StorageError, as_bug
from shardsmith.prepare import summarize
from shardsmith.system import processes
from shardsmith.versions.summary import Summary

_EXIT_SECONDS = 1


def main(command: str, log_level: str) -> None:
    signal.signal(signal.SIGTERM, _stop)
    request = pickle.loads(processes.watch_parent(lambda: processes.terminate_self(api.STOP_SECONDS))())
    logging.basicConfig()
    for package in ("beam_jobs", "flows"):
        logging.getLogger(package).setLevel(log_level)
    outcome: Summary | ShardsmithError
    try:
        with may_end_process(lambda error: processes.reply(pickle.dumps(_public(error)))):
            outcome = _build(**request) if command == "build" else _check(**request)
    except ShardsmithError as error:
        outcome = _public(error)
    except Exception as error:  # noqa: BLE001 - the caller raises it
        traceback.print_exc()
        outcome = as_bug(error)
    processes.limit_exit(_EXIT_SECONDS, 0)
    processes.reply(pickle.dumps(outcome))


def _public(error: ShardsmithError) -> ShardsmithError:
    """The error as a public class, since unpickling another would import its module in the caller's process."""
    kind = next(one for one in (DataError, ConfigError, StorageError, ShardsmithError) if isinstance(error, one))
    public = kind(str(error))
    public.summary = error.summary
    return public


def _stop(number: int, _frame: object) -> None:
    """Raises an exception, so that the build removes its files and stops its jobs. Later signals are ignored."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _build(
    target: str | dict[str, Any], out: str | None, allow: list[str], force: bool, full: bool, redeal: bool
) -> Summary:
    return run_build(load_config(target, Flags(out)), allow or (), force, full, redeal)


def _check(target: str | dict[str, Any]) -> Summary:
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as unused:
        config, started = load_config(target, default_out=f"{unused}/check"), datetime.now(UTC)
        try:
            with run_check(config, ()) as (summary, _):
                return summary
        except DataError as error:  # A broken file stops the check before it reaches the gates.
            return summarize.ended(summarize.begun(config, started), error)
