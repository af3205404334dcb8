"""A build, with or without Prefect: its attempts, and the notification of how it ended."""

import functools
import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import ParamSpec, TypeVar

from beam_jobs.request import check_locations
from flows import auditing, exporting, own_checks, stages
from flows.attempt import Attempt, Tracker
from flows.notify import send_notification
from flows.time_limit import TimedOutError, TimeLimit
from shardsmith.config.model import Config
from shardsmith.decide import gates
from shardsmith.errors import (
    CacheError,
    ConfigError,
    ShardsmithError,
    SourceChangedError,
    TransientStorageError,
    as_bug,
)
from shardsmith.io import storage
from shardsmith.prepare import summarize
from shardsmith.prepare.preflight import check_config
from shardsmith.versions.summary import Summary

P = ParamSpec("P")
R = TypeVar("R")

LOG = logging.getLogger(__name__)
RETRY_DELAYS = (1.0, 4.0, 16.0)  # seconds
_FRESH_LISTINGS = 3


def with_retries(stage: Callable[P, R], /) -> Callable[P, R]:
    @functools.wraps(stage)
    def retrying(*arguments: P.args, **keywords: P.kwargs) -> R:
        for delay in RETRY_DELAYS:
            try:
                return stage(*arguments, **keywords)
            except TransientStorageError as error:
                LOG.info("%s Trying again in %g s.", error, delay)
                time.sleep(delay)
        return stage(*arguments, **keywords)

    return retrying


def within(limit: TimeLimit, track: Tracker = with_retries) -> Tracker:
    """Like `track`, with each stage and its retries held to the time limit."""
    return lambda stage: limit.limited(track(stage), stage.__name__)


def check_request(config: Config, allow: Collection[str], limit: TimeLimit, redeal: bool = False) -> None:
    """Rejects a request that cannot work, before anything starts. The webhook is notified, as for any failed build."""
    track = within(limit)
    try:
        gates.waived_gates(config, allow, force=False)
        if redeal and not config.splits:
            raise ConfigError("--redeal assigns the samples afresh by `splits`, so set `splits` too.")
        check_locations([*config.places, config.out, *(one.to for one in config.exports)], config.runner)
        if config.audit:
            auditing.check_installed()
        with limit.enforced():
            track(storage.check_output)(config.out)
            track(check_config)(config)
            track(exporting.check_exports)(config)
            track(own_checks.load_checks)(config, limit.deadline)
    except ShardsmithError as error:
        summary = send_notification(config, summarize.ended(summarize.begun(config, datetime.now(UTC)), error))
        if isinstance(error, TimedOutError):
            error.summary = summary
        raise


def run_build(
    config: Config,
    allow: Collection[str] = (),
    force: bool = False,
    full: bool = False,
    redeal: bool = False,
    track: Tracker = with_retries,
) -> Summary:
    """Publishes a version unless the current one is up to date or held. An attempt's error carries its summary."""
    limit = TimeLimit(config)
    check_request(config, allow, limit, redeal)
    listings, reuse, track = 0, not full, within(limit, track)
    damaged, ignores_cache = frozenset[str](), full
    while True:
        attempt = Attempt(config, gates.waived_gates(config, allow, force), track, limit.deadline, redeal)
        try:
            with limit.enforced():
                summary = attempt.run(ignores_cache=ignores_cache, reuse=reuse, damaged=damaged)
            break
        except ShardsmithError as error:
            if isinstance(error, SourceChangedError) and listings < _FRESH_LISTINGS:
                listings += 1
                LOG.info("%s Listing the sources again.", error)
            elif isinstance(error, CacheError) and not ignores_cache:
                ignores_cache = True
                LOG.info("%s Building again without the cache.", error)
            elif (
                isinstance(error, stages.VerificationError)
                and reuse
                and (damaged or attempt.summary.work.shards_reused)
            ):
                # First only the shards that failed are made again, and after that all of them.
                reuse, damaged = bool(error.shards) and not damaged, error.shards
                LOG.info("A shard of the current version may be damaged. Building again.")
            else:
                error.summary = send_notification(config, _record_failure(attempt, error, limit))
                raise
            _discard(attempt, limit)
        except BaseException as error:
            _discard(attempt, limit)
            if isinstance(error, Exception):
                send_notification(
                    config, summarize.ended(attempt.summary.amended(version=None, path=None), as_bug(error))
                )
            raise
    return _finish(config, summary, track, limit)


def _record_failure(attempt: Attempt, error: ShardsmithError, limit: TimeLimit) -> Summary:
    if isinstance(error, TimedOutError) and error.is_commit_in_doubt:
        # The store may yet carry the commit out, so the version keeps its files. Otherwise `gc` removes them.
        return summarize.ended(attempt.summary, error)
    with suppress(TimedOutError), limit.enforced():
        attempt.record_failure(error)
    return attempt.summary


def _discard(attempt: Attempt, limit: TimeLimit) -> None:
    with suppress(TimedOutError), limit.enforced():
        attempt.discard()


def _finish(config: Config, summary: Summary, track: Tracker, limit: TimeLimit) -> Summary:
    """Runs the exports and the audit that the current version lacks, and notifies the webhook.

    If one of them fails, an error is raised, but the version stays published.
    """
    faults = []
    for export in config.exports if summary.task and not config.limit else ():
        try:
            with limit.enforced():
                note = track(exporting.refresh_export)(summary, export, config.runner, limit.deadline)
            if note:
                summary = summary.amended(notes=[*summary.notes, note])
        except ShardsmithError as error:
            faults.append(f"The export to {export.to} failed, and the next build tries it again. {error}")
    if config.audit and summary.task:
        try:
            with limit.enforced():
                audit, is_new = track(auditing.audit)(summary, config.audit.model, config.runner, limit.deadline)
            summary = summary.amended(new_suspects=audit.new_suspects if is_new else None)
        except ShardsmithError as error:
            faults.append(f"The audit failed, and the next build tries it again. {error}")
    if not faults:
        return send_notification(config, summary)
    failure = ShardsmithError("\n".join([f"Version {summary.version} is the current one.", *faults]))
    failure.summary = send_notification(config, summary.amended(error=str(failure), exit_code=failure.exit_code))
    raise failure
