"""Locks on a served dataset. All its runs are children of one `serve`, so files on that machine are enough.

Prefect's own limit on a deployment's runs is a lease, which a server keeps in memory by default. A restart of the
server loses it, and Prefect then ends the build.
"""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from flows.server_access import own_folder
from shardsmith.errors import ShardsmithError

SKIPPED = "The run before it has not ended."


@contextmanager
def exclusive(dataset: str, purpose: Literal["serve", "run"]) -> Iterator[bool]:
    """Tries to take a dataset's lock, and yields whether it did. The lock is freed however its process ends."""
    folder, name = own_folder(), hashlib.sha256(dataset.encode()).hexdigest()
    try:
        lock = (folder / f"{name}.{purpose}.lock").open("w")
    except OSError as error:
        raise ShardsmithError(f"{folder}: {error.strerror}. Name a folder to write in with PREFECT_HOME.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_free = False
        else:
            is_free = True
        yield is_free
