"""The process that loads or runs one of a user's checks, started by `flows.own_checks`."""

import importlib
import itertools
import os
import pickle
import shutil
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from shardsmith.dataset import Dataset
from shardsmith.errors import ConfigError, ShardsmithError, TransientStorageError
from shardsmith.strings.text import printable
from shardsmith.system import processes
from shardsmith.versions.summary import Summary

REQUEST_FILE, REPLY_FILE = "request", "reply"
_MESSAGES_KEPT, _LONGEST = 100, 500


class Request(NamedTuple):
    name: str
    import_path: list[str]
    summary: Summary | None  # If it is None, the check is only loaded.


class Messages(NamedTuple):
    first: list[str]
    total: int


def main(folder: str) -> NoReturn:
    # A check that never releases the GIL would stop the thread that watches the parent, so it runs in a fork.
    if worker := os.fork():
        processes.watch_parent(lambda: shutil.rmtree(folder, ignore_errors=True))
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reply: Messages | ShardsmithError
    try:
        reply = _answer(pickle.loads(Path(folder, REQUEST_FILE).read_bytes()))
    except ShardsmithError as error:
        reply = error
    Path(folder, REPLY_FILE).write_bytes(pickle.dumps(reply))
    os._exit(0)  # A thread that the check left running must not delay the build.


def _answer(request: Request) -> Messages:
    sys.path[:] = request.import_path
    function = _loaded(request.name)
    try:
        return _messages(None if request.summary is None else function(Dataset(request.summary)))
    except TransientStorageError as error:
        raise TransientStorageError(str(error)) from error  # The build may be unable to unpickle a subclass.
    except (Exception, SystemExit) as error:
        raise ShardsmithError(
            f"The check {request.name} raised {_described(error)}. Nothing was published: mend the check."
        ) from error


def _loaded(name: str) -> Callable[[Dataset], Any]:
    module, _, attribute = name.partition(":")
    try:
        function: Callable[[Dataset], Any] = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"checks: {name} cannot be loaded: {_described(error)}. Put it beside the config, or install it."
        ) from error
    if not callable(function):
        raise ConfigError(f"checks: {name} is not a function. Name one that takes a Dataset.")
    return function


def _messages(returned: object) -> Messages:
    if returned is not None and not isinstance(returned, Iterable):
        raise TypeError(f"it returned {returned!r:.80}, and should return its messages, or None")
    messages = filter(None, map(str, [returned] if isinstance(returned, str) else () if returned is None else returned))
    kept = [printable(text[:_LONGEST]) for text in itertools.islice(messages, _MESSAGES_KEPT)]
    return Messages(kept, len(kept) + sum(1 for _ in messages))


def _described(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    own = [frame for frame in frames if frame.filename == frames[0].filename != __file__]
    return f"{type(error).__name__}: {error}" + (f" ({own[-1].filename}:{own[-1].lineno})" if own else "")
