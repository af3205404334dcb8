"""Moves the direct runner's gRPC servers from TCP ports to Unix sockets in a private folder.

Those servers have no login. They accept pickles, and one of them serves any file that this account can read.
"""

import functools
import itertools
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import grpc
from apache_beam.runners.portability.fn_api_runner.worker_handlers import GrpcWorkerHandler

from shardsmith.errors import JobError

_PLAIN_PATH = re.compile(r"[\w./-]+", re.ASCII)  # gRPC's servers and clients decode other characters differently.


@contextmanager
def instead_of_ports() -> Iterator[None]:
    """Patches gRPC and Beam to use Unix sockets. What Beam treats as a port number is then a socket's address."""
    make_server, address_of, numbers = grpc.server, GrpcWorkerHandler.port_from_worker, itertools.count()
    with ExitStack() as stack:
        folder = functools.cache(lambda: _socket_folder(stack))  # A single worker needs no server.

        def local_server(*arguments: Any, **keywords: Any) -> Any:
            server = make_server(*arguments, **keywords)
            bind = server.add_insecure_port

            def add_socket(_wanted: str) -> str:
                bind(address := f"unix:{folder()}/{next(numbers)}")
                return address

            server.add_insecure_port = add_socket
            return server

        grpc.server, GrpcWorkerHandler.port_from_worker = local_server, lambda _handler, address: address
        try:
            yield
        finally:
            grpc.server, GrpcWorkerHandler.port_from_worker = make_server, address_of


def _socket_folder(stack: ExitStack) -> str:
    """A private folder in TMPDIR, or else in /tmp.

    A socket's path may have only about 100 bytes, and some file systems hold no sockets.
    """
    for parent in filter(_PLAIN_PATH.fullmatch, (tempfile.gettempdir(), "/tmp")):
        with suppress(OSError), ExitStack() as attempt, socket.socket(socket.AF_UNIX) as trial:
            folder = attempt.enter_context(tempfile.TemporaryDirectory(prefix="sockets-", dir=parent))
            trial.bind(f"{folder}/trial")
            stack.enter_context(attempt.pop_all())
            return folder
    raise JobError(
        "The workers need Unix sockets, which could be made neither in TMPDIR nor in /tmp. "
        "Set TMPDIR to a folder on a local disk, with a short path and no spaces."
    )
