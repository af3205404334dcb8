"""Runs a job in a child process, which can be cancelled and which dies with this one. Imports no Beam."""

import logging
import pickle
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from beam_jobs import progress
from beam_jobs.child import CANCEL_SECONDS, FAILURE_FILE
from beam_jobs.environment import ENVIRONMENT
from beam_jobs.failures import error_in, our_error_in
from beam_jobs.request import JobName, JobSettings, Request
from shardsmith import processes, storage
from shardsmith.config.values import spelled
from shardsmith.errors import JobError, ShardsmithError, TransientStorageError

LOG = logging.getLogger(__name__)
"""At DEBUG, a job's own log goes to standard error. Otherwise it is discarded."""

_POLL_SECONDS = 0.1


class Job:
    """A Beam job. Entering the context starts its process, so that its imports overlap with other work."""

    def __init__(self, name: JobName, settings: JobSettings) -> None:
        self.name, self._settings = name, settings
        self._cleanup = ExitStack()
        self._started: tuple[processes.Child, Path] | None = None

    def __enter__(self) -> Self:
        self._started = self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, spec: object, workers: int, on_progress: Callable[[progress.Progress], None]) -> None:
        """Runs the job to completion. Calling it again retries the job."""
        (child, folder), self._started = self._started or self._start(), None
        with self._cleanup:
            child.send(pickle.dumps(Request(self.name, self._settings, spec, workers)))
            reader = progress.Reader(str(folder / "progress"))
            while (code := child.process.poll()) is None:
                if datetime.now(UTC) >= self._settings.deadline:
                    timeout = spelled(self._settings.runner.timeout)
                    raise JobError(
                        f"The {self.name} job was stopped at the time-out of {timeout}. Raise runner.timeout."
                    )
                if latest := reader.latest():
                    on_progress(latest)
                time.sleep(_POLL_SECONDS)
            if code:
                trace = (folder / FAILURE_FILE).read_text("utf-8") if (folder / FAILURE_FILE).exists() else ""
                error = self._failure(code, trace)
                if self.has_remote_job():
                    kind = JobError if isinstance(our_error_in(trace), JobError) else TransientStorageError
                    raise kind(f"{error} The remote job may still be running: the next build cancels it.")
                raise error

    def has_remote_job(self) -> bool:
        """Whether an earlier attempt has left a remote job, to which `run` will reattach."""
        return self._settings.is_detached and storage.find(self._settings.job_file(self.name)) is not None

    def _start(self) -> tuple[processes.Child, Path]:
        folder = Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardsmith-", ignore_cleanup_errors=True))
        )
        child = processes.start(
            *("beam_jobs.child", self.name, self._settings.runner.name, str(folder)),
            verbose=LOG.isEnabledFor(logging.DEBUG),
            environment={**ENVIRONMENT, progress.FILE_VARIABLE: str(folder / "progress"), "TMPDIR": str(folder)},
            stop_seconds=CANCEL_SECONDS if self._settings.is_detached else 0,
            sigterm=False,  # The signal would end the process before it has cancelled its remote job.
        )
        return self._cleanup.enter_context(child), folder

    def _failure(self, code: int, trace: str) -> ShardsmithError:
        if not trace:
            ending = processes.describe_exit(code)
            return JobError(f"The {self.name} job {ending} Run again with --verbose to see its log.")
        LOG.debug("%s", trace)
        return error_in(trace, self.name)
