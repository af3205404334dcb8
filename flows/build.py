"""The Prefect flow: one task for each stage of a build, and a state and an artifact that say how it ended."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import flows.prefect_defaults  # noqa: F401

# isort: split
from prefect import Flow, get_client, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed

from beam_jobs.progress import Progress
from flows import locks, sequence, stages
from flows.artifact import markdown_of, one_line
from flows.server import prefect_server
from flows.time_limit import may_end_process
from shardsmith.config.load import load_config
from shardsmith.config.model import Config
from shardsmith.errors import ShardsmithError, TransientStorageError, as_bug
from shardsmith.prepare import summarize
from shardsmith.system import processes
from shardsmith.versions.summary import Summary

P = ParamSpec("P")
R = TypeVar("R")

_MOST_ITEMS = 100
_EXIT_SECONDS = 20  # Enough for Prefect to store the run's state and its log.


class _PrivateFlow(Flow[P, R]):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Runs the flow. If no server is named, it starts one with a password: Prefect's own is open to all users."""
        has_server = get_current_settings().api.url or FlowRunContext.get()
        with nullcontext() if has_server else prefect_server("embedded"):
            return super().__call__(*arguments, **keywords)

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = _PrivateFlow  # Prefect makes a plain Flow.
        return changed

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Removes the secrets from a config, and shortens it, before Prefect stores it as a run's parameter."""
        return super().serialize_parameters(
            {
                name: _shortened(one.without_secrets()) if isinstance(one, Config) else one
                for name, one in parameters.items()
            }
        )


def _shortened(value: Any) -> Any:
    """The value with each long list or dict replaced by its length, since Prefect refuses parameters over 512 kB.

    Prefect only displays the shortened value. The run gets the whole config.
    """
    if isinstance(value, dict):
        return (
            {key: _shortened(item) for key, item in value.items()}
            if len(value) <= _MOST_ITEMS
            else f"{len(value):,} items"
        )
    if isinstance(value, list):
        return list(map(_shortened, value)) if len(value) <= _MOST_ITEMS else f"{len(value):,} items"
    return value


def _flow(function: Callable[P, R]) -> Flow[P, R]:
    return _PrivateFlow(function, name="shardsmith-build", flow_run_name=_run_name, persist_result=False)


def _run_name() -> str:
    config = flow_run.parameters["config"]
    return one_line(config.title if isinstance(config, Config) else deployment.name or Path(config).name)


@_flow
def build_dataset(
    config: str | Path | Config,
    allow: list[str] | None = None,
    force: bool = False,
    full: bool = False,
    redeal: bool = False,
) -> Summary:
    """Builds, verifies and publishes a dataset, given its config or the path or URL of one.

    If the data is refused or the build fails, the run fails, and a call raises the errors that `shardsmith.build` does.
    """
    run = FlowRunContext.get()
    is_deployed = bool(run and run.flow_run and run.flow_run.deployment_id)
    with locks.exclusive(deployment.name or "", "run") if is_deployed else nullcontext(True) as is_free:
        if not is_free:
            return cast(Summary, Cancelled(message=locks.SKIPPED))
        return _build(config, allow or [], force, full, redeal, has_own_process=is_deployed)


def _build(
    config: str | Path | Config, allow: list[str], force: bool, full: bool, redeal: bool, *, has_own_process: bool
) -> Summary:
    name = _run_name()
    try:
        if not isinstance(config, Config):
            config = _as_task(load_config)(str(config))
        with stages.watching(_stage_logger()), may_end_process(_fail_run) if has_own_process else nullcontext():
            summary = sequence.run_build(config, allow, force, full, redeal, _as_task)
    except Exception as error:  # noqa: BLE001 - Prefect raises it again, from the run's state
        if not isinstance(error, ShardsmithError):
            get_run_logger().exception("The build failed with an unexpected error.")
        failure = error if isinstance(error, ShardsmithError) else as_bug(error)
        summary = failure.summary or summarize.ended(Summary(status="failed", name=name), failure)
        state = _final_state(name, summary, error)
    else:
        state = _final_state(name, summary, None)
    if has_own_process:
        processes.limit_exit(_EXIT_SECONDS, summary.exit_code)
    return state


def _fail_run(error: ShardsmithError) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run.id, Failed(message=one_line(str(error))), force=True)


def _stage_logger() -> Callable[[Progress], None]:
    """A progress watcher that logs each stage once. A remote job's stage includes the link to its console."""
    log, logged = get_run_logger(), set()

    def watch(latest: Progress) -> None:
        if latest.stage not in logged:
            logged.add(latest.stage)
            log.info("%s", latest.stage)

    return watch


def _final_state(name: str, summary: Summary, error: Exception | None) -> Summary:
    """The run's last state. Prefect unwraps it: the caller gets the summary, or the error is raised."""
    status, message = summary.status.capitalize(), one_line(summary.error or f"version {summary.version}")
    try:
        key = "-".join(["shardsmith", *re.findall("[a-z0-9]+", name.lower())])
        create_markdown_artifact(markdown_of(summary), key, status)
    except Exception as fault:  # noqa: BLE001 - a lost artifact must not fail the build
        get_run_logger().warning("The run's artifact was not stored: %s", fault)
    if error is not None:
        return cast(Summary, Failed(name=status, message=message, data=error))
    return cast(Summary, Completed(name=status, message=message, data=summary))


def _as_task(stage: Callable[P, R], /) -> Callable[P, R]:
    tracked = task(
        name=stage.__name__.replace("_", "-"),
        retries=len(sequence.RETRY_DELAYS),
        retry_delay_seconds=list(sequence.RETRY_DELAYS),
        retry_condition_fn=_is_transient,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(stage)
    return cast(Callable[P, R], tracked)


def _is_transient(_task: Any, _run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, TransientStorageError)
