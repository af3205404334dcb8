"""The runs of the served datasets, as the Prefect server knows them."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

from flows.build import build_dataset
from flows.locks import SKIPPED

# isort: split
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import DeploymentStatus, FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.settings import get_current_settings
from prefect.states import Crashed

_ACTIVE = ["PENDING", "RUNNING", "CANCELLING", "PAUSED"]
_ABANDONED = "`shardsmith serve` ended during this run."
_POLLS_AWAITED = 2.5


class Outcome(NamedTuple):
    time: datetime
    dataset: str
    status: str  # The summary's status, or else skipped, cancelled or crashed.
    detail: str


class Runs:
    def __init__(self, client: SyncPrefectClient, datasets: Sequence[str]) -> None:
        self._client, self._datasets = client, datasets
        self._awaited = self._unfinished()

    def served_elsewhere(self) -> str | None:
        """The name of a dataset that another `serve` is polling for runs, if there is one.

        It waits for a new poll, since a `serve` that was just killed still looks active to the server.
        """
        wait, before = _POLLS_AWAITED * get_current_settings().runner.poll_frequency, self._last_polls()
        if not any(before.values()):
            return None
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            time.sleep(1)
            if name := next((name for name, polled in self._last_polls().items() if polled != before.get(name)), None):
                return name
        return None

    def recover(self) -> None:
        """Cleans up after a `serve` that was killed. Call it before any run is started."""
        for dataset in self._datasets:
            for run in self._read([dataset], {"state": {"type": {"any_": _ACTIVE}}}):
                self._client.set_flow_run_state(run.id, Crashed(message=_ABANDONED), force=True)
            # One build makes up for any number of missed ones.
            missed = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": datetime.now(UTC)}}
            while surplus := [run for run in self._read([dataset], missed) if run.auto_scheduled][:-1]:
                for run in surplus:
                    self._client.delete_flow_run(run.id)

    def newly_ended(self) -> list[Outcome]:
        unfinished = self._unfinished()
        gone = list(self._awaited - unfinished)
        runs = self._read(self._datasets, {"id": {"any_": gone}}) if gone else []
        outcomes = [self._outcome(run) for run in runs if run.state and run.state.is_final()]
        self._awaited = unfinished
        return sorted(outcomes)

    def _outcome(self, run: FlowRun) -> Outcome:
        assert run.state
        assert run.deployment_id
        dataset, state = self._client.read_deployment(run.deployment_id).name, run.state
        if state.message == SKIPPED:
            return Outcome(state.timestamp, dataset, "skipped", "the run before it has not ended")
        return Outcome(state.timestamp, dataset, str(state.name).lower(), state.message or "")

    def _last_polls(self) -> dict[str, datetime | None]:
        """When each ready deployment was last polled for runs. One that nobody polls for a while is not ready."""
        found = self._client.read_deployments(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [build_dataset.name]}}),
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": self._datasets}}),
        )
        return {one.name: one.last_polled for one in found if one.status == DeploymentStatus.READY}

    def _unfinished(self) -> set[UUID]:
        return {run.id for run in self._read(self._datasets, {"state": {"type": {"any_": ["SCHEDULED", *_ACTIVE]}}})}

    def _read(self, datasets: Sequence[str], criteria: object) -> list[FlowRun]:
        """The earliest runs, up to the server's page size."""
        return self._client.read_flow_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [build_dataset.name]}}),
            deployment_filter=DeploymentFilter.model_validate({"name": {"any_": datasets}}),
            flow_run_filter=FlowRunFilter.model_validate(criteria),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
        )
