"""Follows a job that runs on a remote service, and that would outlive this process.

A job has a file from just before it is submitted until it has stopped. The file is rewritten regularly as a heartbeat.
A retry finds it and reattaches to the job. If another build sees that the heartbeat has stopped, it cancels the job.
"""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from beam_jobs import progress
from beam_jobs.failures import last_line, our_error_in
from beam_jobs.request import CANCEL_SECONDS, Graph, Request
from shardsmith.errors import JobError, MissingFileError, StorageError
from shardsmith.io import paths, storage

LOG = logging.getLogger(__name__)

FINAL_STATES = {"DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED"}
_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 10, 40

_submitting = threading.Lock()
_cancels: list[Callable[[], None]] = []


class Service(Protocol):
    title: str
    address: str  # A job id is valid only at the address that issued it.
    job_name: str
    poll_seconds: float

    def submit(self, graph: Graph, before_sending: Callable[[], None]) -> str:
        """Returns the job's id. A JobError means that the service has not taken the job."""

    def find(self, job_name: str) -> str | None:
        """The id of the unfinished job of that name, if there is one."""

    def state(self, job_id: str) -> str: ...

    def errors(self, job_id: str) -> list[str]: ...

    def cancel(self, job_id: str) -> bool:
        """Asks once for the job to be cancelled. Returns whether it is known to have stopped."""

    def link(self, job_id: str) -> str: ...


ServiceAt = Callable[[Request, str], Service | None]
"""The service at a stored address, or None if the request's runner does not reach it."""


class _Record(NamedTuple):
    """What a job's file holds. Until the service has answered with an id, only the name identifies the job."""

    address: str
    id: str | None
    name: str | None = None

    def job_id(self, service: Service) -> str | None:
        return self.id or (service.find(self.name) if self.name else None)


def run_to_end(service: Service, graph: Graph, request: Request) -> None:
    """Submits the job or reattaches to it, and raises unless it ends as DONE."""
    file = request.settings.job_file(request.job) if request.settings.is_detached else None
    with _submitting:
        if file:
            job_id = _reattach_or_submit(service, graph, request, file)
            _cancels.append(lambda: _cancel(service, job_id, file))
        else:  # The job ends with this process's group.
            job_id = service.submit(graph, lambda: None)
    progress.advance(f"Running the {request.job} job on {service.title}: {service.link(job_id)}", 0)
    try:
        with _heartbeat(file, _Record(service.address, job_id)):
            while (state := service.state(job_id)) not in FINAL_STATES:
                time.sleep(service.poll_seconds)
    except JobError:  # The service has refused a request, as it would after reattaching.
        if file:
            with suppress(JobError):
                _cancel(service, job_id, file)
        raise
    try:
        errors = service.errors(job_id) if state == "FAILED" else []
    except JobError as refusal:
        errors = [str(refusal)]
    _cancels.clear()
    if file:
        storage.remove(file)
    if ours := our_error_in("\n".join(errors)):
        raise ours
    if state != "DONE":
        cause = f": {last_line(errors[0])[:500]}" if errors else ""
        raise JobError(f"The {request.job} job ended as {state} on {service.title}{cause}. See {service.link(job_id)}")


def cancel_own_job() -> None:
    """Cancels this process's remote job. It is called when the parent process stops this one, or dies."""
    _submitting.acquire()  # Never released, so that nothing is submitted afterwards.
    for cancel in _cancels:
        cancel()


def cancel_left_job(request: Request, service_at: ServiceAt) -> None:
    """Cancels the job whose file is the request's spec. Its build has given up following it."""
    if (record := _read(file := str(request.spec))) and (service := service_at(request, record.address)):
        _cancel(service, record.job_id(service), file)


def cancel_orphans(request: Request, service_at: ServiceAt) -> None:
    """Cancels the jobs whose heartbeat has stopped. It watches the files, since two machines' clocks may differ."""
    silent = {
        entry: (record, service)
        for entry in storage.walk(paths.jobs_root(request.settings.out))
        if (record := _read(entry.uri)) and (service := service_at(request, record.address))
    }
    for _ in range(_SILENCE_SECONDS):
        if silent := {entry: job for entry, job in silent.items() if storage.find(entry.uri) == entry}:
            progress.advance("Checking whether an earlier build has abandoned its job", 0)
            time.sleep(1)
    for entry, (record, service) in silent.items():
        LOG.info("Cancelling the job of %s, whose build has died.", entry.uri)
        try:
            _cancel(service, record.job_id(service), entry.uri)
        except JobError as error:
            raise JobError(f"{error} If that job of an earlier build has ended, remove {entry.uri}.") from error


def _reattach_or_submit(service: Service, graph: Graph, request: Request, file: str) -> str:
    if (earlier := _read(file)) and (job_id := earlier.job_id(service)):
        return job_id
    # A name that the user chose may be that of another build's job too.
    name = service.job_name if request.settings.version in service.job_name else None
    try:
        return service.submit(graph, lambda: _write(file, _Record(service.address, None, name)))
    except JobError:
        storage.remove(file)
        raise


def _cancel(service: Service, job_id: str | None, file: str) -> None:
    """Removes the job's file only when the job has stopped. A service may turn down a cancel while a job starts."""
    deadline = time.monotonic() + CANCEL_SECONDS
    while job_id and not service.cancel(job_id):
        if time.monotonic() >= deadline:
            raise JobError(
                f"{service.title} has not stopped a job within {CANCEL_SECONDS // 60} minutes. "
                f"Cancel it there: {service.link(job_id)}"
            )
        progress.advance(f"Waiting for {service.title} to stop {service.link(job_id)}", 0)
        time.sleep(service.poll_seconds)
    storage.remove(file)


@contextmanager
def _heartbeat(file: str | None, record: _Record) -> Iterator[None]:
    def beat() -> None:
        with _submitting, suppress(StorageError):
            _write(str(file), record)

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


def _write(file: str, record: _Record) -> None:
    storage.write(file, [json.dumps(record._asdict() | {"time": time.time()}).encode()])


def _read(file: str) -> _Record | None:
    with suppress(MissingFileError, ValueError, KeyError, TypeError):
        stored = json.loads(storage.read(file))
        return _Record(str(stored["address"]), stored["id"], stored.get("name"))
    return None
