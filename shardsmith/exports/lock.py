"""Keeps two commands from changing one export at the same time."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shardsmith.errors import MissingFileError, StorageError
from shardsmith.exports.marker import STATE
from shardsmith.io import storage

LOG = logging.getLogger(__name__)
LEASE_SECONDS = 60.0
_RENEWALS_PER_LEASE = 12


@contextmanager
def locked(folder: str) -> Iterator[Callable[[], None]]:
    """Holds an export's lock, or raises if another command has it. Yields a check that raises once the lock is lost."""
    uri = f"{folder}/{STATE}/lock"
    with storage.lock_on_disk(uri) if storage.is_local(folder) else (lease := _Lease(uri)).held() as is_ours:
        if not is_ours:
            raise StorageError(f"Another export is writing to {folder}. Try again when it has ended.")
        yield (lambda: None) if storage.is_local(folder) else lease.check


class _Lease:
    """A lock in a bucket: a file that its holder keeps rewriting, and that is empty while nobody holds it.

    A killed holder cannot empty it. So the next command takes over a file that it has watched stay the same for a whole
    lease. No two machines' clocks are compared.
    """

    def __init__(self, uri: str) -> None:
        self._uri, self._holder = uri, secrets.token_hex(16).encode()
        self._renewed_at, self._ended = 0.0, threading.Event()

    @contextmanager
    def held(self) -> Iterator[bool]:
        renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        try:
            if is_ours := self._acquire():
                renewing.start()
            yield is_ours
        finally:
            self._ended.set()
            if renewing.is_alive():
                renewing.join()
            with suppress(StorageError):
                self._replace_own(b"")

    def check(self) -> None:
        if time.monotonic() - self._renewed_at > LEASE_SECONDS * 0.75:
            raise StorageError(f"The lock {self._uri} could not be renewed. Check the connection, then export again.")

    def _acquire(self) -> bool:
        found, since = self._read(), time.monotonic()
        if found:
            LOG.warning("Waiting up to %g s to see whether the export that holds %s runs on.", LEASE_SECONDS, self._uri)
        while found and time.monotonic() - since < LEASE_SECONDS:
            time.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE / 4)
            if (latest := self._read()) and latest != found:
                return False
            found = latest
        self._renewed_at = time.monotonic()
        return storage.replace_if(self._uri, self._fresh_content(), found)

    def _keep_renewing(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StorageError):
                began = time.monotonic()
                self._renewed_at = began if self._replace_own(self._fresh_content()) else -LEASE_SECONDS

    def _replace_own(self, content: bytes) -> bool:
        found = self._read() or b""
        return found.startswith(self._holder) and storage.replace_if(self._uri, content, found)

    def _fresh_content(self) -> bytes:
        return self._holder + b" %d\n" % time.time_ns()

    def _read(self) -> bytes | None:
        with suppress(MissingFileError):
            return storage.read(self._uri)
        return None
