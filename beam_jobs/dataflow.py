"""Runs a job on Dataflow, through Beam's own client."""

import posixpath
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, WorkerOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.utils import retry
from google.api_core.exceptions import (
    BadRequest,
    ClientError,
    GoogleAPICallError,
    NotFound,
    ServerError,
    TooManyRequests,
)

from beam_jobs import remote
from beam_jobs.flags import pipeline_options
from beam_jobs.request import Graph, Request, is_loopback
from shardsmith.errors import ConfigError, JobError
from shardsmith.io import paths, storage

try:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
except ImportError as missing:
    raise ConfigError("Dataflow needs Google's client. Install Shardsmith with its `dataflow` extra.") from missing

# The service's own choice has 3.75 GB for each core, and one worker must hold a whole annotation file. This has 8.
_MACHINE_TYPE = "e2-highmem-2"
_CALL_SECONDS = 60
_MESSAGE_SECONDS = 50  # As long as Beam itself waits for the messages of a job that has failed.


def check(request: Request) -> None:
    """Validates the options offline. Beam itself would ask gcloud for a region, and create a temporary bucket."""
    options = _options(request)
    cloud = options.view_as(GoogleCloudOptions)
    needed = {
        "project": cloud.project,
        "region": cloud.region,
        "sdk_container_image": options.view_as(WorkerOptions).sdk_container_image,
        "temp_location": cloud.temp_location,
    }
    if unset := [name for name, value in needed.items() if not value]:
        raise ConfigError(
            f"Dataflow needs {' and '.join(unset)}. Set {'them' if unset[1:] else 'it'} in runner.options."
        )
    if is_loopback(cloud.dataflow_endpoint or ""):  # Beam would skip validation for a local emulator.
        cloud.dataflow_endpoint = GoogleCloudOptions([]).dataflow_endpoint
        if storage.is_local(cloud.temp_location):
            cloud.temp_location = cloud.staging_location = "gs://stand-in/temp"
    checked = PipelineOptions([], **options.get_all_options(drop_default=True), dry_run=True)
    validator = PipelineOptionsValidator(checked, DataflowRunner())
    faults = [
        fault for name in ("temp_location", "staging_location") for fault in validator.validate_gcs_path(cloud, name)
    ]
    if faults := faults or validator.validate():
        raise ConfigError(f"Beam options: {' '.join(faults[0].split())}")


def run(graph: Graph, request: Request) -> None:
    # Without apitools, which we do not need, Beam cannot tell a refused request from a server's fault and retries both.
    retry.GoogleAPICallError = GoogleAPICallError
    DataflowApplicationClient.stage_file_with_retry = _stage
    remote.run_to_end(_Dataflow(_options(request)), graph, request)


def service_at(request: Request, address: str) -> remote.Service | None:
    """The service at a stored address, even in a project or a region that the config no longer names.

    It is None if the address has another endpoint, which must not get the credentials.
    """
    options = _options(request)
    cloud, words = options.view_as(GoogleCloudOptions), address.split(" ")
    if len(words) != 3 or words[0] != cloud.dataflow_endpoint:
        return None
    _, cloud.project, cloud.region = words
    return _Dataflow(options)


def _options(request: Request) -> PipelineOptions:
    settings = request.settings
    options = pipeline_options({"sdk_location": "container", **settings.runner.options})
    cloud = options.view_as(GoogleCloudOptions)
    if settings.out.startswith("gs://") and not storage.payer_of(settings.out) and not cloud.temp_location:
        cloud.temp_location = f"{paths.scratch_folder(settings.out, settings.version)}/dataflow"
    cloud.staging_location = cloud.staging_location or cloud.temp_location
    if not _chooses_its_own_machines(options):
        options.view_as(WorkerOptions).machine_type = _MACHINE_TYPE
    cloud.job_name = cloud.job_name or settings.job_name(request.job)
    ours = {"dataset": settings.label[:63], "job": request.job, "version": settings.version}
    cloud.labels = [*(f"shardsmith-{key}={value}" for key, value in ours.items()), *(cloud.labels or ())]
    # With this limit, the service ends the job even if no process is left to cancel it.
    seconds = max(1, round((settings.deadline - datetime.now(UTC)).total_seconds())) + 60
    cloud.dataflow_service_options = [
        f"max_workflow_runtime_walltime_seconds={seconds}",
        *(cloud.dataflow_service_options or ()),
    ]
    return options


def _chooses_its_own_machines(options: PipelineOptions) -> bool:
    """Whether the options choose the workers' machines: by a machine type, resource hints or Dataflow Prime."""
    given = options.get_all_options(drop_default=True)
    switches = [*given.get("dataflow_service_options", ()), *given.get("experiments", ())]
    return bool(given.get("machine_type") or given.get("resource_hints")) or "enable_prime" in switches


def _stage(_client: Any, folder: str, name: str, content: str | IO[bytes], *_: Any, **__: Any) -> None:
    """Uploads a job's file. Beam's own upload needs storage.buckets.get, and retries a denial for ten minutes."""
    storage.write(
        posixpath.join(folder, name), [Path(content).read_bytes() if isinstance(content, str) else content.read()]
    )


@contextmanager
def _refusals(failure: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        cause = " ".join(str(error.message).split()).rstrip(".")
        raise JobError(
            f"Dataflow did not {failure}: {cause}. Check the credentials, their roles and runner.options."
        ) from error


def _state_of(job: Any) -> str:
    return str(job.current_state.name).removeprefix("JOB_STATE_")


class _Dataflow:
    """Dataflow as a `remote.Service`. Beam's `wait_until_finish` cannot reattach, and ignores a cancellation."""

    title = "Dataflow"
    poll_seconds = 3.0

    def __init__(self, options: PipelineOptions) -> None:
        self._options, self._cloud = options, options.view_as(GoogleCloudOptions)
        self._client = DataflowApplicationClient(options)
        self.address = f"{self._cloud.dataflow_endpoint} {self._cloud.project} {self._cloud.region}"
        self.job_name = self._cloud.job_name
        # Beam's own methods retry for many minutes, and treat every 404 as transient.
        self._jobs = self._client._jobs_client
        self._place = {"project_id": self._cloud.project, "location": self._cloud.region}

    def submit(self, graph: Graph, before_sending: Callable[[], None]) -> str:
        send = DataflowApplicationClient.submit_job_description

        def announced_send(client: Any, job: Any) -> Any:
            before_sending()
            return send(client, job)

        pipeline = beam.Pipeline(DataflowRunner(), self._options)
        graph(pipeline)
        DataflowApplicationClient.submit_job_description = announced_send
        try:
            with _refusals("take the job"):
                return str(pipeline.run().job_id())
        finally:
            DataflowApplicationClient.submit_job_description = send

    def find(self, job_name: str) -> str | None:
        with _refusals("list its jobs"):
            jobs = self._jobs.list_jobs({**self._place, "filter": "ACTIVE"}, timeout=_CALL_SECONDS)
            return next((str(job.id) for job in jobs if job.name == job_name), None)

    def state(self, job_id: str) -> str:
        with _refusals(f"tell the state of job {job_id}"), suppress(TooManyRequests):
            return _state_of(self._client.get_job(job_id))
        return "UNKNOWN"

    def errors(self, job_id: str) -> list[str]:
        """A failed job's error messages, tracebacks first. It waits for those, which appear some time after failure."""
        deadline = time.monotonic() + _MESSAGE_SECONDS
        while True:
            texts = sorted(self._error_messages(job_id), key=lambda text: "Traceback" not in text)
            if (texts and "Traceback" in texts[0]) or time.monotonic() >= deadline:
                return texts
            time.sleep(self.poll_seconds)

    def _error_messages(self, job_id: str) -> Iterator[str]:
        token = None
        with _refusals(f"tell why job {job_id} failed"), suppress(TooManyRequests):
            while token != "":
                page, token = self._client.list_messages(
                    job_id, page_token=token, minimum_importance="JOB_MESSAGE_ERROR"
                )
                yield from (one.message_text for one in page)

    def cancel(self, job_id: str) -> bool:
        """Asks once for the job to be cancelled. Returns whether it is known to have stopped.

        Dataflow answers 400 both for a job that is still pending and for one that has ended.
        It answers 404 both for a job that it no longer knows and to an account that may not cancel.
        """
        job = {**self._place, "job_id": job_id}
        with _refusals(f"cancel job {job_id}"), suppress(TooManyRequests, ServerError, OSError):
            try:
                self._jobs.update_job({**job, "job": {"requested_state": "JOB_STATE_CANCELLED"}}, timeout=_CALL_SECONDS)
            except BadRequest as error:
                if "has terminated" in str(error.message):
                    return True
            except NotFound:
                if self._has_ended(job, if_unknown=True):
                    return True
                raise
            with suppress(ClientError):  # For an account that may not read jobs, the next cancel's answer tells.
                return self._has_ended(job, if_unknown=False)
        return False

    def _has_ended(self, job: dict[str, str], *, if_unknown: bool) -> bool:
        try:
            return _state_of(self._jobs.get_job(job, timeout=_CALL_SECONDS)) in remote.FINAL_STATES
        except NotFound:
            return if_unknown

    def link(self, job_id: str) -> str:
        return f"https://console.cloud.google.com/dataflow/jobs/{self._cloud.region}/{job_id}?project={self._cloud.project}"
