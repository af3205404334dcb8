"""Runs a job on Dataflow, through Beam's own client."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, WorkerOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from google.api_core.exceptions import BadRequest, ClientError, NotFound

from beam_jobs import remote
from beam_jobs.flags import pipeline_options
from beam_jobs.request import Graph, Request, is_loopback
from shardsmith import paths, storage
from shardsmith.errors import ConfigError, JobError

try:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient
except ImportError as missing:
    raise ConfigError("Dataflow needs Google's client. Install Shardsmith with its `dataflow` extra.") from missing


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
    remote.run_to_end(_Dataflow(_options(request)), graph, request)


def _options(request: Request) -> PipelineOptions:
    settings = request.settings
    options = pipeline_options({"sdk_location": "container", **settings.runner.options})
    cloud, dataset = options.view_as(GoogleCloudOptions), re.sub("[^a-z0-9]+", "-", settings.dataset.lower()).strip("-")
    if settings.out.startswith("gs://") and not cloud.temp_location:
        cloud.temp_location = f"{paths.scratch_folder(settings.out, settings.version)}/dataflow"
    cloud.staging_location = cloud.staging_location or cloud.temp_location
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
        try:
            return str(pipeline.run().job_id())
        except ClientError as error:
            raise JobError(
                f"Dataflow did not take the job: {' '.join(str(error.message).split()).rstrip('.')}. "
                "Check the credentials, their roles and runner.options."
            ) from error

    def state(self, job_id: str) -> str:
        return str(self._client.get_job(job_id).current_state.name).removeprefix("JOB_STATE_")

    def errors(self, job_id: str) -> list[str]:
        messages, _ = self._client.list_messages(job_id, minimum_importance="JOB_MESSAGE_ERROR")
        return sorted((one.message_text for one in messages), key=lambda text: "Traceback" not in text)

    def cancel(self, job_id: str) -> None:
        with suppress(BadRequest, NotFound):
            self._client.modify_job_state(job_id, "JOB_STATE_CANCELLED")

    def link(self, job_id: str) -> str:
        return f"https://console.cloud.google.com/dataflow/jobs/{self._cloud.region}/{job_id}?project={self._cloud.project}"
