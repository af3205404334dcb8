"""Follows a job that runs on a remote service, and that would outlive this process.

The job's id is stored in a file, which is rewritten regularly as a heartbeat. A retry finds the file and reattaches to
the job. If another build sees that the heartbeat has stopped, it cancels the orphaned job.
"""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from beam_jobs import progress
from beam_jobs.failures import our_error_in
from beam_jobs.request import Graph, Request
from shardsmith import paths, storage
from shardsmith.errors import JobError, MissingFileError, StorageError

LOG = logging.getLogger(__name__)

_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 10, 40
_FINAL_STATES = {"DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED"}

_submitting = threading.Lock()
_cancels: list[Callable[[], None]] = []


class Service(Protocol):
    title: str
    address: str  # A job id is valid only at the address that issued it.
    poll_seconds: float

    def submit(self, graph: Graph) -> str: ...

    def state(self, job_id: str) -> str: ...

    def errors(self, job_id: str) -> list[str]: ...

    def cancel(self, job_id: str) -> None:
        """Does nothing to a job that has ended."""

    def link(self, job_id: str) -> str: ...


def run_to_end(service: Service, graph: Graph, request: Request) -> None:
    """Submits the job or reattaches to it, and raises unless it ends as DONE."""
    file = request.settings.job_file(request.job) if request.settings.is_detached else None
    job_id = file and _stored_id(file, service)
    if file and not job_id:
        _cancel_orphans(service, request.settings.out)
    with _submitting:
        job_id = job_id or service.submit(graph)
        _cancels.append(lambda: _cancel(service, job_id, file))
    progress.advance(f"Running the {request.job} job on {service.title}: {service.link(job_id)}", 0)
    try:
        with _heartbeat(file, service, job_id):
            while (state := service.state(job_id)) not in _FINAL_STATES:
                time.sleep(service.poll_seconds)
            errors = service.errors(job_id) if state == "FAILED" else []
    except JobError:  # The service has refused a request, as it would after reattaching.
        with suppress(JobError):
            _cancel(service, job_id, file)
        raise
    _cancels.clear()
    if file:
        storage.remove(file)
    if ours := our_error_in("\n".join(errors)):
        raise ours
    if state != "DONE":
        cause = f": {errors[0].strip().splitlines()[-1].strip().rstrip('.')[:500]}" if errors else ""
        raise JobError(f"The {request.job} job ended as {state} on {service.title}{cause}. See {service.link(job_id)}")


def cancel_own_job() -> None:
    """Called when the parent process stops this one, or dies."""
    _submitting.acquire()  # Never released, so that nothing is submitted afterwards.
    for cancel in _cancels:
        cancel()


def _cancel(service: Service, job_id: str, file: str | None) -> None:
    service.cancel(job_id)
    if file:
        storage.remove(file)


@contextmanager
def _heartbeat(file: str | None, service: Service, job_id: str) -> Iterator[None]:
    def beat() -> None:
        record = {"id": job_id, "address": service.address, "time": time.time()}
        with _submitting, suppress(StorageError):
            storage.write(str(file), [json.dumps(record).encode()])

    def keep_beating() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            beat()

    ended, thread = threading.Event(), threading.Thread(target=keep_beating, daemon=True)
    if file:
        beat()
        thread.start()
    try:
        yield
    finally:
        ended.set()
        if file:
            thread.join()


def _stored_id(file: str, service: Service) -> str | None:
    with suppress(MissingFileError, ValueError, KeyError, TypeError):
        record = json.loads(storage.read(file))
        return str(record["id"]) if record["address"] == service.address else None
    return None


def _cancel_orphans(service: Service, out: str) -> None:
    """Cancels the jobs whose heartbeat has stopped. It watches the files, since two machines' clocks may differ."""
    silent = {entry for entry in storage.walk(paths.jobs_root(out)) if _stored_id(entry.uri, service)}
    for _ in range(_SILENCE_SECONDS):
        if silent := {entry for entry in silent if storage.find(entry.uri) == entry}:
            progress.advance("Checking whether an earlier build has abandoned its job", 0)
            time.sleep(1)
    for entry in silent:
        if job_id := _stored_id(entry.uri, service):
            LOG.info("Cancelling %s, whose build has died.", service.link(job_id))
            _cancel(service, job_id, entry.uri)
