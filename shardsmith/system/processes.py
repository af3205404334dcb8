"""Child processes that end with their parent, even if the parent is killed. Uses the standard library only.

A child's standard input is a socket to its parent. It carries requests and their replies. When it closes, the
child cleans up and kills its own process group.
"""

import importlib
import os
import pickle
import queue
import selectors
import signal
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

STOP_SECONDS = 20
_ROOT = str(Path(__file__).absolute().parents[2])  # The folder that holds all our packages.

may_have_stuck_threads = threading.Event()
"""Set once a time-out has interrupted work in this process."""


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket

    def send(self, request: bytes) -> None:
        with suppress(ConnectionError):  # The child has died, and its exit status says why.
            self.channel.sendall(pickle.dumps(request))

    def has_replied(self, seconds: float) -> bool:
        """Whether the child calls `confirm` within `seconds`. A child that has ended never does."""
        with selectors.DefaultSelector() as selector, suppress(ConnectionError):
            selector.register(self.channel, selectors.EVENT_READ)
            if not selector.select(seconds):
                return False
            if self.channel.recv(1):
                return True
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return False

    def wait_for_reply(self) -> bytes:
        """The child's reply, which is empty if the child ended without one."""
        with suppress(ConnectionError), self.channel.makefile("rb") as stream:
            return stream.read()
        return b""


@contextmanager
def start(
    module: str,
    *arguments: str,
    verbose: bool,
    environment: Mapping[str, str] | None = None,
    descriptors: Sequence[int] = (),
    stop_seconds: float = STOP_SECONDS,
    sigterm: bool = True,
) -> Iterator[Child]:
    """Runs `module.main(*arguments)`, which must call `watch_parent`. Its output is discarded unless `verbose`.

    On leaving, the child is asked to stop, by SIGTERM or else by closing the socket. It has `stop_seconds` to do so,
    and then its process group is killed.
    """
    variables = {"GCSFS_NO_TELEMETRY": "1", **os.environ, **(environment or {})}
    # Beam's workers must import this copy of our packages too. But site-packages must stay behind the standard library.
    if _ROOT not in (*site.getsitepackages(), site.getusersitepackages()):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [_ROOT, variables.get("PYTHONPATH")]))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for end in (ours, theirs):
            end.setblocking(True)  # The program may have set a default time-out for sockets.
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, module, *arguments],
            stdin=theirs.fileno(),
            stdout=2 if verbose else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=variables,
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops its children in order.
        )
        try:
            theirs.close()
            yield Child(process, ours)
        finally:
            try:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.terminate() if sigterm else ours.shutdown(socket.SHUT_WR)
                    process.wait(stop_seconds)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def watch_parent(clean_up: Callable[[], None] = lambda: None) -> Callable[[], bytes]:
    """Once the socket closes, a thread calls `clean_up` and kills this process group.

    Returns a function that waits for the parent's next request.
    """
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def watch() -> None:
        with open(0, "rb", closefd=False) as stream, suppress(EOFError, pickle.UnpicklingError, ConnectionError):
            while True:
                requests.put(pickle.load(stream))
        try:
            clean_up()
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return requests.get


def terminate_self(seconds: float = STOP_SECONDS) -> None:
    """A `clean_up` for a process that handles SIGTERM: sends that signal, and gives the handler time."""
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(seconds)


def limit_exit(seconds: float, code: int) -> None:
    """Ends this process after `seconds` if it may have stuck threads, for which Python's own exit would wait."""
    if may_have_stuck_threads.is_set():
        timer = threading.Timer(seconds, os._exit, [code])
        timer.daemon = True
        timer.start()


def confirm() -> None:
    """Tells the parent that its request has been carried out, and that another may follow."""
    with suppress(OSError):  # The parent may be gone.
        os.write(0, b".")


def reply(message: bytes) -> None:
    with suppress(OSError), socket.socket(fileno=os.dup(0)) as channel:  # The parent may be gone.
        channel.sendall(message)
        channel.shutdown(socket.SHUT_WR)


def describe_exit(code: int) -> str:
    """The end of a sentence about a process that gave no reason for its failure."""
    if code >= 0:
        return f"ended with status {code}."
    return f"was killed ({signal.strsignal(-code)}).{' It may have run out of memory.' * (code == -signal.SIGKILL)}"


if __name__ == "__main__":
    # The package is imported from beside this one, since PYTHONPATH may lead to a user's own `flows`.
    sys.path.insert(0, _ROOT)
    importlib.import_module(sys.argv[1].partition(".")[0])
    del sys.path[0]
    importlib.import_module(sys.argv[1]).main(*sys.argv[2:])
