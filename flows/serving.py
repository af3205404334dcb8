"""Keeps the datasets' schedules running, and reports how each run ends."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import flows.prefect_defaults  # noqa: F401

# isort: split
import httpx
from prefect import get_client
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from flows import locks
from flows.notify import send_text
from flows.runs import Outcome, Runs
from flows.schedules import Dataset
from flows.server import Server, client_environment, prefect_server
from flows.server_access import own_folder
from shardsmith.config.load import load_config
from shardsmith.errors import ConfigError, ShardsmithError, without_password
from shardsmith.strings.text import quoted
from shardsmith.system import processes

LOG = logging.getLogger(__name__)
_POLL_SECONDS = 2
_UNTOLD = {"skipped": "was skipped", "crashed": "crashed"}


def serve(datasets: Sequence[Dataset], on_ready: Callable[[Server], None], on_end: Callable[[Outcome], None]) -> None:
    """Runs the datasets' schedules until it is interrupted. Calls `on_end` with the outcome of each run."""
    by_name = {dataset.name: dataset for dataset in datasets}

    def ended(outcome: Outcome) -> None:
        on_end(outcome)
        _notify(by_name[outcome.dataset], outcome)

    with ExitStack() as stack:
        for dataset in datasets:
            if not stack.enter_context(locks.exclusive(dataset.name, "serve")):
                raise _already_served(dataset)
        server = stack.enter_context(prefect_server("full"))
        runs = Runs(stack.enter_context(get_client(sync_client=True)), list(by_name))
        if server.process is None and (name := runs.served_elsewhere()):
            raise _already_served(by_name[name])
        runs.recover()
        # PYTHONSAFEPATH keeps the working folder, which may have a `flows/` of its own, off each run's import path.
        environment = {**client_environment(), "PYTHONSAFEPATH": "1"}
        verbose = LOG.isEnabledFor(logging.DEBUG)
        with (
            processes.start(
                "flows.runner_process", str(own_folder()), verbose=verbose, environment=environment
            ) as runner,
            suppress(KeyboardInterrupt, SystemExit),
        ):
            # Not on the command line, since the URL of a config may hold a password.
            runner.send(json.dumps([dataset._asdict() for dataset in datasets]).encode())
            if runner.wait_for_reply():
                on_ready(server)
            while runner.process.poll() is None and (server.process is None or server.process.poll() is None):
                _report(runs, ended)
                time.sleep(_POLL_SECONDS)
            raise ShardsmithError(
                f"The schedules have stopped: the Prefect server at {without_password(server.api)} is gone or refuses "
                "them, or a process was killed. Start `shardsmith serve` again, with --verbose to see Prefect's log."
            )
        _report(runs, on_end)


def most_at_once() -> int:
    """How many builds may run at once."""
    return get_current_settings().runner.process_limit


def _report(runs: Runs, on_end: Callable[[Outcome], None]) -> None:
    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            outcomes = runs.newly_ended()
    except httpx.HTTPError as error:
        LOG.info("The Prefect server did not say which runs have ended: %s", error)
        return
    for outcome in outcomes:
        on_end(outcome)


def _notify(dataset: Dataset, outcome: Outcome) -> None:
    """Notifies the webhook for a run that could not do so: it was skipped or killed, or could not read its config."""
    try:
        notify, is_readable = load_config(dataset.config).notify, True
        variable = notify.webhook_env if notify else None
    except ShardsmithError:
        variable, is_readable = dataset.webhook_env, False
    if variable and (outcome.status in _UNTOLD or (outcome.status == "failed" and not is_readable)):
        send_text(variable, f"{dataset.name}: the build {_UNTOLD.get(outcome.status, 'failed')}\n{outcome.detail}")


def _already_served(dataset: Dataset) -> ConfigError:
    """The error for a second `serve`, which would take over the deployment and treat the first's run as abandoned."""
    return ConfigError(
        f"{dataset.config}: another `shardsmith serve` runs a dataset called {quoted(dataset.name)}. "
        "Stop that one first, or give this dataset another `name`."
    )
