"""Holds a build or a check to `runner.timeout`.

A job and a user's check have processes of their own, which are killed at the deadline. Everything else runs in this
process, where an alarm raises `TimedOutError`, and raises it again if the code goes on. A call that no signal
interrupts, such as a read from a dead network disk, ends with the process, if that exists only for the build.
"""

import contextvars
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import ParamSpec, TypeVar

from beam_jobs.request import CANCEL_SECONDS, JobSettings
from flows.notify import send_notification
from shardsmith.config.model import Config
from shardsmith.config.values import spelled
from shardsmith.errors import ShardsmithError
from shardsmith.prepare import summarize
from shardsmith.system import processes

P = ParamSpec("P")
R = TypeVar("R")

_STOP_SECONDS = 2  # The alarm waits this long after the deadline, so that a job is stopped first.
_REPEAT_SECONDS = 5
_GIVE_UP_SECONDS = 20
_LONGEST_SECONDS = 10**8  # The timers refuse much more.
_STAGE_NAMES = {"prepare": "prepare (format detection)"}

Report = Callable[[ShardsmithError], object]
_report: contextvars.ContextVar[Report | None] = contextvars.ContextVar("report", default=None)


class TimedOutError(ShardsmithError):
    """A stage was stopped at `runner.timeout`."""

    is_commit_in_doubt = False  # The stage was publishing.


@contextmanager
def may_end_process(report: Report) -> Iterator[None]:
    """In this context, a stage that cannot be interrupted ends the process, after `report` has shown the error."""
    token = _report.set(report)
    try:
        yield
    finally:
        _report.reset(token)


class TimeLimit:
    """The time that one build or check may take, from now."""

    def __init__(self, config: Config, *, notifies: bool = True) -> None:
        self._config, self._notifies, self._started = config, notifies, datetime.now(UTC)
        self.deadline = self._started + config.runner.timeout
        self._stage, self._has_rung = "start", False

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Interrupts the code in this context once the time is up. Code that begins late gets a few seconds."""
        is_detached = JobSettings(self._config.runner, self.deadline).is_detached
        left = (self.deadline - datetime.now(UTC)).total_seconds() + _STOP_SECONDS + CANCEL_SECONDS * is_detached
        seconds = min(left, _LONGEST_SECONDS) if left > 0 else _REPEAT_SECONDS
        with ExitStack() as stack:
            if report := _report.get():
                context = contextvars.copy_context()
                timer = threading.Timer(seconds + _GIVE_UP_SECONDS, context.run, [self._give_up, report])
                timer.daemon = True
                timer.start()
                stack.callback(timer.cancel)
            if threading.current_thread() is threading.main_thread():  # No other thread can handle a signal.
                stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self._ring))
                earlier = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
                stack.callback(signal.setitimer, signal.ITIMER_REAL, *earlier)
            yield

    def limited(self, stage: Callable[P, R], name: str) -> Callable[P, R]:
        """Wraps a stage, so that it cannot begin after the deadline and a time-out's message names it."""

        @functools.wraps(stage, updated=())
        def run(*arguments: P.args, **keywords: P.kwargs) -> R:
            self._stage = name
            if datetime.now(UTC) >= self.deadline:
                raise self._error(has_begun=False)
            try:
                return stage(*arguments, **keywords)
            except Exception as error:
                if self._has_rung and not isinstance(error, TimedOutError):  # A library has wrapped the alarm's error.
                    raise self._error() from error
                raise

        return run

    def _error(self, *, has_begun: bool = True) -> TimedOutError:
        is_in_doubt = has_begun and self._stage == "publish"
        doubt = " Its request may still reach the store: `shardsmith info` shows the current version."
        stage = _STAGE_NAMES.get(self._stage, self._stage.replace("_", "-"))
        error = TimedOutError(
            f"The stage {stage} was stopped at the time-out of {spelled(self._config.runner.timeout)}. "
            f"Find what takes so long, or raise runner.timeout.{doubt if is_in_doubt else ''}"
        )
        error.is_commit_in_doubt = is_in_doubt
        return error

    def _ring(self, _number: int, _frame: object) -> None:
        self._has_rung = True
        processes.may_have_stuck_threads.set()
        raise self._error()

    def _give_up(self, report: Report) -> None:
        error = self._error()
        try:
            summary = summarize.ended(summarize.begun(self._config, self._started), error)
            error.summary = send_notification(self._config, summary) if self._notifies else summary
            report(error)
        finally:
            os._exit(error.exit_code)  # The child processes end with this one, and `gc` removes the build's files.
