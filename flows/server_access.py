"""Keeps Shardsmith's own Prefect server from the machine's other accounts. Whoever can use it can run code."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import flows.prefect_defaults  # noqa: F401

# isort: split
from prefect.settings import get_current_settings

from shardsmith.errors import ShardsmithError
from shardsmith.system.private import private_folder


def own_folder() -> Path:
    """Shardsmith's private folder in PREFECT_HOME."""
    folder = get_current_settings().home / "shardsmith"
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        return private_folder(folder)
    except OSError as error:
        raise ShardsmithError(f"{folder}: {error.strerror}. Name a folder to write in with PREFECT_HOME.") from error


def users_password() -> str | None:
    settings = get_current_settings()
    secret = settings.server.api.auth_string or settings.api.auth_string
    return secret.get_secret_value() if secret else None


def new_password() -> str:
    """A random password for one start of the server.

    It is never reused, since between starts another account may take the port and collect what clients send.
    """
    return f"shardsmith:{secrets.token_urlsafe(32)}"


@contextmanager
def password_file(password: str, port: int) -> Iterator[Path]:
    """Yields a private file with the password, for logging in to the UI. A printed one would reach a service's log."""
    file = own_folder() / f"password-{port}"
    try:
        file.unlink(missing_ok=True)
        file.touch(0o600)
        file.write_text(password)
    except OSError as error:
        raise ShardsmithError(f"{file}: {error.strerror}. Name a folder to write in with PREFECT_HOME.") from error
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)
