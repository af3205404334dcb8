"""Runs a job on Dataflow, through Beam's own client."""

import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, WorkerOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.utils import retry
from google.api_core.exceptions import BadRequest, ClientError, GoogleAPICallError, NotFound, TooManyRequests

from beam_jobs import remote
from beam_jobs.flags import pipeline_options
from beam_jobs.request import Graph, Request, is_loopback
from shardsmith import paths, storage
from shardsmith.errors import ConfigError, JobError

try:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
except ImportError as missing:
    raise ConfigError("Dataflow needs Google's client. Install Shardsmith with its `dataflow` extra.") from missing

# The service's own choice has 3.75 GB for each core, and one worker must hold a whole annotation file. This has 8.
_MACHINE_TYPE = "e2-highmem-2"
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


def _options(request: Request) -> PipelineOptions:
    settings = request.settings
    options = pipeline_options({"sdk_location": "container", **settings.runner.options})
    cloud, dataset = options.view_as(GoogleCloudOptions), re.sub("[^a-z0-9]+", "-", settings.dataset.lower()).strip("-")
    if settings.out.startswith("gs://") and not storage.payer_of(settings.out) and not cloud.temp_location:
        cloud.temp_location = f"{paths.scratch_folder(settings.out, settings.version)}/dataflow"
    cloud.staging_location = cloud.staging_location or cloud.temp_location
    if not _chooses_its_own_machines(options):
        options.view_as(WorkerOptions).machine_type = _MACHINE_TYPE
    cloud.job_name = cloud.job_name or f"shardsmith-{dataset[:20]}-{request.job}-{settings.version}"
    ours = {"dataset": dataset[:63], "job": request.job, "version": settings.version}
    cloud.labels = [*(f"shardsmith-{key}={value}" for key, value in ours.items()), *(cloud.labels or ())]
    # With this limit, the service ends the job even if no process is left to cancel it.
    seconds = max(1, round((settings.deadline - datetime.now(UTC)).total_seconds())) + 60
    cloud.dataflow_service_options = [
        f"max_workflow_runtime_walltime_seconds={seconds}",
        *(cloud.dataflow_service_options or ()),
    ]
    return options


def _chooses_its_own_machines(options: PipelineOptions) -> bool:
    """Dataflow Prime and resource hints size the workers themselves."""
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


class _Dataflow:
    """Beam's `wait_until_finish` cannot reattach, and returns quietly from a job that was cancelled."""

    title = "Dataflow"
    poll_seconds = 3.0

    def __init__(self, options: PipelineOptions) -> None:
        self._options, self._cloud = options, options.view_as(GoogleCloudOptions)
        self._client = DataflowApplicationClient(options)
        self.address = f"{self._cloud.dataflow_endpoint} {self._cloud.project} {self._cloud.region}"

    def submit(self, graph: Graph) -> str:
        pipeline = beam.Pipeline(DataflowRunner(), self._options)
        graph(pipeline)
        with _refusals("take the job"):
            return str(pipeline.run().job_id())

    def state(self, job_id: str) -> str:
        with _refusals(f"tell the state of job {job_id}"), suppress(TooManyRequests):
            return str(self._client.get_job(job_id).current_state.name).removeprefix("JOB_STATE_")
        return "UNKNOWN"

    def errors(self, job_id: str) -> list[str]:
        """A job is reported as failed some time before its workers' tracebacks can be read."""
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

    def cancel(self, job_id: str) -> None:
        with _refusals(f"cancel job {job_id}"), suppress(BadRequest, NotFound):
            self._client.modify_job_state(job_id, "JOB_STATE_CANCELLED")

    def link(self, job_id: str) -> str:
        return f"https://console.cloud.google.com/dataflow/jobs/{self._cloud.region}/{job_id}?project={self._cloud.project}"
