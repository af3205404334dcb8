"""The Prefect server of a command: the one that the user named, or else its own, on loopback."""

import logging
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import flows.prefect_defaults  # noqa: F401

# isort: split
import httpx
from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

from flows import server_access
from shardsmith.errors import ShardsmithError, without_password
from shardsmith.system import processes

LOG = logging.getLogger(__name__)

Kind = Literal["embedded", "full"]
"""An embedded server only records runs. A full one has the scheduler and the UI too."""

_HOST = "127.0.0.1"
_FLUSH_SECONDS = 10
_ALTERNATIVE = {"embedded": ", or build with --no-prefect", "full": ""}


class Server(NamedTuple):
    api: str
    ui: str
    process: subprocess.Popen[bytes] | None = None
    password_file: Path | None = None  # None if the user has chosen the server or its password.


@contextmanager
def prefect_server(kind: Kind) -> Iterator[Server]:
    """Yields a running server, which Prefect uses within this context."""
    settings = get_current_settings()
    if api := settings.api.url:
        _check_reachable(api, kind)
        yield Server(api, settings.ui_url or api)
        return
    _bypass_proxies()
    # The socket is bound here and handed over, so that nothing can take the port while the server loads.
    with _listener(settings.server.api.port if kind == "full" else 0) as listener, ExitStack() as stack:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        ui, password, file = f"http://{_HOST}:{port}", server_access.users_password(), None
        if not password:
            password = server_access.new_password()
            if kind == "full":
                file = stack.enter_context(server_access.password_file(password, port))
        environment = {
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_SERVER_UI_API_URL": "/api",
            # Prefect would unpack its UI beside its own code, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": settings.server.ui.static_directory or str(settings.home / "ui"),
            # Prefect would let any page that is open in a browser on this machine start runs.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ui,
        }
        with processes.start(
            *("flows.server_process", str(descriptor), kind),
            verbose=LOG.isEnabledFor(logging.DEBUG),
            environment=environment,
            descriptors=[descriptor],
        ) as child:
            listener.close()
            if not child.wait_for_reply():
                raise ShardsmithError(
                    f"Prefect's server did not start with its database in {settings.home}. Run again with --verbose "
                    f"to see why, or name another folder in PREFECT_HOME{_ALTERNATIVE[kind]}."
                )
            with temporary_settings({PREFECT_API_URL: f"{ui}/api", PREFECT_API_AUTH_STRING: password}):
                try:
                    yield Server(f"{ui}/api", ui, child.process, file)
                finally:
                    flush_logs_and_events()


def client_environment() -> dict[str, str]:
    """The variables with which another process uses the server that this one does."""
    api = get_current_settings().api
    password = {"PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()} if api.auth_string else {}
    return {"PREFECT_API_URL": str(api.url), **password}


def flush_logs_and_events() -> None:
    """Waits for the logs and task states that Prefect sends in the background. It has no public way for the states."""
    APILogWorker.drain_all(_FLUSH_SECONDS)
    EventsWorker.drain_all(_FLUSH_SECONDS)


def _check_reachable(api: str, kind: Kind) -> None:
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:
        raise ShardsmithError(
            without_password(f"The Prefect server at {api} does not answer: {error}. ")
            + f"Check PREFECT_API_URL, PREFECT_API_AUTH_STRING and your Prefect profile{_ALTERNATIVE[kind]}."
        ) from error


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError:
        return socket.create_server((_HOST, 0))


def _bypass_proxies() -> None:
    """Adds loopback to `no_proxy`. Prefect's clients would otherwise send its requests to the environment's proxy."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if hosts != "*":
        os.environ["no_proxy"] = f"{hosts},{_HOST}" if hosts else _HOST
