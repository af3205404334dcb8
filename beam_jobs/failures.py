"""Every runner reports a worker's error as the text of a traceback. This module turns the text back into an error."""

import pkgutil
import re
from contextlib import suppress

from shardsmith import errors
from shardsmith.errors import JobError, ShardsmithError

_OUR_ERROR = re.compile(r"^(?:\w+: )*(shardsmith\.[\w.]+\.\w+Error): (.*?)(?: \[while running '.*)?$", re.MULTILINE)


def our_error_in(trace: str) -> ShardsmithError | None:
    """The last Shardsmith error in a traceback, if it has one.

    A subclass, whose constructor may take other arguments, becomes its nearest base class in `errors`.
    """
    for name, message in _OUR_ERROR.findall(trace)[-1:]:
        with suppress(ImportError, AttributeError, ValueError):
            for kind in pkgutil.resolve_name(name).__mro__:
                if kind.__module__ == errors.__name__ and issubclass(kind, ShardsmithError):
                    return kind(message)  # type: ignore[no-any-return]
    return None


def error_in(trace: str, job: str) -> ShardsmithError:
    return our_error_in(trace) or JobError(f"The {job} job failed: {last_line(trace)}. Run again with --verbose.")


def last_line(trace: str) -> str:
    """The line of a traceback that names the cause. gRPC ends its errors with a line of ">"."""
    return trace.rstrip("> \n").rpartition("\n")[2].strip().rstrip(".")
