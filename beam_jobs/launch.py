"""Runs jobs in a child process, which can be cancelled and which dies with this one. Imports no Beam."""

import logging
import pickle
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from beam_jobs import progress
from beam_jobs.child import FAILURE_FILE
from beam_jobs.environment import ENVIRONMENT
from beam_jobs.failures import error_in, our_error_in
from beam_jobs.request import CANCEL_SECONDS, JobName, JobSettings, Request
from shardsmith.config.values import spelled
from shardsmith.errors import JobError, ShardsmithError, TransientStorageError
from shardsmith.io import storage
from shardsmith.system import processes

LOG = logging.getLogger(__name__)
"""At DEBUG, a job's own log goes to standard error. Otherwise it is discarded."""

_POLL_SECONDS = 0.1
_STILL_RUNNING = "The remote job may still be running: the next build cancels it."


class JobProcess:
    """A child process that runs jobs. It starts on entering the context, and loads the `jobs` in the background."""

    def __init__(self, settings: JobSettings, *jobs: JobName) -> None:
        self._settings, self._jobs = settings, jobs
        self._cleanup = ExitStack()
        self._started: tuple[processes.Child, Path] | None = None
        self._unfollowed: set[JobName] = set()  # The remote jobs that were left for a retry to reattach to.

    def __enter__(self) -> Self:
        self._started = self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        for name in self._unfollowed:
            with suppress(ShardsmithError):  # The job's file stays, and the next build tries again.
                if self.has_remote_job(name):
                    deadline = datetime.now(UTC) + timedelta(seconds=CANCEL_SECONDS)
                    with JobProcess(self._settings._replace(deadline=deadline)) as process:
                        process.run("cancel", self._settings.job_file(name), 1, lambda _: None)

    def run(self, name: JobName, spec: object, workers: int, on_progress: Callable[[progress.Progress], None]) -> None:
        """Runs a job to completion. If it fails, the process ends, and the next call starts another."""
        (child, folder), self._started = self._started or self._start(), None
        with self._cleanup:
            reader = progress.Reader(str(folder / "progress"))
            child.send(pickle.dumps(Request(name, self._settings, spec, workers)))
            try:
                if self._wait(child, reader, on_progress):
                    self._started, self._cleanup = (child, folder), self._cleanup.pop_all()
                    return
            finally:
                if not self._started and child.process.poll() is None and self._settings.is_detached:
                    on_progress(progress.Progress("Cancelling the remote job, which can take some minutes"))
            code = child.process.poll()
            trace = (folder / FAILURE_FILE).read_text("utf-8") if (folder / FAILURE_FILE).exists() else ""
        if code is None:
            timeout = spelled(self._settings.runner.timeout)
            message = f"The {name} job was stopped at the time-out of {timeout}. Raise runner.timeout."
            raise JobError(f"{message} {_STILL_RUNNING}" if self.has_remote_job(name) else message)
        error = _failure(name, code, trace)
        if not self.has_remote_job(name):
            raise error
        if isinstance(our_error_in(trace), JobError):
            raise JobError(f"{error} {_STILL_RUNNING}")
        self._unfollowed.add(name)
        raise TransientStorageError(f"{error} {_STILL_RUNNING}")

    def has_remote_job(self, name: JobName) -> bool:
        """Whether an earlier attempt has left a remote job, to which `run` will reattach."""
        return self._settings.is_detached and storage.find(self._settings.job_file(name)) is not None

    def _wait(
        self, child: processes.Child, reader: progress.Reader, on_progress: Callable[[progress.Progress], None]
    ) -> bool:
        """Waits for the job and returns whether it succeeded. If not, the process has ended or the deadline passed."""
        while child.process.poll() is None and datetime.now(UTC) < self._settings.deadline:
            if child.has_replied(_POLL_SECONDS):
                return True
            if latest := reader.latest():
                on_progress(latest)
        return False

    def _start(self) -> tuple[processes.Child, Path]:
        folder = Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardsmith-", ignore_cleanup_errors=True))
        )
        environment = {**ENVIRONMENT, progress.FILE_VARIABLE: str(folder / "progress"), "TMPDIR": str(folder)}
        if "embed" in self._jobs:
            del environment["CUDA_VISIBLE_DEVICES"]
        child = processes.start(
            *("beam_jobs.child", self._settings.runner.name, str(folder), *self._jobs),
            verbose=LOG.isEnabledFor(logging.DEBUG),
            environment=environment,
            stop_seconds=CANCEL_SECONDS if self._settings.is_detached else 0,
            sigterm=False,  # The signal would end the process before it has cancelled its remote job.
        )
        return self._cleanup.enter_context(child), folder


def _failure(job: JobName, code: int, trace: str) -> ShardsmithError:
    if not trace:
        return JobError(f"The {job} job {processes.describe_exit(code)} Run again with --verbose to see its log.")
    LOG.debug("%s", trace)
    return error_in(trace, job)
