"""The process that runs the jobs of a build, one after another. `launch` starts it.

On this machine each job runs in a fork, so the imports are paid once and no job meets the threads of another. When the
parent stops this process or dies, it cancels any remote job, and ends with its workers.
"""

import gc
import importlib
import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from beam_jobs.request import CANCEL_SECONDS, Request
from shardsmith.system import processes

FAILURE_FILE = "failure"


def main(runner_name: str, folder: str, *jobs: str) -> NoReturn:
    """Runs each job that the parent requests. The `jobs` are imported first, so that they are ready when requested."""
    wait_for_request = processes.watch_parent(lambda: _clean_up(folder))

    def on_thread_error(event: threading.ExceptHookArgs) -> None:
        # The runner would wait for ever for a worker that has died.
        if event.thread and event.thread.name == "run_worker":
            _exit(folder, str(event.exc_value))
        threading.__excepthook__(event)

    threading.excepthook = on_thread_error
    logging.basicConfig(level=logging.INFO)
    try:
        gc.disable()  # The imports make a million lasting objects, which the collector would keep scanning.
        runner = importlib.import_module(f"beam_jobs.{runner_name}")
        is_forked = runner_name == "direct" and runner.local_workers.ARE_FORKED
        # TensorFlow takes seconds to load, so a fork loads it while the other jobs run.
        waiting = {"verify": _Fork("verify", runner, folder)} if is_forked and "verify" in jobs else {}
        for job in set(jobs) - {"verify"}:
            _graph_of(job)
        gc.freeze()
        gc.enable()
        while True:
            request = pickle.loads(wait_for_request())
            if is_forked:
                (waiting.pop(request.job, None) or _Fork(request.job, runner, folder)).run(request)
            else:
                _run(runner, request)
            processes.confirm()
    except BaseException:  # noqa: BLE001 - the parent reports it
        _exit(folder, traceback.format_exc())


class _Fork:
    """A copy of this process, which loads one job and then waits for its request."""

    def __init__(self, job: str, runner: ModuleType, folder: str) -> None:
        context = multiprocessing.get_context("fork")
        theirs, self._requests = context.Pipe(duplex=False)
        self._process = context.Process(target=self._work, args=(job, runner, folder, theirs))
        self._process.start()
        theirs.close()

    def run(self, request: Request) -> None:
        """Runs the job in the fork and waits. If it fails, this process ends with the same exit code or signal."""
        with suppress(BrokenPipeError):
            self._requests.send(request)
        self._process.join()
        if code := self._process.exitcode:
            if code < 0:
                signal.raise_signal(-code)
            os._exit(abs(code))

    @staticmethod
    def _work(job: str, runner: ModuleType, folder: str, requests: Connection) -> NoReturn:
        try:
            gc.disable()
            _graph_of(job)
            gc.freeze()
            gc.enable()
            _run(runner, requests.recv())
        except BaseException:  # noqa: BLE001 - the parent reports it
            _exit(folder, traceback.format_exc())
        _exit(folder, None)


def _graph_of(job: str) -> Any:
    return importlib.import_module(f"beam_jobs.{job}").graph


def _run(runner: ModuleType, request: Request) -> None:
    if request.job not in ("options", "cancel"):
        runner.run(lambda pipeline: _graph_of(request.job)(pipeline, request.spec), request)
        return
    from beam_jobs import remote

    if request.job == "cancel":
        remote.cancel_left_job(request, runner.service_at)
        return
    runner.check(request)
    if request.settings.is_detached:  # Now, since a build that finds nothing changed starts no other job.
        remote.cancel_orphans(request, runner.service_at)


def _clean_up(folder: str) -> None:
    if cancel := getattr(sys.modules.get("beam_jobs.remote"), "cancel_own_job", None):  # Loaded if a runner needs it.
        cancelling = threading.Thread(target=cancel, daemon=True)
        cancelling.start()
        cancelling.join(CANCEL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


def _exit(folder: str, failure: str | None) -> NoReturn:
    try:
        if failure is not None:
            Path(folder, FAILURE_FILE).write_text(failure, "utf-8", "backslashreplace")
        sys.stderr.flush()
    finally:
        os._exit(0 if failure is None else 1)  # Unloading Beam and TensorFlow would take a second, for nothing.
