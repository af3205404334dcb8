"""Runs the functions that the config's `checks` name, on a version that is verified and not yet published."""

import importlib
import itertools
import sys
import traceback
from collections.abc import Callable, Collection, Iterable
from contextlib import redirect_stdout
from typing import Any, NamedTuple

from flows import stages
from shardsmith import storage
from shardsmith.config.model import Config
from shardsmith.dataset import Dataset
from shardsmith.errors import ConfigError, ShardsmithError, TransientStorageError
from shardsmith.text import printable
from shardsmith.versions.summary import Gate, Summary

_MESSAGES_KEPT, _MESSAGES_SHOWN, _LONGEST = 100, 5, 500


class Check(NamedTuple):
    name: str
    function: Callable[[Dataset], Any]


def load(config: Config) -> list[Check]:
    if config.checks_path and storage.is_local(config.checks_path) and config.checks_path not in sys.path:
        sys.path.insert(0, config.checks_path)
    checks = []
    for name in config.checks:
        module, _, attribute = name.partition(":")
        try:
            function = getattr(importlib.import_module(module), attribute)
        except (Exception, SystemExit) as error:
            raise ConfigError(
                f"checks: {name} cannot be loaded: {_described(error)}. Put it beside the config, or install it."
            ) from error
        if not callable(function):
            raise ConfigError(f"checks: {name} is not a function. Name one that takes a Dataset.")
        checks.append(Check(name, function))
    return checks


def as_stage(check: Check) -> Callable[[Summary, Collection[str]], Gate]:
    """A stage of the build under the check's own name, which Prefect shows."""

    def stage(summary: Summary, waived: Collection[str]) -> Gate:
        stages.announce(f"Running {check.name}")
        try:
            with redirect_stdout(sys.stderr):  # Standard output may be one JSON document.
                kept, count = _messages(check.function(Dataset(summary.model_copy(deep=True))))
        except TransientStorageError:
            raise
        except (Exception, SystemExit) as error:
            raise ShardsmithError(
                f"The check {check.name} raised {_described(error)}. Nothing was published: mend the check."
            ) from error
        is_waived = bool(count) and check.name in waived
        lines = [*kept[:_MESSAGES_SHOWN], *[f"and {count - _MESSAGES_SHOWN:,} more"] * (count > _MESSAGES_SHOWN)]
        advice = f" Mend the data, or waive it once with --allow {check.name}." * (not is_waived)
        message = f"{'; '.join(line.rstrip('.') for line in lines)}.{advice}" if count else "It found nothing."
        return Gate(
            name=check.name,
            passed=not count,
            waived=is_waived,
            measured=count,
            limit=0,
            message=message,
            complaints=kept,
        )

    stage.__name__ = f"check_{check.name}"
    return stage


def _messages(returned: object) -> tuple[list[str], int]:
    """The first of the messages, and their number."""
    if returned is not None and not isinstance(returned, Iterable):
        raise TypeError(f"it returned {returned!r:.80}, and should return its messages, or None")
    messages = filter(None, map(str, [returned] if isinstance(returned, str) else () if returned is None else returned))
    kept = [printable(text[:_LONGEST]) for text in itertools.islice(messages, _MESSAGES_KEPT)]
    return kept, len(kept) + sum(1 for _ in messages)


def _described(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in frame.filename]
    own = [frame for frame in frames if frame.filename == frames[0].filename != __file__]
    return f"{type(error).__name__}: {error}" + (f" ({own[-1].filename}:{own[-1].lineno})" if own else "")
